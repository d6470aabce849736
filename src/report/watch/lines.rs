//! A job's events as lines of text.

use super::board::Row;
use super::text::{self, printable};
use crate::record::{Event, EventKind, Spend, Stage};
use crate::report::format::duration;

/// Each level includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Detail {
    /// What the user may have to act on.
    Trouble,
    /// What the board does not keep.
    Outcomes,
    /// What stands in for the board.
    Progress,
}

/// `row` is the event's trial, already refreshed.
pub(super) fn describe(event: &Event, row: Option<&Row>, wanted: Detail) -> Option<String> {
    let (detail, what) = match &event.kind {
        EventKind::JobStarted { .. } | EventKind::JobFinished | EventKind::JobParked { .. } => return None,
        EventKind::Note { text } => (Detail::Trouble, text.clone()),
        EventKind::TrialRetried { exception_type, message } => {
            (Detail::Trouble, format!("starts again after {exception_type}: {message}"))
        }
        EventKind::TrialFinished { reward, exception_type } => {
            let mut line = reward.map_or("no reward".into(), |reward| format!("reward {}", text::reward(reward)));
            line.extend(exception_type.iter().map(|class| format!(" ({class})")));
            line.extend(row.map(|row| text::spend(row.spend)));
            (Detail::Outcomes, line)
        }
        EventKind::TrialStarted { adopted } => (Detail::Progress, if *adopted { "resumed" } else { "started" }.into()),
        EventKind::StageChanged { stage: Stage::WaitingForNetwork } => {
            (Detail::Outcomes, "waits until Docker has a free subnet".into())
        }
        EventKind::StageChanged { .. } => return None,
        EventKind::WakeEnded { id, outcome, usage } => {
            let spend = text::spend(Spend { usage: *usage, ..Spend::default() });
            (Detail::Progress, format!("wake {id}: {}{spend}", text::words(outcome)))
        }
        EventKind::PhaseEnded { number, end } => {
            (Detail::Progress, format!("phase {number} ended: {}", text::words(end.name())))
        }
        EventKind::InterimGraded { number, reward } => {
            (Detail::Progress, format!("phase {number} interim reward: {}", reward.map_or("none".into(), text::reward)))
        }
        EventKind::RoundGraded { round, reward, .. } => {
            (Detail::Progress, format!("{round} reward: {}", reward.map_or("none".into(), text::reward)))
        }
        EventKind::TimedGraded { at_sec, reward } => {
            let reward = reward.map_or("none".into(), text::reward);
            (Detail::Progress, format!("timed reward at {}: {reward}", duration(Some(*at_sec))))
        }
    };
    let trial = row.map(|row| &row.label).or(event.trial.as_ref()).map(|name| format!("{name}  ")).unwrap_or_default();
    (detail <= wanted).then(|| stamped(event.at, &format!("{trial}{what}")))
}

pub(super) fn stamped(at: crate::record::Time, text: &str) -> String {
    format!("{} {}", at.with_timezone(&chrono::Local).format("%H:%M:%S"), printable(text))
}
