//! Names the arms that have no name.

use std::collections::BTreeSet;

use super::Arm;
use super::harbor::agent_setting;
use super::sampling::FEEDBACK_KEY;
use crate::error::{Error, Result};

/// An arm without a name goes by its mode, and by whatever sets it apart from others of that mode.
pub(super) fn assign_names(arms: &mut [Arm]) -> Result<()> {
    let mut taken = BTreeSet::new();
    for name in arms.iter().map(|arm| &arm.name).filter(|name| !name.is_empty()) {
        if !taken.insert(name.clone()) {
            return Err(Error::input(format!("two arms are named `{name}`")).hint("give each its own `kwargs.arm`"));
        }
    }
    let kind = |arm: &Arm| arm.agent.mode().unwrap_or(arm.agent.title()).to_owned();
    let traits = |arm: &Arm| {
        let option = |key| agent_setting(arm, &["kwargs", key]).as_str().map(str::to_owned);
        let options = ["reasoning_effort", "iteration_context", "task_entry", FEEDBACK_KEY].map(option);
        Vec::from_iter([arm.model().map(str::to_owned)].into_iter().chain(options))
    };
    let all: Vec<_> = arms.iter().map(|arm| (kind(arm), traits(arm))).collect();
    for (arm, (kind, own)) in arms.iter_mut().zip(&all).filter(|(arm, _)| arm.name.is_empty()) {
        let differs = |index: &usize| all.iter().any(|other| other.0 == *kind && other.1[*index] != own[*index]);
        let parts = (0..own.len()).filter(differs).filter_map(|index| own[index].as_deref());
        let stem = plain(&Vec::from_iter([kind.as_str()].into_iter().chain(parts)).join("-"));
        arm.name.clone_from(&stem);
        for number in 2.. {
            if taken.insert(arm.name.clone()) {
                break;
            }
            arm.name = format!("{stem}-{number}");
        }
    }
    Ok(())
}

pub(super) fn plain(name: &str) -> String {
    name.replace(|c| !is_name_character(c), "-")
}

pub(super) fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || "._-".contains(c)
}
