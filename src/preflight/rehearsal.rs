//! `--deep`: starts each task as a trial would, up to the first call of the model, and throws it away.

use futures::StreamExt;
use tokio_util::sync::CancellationToken;

use super::Finding;
use crate::engine::{Engine, JOB_LABEL, Labels};
use crate::error::{Context, Result};
use crate::fetch::Progress;
use crate::job::{Job, Request};
use crate::record::{JobDir, ServiceReadBack};
use crate::trial::Trial;

/// One finding for each rehearsal that ended before `stop`.
pub async fn rehearse(
    request: Request,
    engine: &Engine,
    stop: &CancellationToken,
    progress: Progress<'_>,
) -> Result<Vec<Finding>> {
    // The job's lock keeps `clean` from taking these containers for a dead job's.
    let folder = tempfile::tempdir()?;
    let job = Job::open(Request { dir: JobDir(folder.path().to_owned()), ..request }, engine, progress).await?;
    let context = &*job.context;
    let tasks = &job.tasks;
    let job_id = job.plan.id;

    // Every task and every arm is rehearsed, but not every pair. A model's arm asks more of a task than any other.
    let calls_model = context.experiment.calls_model();
    let arms = Vec::from_iter(context.experiment.arms.iter().filter(|arm| arm.agent.calls_model() == calls_model));
    let pairs = tasks.iter().cycle().zip(arms.iter().cycle()).take(tasks.len().max(arms.len())).enumerate();
    let rehearsals = pairs.map(|(number, (task, arm))| async move {
        progress(&format!("rehearsing {}", task.dir_name));
        let name = format!("{:.32}__rehearsal{number}", task.dir_name);
        let services = async { Trial::open(context, &name, task, arm)?.rehearse().await }.await;
        let described = services.map(|services| format!("{}: {}", task.dir_name, describe(&services)));
        Finding::of("rehearsal", described.context(|| format!("the task {} cannot start", task.dir_name)))
    });
    let findings = futures::stream::iter(rehearsals).buffered(context.schedule.concurrency);
    let findings = findings.take_until(stop.cancelled()).collect().await;
    engine.remove_labelled(&Labels::from([(JOB_LABEL.to_owned(), job_id.to_string())])).await?;
    Ok(findings)
}

fn describe(services: &[ServiceReadBack]) -> String {
    let attachments = |service: &ServiceReadBack| {
        let networks = Vec::from_iter(service.networks.iter().map(|(name, id)| format!("{name} ({id:.12})")));
        let networks = if networks.is_empty() { "another's network".to_owned() } else { networks.join(" and ") };
        format!("{} on {networks}", service.service)
    };
    Vec::from_iter(services.iter().map(attachments)).join("; ")
}
