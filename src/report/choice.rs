//! The arms that a report is to show, and what it calls them.

use std::convert::Infallible;
use std::str::FromStr;

use super::job::{Arm, Job};
use crate::error::{Error, Result};

/// `NAME` or `NAME=LABEL`. An arm's own name may hold a `=` too.
#[derive(Clone)]
pub struct ArmChoice(String);

impl FromStr for ArmChoice {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.to_owned()))
    }
}

impl ArmChoice {
    /// `None` if it is about another arm. Its label, which may be empty, if not.
    fn label_of(&self, job: &Job, arm: &Arm) -> Option<&str> {
        let of_job = (job.arms.len() == 1).then(|| job.name.clone());
        let mut names = [arm.name.clone(), format!("{}/{}", job.name, arm.name)].into_iter().chain(of_job);
        names
            .find_map(|name| self.0.strip_prefix(&name).filter(|rest| rest.is_empty() || rest.starts_with('=')))
            .map(|rest| rest.strip_prefix('=').unwrap_or_default().trim())
    }
}

/// Keeps the chosen arms of each job, in the order of the choices. With no choice, all stay.
pub fn choose_arms(mut jobs: Vec<Job>, choices: &[ArmChoice]) -> Result<Vec<Job>> {
    if choices.is_empty() {
        return Ok(jobs);
    }
    let arms = || jobs.iter().flat_map(|job| job.arms.iter().map(move |arm| (job, arm)));
    if let Some(unknown) = choices.iter().find(|it| arms().all(|(job, arm)| it.label_of(job, arm).is_none())) {
        let name = |(job, arm): (&Job, &Arm)| {
            if jobs.len() > 1 { format!("{}/{}", job.name, arm.name) } else { arm.name.clone() }
        };
        let names = super::printable(&Vec::from_iter(arms().map(name)).join(", "));
        return Err(Error::input(format!("--arm {:?} names no arm", unknown.0)).hint(format!("use one of {names}")));
    }
    for job in &mut jobs {
        let choice_of =
            |arm: &Arm| choices.iter().enumerate().find_map(|(place, it)| Some((place, it.label_of(job, arm)?)));
        let found = Vec::from_iter(job.arms.iter().map(choice_of));
        let arms = std::mem::take(&mut job.arms).into_iter().zip(found);
        let mut chosen = Vec::from_iter(arms.filter_map(|(arm, choice)| Some((choice?, arm))));
        chosen.sort_by_key(|(choice, _)| choice.0);
        for ((_, label), mut arm) in chosen {
            arm.label = Some(label.to_owned()).filter(|label| !label.is_empty());
            job.arms.push(arm);
        }
    }
    jobs.retain(|job| !job.arms.is_empty());
    Ok(jobs)
}
