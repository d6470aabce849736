//! `pack`: a job and its tasks in one archive.

use std::path::PathBuf;
use std::process::ExitCode;

use super::messages::{print_answer, print_warnings, say};
use crate::config::Overrides;
use crate::error::Result;
use crate::job::StoredJob;
use crate::pack::{Packing, pack};
use crate::report::{bytes, count, printable, some};

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder; it is only read
    job: PathBuf,
    /// The archive to write, such as study.tar.gz
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Add the tasks' images
    #[arg(long)]
    images: bool,
    /// Leave out the tests, the solutions and whatever quotes them
    #[arg(long)]
    public: bool,
    /// Where the tasks are now, if they have moved apart from the job
    #[arg(short, long, value_name = "DIR")]
    path: Vec<PathBuf>,
    /// Read variables from this file instead of ./.env
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
}

pub async fn run(Args { job, output, images, public, path, env_file }: Args) -> Result<ExitCode> {
    let job = &StoredJob::open(job)?;
    let flags = &Overrides { paths: path, env_file, ..Overrides::default() };
    let packed = pack(Packing { job, flags, output: &output, has_images: images, is_public: public }).await?;
    print_warnings(packed.warnings.iter().map(|warning| printable(warning)));
    if !packed.left_out.is_empty() {
        let places = some(&Vec::from_iter(packed.left_out.keys()));
        say(&printable(&format!("Left out, as its manifest.json explains: {places}")));
    }
    say(&format!(
        "{} with {}. Publish this digest beside your figures:",
        count(packed.files, "file"),
        bytes(packed.bytes)
    ));
    print_answer(&format!("{}  {}\n", packed.sha256, output.display())).map(|()| ExitCode::SUCCESS)
}
