//! Whether the staged LoopX knows the flags that the arms' options lead to.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Finding, Status};
use crate::agent::codex::CodexOptions;
use crate::agent::loopx::{LOOPX, profile_settings};
use crate::config::Experiment;
use crate::engine::{Engine, Labels, SHARED_LABEL, ToolContainer};
use crate::error::{Context, Error, Result};
use crate::fetch::Cache;
use crate::runtime::{Part, Runtime};

const PATIENCE: Duration = Duration::from_secs(120);
const MAX_HELP_LINES: u32 = 5000;

/// A flag of one of LoopX's commands, followed by its argument if it takes one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Need {
    command: &'static str,
    words: String,
}

/// `staged` is the runtime, and the ID of an image to run it in.
pub async fn check(engine: &Engine, experiment: &Experiment, staged: Option<(Runtime, String)>) -> Option<Finding> {
    let arms = experiment
        .arms
        .iter()
        .filter_map(|arm| arm.agent.downcast::<CodexOptions>())
        .filter(|it| it.execution_mode.uses_loopx());
    let needs = BTreeSet::from_iter(arms.flat_map(needs));
    if needs.is_empty() {
        return None;
    }
    let Some((runtime, image)) = staged else {
        return Some(Finding::new("loopx", Status::Skipped, "it takes the runtime and a task's image to ask LoopX"));
    };
    let supported = async {
        for need in &needs {
            require(engine, &runtime, &image, need).await?;
        }
        let words = Vec::from_iter(needs.iter().map(|need| need.words.as_str()));
        Ok(format!("it supports {}", words.join(" and ")))
    };
    Some(Finding::of("loopx", supported.await))
}

fn needs(options: &CodexOptions) -> Vec<Need> {
    let settings = profile_settings(options).into_iter().map(|it| Need { command: "configure-goal", words: it.words });
    let mut needs = Vec::from_iter(settings);
    if options.turn_envelope {
        needs.push(Need { command: "heartbeat-prompt", words: "--turn-envelope".to_owned() });
    }
    needs
}

async fn require(engine: &Engine, runtime: &Runtime, image: &str, need: &Need) -> Result<()> {
    let flag = need.words.split(' ').next().unwrap_or_default();
    let help = help(engine, runtime, image, need.command).await?;
    // The help puts a comma between a flag and its `--no-` form.
    if help.split_whitespace().any(|word| word.trim_end_matches(',') == flag) {
        return Ok(());
    }
    Err(Error::failed(format!("LoopX {} has no {flag}", runtime.versions[&Part::Loopx.name()]))
        .hint("use a newer checkout, or unset LOOPX_SRC_DIR"))
}

/// Asking takes two seconds, and a volume's name fixes its content, so the answer is kept.
async fn help(engine: &Engine, runtime: &Runtime, image: &str, command: &str) -> Result<String> {
    let kept = Cache::open()?.logs().join(format!("{}-{command}.json", runtime.parts[&Part::Loopx.name()]));
    if let Ok(Some(help)) = crate::record::read_json(&kept) {
        return Ok(help);
    }
    let container = ToolContainer {
        image: image.to_owned(),
        command: [LOOPX, command, "--help"].map(str::to_owned).into(),
        labels: Labels::from([(SHARED_LABEL.to_owned(), "reader".to_owned())]),
        volumes: runtime.read_only_mounts(&Part::OF_LOOPX),
        ..ToolContainer::default()
    };
    let id = engine.create_tool_container(&container).await?;
    let help = match engine.run_tool_container(&id, PATIENCE, MAX_HELP_LINES).await {
        Ok((0, output)) => Ok(output),
        Ok((_, output)) => Err(Error::failed(crate::record::tail(output.trim()))),
        Err(error) => Err(error),
    };
    let help = help.map_err(|error| error.hint("the staged programs need an x86-64 image with glibc 2.28 or later"));
    let help = help.context(|| "LoopX does not run in the first task's image")?;
    kept.parent().map_or(Ok(()), fs_err::create_dir_all)?;
    crate::record::write_json(&kept, &help)?;
    Ok(help)
}
