//! `loopx turn run-once`, whenever the scheduler asks for a Turn. LoopX starts Codex, validates and commits.

use serde_json::{Value, json};

use crate::agent::dialogue::{Dialogue, Lines};
use crate::agent::driver::{Break, Driver, write};
use crate::agent::loopx::{self, AGENT, CAPABILITIES, CONTROL, GOAL};
use crate::agent::ticks::Ticks;
use crate::agent::wake::Launch;
use crate::config::IterationContext;
use crate::error::Result;
use crate::record::{End, LogFile, PendingTurn, Wake, WakeOutcome, tail, write_json};
use crate::warden::{Control, Op};

const MAX_REPLY_BYTES: usize = 4 << 20;

pub async fn run(driver: &mut Driver<'_>) -> Result<End, Break> {
    let mut ticks = Ticks::default();
    loop {
        recover_pending(driver).await?;
        ticks.until_wake(driver).await?;
        ticks.succeeded();
        run_once(driver, PendingTurn { id: format!("wake-{}", driver.next_wake_id()), key: None }).await?;
    }
}

/// Takes up, under its own identity, a Turn that was cut off or that LoopX could not settle.
pub async fn recover_pending(driver: &mut Driver<'_>) -> Result<(), Break> {
    while let Some(turn) = driver.work.journal.read(|record| record.pending_turn.clone()) {
        run_once(driver, turn).await?;
    }
    Ok(())
}

async fn run_once(driver: &mut Driver<'_>, turn: PendingTurn) -> Result<(), Break> {
    let journal = driver.work.journal;
    driver.require_time(None)?;
    journal.update(|record| record.pending_turn = Some(turn.clone()))?;
    let relay = format!("{CONTROL}/turn-relay");
    let files = vec![write(&relay, include_str!("turn_relay.py")), Op::MakeExecutable { path: relay.clone() }];
    // LoopX continues a thread only while config.toml is unchanged, and a resumed job's gateway has another port.
    let mut config = driver.codex_config(false)?;
    let provider = format!("model_providers={}", config.remove("model_providers").expect("the gateway is one"));
    let argv = [vec![relay.clone(), "--become".to_owned(), provider], argv(driver, &turn, &relay)].concat();
    let mut heard = TurnOutput::default();
    let woken = driver.wake(Launch { argv, files, config: Some(config), ..Launch::default() }, &mut heard).await?;

    let (folder, reply) = (journal.dir.wake(driver.work.step.name.as_deref(), &woken.wake.id), heard.reply());
    fs_err::write(folder.join("prompt.txt"), &heard.prompt)?;
    write_json(&folder.join("turn.json"), &json!({"turn_instance_id": turn.id, "reply": reply}))?;
    journal.update(|record| record.pending_turn = still_pending(turn, &reply))?;
    driver.pace(&woken).await
}

fn argv(driver: &Driver<'_>, turn: &PendingTurn, codex: &str) -> Vec<String> {
    let options = driver.options;
    let context = if options.iteration_context == IterationContext::Resume { "resume" } else { "fresh" };
    let words = format!(
        "turn run-once --execute --host codex-cli --goal-id {GOAL} --agent-id {AGENT} {CAPABILITIES} --no-global-sync \
         --scheduler-owner outer_controller --iteration-context {context} --session-scope agent --codex-bin {codex} \
         --codex-sandbox danger-full-access --validation-timeout-seconds {}",
        driver.clock.left().as_secs().clamp(1, 86_400)
    );
    let validation = json!(options.validation_command).to_string();
    let model = &driver.model.request_model;
    let mut verbatim = vec!["--project", &driver.work.sandbox.workdir, "--codex-model", model];
    verbatim.extend(["--validation-command-json", &validation]);
    verbatim.extend(options.reasoning_effort.iter().flat_map(|effort| ["--codex-reasoning-effort", effort]));
    match &turn.key {
        Some(key) => verbatim.extend(["--resume-turn-key", key, "--retry-failed-turn"]),
        None => verbatim.extend(["--turn-instance-id", &turn.id]),
    }
    loopx::argv(&words, &verbatim)
}

/// A Turn is over once LoopX has settled it, has judged its work, or will not take it up again.
fn still_pending(turn: PendingTurn, reply: &Value) -> Option<PendingTurn> {
    if reply.is_null() {
        return Some(turn);
    }
    let was_refused = turn.key.is_some() && reply["effects"]["host_invoked"] != true;
    let key = reply["resume_turn_key"].as_str().filter(|_| !is_judged(reply) && !was_refused)?;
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

    /// Work that fails the validation is still work, although LoopX exits with 1.
    fn amend(&self, wake: &mut Wake) {
        let reply = self.reply();
        wake.turn_status = reply["status"].as_str().map(|status| format!("{status:.100}"));
        let reason = reply["error"].as_str().or(reply["reason"].as_str()).filter(|_| reply["ok"] != true).map(tail);
        if is_judged(&reply) && wake.outcome == WakeOutcome::Failed {
            wake.outcome = if wake.tool_calls > 0 { WakeOutcome::Completed } else { WakeOutcome::Idle };
            wake.error = reason;
        } else if wake.provider_failure.is_none() {
            wake.error = reason.or(wake.error.take());
        }
    }
}
