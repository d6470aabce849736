//! `unpack`: a job from an archive.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::consent::list_variables;
use super::messages::{as_argument, print_answer, print_warnings, say};
use crate::config::Overrides;
use crate::error::{Error, Result};
use crate::job::{Request, StoredJob};
use crate::pack::Opened;
use crate::record::JobPlan;
use crate::report::printable;

const SHOWN_FAULTS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// What `pack` wrote
    archive: PathBuf,
    /// A new folder, which gets `job` and `tasks` [default: the archive's name without its ending]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub async fn run(Args { archive, output }: Args) -> Result<ExitCode> {
    let output = output.unwrap_or_else(|| archive.file_prefix().unwrap_or("study".as_ref()).into());
    let root = PathBuf::from_iter(std::path::absolute(output)?.components());
    if root.exists() && fs_err::read_dir(&root).map_or(true, |mut entries| entries.next().is_some()) {
        return Err(Error::input(format!("{} exists already", root.display())).hint("give -o a new folder"));
    }
    let above = root.parent().unwrap_or(Path::new("/"));
    fs_err::create_dir_all(above)?;
    let scratch = tempfile::Builder::new().prefix(".unpacking-").tempdir_in(above)?;
    let opened = Opened::new(&archive, scratch.path().join("study"))?;
    require_sound(&opened, &archive)?;
    if opened.is_public() {
        say(
            "This is a public archive. Without the tests its job can be read, and can run only with -p and the whole tasks.",
        );
    }
    let job = opened.settle(&root).await?;
    print_warnings(reaches_of(&job.plan).iter().map(|reach| format!("if you run this job, it {reach}")));
    describe_needs(&job);
    print_answer(&format!("{}\n", as_argument(&job.dir.0))).map(|()| ExitCode::SUCCESS)
}

/// A resume asks nothing, so this is where the user learns which keys and variables it would hand to whom.
fn describe_needs(job: &StoredJob) {
    let cannot_run = |error: Error| print_warnings([printable(&format!("it cannot run yet: {error}"))]);
    let request = match Request::stored(job.dir.clone(), &Overrides::default()) {
        Ok(request) => request,
        Err(error) => return cannot_run(error),
    };
    let experiment = &request.experiment;
    if experiment.scripted_model.is_none() {
        for arm in experiment.model_arms() {
            let key = arm.key_name(&request.host);
            let address = arm.base_url.as_deref().unwrap_or("the provider that your variables name");
            say(&printable(&format!("The arm {} would send your {key} to {address}.", arm.name)));
        }
    }
    match request.review_tasks() {
        Ok(review) => list_variables(&review),
        Err(error) => cannot_run(error),
    }
}

pub fn require_sound(opened: &Opened, archive: &Path) -> Result<()> {
    if opened.faults.is_empty() {
        return Ok(());
    }
    let mut causes = Vec::from_iter(opened.faults.iter().take(SHOWN_FAULTS).map(|fault| printable(fault)));
    if opened.faults.len() > SHOWN_FAULTS {
        causes.push(format!("and {} more", opened.faults.len() - SHOWN_FAULTS));
    }
    let error = Error::failed(format!("{} is not as it was published", archive.display()));
    Err(Error { causes, ..error }
        .hint(printable(&format!("get it again from its authors, who used {}", opened.packed_by()))))
}

/// How the job's settings reach beyond its containers.
pub fn reaches_of(plan: &JobPlan) -> Vec<String> {
    let environment = &plan.experiment.environment;
    let mut reaches = Vec::from_iter(environment.mounts.iter().map(|mount| format!("mounts {}", mount["source"])));
    reaches.extend(environment.extra_docker_compose.iter().map(|_| "adds a Compose file of its own".to_owned()));
    if plan.experiment.allow_host_access {
        reaches.push("lets its tasks reach the host".to_owned());
    }
    reaches.iter().map(|reach| printable(reach)).collect()
}
