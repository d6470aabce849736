//! Settings, from flags, then the environment, then `.env`, then the job file, then defaults.

mod agent;
mod api_format;
mod arm;
mod arm_entry;
mod arms;
mod checkpoint_request;
mod checkpoints;
mod differences;
mod effective;
mod experiment;
mod fields;
mod growth;
mod harbor;
mod host;
mod job_file;
mod load;
mod mask;
mod overrides;
mod own_files;
mod own_keys;
mod provider;
mod schedule;
pub mod seconds;
mod secret;
mod selection;
mod template;
#[cfg(test)]
mod tests;
pub mod var;

pub use agent::{AgentOptions, IMPORT_PATH_KEY, KnownAgents, OWN_CLASS, Storable};
pub use api_format::ApiFormat;
pub use arm::Arm;
pub use arms::arms_of_fork;
pub use checkpoint_request::CheckpointRequest;
pub use checkpoints::CheckpointTimes;
pub use effective::Limits;
pub use experiment::{Experiment, FeedbackMode, Price, ScriptedModel, Shape, TaskRef};
pub use growth::Additions;
pub use host::{Host, user_path};
pub use load::{Entry, Loaded, load, load_without_tasks};
pub use overrides::{Override, Overrides};
pub use own_files::OwnFiles;
pub use provider::ProviderAddress;
pub use schedule::{Caps, Schedule};
pub use secret::Secret;
pub use template::Templates;
