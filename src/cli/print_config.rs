//! `--print-config`: the settings that a job would run with.

use std::io::Write;

use crate::config::Loaded;
use crate::error::Result;

/// The output is itself a job file, with secrets masked.
pub fn print_config(loaded: &Loaded) -> Result<()> {
    let config = loaded.experiment.harbor_config(&loaded.job_name, &loaded.jobs_dir, &loaded.schedule);
    Ok(writeln!(std::io::stdout(), "{config:#}")?)
}
