//! All that is known about the files of format 1. They are brought up to date as they are read.

mod causes;
mod plan;

pub(super) use causes::cause_of_word;
pub(super) use plan::upgrade;
