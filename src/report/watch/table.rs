//! Lays a board out as lines that fit a terminal.

use std::collections::HashSet;

use console::{Alignment, measure_text_width, pad_str, truncate_str};

use super::board::{Board, JobState, Row, Totals};
use super::text::{self, printable};
use crate::record::Stage;
use crate::report::{cost, format};

/// Columns are given up before trials' names get shorter than this.
const MIN_NAME_WIDTH: usize = 16;
const MAX_BAR_WIDTH: usize = 30;

struct Column {
    title: &'static str,
    /// Wide enough for its usual values, so that a redraw does not move it.
    width: usize,
    align: Alignment,
    /// The lowest is given up first.
    rank: u8,
    cell: fn(&Row) -> Option<String>,
}

const fn left(title: &'static str, width: usize, rank: u8, cell: fn(&Row) -> Option<String>) -> Column {
    Column { title, width, align: Alignment::Left, rank, cell }
}

const fn right(title: &'static str, width: usize, rank: u8, cell: fn(&Row) -> Option<String>) -> Column {
    Column { title, width, align: Alignment::Right, rank, cell }
}

const ARM: Column = left("ARM", 0, 6, |row| Some(truncate_str(&printable(&row.arm), 16, "…").into()));
const PHASE: Column = right("PHASE", 0, 3, |row| (row.phase > 0).then(|| row.phase.to_string()));
const WAKES: Column = right("WAKES", 0, 4, |row| (row.wakes > 0).then(|| row.wakes.to_string()));
const TOKENS: Column = right("TOKENS", 0, 5, |row| Some(row.spend.usage.total()).filter(|n| *n > 0).map(text::tokens));
const COST: Column = right("COST", 6, 0, |row| row.spend.cost_usd.map(|cost| format::cost(Some(cost))));
const MEMORY: Column = right("MEM", 5, 1, |row| row.memory_bytes.map(text::bytes));

const IN_FLIGHT: &[Column] = &[
    ARM,
    left("STAGE", 8, 9, |row| Some(stage(row.stage).into())),
    PHASE,
    WAKES,
    right("LEFT", 6, 8, |row| row.time_left_sec.map(text::duration)),
    right("QUIET", 6, 2, |row| row.since_request_sec.map(text::duration)),
    right("INTERIM", 0, 7, |row| row.interim_reward.map(text::reward)),
    TOKENS,
    COST,
    MEMORY,
];

const FINISHED: &[Column] = &[
    ARM,
    right("REWARD", 0, 9, |row| row.reward.map(text::reward)),
    PHASE,
    WAKES,
    right("TIME", 0, 2, |row| Some(text::duration(row.spent_sec))),
    TOKENS,
    COST,
    MEMORY,
    left("EXCEPTION", 0, 8, |row| row.exception_type.as_ref().map(|name| printable(name.trim_end_matches("Error")))),
];

fn stage(stage: Stage) -> &'static str {
    match stage {
        Stage::Queued => "queued",
        Stage::WaitingForNetwork => "network",
        Stage::Starting => "starting",
        Stage::Setup => "setup",
        Stage::Agent => "agent",
        Stage::Waiting => "waiting",
        Stage::InterimGrading => "interim",
        Stage::Grading => "grading",
        Stage::Parked => "parked",
        Stage::Done => "done",
    }
}

/// The running trials and the totals, in at most `height` lines.
pub(super) fn live_lines(board: &Board, width: usize, height: usize) -> Vec<String> {
    let mut summary = summary(board, width);
    summary.truncate(height.div_ceil(2));
    let room = height - summary.len();
    let running = Vec::from_iter(board.trials.iter().filter(|row| row.is_running()));
    let mut lines = table(board, IN_FLIGHT, &running, width);
    if lines.len() > room {
        lines.truncate(room.saturating_sub(1));
        let hidden = running.len() - lines.len().saturating_sub(1);
        if room > 0 {
            lines.push(format!("… and {hidden} more"));
        }
    }
    lines.iter().chain(&summary).map(|line| cut(line, width)).collect()
}

