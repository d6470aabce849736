//! What `--dry-run` prints: a job's trials, the most that they can take, and what a pilot makes likely.

use std::collections::BTreeSet;

use super::format::{self, count};
use super::job::Job;
use super::lines::Lines;
use super::pilot::{self, Estimate};
use super::trial::Trial;
use crate::config::{Arm, Caps, Pricing};
use crate::error::Result;
use crate::job::{Forecast, Request};
use crate::record::{ModelRequest, free_disk_mb};
use crate::task::Task;

pub fn text(forecast: &Forecast, pilot: Option<&Job>) -> Result<String> {
    let request = forecast.request;
    let mut lines = Lines::default();
    let row = |task: &Task| {
        let trials = Vec::from_iter(forecast.trials.iter().filter(|(it, _)| it.dir == task.dir));
        let budget = trials
            .iter()
            .map(|(task, arm)| forecast.budget_sec(task, arm))
            .try_fold(0.0, |most, it| Some(it?.max(most)));
        [task.dir_name.clone(), trials.len().to_string(), budget.map_or("no limit".to_owned(), time)]
    };
    lines.table(["Task", "Trials", "Agent's time"], &[0], &Vec::from_iter(request.tasks.iter().map(row)));
    let arms = Vec::from_iter(request.experiment.arms.iter().map(|arm| arm.name.as_str()));
    let shape = [
        count(request.tasks.len(), "task"),
        count(arms.len(), "arm"),
        count(request.experiment.n_attempts as usize, "attempt"),
    ];
    let mut facts = vec![
        (
            "Trials",
            format!("{} ({}), up to {} at once", forecast.trials.len(), shape.join(", "), request.schedule.concurrency),
        ),
        ("Arms", arms.join(", ")),
        ("Longest time", longest_time(forecast)),
        ("Disk", disk(forecast)),
        ("Most spend", most_spend(forecast)),
    ];
    facts.extend(prices(forecast).into_iter().map(|words| ("Cost", words)));
    if let Some(pilot) = pilot {
        facts.extend(likely(forecast, pilot)?);
    }
    facts.iter().for_each(|(label, value)| lines.line(format!("{label:<16}{value}")));
    if pilot.is_some_and(Job::has_scripted_arm) {
        lines.gap();
        lines.line("The pilot's model was scripted, so its figures say nothing about a real one.");
    }
    Ok(lines.finish())
}

fn time(seconds: f64) -> String {
    format::duration(Some(seconds))
}

fn longest_time(forecast: &Forecast) -> String {
    let of_agents = forecast.wall_sec(|task, arm| forecast.budget_sec(task, arm));
    let of_all =
        forecast.wall_sec(|task, arm| Some(forecast.budget_sec(task, arm)? + forecast.other_limits_sec(task, arm)));
    match of_agents.zip(of_all) {
        Some((agents, all)) => {
            format!("{} if every agent uses its time; {} if builds, set-up and tests do too", time(agents), time(all))
        }
        None => "no limit, because an agent has none; --agent-timeout-sec sets one".to_owned(),
    }
}

fn disk(forecast: &Forecast) -> String {
    let request = forecast.request;
    let size = |mb: u64| format::bytes(mb.saturating_mul(1 << 20));
    let takes_checkpoints = |arm: &Arm| !request.schedule.checkpoints.for_agent(arm.agent.calls_model()).is_off();
    let has_checkpoints = request.experiment.arms.iter().any(takes_checkpoints);
    let parts = [
        free_disk_mb(&request.dir.0).map(|free| format!("{} free for the job's folder", size(free))),
        forecast.declared_storage_mb().map(|mb| format!("the trials that run at once declare {}", size(mb))),
        has_checkpoints.then(|| format!("a checkpoint holds up to {}", size(request.schedule.max_checkpoint_mb))),
    ];
    format::joined(parts, "; ")
}

fn most_spend(forecast: &Forecast) -> String {
    let Caps { tokens, usd } = forecast.most_spend();
    let bounds =
        [tokens.map(|count| format!("{} tokens", format::tokens(count))), usd.map(|usd| format::cost(Some(usd)))];
    match format::joined(bounds, " and ") {
        _ if !forecast.request.experiment.calls_model() => "nothing, because no arm calls a model".to_owned(),
        bounds if bounds.is_empty() => "no limit; --max-job-usd or --max-job-tokens sets one".to_owned(),
        bounds => format!("{bounds} under the caps, and the requests then in flight"),
    }
}

/// Where each model's dollars will come from.
fn prices(forecast: &Forecast) -> BTreeSet<String> {
    let Request { experiment, host, .. } = forecast.request;
    let words = |arm: &Arm| {
        let model = arm.model_name.as_deref()?;
        Some(match Pricing::new(experiment, arm).likely_source(&arm.provider_host(host)) {
            Some(source) => format!("of {model}: from {}", source.words()),
            None => format!("of {model}: no price is known, which `lhtb_docker.prices` can give"),
        })
    };
    experiment.model_arms().filter_map(words).collect()
}

