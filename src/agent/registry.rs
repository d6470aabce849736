//! Every agent, by the type of its options. A new one gets a folder beside this file, and a line here.

use super::Agent;
use super::codex::{Codex, CodexOptions};
use super::loopx::Loopx;
use super::nop::Nop;
use super::oracle::Oracle;
use crate::config::{AgentOptions, Arm, KnownAgent};
use crate::gateway::WireFormat;
use crate::runtime::Part;

/// Makes the agent, if the options are its own.
struct Maker(fn(&dyn AgentOptions) -> Option<Box<dyn Agent>>);

inventory::collect!(Maker);

macro_rules! register {
    ($options:ty, $make:expr) => {
        inventory::submit!(KnownAgent(|| Box::<$options>::default()));
        inventory::submit!(Maker(|options| Some($make(options.downcast::<$options>()?.clone()))));
    };
}

register!(CodexOptions, codex_with_or_without_loopx);
register!(Nop, Box::new);
register!(Oracle, Box::new);
#[cfg(test)]
register!(super::simulated::Simulated, Box::new);

fn codex_with_or_without_loopx(options: CodexOptions) -> Box<dyn Agent> {
    if options.execution_mode.uses_loopx() { Box::new(Loopx(Codex(options))) } else { Box::new(Codex(options)) }
}

pub fn of(arm: &Arm) -> Box<dyn Agent> {
    let made = inventory::iter::<Maker>.into_iter().find_map(|maker| maker.0(&*arm.agent));
    made.expect("options are registered together with their agent")
}

/// What any of the arms needs staged.
pub fn staged_parts(arms: &[Arm]) -> Vec<Part> {
    let is_needed = |part: &Part| arms.iter().any(|arm| of(arm).staged().contains(part));
    Part::ALL.into_iter().filter(is_needed).collect()
}

/// The APIs that the arms speak.
pub fn wire_formats(arms: &[Arm]) -> Vec<&'static dyn WireFormat> {
    let mut formats = Vec::from_iter(arms.iter().filter_map(|arm| of(arm).wire_format()));
    formats.sort_by_key(|format| format.name());
    formats.dedup_by_key(|format| format.name());
    formats
}
