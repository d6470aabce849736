//! The names of a site's pages.

use sha2::{Digest, Sha256};

use crate::report::trial::Trial;

pub const INDEX: &str = "index.html";
pub const COMPARISON: &str = "comparison.html";

pub fn of_task(task: &str) -> String {
    format!("tasks/{}.html", file_name(task, task))
}

/// Trials of two jobs may have one name, so `arm` is the name that the site gives the trial's arm.
pub fn of_trial(arm: &str, trial: &Trial) -> String {
    let task = trial.task_label();
    let identity = format!("{arm}\0{}\0{}", trial.label(), trial.attempt);
    format!("trials/{}.html", file_name(task, &identity))
}

/// A name may hold anything, and some file systems know no case.
fn file_name(name: &str, identity: &str) -> String {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{plain:.60}-{}", hex::encode(&Sha256::digest(identity)[..6]))
}
