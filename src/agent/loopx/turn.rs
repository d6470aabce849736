//! `loopx turn run-once`, whenever the scheduler asks for a Turn. LoopX starts Codex, validates and commits.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::command::{self, AGENT, CAPABILITIES, GOAL, LoopxRunner};
use super::polling::Polling;
use crate::agent::codex::program::CONTROL;
use crate::agent::codex::{CodexRunner, IterationContext};
use crate::agent::dialogue::Dialogue;
use crate::agent::output::Lines;
use crate::agent::pacing::has_run_a_tool;
use crate::agent::shell::write_file;
use crate::agent::transcript::PROMPT_FILE;
use crate::agent::wake::{Stop, WakeSpec};
use crate::error::Result;
use crate::record::{End, LogFile, Wake, WakeOutcome, head, tail};
use crate::warden::{Control, Op};

/// Keys of the trial's record and of a wake's.
const PENDING_TURN: &str = "pending_turn";
const TURN_STATUS: &str = "turn_status";

const MAX_REPLY_BYTES: usize = 4 << 20;

/// A Turn that was begun and is not settled.
#[derive(Serialize, Deserialize)]
struct PendingTurn {
    id: String,
    /// LoopX's own name for it, once it has given one.
    key: Option<String>,
}

pub async fn run(loopx: &LoopxRunner<'_>) -> Result<End, Stop> {
    let mut polling = Polling::default();
    loop {
        recover_pending(loopx).await?;
        polling.until_wake(loopx).await?;
        polling.succeeded();
        run_once(loopx, PendingTurn { id: format!("wake-{}", loopx.wakes().next_id()), key: None }).await?;
    }
}

/// Takes up, under its own identity, a Turn that was cut off or that LoopX could not settle.
pub async fn recover_pending(loopx: &LoopxRunner<'_>) -> Result<(), Stop> {
    while let Some(turn) = loopx.wakes().work.journal.read(|record| record.agent_state.get(PENDING_TURN)) {
        run_once(loopx, turn).await?;
    }
    Ok(())
}

async fn run_once(loopx: &LoopxRunner<'_>, turn: PendingTurn) -> Result<(), Stop> {
    let wakes = loopx.wakes();
    let journal = wakes.work.journal;
    wakes.require_time(None)?;
    journal.set_agent_state(PENDING_TURN, &turn)?;
    let mut heard = TurnOutput::default();
    let ended = wakes.run(wake_spec(&loopx.codex, &turn)?, &mut heard).await?;

    let folder = journal.wake_folder(&ended.wake);
    let reply = heard.reply();
    fs_err::write(folder.join(PROMPT_FILE), journal.secrets.text.text(&heard.prompt))?;
    let summary = format!("{:#}\n", json!({"turn_instance_id": turn.id, "reply": reply}));
    fs_err::write(folder.join("turn.json"), journal.secrets.text.text(&summary))?;
    journal.set_agent_state(PENDING_TURN, still_pending(turn, &reply))?;
    wakes.pace(&ended).await
}

fn wake_spec(codex: &CodexRunner, turn: &PendingTurn) -> Result<WakeSpec<'static>> {
    let relay = format!("{CONTROL}/turn-relay");
    // LoopX continues a thread only while config.toml is unchanged, and a resumed job's gateway has another port.
    let mut config = codex.config(false)?;
    let provider = format!("model_providers={}", config.remove("model_providers").expect("the gateway is one"));
    let mut files = vec![write_file(&relay, include_str!("turn_relay.py")), Op::MakeExecutable { path: relay.clone() }];
    files.extend(CodexRunner::write_config(&config));
    let flags = json!(["-c", provider, "-c", codex.path_override]).to_string();
    let argv = [vec![relay.clone(), "--become".to_owned(), flags], argv(codex, turn, &relay)].concat();
    Ok(WakeSpec { argv, files, ..WakeSpec::default() })
}

fn argv(codex: &CodexRunner, turn: &PendingTurn, relay: &str) -> Vec<String> {
    let options = codex.options;
    let wakes = &codex.wakes;
    let context = if options.iteration_context == IterationContext::Resume { "resume" } else { "fresh" };
    let words = format!(
        "turn run-once --execute --host codex-cli --goal-id {GOAL} --agent-id {AGENT} {CAPABILITIES} --no-global-sync \
         --scheduler-owner outer_controller --iteration-context {context} --session-scope agent --codex-bin {relay} \
         --codex-sandbox danger-full-access --validation-timeout-seconds {}",
        wakes.clock.left().as_secs().clamp(1, 86_400)
    );
    let validation = json!(options.validation_command).to_string();
    let model = &wakes.model.provider.request_model;
    let mut verbatim = vec!["--project", wakes.work.sandbox.workdir(), "--codex-model", model];
    verbatim.extend(["--validation-command-json", &validation]);
    if let Some(effort) = &options.reasoning_effort {
        verbatim.extend(["--codex-reasoning-effort", effort]);
    }
    match &turn.key {
        Some(key) => verbatim.extend(["--resume-turn-key", key, "--retry-failed-turn"]),
        None => verbatim.extend(["--turn-instance-id", &turn.id]),
    }
    command::argv(&words, &verbatim)
}

/// A Turn is over once LoopX has settled it, has judged its work, or will not take it up again.
fn still_pending(turn: PendingTurn, reply: &Value) -> Option<PendingTurn> {
    if reply.is_null() {
        return Some(turn);
    }
    let was_refused = turn.key.is_some() && reply["effects"]["host_invoked"] != true;
    if was_refused || is_judged(reply) {
        return None;
    }
    let key = reply["resume_turn_key"].as_str()?;
    Some(PendingTurn { key: Some(key.to_owned()), ..turn })
}

fn is_judged(reply: &Value) -> bool {
    reply["ok"] == true || reply["receipt"]["failed_phase"] == "validation"
}

/// The wake's stdout: one line for each event that the relay copies, and then LoopX's reply over many.
#[derive(Default)]
struct TurnOutput {
    lines: Lines,
    prompt: String,
    reply: Vec<u8>,
}

impl TurnOutput {
    fn reply(&self) -> Value {
        serde_json::from_slice(&self.reply).unwrap_or_default()
    }
}

impl Dialogue for TurnOutput {
    fn hear(&mut self, stdout: &[u8], events: &mut LogFile) -> Result<Vec<Control>> {
        for line in self.lines.push(stdout) {
            let event: Value = serde_json::from_slice(&line).unwrap_or_default();
            match event["type"].as_str() {
                Some("prompt") => self.prompt = event["text"].as_str().unwrap_or_default().to_owned(),
                Some(_) => events.append(&line)?,
                None if self.reply.len() < MAX_REPLY_BYTES => self.reply.extend(line),
                None => {}
            }
        }
        Ok(Vec::new())
    }

    fn has_worked(&self, wake: &Wake) -> bool {
        has_run_a_tool(wake)
    }

    /// Work that fails the validation is still work, although LoopX exits with 1.
    fn amend(&self, wake: &mut Wake) {
        let reply = self.reply();
        wake.agent_state.set(TURN_STATUS, reply["status"].as_str().map(|status| head(status, 100)));
        let reason = if reply["ok"] == true { None } else { command::reason_in(&reply).map(tail) };
        if is_judged(&reply) && wake.outcome == WakeOutcome::Failed {
            wake.outcome = if has_run_a_tool(wake) { WakeOutcome::Completed } else { WakeOutcome::Idle };
            wake.error = reason;
        } else if wake.provider_failure.is_none() {
            wake.error = reason.or(wake.error.take());
        }
    }
}
