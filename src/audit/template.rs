//! A small task that passes an audit, for an author to start from.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::{Error, Result};

const FILES: [(&str, &str); 8] = [
    ("task.toml", include_str!("template/task.toml")),
    ("instruction.md", include_str!("template/instruction.md")),
    ("environment/Dockerfile", include_str!("template/environment/Dockerfile")),
    ("environment/sales.csv", include_str!("template/environment/sales.csv")),
    ("solution/solve.sh", include_str!("template/solution/solve.sh")),
    ("tests/Dockerfile", include_str!("template/tests/Dockerfile")),
    ("tests/test.sh", include_str!("template/tests/test.sh")),
    ("tests/expected.csv", include_str!("template/tests/expected.csv")),
];

/// `folder` must be new or empty.
pub fn write_task(folder: &Path) -> Result<()> {
    if folder.exists() && !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Error::input(format!("{} exists already", folder.display())).hint("name a new or an empty folder"));
    }
    for (name, text) in FILES {
        let path = folder.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        fs_err::write(&path, text)?;
        if text.starts_with("#!") {
            fs_err::set_permissions(path, PermissionsExt::from_mode(0o755))?;
        }
    }
    Ok(())
}
