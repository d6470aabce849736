//! `--deep`: starts each task as a trial would, up to the first call of the model, and throws it away.

use futures::StreamExt;
use tokio::sync::mpsc::unbounded_channel;
use tokio_util::sync::CancellationToken;

use super::Finding;
use crate::engine::{Engine, JOB_LABEL, Labels};
use crate::error::{Context, Result};
use crate::fetch::Progress;
use crate::gateway::ModelSource;
use crate::image::Store;
use crate::job::{Request, request_models};
use crate::record::{JobDir, Provenance, ServiceReadBack, Spend};
use crate::runtime;
use crate::sandbox::Site;
use crate::trial::{Model, PinnedImages, Setting, Trial};

/// One finding for each rehearsal that ended before `stop`.
pub async fn rehearse(
    request: Request,
    engine: &Engine,
    stop: &CancellationToken,
    progress: Progress<'_>,
) -> Result<Vec<Finding>> {
    let fingerprints = request.fingerprints()?;
    let Request { experiment, schedule, host, tasks, .. } = request;
    let site = Site::prepare(engine).await?;
    let mut model = None;
    if experiment.uses_codex() {
        let volume = runtime::ensure(engine, &host, &site.warden, progress).await?.volume;
        let source = ModelSource::of(&experiment, &schedule, &host).await?;
        let provider = (source, request_models(&experiment, &Provenance::default(), &[]));
        model = Some(Model::serve(engine, (&schedule, &host), provider, volume, Spend::default()).await?);
    }
    let images = PinnedImages::new(Store::new(engine, &host)?, Default::default());
    let (folder, (events, _unread)) = (tempfile::tempdir()?, unbounded_channel());
    let (job_id, job_dir) = (uuid::Uuid::new_v4(), JobDir(folder.path().to_owned()));
    // Without a holder, `clean` would take these containers for a dead job's.
    let _lock = job_dir.lock()?;
    let setting = &Setting { site, experiment, schedule, host, images, fingerprints, model, job_id, job_dir, events };

    // Every task and every arm is rehearsed, but not every pair. A model's arm asks more of a task than any other.
    let uses_codex = setting.experiment.uses_codex();
    let arms = Vec::from_iter(setting.experiment.arms.iter().filter(|arm| arm.codex().is_some() == uses_codex));
    let pairs = tasks.iter().cycle().zip(arms.iter().cycle()).take(tasks.len().max(arms.len())).enumerate();
    let rehearsals = pairs.map(|(number, (task, arm))| async move {
        progress(&format!("rehearsing {}", task.dir_name));
        let name = format!("{:.32}__rehearsal{number}", task.dir_name);
        let services = async { Trial::open(setting, &name, task, arm)?.rehearse().await }.await;
        let described = services.map(|services| format!("{}: {}", task.dir_name, describe(&services)));
        Finding::of("rehearsal", described.context(|| format!("the task {} cannot start", task.dir_name)))
    });
    let findings = futures::stream::iter(rehearsals).buffered(setting.schedule.concurrency);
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
