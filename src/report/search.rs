//! Looks for a pattern in all that a job's agents and graders said.

use regex::Regex;
use serde::Serialize;
use serde_json::json;

use super::job::{Arm, Job};
use super::lines::Lines;
use super::story::{self, Chapter};
use super::trial::Trial;
use super::{export, format};
use crate::agent::trajectory::{Source, Step};

/// Of a long line, so much before the match is shown, and so much in all.
const LEAD_BYTES: usize = 60;
const LINE_CHARS: usize = 200;

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// What the model gave a tool
    Commands,
    /// What tools gave back, and what the oracle printed
    Outputs,
    /// What the model said and thought
    Messages,
    /// What the agent told the model. An agent without tools has its outputs here
    Prompts,
    /// What the tests printed
    Graders,
}

pub struct Search<'a> {
    pub pattern: &'a Regex,
    /// Empty for all.
    pub places: &'a [Place],
    /// Of each trial, so many matches are kept. All are counted.
    pub most: usize,
}

#[derive(Default, Serialize)]
pub struct Found {
    matches: Vec<Match>,
    arms: Vec<Count>,
}

#[derive(Serialize)]
struct Match {
    trial: String,
    task: String,
    arm: String,
    attempt: u32,
    place: Place,
    /// Such as `step 12`, or a grading's title.
    at: String,
    line: String,
}

#[derive(Serialize)]
struct Count {
    arm: String,
    lines: usize,
    trials_with_a_match: usize,
    trials: usize,
}

impl Search<'_> {
    pub fn run(&self, job: &Job) -> Found {
        let mut found = Found::default();
        for arm in &job.arms {
            let counts = Vec::from_iter(arm.trials.iter().map(|trial| self.in_trial(job, arm, trial, &mut found)));
            found.arms.push(Count {
                arm: arm.name.clone(),
                lines: counts.iter().sum(),
                trials_with_a_match: counts.iter().filter(|count| **count > 0).count(),
                trials: counts.len(),
            });
        }
        found
    }

    /// Returns how many lines match.
    fn in_trial(&self, job: &Job, arm: &Arm, trial: &Trial, found: &mut Found) -> usize {
        let mut count = 0;
        let mut look = |place: Place, at: &str, text: &str| {
            if !self.places.is_empty() && !self.places.contains(&place) {
                return;
            }
            for line in text.lines() {
                let Some(hit) = self.pattern.find(line) else { continue };
                count += 1;
                if count <= self.most {
                    let start = line.floor_char_boundary(hit.start().saturating_sub(LEAD_BYTES));
                    let shown = format::shortened(line[start..].trim(), LINE_CHARS);
                    found.matches.push(Match {
                        trial: trial.label().to_owned(),
                        task: trial.task_label().to_owned(),
                        arm: arm.name.clone(),
                        attempt: trial.attempt,
                        place,
                        at: at.to_owned(),
                        line: if start > 0 { format!("…{shown}") } else { shown },
                    });
                }
            }
        };
        for Chapter { name, steps, solution_output, gradings, .. } in story::chapters(job, arm, trial) {
            let prefix = name.map(|name| format!("{name}, ")).unwrap_or_default();
            for step in &steps {
                let at = format!("{prefix}step {}", step.step_id);
                texts(step).into_iter().for_each(|(place, text)| look(place, &at, &text));
            }
            look(Place::Outputs, &format!("{prefix}solution"), &solution_output);
            for grading in gradings {
                look(Place::Graders, &format!("{prefix}{}", grading.title), &grading.output());
            }
        }
        count
    }
}

fn texts(step: &Step) -> Vec<(Place, String)> {
    let speech = if step.source == Source::Agent { Place::Messages } else { Place::Prompts };
    let mut texts = vec![(speech, step.reasoning_content.clone()), (speech, step.message.clone())];
    texts.extend(step.tool_calls.iter().map(|call| (Place::Commands, call.input())));
    texts.extend(step.results().iter().map(|result| (Place::Outputs, result.content.clone())));
    texts
}

impl Found {
    pub fn is_empty(&self) -> bool {
        self.arms.iter().all(|count| count.lines == 0)
    }

    pub fn json(&self) -> String {
        export::pretty(&json!({"format": export::FORMAT, "matches": self.matches, "arms": self.arms}))
    }

    pub fn text(&self) -> String {
        let mut lines = Lines::default();
        for Match { task, arm, attempt, place, at, line, .. } in &self.matches {
            lines.line(format!("{task}/{arm}/{attempt}, {at}, {}: {line}", format::words(place)));
        }
        let left_out = self.arms.iter().map(|count| count.lines).sum::<usize>() - self.matches.len();
        if left_out > 0 && !self.matches.is_empty() {
            lines.line(format!("and {left_out} more; --max-count shows more of each trial"));
        }
        let row =
            |it: &Count| [it.arm.clone(), it.lines.to_string(), format!("{} of {}", it.trials_with_a_match, it.trials)];
        lines.table(["Arm", "Lines", "Trials"], &[0], &Vec::from_iter(self.arms.iter().map(row)));
        lines.finish()
    }
}
