//! Asks the user, as before tasks are given the user's variables.

use std::io::IsTerminal;

use crate::error::{Error, Result};
use crate::job::Review;

pub fn agree_to_variables(review: &Review, has_agreed: bool) -> Result<()> {
    if has_agreed || review.variables.is_empty() {
        return Ok(());
    }
    list_variables(review);
    if agrees("Hand them over?")? {
        return Ok(());
    }
    Err(Error::input("the tasks' variables were not agreed to")
        .hint("pass -y to agree, or leave those tasks out with -x"))
}

pub fn list_variables(Review { variables, .. }: &Review) {
    if !variables.is_empty() {
        eprintln!("Tasks ask for these variables of yours, and their agents could read them:");
    }
    for (name, tasks) in variables {
        eprintln!("  {name}: {}", Vec::from_iter(tasks.iter().map(String::as_str)).join(", "));
    }
}

/// No, when there is nobody to ask.
pub fn agrees(question: &str) -> Result<bool> {
    let mut answer = String::new();
    if std::io::stdin().is_terminal() {
        eprint!("{question} [y/N] ");
        std::io::stdin().read_line(&mut answer)?;
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
