//! Every change to a running trial's record.
//!
//! A method that returns a `Result` has its change on disk. One named `observe_…` notes what a crash may lose, and the
//! next of the others writes it.

mod attempt;
mod audit;
mod loss;
mod round;
mod step;
mod wake;
