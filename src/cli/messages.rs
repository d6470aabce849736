//! What commands print.

use std::io::Write;

use crate::error::{Error, Result};

pub fn print_error(error: &Error) {
    eprintln!("error: {}", error.message);
    for cause in &error.causes {
        eprintln!("  caused by: {cause}");
    }
    if let Some(hint) = &error.hint {
        eprintln!("  hint: {hint}");
    }
}

pub fn print_warnings(warnings: &[String]) {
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
