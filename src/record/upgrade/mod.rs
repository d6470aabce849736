//! All that is known about the files of earlier releases. They are brought up to date as they are read.

mod causes;
mod cost;
mod plan;

pub(super) use causes::cause_of_word;
pub(super) use cost::was_booked_at;
pub(super) use plan::upgrade;
