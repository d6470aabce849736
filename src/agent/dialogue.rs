//! What is said to a wake on its stdin, and what becomes of its output.

use crate::error::Result;
use crate::gateway::Said;
use crate::record::{LogFile, StepRecord, Wake};
use crate::warden::{Blob, Control};

/// The runner's side of a wake's stdin and stdout.
pub trait Dialogue: Send {
    /// What is sent first. By default, the prompt and the end of stdin.
    fn open(&mut self, prompt: &str) -> Vec<Control> {
        vec![Control::Stdin { bytes: Blob(prompt.into()) }, Control::CloseStdin]
    }

    /// Takes a piece of stdout, adds the agent's events to `events`, and returns what to send in answer.
    fn hear(&mut self, stdout: &[u8], events: &mut LogFile) -> Result<Vec<Control>> {
        events.append(stdout).map(|()| Vec::new())
    }

    /// Whether its events are to come from the gateway, because the program has no log that we can read.
    fn overhears(&self) -> bool {
        false
    }

    fn overhear(&mut self, _said: Said, _events: &mut LogFile) -> Result<()> {
        Ok(())
    }

    /// What is sent before a timed grading, to a program that freezing the agent does not stop.
    fn hold(&self) -> Vec<Control> {
        Vec::new()
    }

    /// The same after that grading, which is the step's latest.
    fn go_on(&self, _step: &StepRecord) -> Vec<Control> {
        Vec::new()
    }

    /// Whether the wake did anything. One that is answered and does nothing is idle.
    fn has_worked(&self, wake: &Wake) -> bool;

    /// Whether the program is known to fail, and not to go on, if it cannot get an answer that it needs.
    fn insists_on_answers(&self) -> bool {
        true
    }

    /// Corrects the receipt by what was heard.
    fn amend(&self, _: &mut Wake) {}
}
