//! What an agent says about its wakes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::agent::Clock;
use crate::agent::transcript::LogFormat;
use crate::checkpoint::Point;
use crate::error::Result;
use crate::record::Refusal;
use crate::sandbox::Process;
use crate::warden::{Op, Reply};

/// What is the same for all of an agent's wakes.
pub struct WakeRules {
    /// The program's name, for messages.
    pub program: String,
    pub log_format: LogFormat,
    /// The variables that get the wake's token.
    pub token_variables: &'static [&'static str],
    /// So many requests that cannot be answered end the wake of a program that does not give up by itself.
    pub max_dead_ends: Option<u32>,
    pub reserve: Duration,
    pub cap: Option<Duration>,
    /// This many idle wakes in a row end the agent's time.
    pub idle_limit: u32,
}

/// Asked before each request, with the wake's clock. An error is the machine's.
pub type AskAdmission = Arc<dyn Fn(Clock) -> BoxFuture<'static, Result<Option<Refusal>>> + Send + Sync>;

#[derive(Default)]
pub struct WakeSpec<'a> {
    pub argv: Vec<String>,
    pub prompt: String,
    /// Done before the program starts.
    pub files: Vec<Op>,
    /// The time that it may take, if it only plans.
    pub planning_limit: Option<Duration>,
    pub admission: Option<AskAdmission>,
    pub monitor: Option<&'a mut dyn Monitor>,
    /// Takes the place of `argv` and `files`.
    pub running: Option<Running<'a>>,
}

/// A program that outlasts its wakes. Its `Ended` is the end of one of them.
pub struct Running<'a> {
    pub process: &'a mut (dyn Process + 'static),
    /// It is valid only during a wake.
    pub token: String,
}

/// A process beside the wake that notices when a checkpoint is due, and holds the agent at that point.
#[async_trait]
pub trait Monitor: Send {
    /// Cancel safe.
    async fn listen(&mut self) -> Result<Reply>;

    /// The point, if what was heard is one.
    async fn consider(&mut self, heard: Reply) -> Result<Option<Point>>;

    /// Lets the agent go on from the point.
    async fn release(&mut self);
}
