//! Finds settings by their group or their table.

use super::row::Row;
use super::{arm, job};
use crate::config::agent::known_agents;
use crate::config::draft::Draft;
use crate::config::{Arm, Setting, var};

#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Job,
    /// What the agent is asked, and who answers it.
    Prompts,
    Time,
    Containers,
    Grading,
    /// What a resume may change.
    Schedule,
    Arm,
}

impl Group {
    pub const OF_JOB: [Self; 6] =
        [Self::Job, Self::Prompts, Self::Time, Self::Containers, Self::Grading, Self::Schedule];

    fn job_rows(self) -> &'static [Row<Draft>] {
        match self {
            Self::Job => job::JOB,
            Self::Prompts => job::PROMPTS,
            Self::Time => job::TIME,
            Self::Containers => job::CONTAINERS,
            Self::Grading => job::GRADING,
            Self::Schedule => job::SCHEDULE,
            Self::Arm => &[],
        }
    }
}

pub fn of(group: Group) -> Vec<Setting> {
    match group {
        Group::Arm => arm::ARM.iter().map(|row| row.setting).collect(),
        _ => group.job_rows().iter().map(|row| row.setting).collect(),
    }
}

/// Those that stand in one table of a job file, such as `verifier`, each with its key there.
pub(in crate::config) fn in_table(table: &str) -> Vec<(&'static str, &'static Row<Draft>)> {
    let with_key = |row: &'static Row<Draft>| {
        let (parent, key) = row.setting.key.rsplit_once('.').unwrap_or(("", row.setting.key));
        (parent == table).then_some((key, row))
    };
    Group::OF_JOB.into_iter().flat_map(Group::job_rows).filter_map(with_key).collect()
}

pub(in crate::config) fn arm_rows() -> &'static [Row<Arm>] {
    arm::ARM
}

/// The options of all agents, each once.
pub fn agent_options() -> Vec<Setting> {
    let mut options = Vec::from_iter(known_agents().iter().flat_map(|agent| agent.options()).copied());
    options.sort_by_key(|option| (option.key, option.variable));
    options.dedup_by_key(|option| (option.key, option.variable));
    options
}

/// The name of every variable that is a setting.
pub fn variables() -> Vec<&'static str> {
    let of_groups = Group::OF_JOB.into_iter().chain([Group::Arm]).flat_map(of);
    let all = of_groups.chain(agent_options()).chain(var::MACHINE.iter().copied());
    all.filter_map(|setting| setting.variable).chain([var::MODEL_NAME]).collect()
}
