//! At the end of a step: did text of the task's tests or solution reach the model?

use std::path::PathBuf;
use std::time::Duration;

use super::Trial;
use super::attempt::Attempt;
use crate::checkpoint::Browser;
use crate::error::{Kind, Result};
use crate::grading::{Hidden, Sightings};
use crate::record::{Wake, in_turn, while_others_run};

const SEARCH_LIMIT: Duration = Duration::from_secs(600);

pub async fn look(attempt: &Attempt<'_>) -> Result<()> {
    let trial = attempt.trial;
    let journal = &trial.journal;
    if journal.step(|step| step.leak.is_some() || !step.wakes().any(Wake::was_answered)) {
        return Ok(());
    }
    let record = journal.read(Clone::clone);
    let hidden = while_others_run(|| Hidden::of(trial.task));
    let given = given_files(trial);
    let mut sightings = in_turn(|| Sightings::find(&hidden, &journal.dir, &record, &given));
    let searched = tokio::time::timeout(SEARCH_LIMIT, excuse_by_images(attempt, &mut sightings)).await;
    // What is left goes with the trial's other containers.
    let _ = attempt.sandbox.close_images().await;
    let unsearched = match searched {
        Ok(Ok(())) => "",
        Ok(Err(error)) if error.kind != Kind::Rejected => return Err(error),
        _ => "; its image could not be searched for that text",
    };
    if let Some(mut leak) = sightings.leak() {
        leak.reason += unsearched;
        journal.observe_leak(leak);
    }
    Ok(())
}

async fn excuse_by_images(attempt: &Attempt<'_>, sightings: &mut Sightings<'_>) -> Result<()> {
    for container in attempt.sandbox.read_back() {
        let suspects = sightings.suspects();
        if suspects.is_empty() {
            break;
        }
        let mut image = Browser::open(attempt.sandbox.browse_image(&container.service).await?).await?;
        sightings.excuse(&image.find(suspects, &[attempt.sandbox.workdir(), "/"]).await?);
    }
    Ok(())
}

/// The files and folders of the host that the job, and not the task, gives the agent.
fn given_files(trial: &Trial) -> Vec<PathBuf> {
    let own = trial
        .arm
        .own_files()
        .flat_map(|files| files.sources.iter().map(|(place, it)| files.copies.get(place).unwrap_or(it)));
    let mounts = trial.job.experiment.environment.mounts.iter().filter(|mount| mount["type"] == "bind");
    own.cloned().chain(mounts.filter_map(|mount| mount["source"].as_str().map(PathBuf::from))).collect()
}
