//! Takes the tests, the solutions and whatever quotes them out of an archive's draft.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::manifest::{JOB, SETTINGS, TASKS};
use crate::checkpoint::any_chunk;
use crate::config::FREE_TEXT;
use crate::error::Result;
use crate::gateway::Conversations;
use crate::grading::Hidden;
use crate::record::{JobPlan, TrialDir};
use crate::task::Task;
use crate::warden::REWARD_FILES;

const NOTICE: &str = "[left out: it quotes the tests or the solution]";
const QUOTES: &str = "it quotes the tests or the solution";
/// Their output names tests and expected values in more ways than can be recognised.
const OF_GRADERS: [&str; 5] = ["verifier", "interim_verifier_artifacts", "rounds", "proof", "restore-point"];
/// What the solution itself has made.
const OF_ORACLES: [&str; 3] = ["agent", "artifacts", "checkpoints"];
/// The figures need them, so only their texts go.
const RECORDS: [&str; 7] =
    ["plan.json", "config.json", "lock.json", "result.json", "state.json", "state.jsonl", "events.jsonl"];
const MORE_FREE_TEXT: [&str; 7] =
    ["exception_traceback", "extra_instructions", "message", "text", "value", "why", "kwargs"];
const READ_BYTES: u64 = 8 << 20;
/// So much is read twice, so that no passage lies across two reads.
const OVERLAP_BYTES: usize = 4096;

/// The tests and the solution of one task.
struct Answer {
    hidden: Hidden,
    open: BTreeSet<usize>,
}

struct Censor<'a> {
    root: &'a Path,
    /// Those that the files at hand may quote.
    answers: Vec<&'a Answer>,
    is_oracle: bool,
    left_out: &'a mut BTreeMap<String, String>,
}

