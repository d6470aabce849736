//! All the jobs in a folder, one on a line.

use super::board::Board;
use crate::report::format;
use crate::report::lines::Lines;

pub fn job_list(boards: &[Board]) -> String {
    let row = |board: &Board| {
        let totals = board.totals();
        [
            board.job.0.file_name().unwrap_or_default().to_string_lossy().into_owned(),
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
    lines.finish()
}