/// Every trial that has started. What matters most comes last, where it stays on the screen.
pub fn status_lines(board: &Board, width: usize) -> Vec<String> {
    let started = board.trials.iter().filter(|row| row.stage != Stage::Queued);
    let (finished, in_flight): (Vec<_>, Vec<_>) = started.partition(|row| row.stage == Stage::Done);
    let mut lines = Vec::new();
    for (columns, rows) in [(FINISHED, finished), (IN_FLIGHT, in_flight)] {
        lines.extend(table(board, columns, &rows, width).iter().map(|line| cut(line, width)));
        if !rows.is_empty() {
            lines.push(String::new());
        }
    }
    let totals = board.totals();
    let cost_note = cost::footnote(&totals.cost_basis, totals.spend.unmetered);
    lines.extend(cost_note.iter().flat_map(|note| note.split("; ")).map(|part| cut(&format!("Cost: {part}"), width)));
    lines.extend(summary(board, width));
    let folder = printable(&board.job.real_path().to_string_lossy());
    let on = if board.is_on_slurm { " --on slurm" } else { "" };
    let resume = format!("To go on: lhtb-docker resume {}{on}", format::quoted(&folder));
    match (board.state, &board.parked_reason) {
        (JobState::Dead, _) => lines.extend(["Its runner ended without parking it.".to_owned(), resume]),
        (_, Some(reason)) => lines.extend([format!("Parked: {}", printable(reason)), resume]),
        _ => {}
    }
    lines
}

fn cut(line: &str, width: usize) -> String {
    if measure_text_width(line) <= width { line.to_owned() } else { truncate_str(line, width, "…").into() }
}

fn table(board: &Board, columns: &[Column], rows: &[&Row], width: usize) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let applies = |column: &&Column| match column.title {
        "ARM" => board.trials.iter().any(|row| row.arm != board.trials[0].arm),
        "COST" | "EXCEPTION" => board.trials.iter().any(|row| (column.cell)(row).is_some()),
        _ => true,
    };
    let measured = |column: &Column| {
        let cells = rows.iter().filter_map(|row| (column.cell)(row)).map(|cell| measure_text_width(&cell));
        cells.fold(column.width.max(column.title.len()), usize::max)
    };
    let mut columns = Vec::from_iter(columns.iter().filter(applies).map(|column| (column, measured(column))));
    let used = |columns: &[(&Column, usize)], gap: usize| columns.iter().map(|(_, own)| own + gap).sum::<usize>();

    // A task's name is enough for `logs` where the task has one trial.
    let tasks: HashSet<_> = board.trials.iter().map(|row| &row.task).collect();
    let one_each = tasks.len() == board.trials.len();
    let name = |row: &Row| printable(if one_each { &row.task } else { &row.name });
    let longest = board.trials.iter().map(|row| measure_text_width(&name(row))).fold("TRIAL".len(), usize::max);
    while columns.len() > 1 && used(&columns, 1) + longest.min(MIN_NAME_WIDTH) > width {
        let lowest = columns.iter().map(|(column, _)| column.rank).min();
        columns.retain(|(column, _)| Some(column.rank) != lowest);
    }
    let gap = if used(&columns, 2) + longest <= width { 2 } else { 1 };
    let name_width = longest.min(width.saturating_sub(used(&columns, gap))).max(1);

    let line = |name: &str, cell: &dyn Fn(&Column) -> String| {
        let mut line = pad_str(&cut(name, name_width), name_width, Alignment::Left, None).into_owned();
        for (column, width) in &columns {
            line += &" ".repeat(gap);
            line += &pad_str(&cell(column), *width, column.align, None);
        }
        line.trim_end().to_owned()
    };
    let body = rows.iter().map(|row| line(&name(row), &|column| format::or_none((column.cell)(row))));
    std::iter::once(line("TRIAL", &|column| column.title.into())).chain(body).collect()
}

