//! One run of a class as a wake: which conversation it goes on with, and what is kept of it.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use super::options::HarborOptions;
use super::protocol::{About, GoesOn, Order, Run};
use crate::agent::Workplace;
use crate::agent::dialogue::Dialogue;
use crate::agent::events::{Event, Transcriber, correct_clean_exit, note_lost_conversation};
use crate::agent::pacing::{end_of_program, open_thread};
use crate::agent::transcript;
use crate::error::{Kind, Result};
use crate::gateway::Said;
use crate::record::{Cause, End, LogFile, Wake, WakeOutcome, remove_if_present};
use crate::sandbox::paths::{AGENT_LOGS, OUR_AGENT_FILES};
use crate::sandbox::{BRIDGE, Filter};
use crate::warden::Control;

/// What a class writes anew in each run. These go into the wake's folder.
const FILES_OF_ONE_RUN: [&str; 2] = ["trajectory", "context.json"];

pub struct ClassDialogue {
    pub run: Run,
    is_installed: bool,
    transcriber: Transcriber,
    commands: u64,
    has_shell_ended: bool,
}

impl ClassDialogue {
    pub fn new(options: &HarborOptions, about: &About, work: Workplace, instruction: &str) -> Result<Self> {
        let mut run = Run {
            user: work.user().map(str::to_owned),
            thread: uuid::Uuid::new_v4().to_string(),
            instruction: instruction.to_owned(),
            prompt: instruction.to_owned(),
            goes_on: None,
            changes: Vec::new(),
        };
        match last_of_conversation(options, work) {
            Some((last, goes_on)) if about.resumes => {
                run.changes = saved_changes(work, &last)?;
                run.thread = last.thread_id.unwrap_or(run.thread);
                run.goes_on = Some(goes_on);
                if goes_on == GoesOn::Rejected {
                    run.prompt = notice_in(instruction, &work.experiment.instruction(work.step)?).to_owned();
                }
            }
            Some(_) => note_lost_conversation(work.journal),
            None => {}
        }
        let is_installed = about.is_installed;
        let transcriber = Transcriber::default();
        Ok(Self { run, is_installed, transcriber, commands: 0, has_shell_ended: false })
    }

    pub fn end(&self, wake: &Wake) -> End {
        if self.has_shell_ended && wake.outcome != WakeOutcome::Failed {
            return End::new(Cause::ShellEnded, "the agent ended its own shell");
        }
        end_of_program(wake)
    }
}

impl Dialogue for ClassDialogue {
    fn open(&mut self, _prompt: &str) -> Vec<Control> {
        Order::Run(&self.run).controls()
    }

    /// The link gives one event at a time.
    fn hear(&mut self, line: &[u8], events: &mut LogFile) -> Result<Vec<Control>> {
        match serde_json::from_slice(line)? {
            Event::ToolStarted(_) => self.commands += 1,
            Event::ShellEnded => self.has_shell_ended = true,
            _ => {}
        }
        events.append(line).map(|()| Vec::new())
    }

    fn overhears(&self) -> bool {
        true
    }

    fn overhear(&mut self, said: Said, events: &mut LogFile) -> Result<()> {
        // Another class's calls show as the commands that it runs.
        let is_shown = self.is_installed || matches!(said, Said::Text(_) | Said::Reasoning(_));
        if is_shown { self.transcriber.write(said, events) } else { Ok(()) }
    }

    fn has_worked(&self, wake: &Wake) -> bool {
        self.commands > 0 || wake.tool_calls > 0
    }

    fn amend(&self, wake: &mut Wake) {
        wake.tool_calls = wake.tool_calls.max(self.commands);
        correct_clean_exit(wake);
    }
}

/// The last wake in which the model answered, if its conversation is to go on.
fn last_of_conversation(options: &HarborOptions, work: Workplace) -> Option<(Wake, GoesOn)> {
    work.journal.step(|step| {
        let of_phase = &step.phases.last()?.wakes;
        let wakes = if options.same_conversation { Vec::from_iter(step.wakes()) } else { Vec::from_iter(of_phase) };
        let thread = open_thread(wakes.iter().copied())?;
        let last = wakes.into_iter().rfind(|wake| wake.was_answered() && wake.thread_id.as_ref() == Some(&thread))?;
        let is_of_phase = of_phase.iter().any(|wake| wake.id == last.id);
        Some((last.clone(), if is_of_phase { GoesOn::Interrupted } else { GoesOn::Rejected }))
    })
}

fn saved_changes(work: Workplace, wake: &Wake) -> Result<Vec<Value>> {
    let mut changes = Vec::new();
    let events = fs_err::File::open(work.journal.wake_folder(wake).join(transcript::FILE))?;
    // The model is to see its conversation as it was.
    let events = work.journal.secrets.text.reversed().reader(events);
    for line in BufReader::new(events).split(b'\n') {
        if let Ok(Event::State { change }) = serde_json::from_slice(&line?) {
            changes.push(change);
        }
    }
    Ok(changes)
}

/// What a later phase's instruction adds to the step's own.
fn notice_in<'a>(instruction: &'a str, of_step: &str) -> &'a str {
    instruction.strip_prefix(of_step.trim_end()).unwrap_or(instruction).trim_start_matches(['\n', '-'])
}

/// Copies what the class has written in the bridge into the step's `agent` folder.
pub async fn save_logs(work: Workplace<'_>, wake_id: &str) -> Result<()> {
    let folder = work.journal.step_folder().join("agent");
    let copy = tempfile::Builder::new().prefix(".class-logs").tempdir_in(&folder)?;
    let logs = copy.path().join("logs");
    match work.sandbox.download(Some(BRIDGE), AGENT_LOGS, &logs, Filter::for_logs(&work.journal.secrets)).await {
        Err(error) if [Kind::Rejected, Kind::NotFound].contains(&error.kind) => return Ok(()),
        downloaded => downloaded?,
    };
    for entry in fs_err::read_dir(&logs)? {
        let (source, mut name) = entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
        if FILES_OF_ONE_RUN.iter().any(|start| name.starts_with(start)) {
            name = format!("wakes/{wake_id}/{name}");
        } else if OUR_AGENT_FILES.contains(&name.as_str()) {
            continue;
        }
        let target = folder.join(name);
        if target.is_dir() {
            fs_err::remove_dir_all(&target)?;
        } else {
            remove_if_present(&target)?;
        }
        fs_err::rename(source, target)?;
    }
    Ok(())
}
