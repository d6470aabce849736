//! The void and the doubted rewards of several arms, side by side.

use super::format;
use super::job::NamedArm;
use super::score::Score;
use super::table::Table;

/// `None` if no arm has any.
pub fn table(arms: &[NamedArm]) -> Option<Table> {
    let scores = Vec::from_iter(arms.iter().map(|it| Score::of(&it.arm.trials)));
    if !scores.iter().any(Score::has_standings) {
        return None;
    }
    let row = |(arm, score): (&NamedArm, &Score)| {
        vec![
            arm.name.to_owned(),
            score.void.to_string(),
            score.doubted.to_string(),
            format::reward(Some(score.mean)),
            format::reward(score.mean_without_doubted),
        ]
    };
    let header = ["Arm", "Void", "Doubted", "Mean", "Mean without doubted"];
    Some(Table::new("Void and doubted rewards", header, 1, arms.iter().zip(&scores).map(row).collect()))
}
