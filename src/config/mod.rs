//! Settings, from flags, then the environment, then `.env`, then the job file, then defaults.

mod arm;
mod codex;
mod effective;
mod experiment;
mod host;
mod schedule;
mod seconds;
mod secret;
mod template;
pub mod var;

pub use arm::{Agent, Arm};
pub use codex::{CodexOptions, ExecutionMode, IterationContext, ReplanCadence, TaskEntry};
pub use effective::Limits;
pub use experiment::{Experiment, FeedbackMode, Price, ScriptedModel, Shape, TaskRef};
pub use host::Host;
pub use schedule::{Caps, Schedule};
pub use secret::Secret;
pub use template::Templates;
