//! The kinds of flaw that an audit looks for, and how far it goes.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditScope {
    /// Without the repeats and the busy CPU.
    pub is_quick: bool,
    /// Empty for all.
    pub only: Vec<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    DoesNotStart,
    OracleFails,
    NopPasses,
    HollowPasses,
    Flaky,
    AnswerInImage,
    Forgeable,
    TightTime,
    TightMemory,
    NeedsNetwork,
    NotRestorable,
    OddReward,
}

impl AuditScope {
    /// A task that does not start can show no other flaw, so that one is never left out.
    pub fn covers(&self, flaw: Flaw) -> bool {
        self.only.is_empty() || self.only.contains(&flaw) || flaw == Flaw::DoesNotStart
    }

    pub fn covers_any(&self, flaws: &[Flaw]) -> bool {
        flaws.iter().any(|flaw| self.covers(*flaw))
    }
}

impl Flaw {
    /// Those that a grading of no work can show.
    pub const OF_NO_WORK: [Self; 4] = [Self::NopPasses, Self::TightTime, Self::TightMemory, Self::OddReward];

    /// The others may do so on another day or another machine.
    pub fn makes_reward_wrong(self) -> bool {
        !matches!(self, Self::TightTime | Self::TightMemory | Self::NeedsNetwork | Self::NotRestorable)
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}
