//! `clean`: removes what jobs left in the engine.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use super::consent::agrees;
use crate::engine::{Engine, Labelled};
use crate::error::{Error, Result};
use crate::job::{JobObjects, JobState};
use crate::report::{count, printable};

#[derive(clap::Args)]
pub struct Args {
    /// The job's folder, which may be gone already [default: every job on this engine]
    job: Option<PathBuf>,
    /// Only list what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Discard the work in flight of parked jobs without asking
    #[arg(short, long)]
    yes: bool,
    /// Also remove the networks, volumes and images that jobs share, where nothing uses them
    #[arg(long, conflicts_with = "job")]
    shared: bool,
    /// Remove the job's checkpoints instead; with -y also those of unfinished trials
    #[arg(long, requires = "job")]
    checkpoints: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if let Some(job) = args.job.clone()
        && args.checkpoints
    {
        return super::clean_checkpoints::run(job, args.dry_run, args.yes);
    }
    let engine = Engine::connect().await?;
    let jobs = JobObjects::survey(&engine, args.job.as_deref()).await?;
    let mut cleaner = Cleaner { engine, args, removed: 0 };
    let mut kept = 0;
    let mut failed = false;
    for job in &jobs {
        match cleaner.job(job).await {
            Ok(None) => continue,
            // Among all the engine's jobs, a live or parked one is no fault.
            Ok(Some(refusal)) if cleaner.args.job.is_none() => eprintln!("{}", printable(&refusal.to_string())),
            Ok(Some(error)) | Err(error) => {
                super::messages::print_error(&error);
                failed = true;
            }
        }
        kept += 1;
    }
    if cleaner.args.job.is_none() {
        cleaner.leftovers(kept).await?;
    }
    if cleaner.removed == 0 && !failed {
        eprintln!("nothing to remove");
    }
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

struct Cleaner {
    engine: Engine,
    args: Args,
    removed: usize,
}

impl Cleaner {
    /// Returns the reason if the job's objects stay.
    async fn job(&mut self, job: &JobObjects) -> Result<Option<Error>> {
        let folder = printable(&job.folder.to_string_lossy());
        let keep = |why: &str| Error::failed(format!("keeping the objects of {folder}: {why}"));
        let state = match &job.state {
            JobState::Live => return Ok(Some(keep("it is running").hint("park it first, with Ctrl-C or SIGTERM"))),
            JobState::Unknown(error) => return Ok(Some(keep(error).hint("run `clean` as the job's owner"))),
            JobState::Orphaned => "its folder is gone or holds another job".to_owned(),
            JobState::Finished => "finished".to_owned(),
            JobState::Parked(trials) => {
                let state = format!("parked with {}", count(*trials, "unfinished trial"));
                let question = format!("{folder} is {state}. Those in flight would start again. Discard their work?");
                if !(self.args.yes || self.args.dry_run || agrees(&question)?) {
                    return Ok(Some(keep(&format!("it is {state}")).hint("resume it, or pass -y to discard its work")));
                }
                if self.args.dry_run && !self.args.yes { format!("{state}, so it needs a yes") } else { state }
            }
        };
        if !self.args.dry_run {
            job.remove(&self.engine).await.map_err(|error| error.context(format!("cannot clean {folder}")))?;
        }
        self.list(&job.objects, &format!("{folder}: {state}"));
        Ok(None)
    }

    async fn leftovers(&mut self, kept_jobs: usize) -> Result<()> {
        let tools = self.engine.abandoned_tool_containers().await?;
        self.remove(&tools, "left by an interrupted set-up").await?;
        if !self.args.shared {
            return Ok(());
        }
        // A job's next trial needs things that none of its present containers uses.
        if kept_jobs > 0 {
            let message = format!("keeping what jobs share: {} may still need it", count(kept_jobs, "job"));
            return Err(Error::failed(message).hint("try again when they have ended or been cleaned"));
        }
        let (objects, images) = self.engine.unused_shared().await?;
        self.remove(&objects, "shared, unused").await?;
        for image in images {
            if !self.args.dry_run {
                self.engine.remove_image(&image).await?;
            }
            self.line("image", &image, "shared, unused");
        }
        Ok(())
    }

    async fn remove(&mut self, objects: &Labelled, why: &str) -> Result<()> {
        if !self.args.dry_run {
            self.engine.remove_all(objects).await?;
        }
        self.list(objects, why);
        Ok(())
    }

    fn list(&mut self, objects: &Labelled, why: &str) {
        let Labelled { containers, networks, volumes } = objects;
        for (kind, objects) in [("container", containers), ("network", networks), ("volume", volumes)] {
            objects.iter().for_each(|object| self.line(kind, &object.name, why));
        }
    }

    /// A closed pipe does not stop the cleaning halfway.
    fn line(&mut self, kind: &str, name: &str, why: &str) {
        self.removed += 1;
        let verb = if self.args.dry_run { "would remove" } else { "removed" };
        let _ = writeln!(std::io::stdout(), "{verb} {kind} {} ({why})", printable(name));
    }
}
