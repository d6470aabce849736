//! A job's settings so far, as one source after another is laid over them.

use std::path::PathBuf;

use super::source::Source;
use super::timed_settings::TimedSettings;
use super::{Experiment, Host, Schedule};

pub(super) struct Draft {
    pub host: Host,
    pub experiment: Experiment,
    pub schedule: Schedule,
    pub job_name: Option<String>,
    pub jobs_dir: Option<PathBuf>,
    pub quiet: bool,
    pub sources: Vec<Source>,
    /// Whether an edition is to give what the other settings leave open.
    pub follows_edition: bool,
    pub has_attempts: bool,
    pub timed: TimedSettings,
    pub instruction_files: Vec<String>,
    pub warnings: Vec<String>,
}

impl Draft {
    pub fn new(host: &Host) -> Self {
        Self {
            host: host.clone(),
            experiment: Experiment::default(),
            schedule: Schedule::default(),
            job_name: None,
            jobs_dir: None,
            quiet: false,
            sources: Vec::new(),
            follows_edition: false,
            has_attempts: false,
            timed: TimedSettings::default(),
            instruction_files: Vec::new(),
            warnings: Vec::new(),
        }
    }
}
