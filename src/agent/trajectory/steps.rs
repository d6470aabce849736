//! Makes a trial's steps from its recorded calls.

use serde_json::json;

use super::atif::{Source, Step, ToolCall};
use super::of_log;
use crate::agent::transcript::LogFormat;
use crate::config::Pricing;
use crate::gateway::{Conversations, Said, Turn};
use crate::record::{Call, Spend, TrialDir, TrialRecord, Wake, WakeOutcome};

/// A result is looked for among the calls of so many steps.
const STEPS_TO_LOOK_BACK: usize = 500;

pub struct Trajectories<'a> {
    pub dir: &'a TrialDir,
    pub record: &'a TrialRecord,
    pub pricing: &'a Pricing,
    /// For the wakes that have no recorded call.
    pub log_format: LogFormat,
}

/// A step, with its wake's ID and what it cost.
struct Made {
    wake: String,
    step: Step,
    spend: Spend,
}

impl Trajectories<'_> {
    /// One for each step of the task, with nothing cut.
    pub fn read(&self) -> Vec<Vec<Step>> {
        let mut made = self.of_calls();
        let of_step = |of_task: &crate::record::StepRecord| {
            let mut steps = Vec::new();
            for phase in &of_task.phases {
                for wake in phase.wakes.iter().filter(|wake| wake.outcome != WakeOutcome::BudgetExhausted) {
                    let own = Vec::from_iter(made.extract_if(.., |it| it.wake == wake.id));
                    let folder = self.dir.wake(of_task.name.as_deref(), &wake.id);
                    steps.extend(self.of_wake(wake, phase.number, &folder, own));
                }
            }
            number(&mut steps);
            steps
        };
        self.record.steps.iter().map(of_step).collect()
    }

    fn of_calls(&self) -> Vec<Made> {
        let mut conversations = Conversations::default();
        let mut made = Vec::new();
        for call in self.dir.calls().filter(|call| call.wake_in(self.record).is_some()) {
            let Some(turn) = conversations.read(&call) else { continue };
            let brought = brought_by(&call, &turn, &mut made);
            let wake = || call.start.wake.clone();
            made.extend(brought.into_iter().map(|step| Made { wake: wake(), step, spend: Spend::default() }));
            let spend = call.billed().map(|request| self.pricing.charge(request).spend).unwrap_or_default();
            made.push(Made { wake: wake(), step: answer(&call, turn, spend), spend });
        }
        made
    }

    fn of_wake(&self, wake: &Wake, phase: u32, folder: &std::path::Path, made: Vec<Made>) -> Vec<Step> {
        let rest = wake.spend().since(made.iter().map(|it| it.spend).sum());
        let mut steps = Vec::from_iter(made.into_iter().map(|it| it.step));
        if steps.is_empty() {
            steps = of_log::actions(folder, self.log_format);
        }
        if steps.iter().find(|step| step.source != Source::System).is_none_or(|first| first.source != Source::User) {
            steps.insert(0, Step::new(Source::User, wake.span.started_at, of_log::prompt_of_wake(folder)));
        }
        if rest.usage.total() > 0 {
            let mut step = Step { extra: json!({"note": "tokens of calls that are not on record"}), ..Step::default() };
            step.set_spend(rest);
            steps.push(step);
        }
        for step in &mut steps {
            step.extra["phase"] = phase.into();
            step.extra["wake"] = json!(wake.id);
            if wake.inherited {
                step.is_copied_context = Some(true);
                step.metrics.take();
            }
        }
        if let Some(first) = steps.iter_mut().find(|step| step.source == Source::User) {
            first.extra["thread_id"] = json!(wake.thread_id);
        }
        if let Some(last) = steps.last_mut() {
            last.extra["wake_outcome"] = json!(wake.outcome);
            last.extra["error"] = json!(wake.error);
        }
        steps
    }
}

/// The steps before the model's. A tool's result goes to the earlier step that called for it.
fn brought_by(call: &Call, turn: &Turn, earlier: &mut [Made]) -> Vec<Step> {
    let mut system = Vec::new();
    let mut prompts = Vec::new();
    for said in &turn.sent {
        match said {
            Said::System(text) => system.push(text.as_str()),
            Said::Prompt(text) | Said::Compaction(text) => prompts.push(text.as_str()),
            Said::Result { id, output } => {
                match earlier.iter_mut().rev().take(STEPS_TO_LOOK_BACK).find(|it| awaits(&it.step, id)) {
                    Some(caller) => caller.step.add_result(id.clone(), output.clone()),
                    None => prompts.push(output.as_str()),
                }
            }
            _ => {}
        }
    }
    let at = call.start.at;
    let mut steps = Vec::new();
    if turn.follows_compaction {
        let extra = json!({"context_management": {"type": "compaction", "boundary": "replace"}});
        steps.push(Step { extra, ..Step::new(Source::System, at, "The conversation was compacted.".to_owned()) });
    }
    for (source, texts) in [(Source::System, system), (Source::User, prompts)] {
        if !texts.is_empty() {
            steps.push(Step::new(source, at, texts.join("\n\n")));
        }
    }
    steps
}

fn awaits(step: &Step, id: &str) -> bool {
    let has_result = step.results().iter().any(|result| result.source_call_id.as_deref() == Some(id));
    !has_result && step.tool_calls.iter().any(|call| call.tool_call_id == id)
}

fn answer(call: &Call, turn: Turn, spend: Spend) -> Step {
    let mut step = Step::new(Source::Agent, call.start.at, String::new());
    let mut texts = Vec::new();
    let mut thoughts = Vec::new();
    for said in turn.answer {
        match said {
            Said::Call { id, name, arguments } => step.tool_calls.push(ToolCall::new(id, name, arguments)),
            Said::Reasoning(text) => thoughts.push(text),
            other => texts.push(other.text().to_owned()),
        }
    }
    step.message = texts.join("\n\n");
    step.reasoning_content = thoughts.join("\n\n");
    step.model_name = call.billed().and_then(|request| request.metering.model.clone());
    step.reasoning_effort = turn.reasoning_effort.into();
    step.set_spend(spend);
    step.extra = json!({"call": call.number, "duration_sec": call.seconds()});
    if let Some(failure) = call.failure() {
        step.extra["failure"] = failure.into();
    }
    step
}

/// An agent may use a tool call's ID again in every wake.
fn number(steps: &mut [Step]) {
    for (step, id) in steps.iter_mut().zip(1..) {
        step.step_id = id;
        for (call, index) in step.tool_calls.iter_mut().zip(1..) {
            let old = std::mem::replace(&mut call.tool_call_id, format!("call_{id}_{index}"));
            let mut results = step.observation.iter_mut().flat_map(|observation| &mut observation.results);
            if let Some(result) = results.find(|result| result.source_call_id.as_ref() == Some(&old)) {
                result.source_call_id = Some(call.tool_call_id.clone());
            }
        }
    }
}
