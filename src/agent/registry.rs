//! Every agent, by the type of its options. A new one gets a folder beside this file, and a line here.

use std::collections::BTreeMap;

use super::codex::{Codex, CodexOptions};
use super::command::OwnCommand;
use super::harbor::{HarborAgent, HarborOptions};
use super::loopx::Loopx;
use super::nop::Nop;
use super::oracle::Oracle;
use super::{Agent, TriedOut};
use crate::config::{AgentOptions, Arm, Host, KnownAgents};
use crate::engine::Engine;
use crate::error::{Context, Result};
use crate::fetch::Progress;
use crate::runtime::{Part, Runtime};

/// Makes the agent, if the options are its own.
struct Maker(fn(&dyn AgentOptions) -> Option<Box<dyn Agent>>);

inventory::collect!(Maker);

macro_rules! register {
    ($options:ty, $make:expr) => {
        register!($options, $make, [<$options>::default()]);
    };
    ($options:ty, $make:expr, $defaults:expr) => {
        inventory::submit!(KnownAgents(|| $defaults.into_iter().map(|options| Box::new(options) as _).collect()));
        inventory::submit!(Maker(|options| Some($make(options.downcast::<$options>()?.clone()))));
    };
}

register!(CodexOptions, codex_with_or_without_loopx);
register!(HarborOptions, |options| Box::new(HarborAgent(options)), HarborOptions::of_each_agent());
register!(OwnCommand, Box::new);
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
    let mut parts = Vec::new();
    for part in arms.iter().map(of).flat_map(|agent| [agent.staged_in_bridge(), agent.staged()].concat()) {
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    parts
}

/// Finds what would fail in every trial of an arm. Returns what was found, by the arm's name.
pub async fn try_out(
    engine: &Engine,
    runtime: &Runtime,
    arms: &[Arm],
    host: &Host,
    progress: Progress<'_>,
) -> Result<BTreeMap<String, TriedOut>> {
    let mut found = BTreeMap::new();
    for (index, arm) in arms.iter().enumerate() {
        let tried = of(arm).try_out(engine, runtime, arm, &arms[index + 1..], host, progress).await;
        found.insert(arm.name.clone(), tried.context(|| format!("the arm `{}` cannot run", arm.name))?);
    }
    Ok(found)
}
