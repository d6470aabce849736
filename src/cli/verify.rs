//! `verify`: checks an archive, and grades its saved work again.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::consent::{agree_to_variables, agrees};
use super::messages::{as_argument, print_answer, print_error, print_warnings, say};
use super::runner;
use super::unpack::{reaches_of, require_sound};
use crate::config::Overrides;
use crate::error::{Error, Result};
use crate::fetch::Cache;
use crate::job::Regrade;
use crate::pack::Opened;
use crate::record::{CheckpointRecord, JobDir};
use crate::report::{Job, Regraded, count, printable, some, text};
use crate::syntax::sha256_of;

const CAVEATS: &str = "\
This does not prove:
  - who wrote the archive. Whoever changes its records can write new digests, so compare its SHA-256 with the published one
  - that the named model and agent did the work, in that time and at that cost
  - that no other run was made and left out
  - that the tests measure what the task asks for
";

#[derive(clap::Args)]
pub struct Args {
    /// What `pack` wrote
    archive: PathBuf,
    /// Also grade the saved work again on this machine; it runs the archive's tests in Docker
    #[arg(long)]
    regrade: bool,
    /// Give the tasks the host variables and the mounts that they ask for, without a question
    #[arg(short, long, requires = "regrade")]
    yes: bool,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let copies = Cache::open()?.copies();
    fs_err::create_dir_all(&copies)?;
    let scratch = tempfile::Builder::new().prefix("verifying-").tempdir_in(copies)?;
    let opened = Opened::new(&args.archive, scratch.path().join("draft"))?;
    require_sound(&opened, &args.archive)?;
    let job = Job::read(&opened.job())?;
    let mut answer = printable(&format!("The job {}, packed by {}", opened.job_name(), opened.packed_by()));
    answer += &format!("\nSHA-256: {}\n", sha256_of(&args.archive)?);
    answer += &format!("All {} have their digests.\n", count(opened.files(), "file"));
    answer += &format!(
        "All {} follow from the records.\n\n{}\n",
        count(opened.numbers, "published figure"),
        text::means(&job)
    );
    if !opened.unchecked_tasks().is_empty() {
        answer +=
            &printable(&format!("These tasks cannot be held to their digests: {}", some(opened.unchecked_tasks())));
        answer.push('\n');
    }
    print_answer(&answer)?;
    if !args.regrade {
        print_answer(&format!(
            "{CAVEATS}  - that the tests give the saved work these rewards; --regrade tries that\n"
        ))?;
        return Ok(ExitCode::SUCCESS);
    }
    let Some(regrade) = regrade(opened, scratch.path(), &args).await? else {
        let folder = scratch.keep().join("regrade");
        say(&format!("To remove what the regrade has left: lhtb-docker clean {}", as_argument(&folder)));
        return Ok(ExitCode::FAILURE);
    };
    let regraded = Regraded::new(&job, &regrade);
    print_answer(&format!("{}\n{CAVEATS}", regraded.text()))?;
    Ok(u8::from(!regraded.all_hold()).into())
}

/// `None` if it did not come to its end.
async fn regrade(opened: Opened, scratch: &Path, args: &Args) -> Result<Option<Job>> {
    if opened.is_public() {
        return Err(Error::input("a public archive has no tests to grade with").hint("ask its authors for a whole one"));
    }
    let reaches = Vec::from_iter(reaches_of(&opened.job().required_plan()?).iter().map(|it| format!("the job {it}")));
    print_warnings(&reaches);
    if !reaches.is_empty() && !args.yes && !agrees("Let it?")? {
        return Err(Error::input("the job reaches beyond its containers").hint("pass -y if you trust its authors"));
    }
    let job = opened.settle(&scratch.join("study")).await?;
    let dir = JobDir(scratch.join("regrade"));
    let mut regrade =
        Regrade::plan(&job, &job.plan.trials, CheckpointRecord::FINAL, dir.clone(), &Overrides::default())?;
    regrade.keep_images_of_verifiers();
    agree_to_variables(&regrade.request.review()?, args.yes)?;
    let interrupt = runner::on_interrupt()?;
    let Some(running) = runner::open(regrade.write()?, &interrupt).await? else { return Ok(None) };
    match runner::run_and_show(running, &interrupt, args.quiet).await {
        Ok(_) => Job::read(&dir).map(Some),
        Err(halt) => {
            print_error(&halt.into_error());
            Ok(None)
        }
    }
}
