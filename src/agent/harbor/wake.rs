//! One run of a class as a wake: which conversation it goes on with, and what is kept of it.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use super::facts::{NetworkFacts, TimeFacts};
use super::options::HarborOptions;
use super::protocol::{About, GoesOn, Order, Run};
use crate::agent::Workplace;
use crate::agent::dialogue::Dialogue;
use crate::agent::events::{Event, Transcriber};
use crate::agent::opaque::{correct_clean_exit, note_lost_conversation};
use crate::agent::pacing::{end_of_program, has_run_a_tool, open_thread};
use crate::agent::transcript;
use crate::error::Result;
use crate::gateway::Said;
use crate::record::{Cause, End, LogFile, StepRecord, Wake, WakeOutcome};
use crate::warden::Control;

/// In a phase's state: how many of its wakes belong to a conversation that the class could not go on with.
pub const LOST_WAKES: &str = "wakes_of_lost_conversation";

pub struct ClassDialogue {
    pub run: Run,
    is_installed: bool,
    is_well_known: bool,
    transcriber: Transcriber,
    commands: u64,
    has_shell_ended: bool,
    traceback: Option<String>,
}

impl ClassDialogue {
    pub fn new(options: &HarborOptions, about: &About, work: Workplace, instruction: &str) -> Result<Self> {
        let mut run = Run {
            user: work.user().map(str::to_owned),
            network: NetworkFacts::during_work(work),
            thread: uuid::Uuid::new_v4().to_string(),
            instruction: instruction.to_owned(),
            prompt: instruction.to_owned(),
            goes_on: None,
            after: None,
            changes: Vec::new(),
            time: work.journal.step(TimeFacts::before_wake),
        };
        match last_of_conversation(options, work) {
            Some((last, goes_on)) if about.resumes => {
                run.changes = saved_changes(work, &last)?;
                run.after = Some(last.id);
                run.thread = last.thread_id.unwrap_or(run.thread);
                run.goes_on = Some(goes_on);
                if goes_on == GoesOn::Rejected {
                    run.prompt = notice_in(instruction, &work.experiment.instruction(work.step)?).to_owned();
                }
            }
            Some(_) => note_lost_conversation(work.journal),
            None => {}
        }
        Ok(Self {
            run,
            is_installed: about.is_installed,
            is_well_known: options.is_well_known(),
            transcriber: Transcriber::default(),
            commands: 0,
            has_shell_ended: false,
            traceback: None,
        })
    }

    pub fn end(&self, wake: &Wake) -> End {
        if self.has_shell_ended && wake.outcome != WakeOutcome::Failed {
            return End::new(Cause::ShellEnded, "the agent ended its own shell");
        }
        let end = end_of_program(wake);
        match &self.traceback {
            Some(traceback) if end.cause == Cause::AgentFailed => {
                End { detail: format!("{}\n{traceback}", end.detail), ..end }
            }
            _ => end,
        }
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
            Event::Error { traceback, .. } => self.traceback = traceback,
            _ => {}
        }
        events.append(line).map(|()| Vec::new())
    }

    fn hold(&self) -> Vec<Control> {
        Order::Hold.controls()
    }

    fn go_on(&self, step: &StepRecord) -> Vec<Control> {
        Order::GoOn { time: TimeFacts::after_grading(step) }.controls()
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
        self.commands > 0 || has_run_a_tool(wake)
    }

    fn insists_on_answers(&self) -> bool {
        self.is_well_known
    }

    fn amend(&self, wake: &mut Wake) {
        wake.tool_calls = wake.tool_calls.max(self.commands);
        correct_clean_exit(wake);
    }
}

/// The last wake in which the model answered, if its conversation is to go on.
fn last_of_conversation(options: &HarborOptions, work: Workplace) -> Option<(Wake, GoesOn)> {
    work.journal.step(|step| {
        let phase = step.phases.last()?;
        let of_phase = &phase.wakes;
        let is_timed = step.grading_interval_sec.is_some() && !options.new_conversation;
        let wakes = match phase.agent_state.get::<usize>(LOST_WAKES) {
            None if options.same_conversation || is_timed => Vec::from_iter(step.wakes()),
            lost => Vec::from_iter(of_phase.iter().skip(lost.unwrap_or(0))),
        };
        let thread = open_thread(wakes.iter().copied())?;
        let last = wakes.into_iter().rfind(|wake| wake.was_answered() && wake.thread_id.as_ref() == Some(&thread))?;
        let is_of_phase = of_phase.iter().any(|wake| wake.id == last.id);
        Some((last.clone(), if is_of_phase { GoesOn::Interrupted } else { GoesOn::Rejected }))
    })
}

/// Of `last` and of each wake that it went on from, the earliest first.
fn saved_changes(work: Workplace, last: &Wake) -> Result<Vec<Vec<Value>>> {
    let mut of_wakes = Vec::new();
    let mut wanted = Some(last.id.clone());
    for wake in work.journal.step(|step| Vec::from_iter(step.wakes().rev().cloned())) {
        if wanted.as_ref() != Some(&wake.id) {
            continue;
        }
        wanted = None;
        let mut changes = Vec::new();
        let events = fs_err::File::open(work.journal.wake_folder(&wake).join(transcript::FILE))?;
        // The model is to see its conversation as it was.
        let events = work.journal.secrets.text.reversed().reader(events);
        for line in BufReader::new(events).split(b'\n') {
            match serde_json::from_slice(&line?) {
                Ok(Event::Thread { after, .. }) => wanted = after,
                Ok(Event::State { change }) => changes.push(change),
                _ => {}
            }
        }
        of_wakes.push(changes);
    }
    of_wakes.reverse();
    Ok(of_wakes)
}

/// What a later phase's instruction adds to the step's own.
fn notice_in<'a>(instruction: &'a str, of_step: &str) -> &'a str {
    instruction.strip_prefix(of_step.trim_end()).unwrap_or(instruction).trim_start_matches(['\n', '-'])
}