fn summary(board: &Board, width: usize) -> Vec<String> {
    let totals = board.totals();
    let mut head = format!("{}: {}, {}", printable(&board.name), text::words(board.state), counts(&totals));
    head += &text::time_left(board.likely_left_sec());
    let room = width.saturating_sub(measure_text_width(&head) + 4).min(MAX_BAR_WIDTH);
    if board.state == JobState::Running && room >= 10 {
        let filled = room * totals.finished / totals.planned.max(1);
        head += &format!("  [{}{}]", "#".repeat(filled), ".".repeat(room - filled));
    }
    let arms = board.arms();
    let mut lines = vec![head];
    if arms.len() == 1 {
        lines.push(score(&totals));
    } else {
        let widest = arms.iter().map(|(name, _)| printable(name).chars().count()).max().unwrap_or_default();
        lines.extend(arms.iter().map(|(name, totals)| format!("{:widest$}  {}", printable(name), score(totals))));
    }
    lines
}

pub(super) fn counts(totals: &Totals) -> String {
    let mut parts = vec![format!("{}/{} done", totals.finished, totals.planned)];
    let others = [(totals.running, "active"), (totals.parked, "parked"), (totals.queued, "queued")];
    parts.extend(others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")));
    parts.join(", ")
}

fn score(totals: &Totals) -> String {
    let mut line = format!("mean {}", text::reward(totals.mean));
    if (1..totals.planned).contains(&totals.finished) {
        let so_far = totals.mean * totals.planned as f64 / totals.finished as f64;
        line += &format!(" ({so_far:.3} over the {} done)", totals.finished);
    }
    format!("{line}, {}{}", text::count(totals.errors, "error"), text::spend(totals.spend))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{JobDir, Spend, Usage};

    fn board(trials: usize, running: usize, arms: usize) -> Board {
        let row = |index: usize| Row {
            name: format!("a-task-with-a-rather-long-name-{index}__abcdefg"),
            task: format!("a-task-with-a-rather-long-name-{}-日本語\x1b[2J", index / arms),
            arm: format!("arm-{}", index % arms),
            stage: if index < running { Stage::Agent } else { Stage::Queued },
            phase: 12,
            wakes: 140,
            time_left_sec: Some(3599.0),
            since_request_sec: Some(75.0),
            interim_reward: Some(0.5),
            spend: Spend {
                usage: Usage { input_tokens: 12_300_000, ..Usage::default() },
                cost_usd: Some(11.5),
                ..Spend::default()
            },
            memory_bytes: Some(900 << 20),
            ..Row::default()
        };
        let job = JobDir("jobs/job".into());
        let trials = (0..trials).map(row).collect();
        Board {
            job,
            name: "job".into(),
            state: JobState::Running,
            parked_reason: None,
            is_on_slurm: false,
            trials,
            warnings: Vec::new(),
        }
    }

    #[test]
    fn the_board_fits_any_terminal() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..150 {
            let trials = [1, 46, 460][random.usize(..3)];
            let board = board(trials, random.usize(..=trials.min(70)), random.usize(1..12));
            let width = random.usize(1..200);
            let height = random.usize(0..60);
            let lines = live_lines(&board, width, height);
            assert!(lines.len() <= height, "{height} lines: {lines:#?}");
            for line in lines {
                assert!(measure_text_width(&line) <= width && !line.contains('\x1b'), "{width} columns: {line:?}");
            }
        }
    }

    #[test]
    fn eighty_columns_hold_every_figure_and_hidden_trials_are_counted() {
        let lines = live_lines(&board(46, 46, 1), 79, 22);
        let cells = Vec::from_iter(lines[1].split_whitespace().skip(1));
        assert_eq!(cells, ["agent", "12", "140", "59m59s", "1m15s", "0.500", "12.3M", "$11.50", "900M"]);
        assert_eq!(lines[19], "… and 28 more");
    }
}
