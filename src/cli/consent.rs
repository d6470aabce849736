//! Asks before tasks are given the user's variables.

use std::io::IsTerminal;

use crate::error::{Error, Result};
use crate::job::Review;

pub fn agree_to_variables(Review { variables, .. }: &Review, has_agreed: bool) -> Result<()> {
    if has_agreed || variables.is_empty() {
        return Ok(());
    }
    eprintln!("Tasks ask for these variables of yours, and their agents could read them:");
    for (name, tasks) in variables {
        eprintln!("  {name}: {}", Vec::from_iter(tasks.iter().map(String::as_str)).join(", "));
    }
    let mut answer = String::new();
    if std::io::stdin().is_terminal() {
        eprint!("Hand them over? [y/N] ");
        std::io::stdin().read_line(&mut answer)?;
    }
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        return Ok(());
    }
    Err(Error::input("the tasks' variables were not agreed to")
        .hint("pass -y to agree, or leave those tasks out with -x"))
}
