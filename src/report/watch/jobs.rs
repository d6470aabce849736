//! All the jobs in a folder, one on a line.

use super::board::Board;
use crate::report::lines::Lines;
use crate::report::{cost, format};

fn name(board: &Board) -> String {
    board.job.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn job_list(boards: &[Board]) -> String {
    let row = |board: &Board| {
        let totals = board.totals();
        [
            name(board),
            format::words(board.state),
            format!("{} of {}", totals.finished, totals.planned),
            totals.errors.to_string(),
            format::reward(Some(totals.mean)),
            format::tokens(totals.spend.usage.total()),
            format::cost(totals.spend.cost_usd),
        ]
    };
    let mut lines = Lines::default();
    lines.table(
        ["Job", "State", "Finished", "Errors", "Mean", "Tokens", "Cost"],
        &[0, 1],
        &Vec::from_iter(boards.iter().map(row)),
    );
    for board in boards {
        let totals = board.totals();
        if let Some(note) = cost::footnote(&totals.cost_basis, totals.spend.unmetered) {
            lines.line(format!("Cost of {}: {note}", name(board)));
        }
    }
    lines.finish()
}
