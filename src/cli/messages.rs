//! What commands print.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use crate::error::{Error, Result};
use crate::report::quoted;

pub fn print_error(error: &Error) {
    eprintln!("error: {}", error.message);
    for cause in &error.causes {
        eprintln!("  caused by: {cause}");
    }
    if let Some(hint) = &error.hint {
        eprintln!("  hint: {hint}");
    }
}

pub fn print_warnings(warnings: impl IntoIterator<Item = impl Display>) {
    for warning in warnings {
        eprintln!("warning: {warning}");
    }
}

/// Unlike `eprintln!`, this survives a closed stderr.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// On stdout, whose reader, such as `head`, may leave early.
pub fn print_answer(text: &str) -> Result<()> {
    print_bytes(text.as_bytes())
}

pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A folder as the user would type it here.
pub fn as_argument(folder: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let folder = folder.strip_prefix(here).ok().filter(|path| path.parent().is_some()).unwrap_or(folder);
    quoted(&folder.to_string_lossy())
}
