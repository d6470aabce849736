//! A trajectory on a page, with its gradings in their places.

use serde_json::Value;

use crate::agent::trajectory::{Source, Step};
use crate::record::Time;
use crate::report::format;
use crate::report::story::{Chapter, Grading};

/// A longer text is folded.
const OPEN_LINES: usize = 12;
const OPEN_BYTES: usize = 1200;
const SUMMARY_CHARS: usize = 110;
/// Of each grader's output, so much of the end is kept.
const GRADER_BYTES: usize = 64 << 10;

pub struct Item {
    /// Empty for one that no link leads to.
    pub anchor: String,
    pub class: &'static str,
    pub title: String,
    pub figures: String,
    pub blocks: Vec<Block>,
    /// One line, for a list of what happened. Empty for what the agent was told.
    pub gist: String,
}

pub struct Block {
    pub class: &'static str,
    pub text: String,
    /// Present if it is folded.
    pub summary: Option<String>,
}

/// `leaks` are the numbers of the calls that brought one.
pub fn items(chapters: &[Chapter], leaks: &[u64]) -> Vec<Item> {
    let start = chapters.iter().flat_map(|chapter| &chapter.steps).find_map(Step::time);
    let mut items = Vec::new();
    for (chapter, index) in chapters.iter().zip(1..) {
        if let Some(name) = &chapter.name {
            items.push(Item::plain("chapter", format!("Step {name} of the task"), ""));
        }
        if let Some(fault) = &chapter.fault {
            items.push(Item::plain("bad", "The trajectory cannot be read".into(), fault));
        }
        if !chapter.solution_output.is_empty() {
            items.push(Item::plain("work", "The solution's output".into(), &chapter.solution_output));
        }
        let mut gradings = chapter.gradings.iter().peekable();
        let mut wake = &Value::Null;
        for step in &chapter.steps {
            while let Some(grading) = gradings.next_if(|it| it.at.is_some() && it.at < step.time()) {
                items.push(Item::of_grading(grading));
            }
            if step.extra["wake"] != *wake {
                wake = &step.extra["wake"];
                let title = format!("Wake {}, in phase {}", wake.as_str().unwrap_or_default(), step.extra["phase"]);
                items.push(Item { gist: String::new(), ..Item::plain("chapter", title, "") });
            }
            let prefix = if chapters.len() > 1 { format!("{index}-") } else { String::new() };
            items.push(Item { anchor: format!("step-{prefix}{}", step.step_id), ..Item::of_step(step, start, leaks) });
        }
        items.extend(gradings.map(Item::of_grading));
    }
    items
}

impl Item {
    fn plain(class: &'static str, title: String, text: &str) -> Self {
        let blocks = Vec::from_iter(Block::new("output", text));
        Self { anchor: String::new(), class, gist: title.clone(), title, figures: String::new(), blocks }
    }

    fn of_grading(grading: &Grading) -> Self {
        let output = grading.output();
        let start = output.ceil_char_boundary(output.len().saturating_sub(GRADER_BYTES));
        let notice = if start > 0 { format!("[{start} bytes left out]\n") } else { String::new() };
        Self::plain("interim", format!("{}: {}", grading.title, grading.outcome), &(notice + &output[start..]))
    }

    fn of_step(step: &Step, start: Option<Time>, leaks: &[u64]) -> Self {
        let call = step.extra["call"].as_u64();
        let has_leak = call.is_some_and(|call| leaks.contains(&call));
        let failure = step.extra["failure"].as_str();
        let speaker = match step.source {
            _ if step.is_compaction() => "Compaction",
            Source::System => "System",
            Source::User => "Prompt",
            Source::Agent => "Model",
        };
        let class = match step.source {
            _ if has_leak || step.is_compaction() => "warn",
            _ if failure.is_some() => "bad",
            Source::Agent => "work",
            Source::System | Source::User => "quiet",
        };
        let speech = if step.source == Source::Agent { "speech" } else { "output" };
        let mut blocks = Vec::from_iter(Block::new("thought", &step.reasoning_content));
        blocks.extend(Block::new(speech, &step.message));
        let mut results = Vec::from_iter(step.results());
        for call in &step.tool_calls {
            let label = if call.command().is_some() { "$".to_owned() } else { format!("{}:", call.function_name) };
            blocks.extend(Block::new("command", &format!("{label} {}", call.input())));
            let own = results.extract_if(.., |result| result.source_call_id.as_ref() == Some(&call.tool_call_id));
            blocks.extend(own.filter_map(|result| Block::new("output", &result.content)));
        }
        blocks.extend(results.iter().filter_map(|result| Block::new("output", &result.content)));
        blocks.extend(failure.and_then(|failure| Block::new("bad", failure)));
        let action = blocks.iter().find(|block| block.class == "command").or(blocks.last());
        let gist = action.filter(|_| class != "quiet").map(|block| first_line(&block.text)).unwrap_or_default();
        let leak = if has_leak { ", which was sent text of the tests or the solution" } else { "" };
        let title = format!("{} {speaker}{leak}", step.step_id);
        Self { anchor: String::new(), class, title, figures: figures(step, start), blocks, gist }
    }
}

impl Block {
    /// `None` for no text.
    fn new(class: &'static str, text: &str) -> Option<Self> {
        let text = console::strip_ansi_codes(text.trim_end()).into_owned();
        let lines = text.lines().count();
        let is_long = lines > OPEN_LINES || text.len() > OPEN_BYTES;
        let size = if lines > 1 { format::count(lines, "line") } else { format::bytes(text.len() as u64) };
        let summary = is_long.then(|| format!("{} ({size})", first_line(&text)));
        (!text.is_empty()).then_some(Self { class, text, summary })
    }
}

fn first_line(text: &str) -> String {
    format::shortened(text.trim_start().lines().next().unwrap_or_default(), SUMMARY_CHARS)
}

/// Such as `call 3 · at 2m 10s · took 4.2s · 12.0k in · 11.1k cached · 230 out · $0.0123`.
fn figures(step: &Step, start: Option<Time>) -> String {
    let tokens = |key: &str, what: &str| {
        step.metrics[key].as_u64().filter(|count| *count > 0).map(|count| format!("{} {what}", format::tokens(count)))
    };
    let since_start = step.time().zip(start).map(|(time, start)| (time - start).as_seconds_f64());
    let parts = [
        step.extra["call"].as_u64().map(|call| format!("call {call}")),
        since_start.map(|seconds| format!("at {}", format::duration(Some(seconds)))),
        step.extra["duration_sec"].as_f64().map(|seconds| format!("took {}", format::duration(Some(seconds)))),
        tokens("prompt_tokens", "in"),
        tokens("cached_tokens", "cached"),
        tokens("completion_tokens", "out"),
        step.metrics["cost_usd"].as_f64().map(|usd| format::small_cost(Some(usd))),
    ];
    format::joined(parts, " · ")
}