fn likely(forecast: &Forecast, pilot: &Job) -> Result<Vec<(&'static str, String)>> {
    let experiment = &forecast.request.experiment;
    let tasks = forecast.request.tasks.len();
    let per_trial = |arm: &Arm, figure: &dyn Fn(&Arm, &Trial) -> Option<f64>| {
        pilot::per_trial(&pilot::arms_like(pilot, arm), tasks, |trial| figure(arm, trial))
    };
    let total = |figure: &dyn Fn(&Arm, &Trial) -> Option<f64>| {
        let trials_of_an_arm = (forecast.trials.len() / experiment.arms.len()) as f64;
        let of_arms = experiment.arms.iter().map(|arm| per_trial(arm, figure)).collect::<Option<Vec<_>>>()?;
        Some(of_arms.into_iter().reduce(Estimate::plus)?.map(|sum| sum * trials_of_an_arm))
    };
    let work = total(&|_, trial| trial.wall_sec()).ok_or_else(|| pilot::no_graded_trial(pilot))?;
    let mean_sec = |work: f64| work / forecast.trials.len() as f64;
    let wall = work.map(|work| forecast.wall_sec(|_, _| Some(mean_sec(work))).unwrap_or_default());
    // What earlier attempts cost is part of what a trial costs.
    let tokens =
        total(&|arm, trial| Some(if arm.agent.calls_model() { trial.spend.likely_tokens() as f64 } else { 0.0 }));
    let cost = total(&|arm, trial| cost_as(arm, forecast, pilot, trial));
    let bytes = total(&|_, trial| Some(folder_bytes(&trial.folder.as_ref()?.0)));
    let difference = match pilot::detectable_difference(pilot, tasks, experiment.n_attempts) {
        Some(difference) => {
            format!("a difference of {difference:.3} between two arms, four times in five at the 5% level")
        }
        None => "unknown; it takes two tasks or more, and a pilot whose rewards vary".to_owned(),
    };
    let graded = pilot.trials().filter(|trial| trial.reward.is_some()).count();
    let untried = experiment.arms.iter().filter(|arm| !pilot.arms.iter().any(|tried| tried.settings.is_like(arm)));
    let untried = format::some(&Vec::from_iter(untried.map(|arm| &arm.name)));
    let caveat = if untried.is_empty() { String::new() } else { format!("; it did not try the settings of {untried}") };
    let facts = [
        ("Pilot", Some(format!("{}, with {}{caveat}", pilot.name, count(graded, "graded trial")))),
        ("Likely time", Some(words(wall, time))),
        (
            "Likely tokens",
            tokens.filter(|it| it.likely > 0.0).map(|it| words(it, |count| format::tokens(count as u64))),
        ),
        ("Likely cost", cost.filter(|it| it.likely > 0.0).map(|it| words(it, |usd| format::cost(Some(usd))))),
        ("Likely disk", bytes.map(|it| words(it, |bytes| format::bytes(bytes as u64)))),
        ("Can detect", Some(difference)),
    ];
    Ok(facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect())
}

/// What a trial of the pilot would have cost as one of `arm`.
fn cost_as(arm: &Arm, forecast: &Forecast, pilot: &Job, trial: &Trial) -> Option<f64> {
    if !arm.agent.calls_model() {
        return Some(0.0);
    }
    let pricing = Pricing::new(&forecast.request.experiment, arm);
    let tried = trial.record.as_ref().and_then(|record| pilot.experiment.arm(&record.arm));
    if let Some(folder) = &trial.folder
        && let Some(record) = &trial.record
        && tried.is_some_and(|tried| tried.model_name == arm.model_name)
    {
        return folder.cost(record, &pricing).spend.cost_usd.or(trial.spend.cost_usd);
    }
    let host = arm.provider_host(&forecast.request.host);
    let total = ModelRequest { host, metering: trial.spend.usage.into(), ..ModelRequest::default() };
    pricing.charge_total(&total).spend.cost_usd.or(trial.spend.cost_usd)
}

fn words(estimate: Estimate, unit: impl Fn(f64) -> String) -> String {
    let end = |value: f64| Some(unit(value)).filter(|text| text != format::NONE).unwrap_or("0".to_owned());
    match estimate.range {
        Some([low, high]) => format!("{} ({} to {})", unit(estimate.likely), end(low), end(high)),
        None => format!("{} (one task gives no range)", unit(estimate.likely)),
    }
}

fn folder_bytes(folder: &std::path::Path) -> f64 {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len() as f64).sum()
}
