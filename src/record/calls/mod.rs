//! `calls.zst`: every request that a trial's agent made of its model, with the answer.

mod call;
mod delta;
mod entry;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use call::{Call, CallEnd, CallStart};
pub use writer::CallLog;
