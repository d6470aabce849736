//! Every setting of a job, defined once. An agent's options are in its own module, and this machine's in `var.rs`.

mod arm;
mod groups;
mod job;
#[cfg(test)]
mod manual;
mod price;
mod row;
mod values;

pub use groups::{Group, agent_options, of, variables};
pub(super) use groups::{arm_rows, in_table};
pub(super) use values::address;
