//! Harbor itself, from the conda environment that `LHTB_TEST_HARBOR_BIN` names.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::Scratch;

/// `harbor` with these words. It would otherwise install tmux from the internet, and it needs Compose as a plugin.
pub fn offline_harbor(scratch: &Scratch, words: &str) -> Command {
    let bin = PathBuf::from(std::env::var_os("LHTB_TEST_HARBOR_BIN").expect("LHTB_TEST_HARBOR_BIN is set"));
    let plugins = scratch.path("home/.docker/cli-plugins");
    if !plugins.exists() {
        std::fs::create_dir_all(&plugins).unwrap();
        std::os::unix::fs::symlink(bin.join("docker-compose"), plugins.join("docker-compose")).unwrap();
    }
    let mut command = Command::new(bin.join("harbor"));
    command.current_dir(scratch.path("")).env("HOME", scratch.path("home")).env("HARBOR_TELEMETRY", "off");
    command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True");
    // Without --no-delete, Harbor removes the image that its other trials need.
    command.args(words.split(' ')).arg("--no-delete");
    if words.contains("terminus-2") {
        scratch.write("tmux", "#!/bin/sh\nTERMINFO=/opt/tools/share/terminfo exec /opt/tools/bin/tmux \"$@\"\n");
        let bind = |source, target| json!({"type": "bind", "source": source, "target": target, "read_only": true});
        let tools = bin.parent().unwrap().to_owned();
        let mounts = json!([bind(tools, "/opt/tools"), bind(scratch.path("tmux"), "/usr/local/bin/tmux")]);
        command.args(["--mounts", &mounts.to_string()]);
    }
    command
}
