//! The live display on stderr: a redrawn board on a terminal, and plain lines elsewhere.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use console::Term;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::mpsc::error::TryRecvError;

use super::board::Board;
use super::lines::{self, Detail};
use super::{table, text};
use crate::record::{Event, EventKind, JobDir, JobPlan, Stage};

const POLL: Duration = Duration::from_millis(50);
const REDRAW: Duration = Duration::from_secs(1);
/// Without a board, a line of totals shows this often that the job lives.
const TOTALS_LINE: Duration = Duration::from_secs(300);

const CLEAR_LINE_END: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Shows the job until `events` closes. When `quiet`, it shows only notes and retries.
pub async fn follow(job: JobDir, plan: Arc<JobPlan>, events: UnboundedReceiver<Event>, quiet: bool) {
    // On a thread of its own, because a stopped terminal or a full pipe must not hold up the trials.
    let shown = tokio::task::spawn_blocking(move || Display::new(&job, &plan, quiet).run(events)).await;
    if let Err(error) = shown {
        tracing::debug!(%error, "the display ended early");
    }
}

struct Display {
    board: Board,
    /// The unfinished trials that this runner has taken up.
    attended: BTreeSet<usize>,
    detail: Detail,
    draws_board: bool,
}

impl Display {
    fn new(job: &JobDir, plan: &JobPlan, quiet: bool) -> Self {
        let logging = tracing::enabled!(tracing::Level::DEBUG);
        let draws_board = Term::stderr().is_term() && !console::is_dumb() && !quiet && !logging;
        let detail = match (quiet, draws_board) {
            (true, _) => Detail::Trouble,
            (false, true) => Detail::Outcomes,
            (false, false) => Detail::Progress,
        };
        Self { board: Board::new(job, plan, false), attended: BTreeSet::new(), detail, draws_board }
    }

    fn run(mut self, mut events: UnboundedReceiver<Event>) {
        let mut refreshed = Instant::now();
        let mut lines = Vec::new();
        let mut changed = false;
        loop {
            match events.try_recv() {
                Ok(event) => {
                    lines.extend(self.take_in(&event));
                    changed = true;
                    continue;
                }
                Err(TryRecvError::Disconnected) => return self.show(&lines, &[]),
                Err(TryRecvError::Empty) => {}
            }
            if self.draws_board && (changed || refreshed.elapsed() >= REDRAW) {
                refreshed = self.refresh();
                let (height, width) = Term::stderr().size();
                let width = usize::from(width).saturating_sub(1);
                let height = usize::from(height).saturating_sub(1);
                self.show(&lines, &table::live_lines(&self.board, width.max(1), height));
            } else if !self.draws_board {
                if self.detail == Detail::Progress && refreshed.elapsed() >= TOTALS_LINE {
                    refreshed = self.refresh();
                    let totals = self.board.totals();
                    let figures = table::counts(&totals) + &text::spend(totals.spend);
                    let time_left = text::time_left(self.board.likely_left_sec());
                    lines.push(lines::stamped(chrono::Utc::now(), &(figures + &time_left)));
                }
                self.show(&lines, &[]);
            }
            lines.clear();
            changed = false;
            std::thread::sleep(POLL);
        }
    }

    fn take_in(&mut self, event: &Event) -> Option<String> {
        let index = self.board.trials.iter().position(|row| Some(&row.name) == event.trial.as_ref());
        if let Some(index) = index {
            self.attended.insert(index);
            if matches!(event.kind, EventKind::TrialFinished { .. }) {
                self.board.refresh(index, true);
            }
        }
        lines::describe(event, index.map(|index| &self.board.trials[index]), self.detail)
    }

    fn refresh(&mut self) -> Instant {
        for &index in &self.attended {
            self.board.refresh(index, true);
        }
        self.attended.retain(|&index| self.board.trials[index].stage != Stage::Done);
        Instant::now()
    }

    /// Prints `lines` for good, and `board` below them until the next call. A closed stderr stops nothing.
    fn show(&self, lines: &[String], board: &[String]) {
        let output =
            if self.draws_board { frame(lines, board) } else { lines.iter().map(|it| format!("{it}\n")).collect() };
        let _ = std::io::stderr().write_all(output.as_bytes());
    }
}

/// Leaves the cursor on an empty line above the board. So a resize, an echoed `^C` or another writer's line cannot make
/// the next frame erase anything but the board.
fn frame(lines: &[String], board: &[String]) -> String {
    let mut frame = String::from("\r");
    frame.extend(lines.iter().map(|line| format!("{CLEAR_BELOW}{line}\n")));
    frame.extend(board.iter().map(|line| format!("{CLEAR_LINE_END}\n{line}")));
    frame += CLEAR_BELOW;
    if !board.is_empty() {
        frame += &format!("\x1b[{}A\r", board.len());
    }
    frame
}
