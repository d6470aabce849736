//! `[verifier.judge]`: a verifier whose output is parsed, and whose best round is the trial's result. Pure.

use serde::{Deserialize, Serialize};

use super::rescale::Rescale;
use crate::error::Result;
use crate::syntax::Field;

/// Stands for a score of infinity, which JSON cannot hold.
pub const INFINITE_SCORE: f64 = f64::MAX;
/// Where a judge prints both, only what lies between them is parsed.
pub const OUTPUT_MARKS: [&str; 2] = [">>>>> Start Test Output", ">>>>> End Test Output"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judge {
    /// What bash runs in the verifier's working directory.
    #[serde(skip)]
    pub script: String,
    pub parser: Parser,
    pub selection: Selection,
    pub minimizes: bool,
    pub rescale: Option<Rescale>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parser {
    StructuredJson,
    PytestV,
    ScoreSum,
    /// A line for each session of a game.
    GameSessions,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    PassRateFirst,
    ScoreFirst,
    ValidThenScore,
}

/// What a judge makes of one round.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub pass_rate: f64,
    pub score: Option<f64>,
    pub valid: bool,
}

/// The best of some rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Best {
    /// Its place among them. Absent if none counts.
    pub index: Option<usize>,
    pub pass_rate: f64,
    pub score: Option<f64>,
}

impl Judge {
    pub(super) fn read(field: &Field) -> Result<Self> {
        let table = field.table(&["script", "parser", "selection", "score_direction", "rescale"])?;
        let parsers = [
            ("structured_json", Parser::StructuredJson),
            ("pytest_v", Parser::PytestV),
            ("score_sum", Parser::ScoreSum),
            ("game_sessions", Parser::GameSessions),
        ];
        let selections = [
            ("pass_rate_first", Selection::PassRateFirst),
            ("score_first", Selection::ScoreFirst),
            ("valid_then_score", Selection::ValidThenScore),
        ];
        let direction = |field: &Field| field.choice(&[("maximize", false), ("minimize", true)]);
        Ok(Self {
            script: table.require("script", Field::text)?,
            parser: table.require("parser", |field| field.choice(&parsers))?,
            selection: table.get("selection", |field| field.choice(&selections))?.unwrap_or(Selection::PassRateFirst),
            minimizes: table.get("score_direction", direction)?.unwrap_or(false),
            rescale: table.get("rescale", Rescale::read)?.flatten(),
        })
    }

    /// A game is played, and nothing is handed in.
    pub fn takes_submissions(&self) -> bool {
        self.parser != Parser::GameSessions
    }

    /// What counts of a trial's rounds, which are in their order. A game's last round holds all its sessions.
    pub fn result(&self, rounds: &[Option<Marks>]) -> Best {
        if self.takes_submissions() {
            return self.best(rounds);
        }
        let last = rounds.iter().enumerate().rev().find_map(|(index, marks)| Some(Best::of(index, (*marks)?)));
        last.unwrap_or_default()
    }

    /// The earliest of equals. A round without marks is passed over.
    pub fn best(&self, rounds: &[Option<Marks>]) -> Best {
        let mut best = Best::default();
        for (index, marks) in rounds.iter().enumerate().filter_map(|(index, marks)| Some((index, (*marks)?))) {
            let own = Best::of(index, marks);
            let has_better_score = marks.score.is_some_and(|score| self.beats(score, best.score));
            let are_both_full = marks.pass_rate >= 1.0 && best.pass_rate >= 1.0;
            best = match self.selection {
                Selection::PassRateFirst if are_both_full && has_better_score => {
                    Best { pass_rate: best.pass_rate, ..own }
                }
                Selection::PassRateFirst if !are_both_full && marks.pass_rate > best.pass_rate => {
                    Best { score: marks.score.or(Some(marks.pass_rate)), ..own }
                }
                Selection::ScoreFirst if has_better_score => own,
                Selection::ValidThenScore if has_better_score && marks.valid => own,
                _ => best,
            };
        }
        best
    }

    fn beats(&self, score: f64, other: Option<f64>) -> bool {
        other.is_none_or(|other| if self.minimizes { score < other } else { score > other })
    }

    /// The rescaled score from 0 to 1 where there is a scale, and else the pass rate.
    pub fn reward(&self, best: Best) -> f64 {
        let Some(rescale) = &self.rescale else { return best.pass_rate };
        best.finite_score().map_or(0.0, |score| rescale.percent(score) / 100.0)
    }
}

impl Best {
    fn of(index: usize, marks: Marks) -> Self {
        Self { index: Some(index), pass_rate: marks.pass_rate, score: marks.score }
    }

    pub fn finite_score(self) -> Option<f64> {
        self.score.filter(|score| score.abs() < INFINITE_SCORE)
    }
}
