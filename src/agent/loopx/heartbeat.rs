//! Heartbeat mode: one `codex exec` on LoopX's heartbeat prompt, whenever its scheduler asks for one.

use super::command::LoopxRunner;
use super::hand_off::{HandOff, SOCKET};
use super::polling::Polling;
use super::{admission, replan, work_probe};
use crate::agent::codex::program::CONTROL;
use crate::agent::wake::{Monitor, Stop, WakeSpec, Wakes};
use crate::error::{Kind, Result};
use crate::record::End;
use crate::warden::Op;

/// LoopX's names for one wake.
struct Turn {
    id: String,
    /// Where the guard saves its full decisions.
    folder: String,
}

pub async fn run(loopx: &LoopxRunner<'_>) -> Result<End, Stop> {
    let codex = &loopx.codex;
    let wakes = loopx.wakes();
    let mut polling = Polling::default();
    loop {
        polling.until_wake(loopx).await?;
        wakes.require_time(None)?;
        let id = format!("wake-{}", wakes.next_id());
        let turn = Turn { folder: format!("{CONTROL}/decisions/{id}"), id };
        let mut hand_off = start_hand_off(wakes, &turn).await?;
        let ended = match prompt(loopx, &turn, hand_off.is_some()).await {
            Ok(prompt) => {
                polling.succeeded();
                let (spec, mut dialogue) = codex.exec(prompt, codex.thread_to_resume(), &[])?;
                let admission = codex.options.provider_request_admission.then(|| admission::asker(&wakes.shell));
                let monitor = hand_off.as_mut().map(|hand_off| hand_off as &mut dyn Monitor);
                Ok(wakes.run(WakeSpec { admission, monitor, ..spec }, &mut dialogue).await?)
            }
            Err(error) => Err(error),
        };
        if let Some(hand_off) = hand_off {
            hand_off.stop().await?;
        }
        match ended {
            Ok(ended) => wakes.pace(&ended).await?,
            Err(error) => polling.failed(loopx, error).await?,
        }
    }
}

/// A wake can do without one.
async fn start_hand_off<'a>(wakes: &'a Wakes<'a>, turn: &Turn) -> Result<Option<HandOff<'a>>> {
    if !replan::is_wanted(wakes) {
        return Ok(None);
    }
    match HandOff::start(wakes, turn.folder.clone(), turn.id.clone()).await {
        Err(error) if error.kind == Kind::Rejected => {
            wakes.work.journal.note(format!("replans within a wake were not seen: {error}"));
            Ok(None)
        }
        started => started.map(Some),
    }
}

async fn prompt(loopx: &LoopxRunner<'_>, turn: &Turn, hands_off: bool) -> Result<String> {
    let options = loopx.codex.options;
    let mut words = format!("--thin --runtime-profile generic_cli --turn-instance-id {}", turn.id);
    let mut before = Vec::new();
    if options.turn_envelope || hands_off {
        words += &format!(" --decision-output-root {}", turn.folder);
        // LoopX gives no prompt that names a folder which is not there.
        before.push(Op::Directory { path: turn.folder.clone(), mode: 0o700 });
    }
    if options.turn_envelope {
        words += " --turn-envelope";
    }
    if hands_off {
        words += &format!(" --decision-handoff-socket {SOCKET}");
    }
    Ok(loopx.prompt(before, &words).await? + work_probe::note(options))
}
