//! A round is taken, and graded some time later.

use crate::error::Result;
use crate::record::{Journal, Round, RoundGrading};

impl Journal {
    /// Its files are on disk.
    pub fn add_round(&self, round: Round) -> Result<()> {
        self.save(|record| record.present_step().rounds.push(round))
    }

    pub fn grade_round(&self, index: usize, grading: RoundGrading) -> Result<()> {
        self.save(|record| record.present_step().rounds[index].grading = Some(grading))
    }
}
