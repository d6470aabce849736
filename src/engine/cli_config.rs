//! Where the Docker CLI keeps the user's settings.

use std::path::PathBuf;

pub fn config_file() -> PathBuf {
    config_folder().join("config.json")
}

pub fn config_folder() -> PathBuf {
    let named = variable("DOCKER_CONFIG").map(PathBuf::from);
    named.or_else(|| Some(std::env::home_dir()?.join(".docker"))).unwrap_or_default()
}

/// A blank one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