/// Returns the places that it has removed, with the reasons.
pub fn censor(root: &Path, plan: &JobPlan, tasks: &[Task]) -> Result<BTreeMap<String, String>> {
    let answer = |task: &Task| {
        let hidden = Hidden::of(task);
        (task.dir_name.clone(), Answer { open: hidden.open_passages(), hidden })
    };
    let answers = BTreeMap::from_iter(tasks.iter().map(answer));
    let mut left_out = BTreeMap::new();
    let mut censor = Censor { root, answers: answers.values().collect(), is_oracle: false, left_out: &mut left_out };
    for folder in [root.join(TASKS), root.join(JOB).join("inputs/tasks")] {
        entries(&folder)?.iter().filter(|task| task.is_dir()).try_for_each(|task| censor.task(task))?;
    }
    censor.visit(&root.join(SETTINGS))?;
    for path in entries(&root.join(JOB))? {
        let trial = plan.trials.iter().find(|trial| path.ends_with(&trial.name));
        censor.answers =
            answers.iter().filter(|(task, _)| trial.is_none_or(|it| it.task == **task)).map(|it| it.1).collect();
        censor.is_oracle = match trial {
            Some(trial) => plan.arm(trial).agent.runs_solution(),
            None => !path.ends_with("inputs") && plan.experiment.runs_solution(),
        };
        censor.visit(&path)?;
    }
    Ok(left_out)
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    fs_err::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

impl Censor<'_> {
    fn task(&mut self, folder: &Path) -> Result<()> {
        for holder in entries(&folder.join("steps"))?.into_iter().chain([folder.to_owned()]) {
            for part in ["tests", "solution"].into_iter().filter(|part| holder.join(part).symlink_metadata().is_ok()) {
                self.remove(&holder.join(part), &format!("the task's {part}"))?;
            }
        }
        ["README.md", "trajectory.json"].iter().try_for_each(|name| self.visit(&folder.join(name)))
    }

    fn visit(&mut self, path: &Path) -> Result<()> {
        let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let trial = TrialDir(path.with_file_name(""));
        if path.parent() == Some(&self.root.join(JOB).join("inputs")) && name == "tasks" {
            return Ok(());
        }
        if metadata.is_dir() {
            return match &*name {
                name if self.is_oracle && OF_ORACLES.contains(&name) => self.remove(path, "the solution has made it"),
                name if OF_GRADERS.contains(&name) => self.keep_only_rewards(path),
                "checkpoints" if any_chunk(&trial, |chunk| self.is_quoted_in(chunk))? => self.remove(path, QUOTES),
                "artifacts" => self.remove_if(path, self.has_quotation_below(path)?),
                _ => entries(path)?.iter().try_for_each(|below| self.visit(below)),
            };
        }
        match &*name {
            _ if !metadata.is_file() => Ok(()),
            _ if path == trial.calls_path() => self.remove_if(path, self.is_quoted_in_calls(&trial)),
            name if RECORDS.contains(&name) => self.rewrite(path),
            _ => self.remove_if(path, self.is_quoted_in_file(path)?),
        }
    }

    fn keep_only_rewards(&mut self, folder: &Path) -> Result<()> {
        for path in entries(folder)? {
            if !REWARD_FILES.iter().any(|name| path.ends_with(name)) {
                self.remove(&path, "a grader's output")?;
            }
        }
        Ok(())
    }

    /// A JSON document, or one on each line.
    fn rewrite(&mut self, path: &Path) -> Result<()> {
        let bytes = fs_err::read(path)?;
        if !self.is_quoted_in(&bytes) {
            return Ok(());
        }
        let mut text = String::new();
        for mut document in serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>().map_while(Result::ok) {
            self.blank(&mut document, path.ends_with("events.jsonl"));
            text += &format!("{document}\n");
        }
        // It is a hard link to the job's own.
        fs_err::remove_file(path)?;
        Ok(fs_err::write(path, text)?)
    }

    fn blank(&self, value: &mut Value, is_free_text: bool) {
        match value {
            Value::String(text) if is_free_text && self.is_quoted_in(text.as_bytes()) => NOTICE.clone_into(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.blank(item, is_free_text)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    let is_known = FREE_TEXT.iter().chain(&MORE_FREE_TEXT).any(|known| known == key);
                    self.blank(field, is_free_text || is_known);
                }
            }
            _ => {}
        }
    }

    fn is_quoted_in(&self, text: &[u8]) -> bool {
        self.answers.iter().any(|answer| answer.hidden.is_quoted_in(text, &answer.open))
    }

    fn is_quoted_in_calls(&self, trial: &TrialDir) -> bool {
        let mut conversations = Conversations::default();
        trial.calls().any(|call| match conversations.read(&call).filter(|_| call.failure().is_none()) {
            Some(turn) => turn.sent.iter().chain(&turn.answer).any(|said| self.is_quoted_in(said.text().as_bytes())),
            None => self.is_quoted_in(&call.request) || self.is_quoted_in(&call.answer),
        })
    }

    fn is_quoted_in_file(&self, path: &Path) -> Result<bool> {
        let mut file = fs_err::File::open(path)?;
        let mut text = Vec::new();
        while file.by_ref().take(READ_BYTES).read_to_end(&mut text)? > 0 {
            if self.is_quoted_in(&text) {
                return Ok(true);
            }
            text.drain(..text.len().saturating_sub(OVERLAP_BYTES));
        }
        Ok(false)
    }

    fn has_quotation_below(&self, folder: &Path) -> Result<bool> {
        for entry in walkdir::WalkDir::new(folder) {
            let entry = entry?;
            if entry.file_type().is_file() && self.is_quoted_in_file(entry.path())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn remove_if(&mut self, path: &Path, quotes: bool) -> Result<()> {
        if quotes { self.remove(path, QUOTES) } else { Ok(()) }
    }

    fn remove(&mut self, path: &Path, reason: &str) -> Result<()> {
        if path.symlink_metadata()?.is_dir() {
            fs_err::remove_dir_all(path)?;
            // A report asks whether a trial has this folder.
            if path.ends_with("artifacts") {
                fs_err::create_dir(path)?;
            }
        } else {
            fs_err::remove_file(path)?;
        }
        self.left_out.insert(path.strip_prefix(self.root)?.display().to_string(), reason.to_owned());
        Ok(())
    }
}
