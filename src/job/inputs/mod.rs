//! What a job keeps of its tasks and agents, and how it finds the rest after a move.

mod keep;
mod locate;
mod moved;

pub(super) use keep::{copy_inputs, keep_inputs};
pub(super) use locate::{Locator, Version};
pub(super) use moved::follow_move;
