//! Reads a job that Harbor wrote, which has no plan of ours.

use std::collections::BTreeMap;
use std::path::Path;

use chrono::NaiveDateTime;
use serde_json::{Map, Value, json};

use super::job::{Arm, Job, Origin, not_a_job};
use super::trial::Trial;
use crate::config::{self, Experiment, PinnedDataset};
use crate::error::{Context, Error, Result};
use crate::record::{Exception, JobDir, TrialDir, TrialResult, TrialStatus, TrialView, read_json};

/// Far above any real job: the number comes from a file, and each planned trial takes memory.
const MAX_TRIALS: u64 = 1_000_000;

/// Those of an agent's entry that our arms have too.
const ARM_KEYS: [&str; 4] = ["model_name", "override_timeout_sec", "max_timeout_sec", "override_setup_timeout_sec"];

/// The classes under which Harbor does not count a reward. It counts one under any other name.
const VOIDING: &str = "VerifierTimeoutError RewardFileNotFoundError RewardFileEmptyError VerifierOutputParseError \
    BudgetExceededError BadRequestError UnprocessableEntityError UnsupportedParamsError \
    UnsupportedModelParametersError APIResponseValidationError ApiError ApiRateLimitError ApiUsageLimitError \
    ApiOverloadedError ApiInternalServerError ApiConnectionError ApiConnectionClosedError ApiResponseStalledError \
    UnknownApiError NetworkConnectionError APIError APIConnectionError RateLimitError InternalServerError \
    ServiceUnavailableError BadGatewayError Timeout EnvironmentStartTimeoutError AgentSetupTimeoutError \
    HealthcheckError SandboxBuildFailedError MemoryLimitExceededError SandboxLikelyOutOfMemoryError AddTestsDirError \
    DownloadVerifierDirError CancelledError AgentAuthenticationError AuthenticationError PermissionDeniedError \
    ModelNotFoundError NotFoundError ApiProviderResourceNotFoundError RegradeError";

pub fn read(dir: &JobDir) -> Result<Job> {
    let config = document(&dir.0, "config.json")?;
    let lock = document(&dir.0, "lock.json")?;
    let result = document(&dir.0, "result.json")?;
    if config["trial_name"].is_string() || result["trial_name"].is_string() {
        return Err(not_a_job(dir, "it is a trial's folder"));
    }
    let total = result["n_total_trials"].as_u64();
    if total.is_none() && !lock["trials"].is_array() {
        return Err(not_a_job(dir, "it has neither a plan.json nor Harbor's result.json or lock.json"));
    }
    if total > Some(MAX_TRIALS) {
        return Err(Error::input(format!("{} plans more than {MAX_TRIALS} trials", dir.0.display())));
    }

    let mut trials = started(dir, result["finished_at"].is_string())?;
    let locked = lock["trials"].as_array().map_or(&[][..], Vec::as_slice);
    let planned = total.map_or(locked.len(), |total| total as usize);
    add_pending(&mut trials, locked, planned, &config);

    let unreadable = || format!("cannot read {}", dir.0.join("config.json").display());
    let folder_name = || dir.0.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Job {
        name: config["job_name"].as_str().map_or_else(folder_name, str::to_owned),
        origin: Origin::Harbor {
            version: lock["harbor"]["version"].as_str().map(str::to_owned),
            retries: result["stats"]["n_retries"].as_u64().unwrap_or_default(),
        },
        experiment: experiment(&config).context(unreadable)?,
        arms: arms(trials, &config).context(unreadable)?,
        images: BTreeMap::new(),
        variables: BTreeMap::new(),
        derived: None,
        amendments: Vec::new(),
        metadata: BTreeMap::new(),
        moment: None,
        audit: None,
    })
}

/// Null when the file does not exist.
fn document(folder: &Path, name: &str) -> Result<Value> {
    Ok(read_json(&folder.join(name))?.unwrap_or_default())
}

/// The trials that have a folder, oldest first, each with its agent.
fn started(dir: &JobDir, job_ended: bool) -> Result<Vec<(Value, Trial)>> {
    let mut trials = Vec::new();
    for entry in fs_err::read_dir(&dir.0)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let folder = dir.trial(&name);
        let [config, lock] = ["config.json", "lock.json"].map(|name| document(&folder.0, name).unwrap_or_default());
        if config.is_null() && !folder.result_path().is_file() {
            continue;
        }
        let result = result(&folder);
        let config = match &result {
            Ok(Some(result)) if config.is_null() => &result.config,
            _ => &config,
        };
        let agent = identity(&config["agent"]);
        let mut trial = Trial {
            name: Some(name),
            task: task_name(&config["task"]),
            task_digest: lock["task"]["digest"].as_str().map(str::to_owned),
            status: if job_ended { TrialStatus::Stopped } else { TrialStatus::Running },
            dir: Some(folder.clone()),
            process_rewards: folder.process_rewards(),
            ..Trial::default()
        };
        match result {
            Ok(Some(result)) => trial.take(&folder, TrialView::of_result(result)),
            Ok(None) => {}
            Err(error) => trial.take(&folder, TrialView::unreadable(&error)),
        }
        trials.push((agent, trial));
    }
    trials.sort_by_cached_key(|(_, trial)| (trial.started_at.is_none(), trial.started_at, trial.name.clone()));
    Ok(trials)
}

fn result(folder: &TrialDir) -> Result<Option<TrialResult>> {
    let path = folder.result_path();
    let Some(mut document) = read_json::<Value>(&path)? else { return Ok(None) };
    add_zones(&mut document);
    let mut result: TrialResult =
        serde_json::from_value(document).context(|| format!("cannot read {}", path.display()))?;
    let of_steps = result.step_results.iter().flatten().map(|step| &step.exception_info);
    let counts = of_steps.chain([&result.exception_info]).flatten().all(lets_reward_count);
    result.reward_valid.get_or_insert(counts);
    Ok(Some(result))
}

fn lets_reward_count(exception: &Exception) -> bool {
    let stated = exception.policy_override.as_ref().and_then(|policy| policy.has_valid_reward);
    stated.unwrap_or_else(|| !VOIDING.split_whitespace().any(|class| class == exception.exception_type))
}

/// The zone of a time that has none is lost. Reading it as UTC keeps durations right.
fn add_zones(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_zones),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::String(time) if key.ends_with("_at") && time.parse::<NaiveDateTime>().is_ok() => {
                        time.push('Z');
                    }
                    _ => add_zones(field),
                }
            }
        }
        _ => {}
    }
}

/// Adds the planned trials that have no folder: by name from the lock, or else shared out among the agents.
fn add_pending(trials: &mut Vec<(Value, Trial)>, locked: &[Value], planned: usize, config: &Value) {
    let mut unclaimed: Vec<_> = trials.iter().map(|(agent, trial)| (agent.clone(), trial.task.clone())).collect();
    for entry in locked {
        let key = (identity(&entry["agent"]), task_name(&entry["task"]));
        let task_digest = entry["task"]["digest"].as_str().map(str::to_owned);
        match unclaimed.iter().position(|found| *found == key) {
            Some(index) => drop(unclaimed.swap_remove(index)),
            None if trials.len() < planned => {
                trials.push((key.0, Trial { task: key.1, task_digest, ..Trial::default() }))
            }
            None => {}
        }
    }
    let mut counts: Vec<_> =
        agents(config).into_iter().map(|agent| (trials.iter().filter(|it| it.0 == agent).count(), agent)).collect();
    while trials.len() < planned
        && let Some((count, agent)) = counts.iter_mut().min_by_key(|(count, _)| *count)
    {
        *count += 1;
        trials.push((agent.clone(), Trial::default()));
    }
}

/// Harbor's default is one oracle.
fn agents(config: &Value) -> Vec<Value> {
    config["agents"].as_array().map_or_else(|| vec![identity(&Value::Null)], |all| all.iter().map(identity).collect())
}

/// What tells one arm from another. Harbor's files differ in whether they write defaults.
fn identity(agent: &Value) -> Value {
    let mut identity = pick(agent, &[&["name", "import_path", "kwargs", "env"], &ARM_KEYS[..]].concat());
    if identity["import_path"].is_null() && identity["name"].is_null() {
        identity["name"] = json!("oracle");
    }
    identity
}

/// Those of `keys` that are set and not empty.
fn pick(object: &Value, keys: &[&str]) -> Value {
    let is_set = |value: &Value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty);
    keys.iter().filter(|key| is_set(&object[key])).map(|key| (*key, object[key].clone())).collect()
}

/// The task's folder name, by which our own jobs know it too.
fn task_name(task: &Value) -> Option<String> {
    let path = task["path"].as_str().or(task["name"].as_str())?;
    Some(Path::new(path).file_name()?.to_string_lossy().into_owned())
}

/// The settings that an edition's rules speak of.
fn experiment(config: &Value) -> Result<Experiment> {
    let environment = &config["environment"];
    let multipliers = [
        "timeout_multiplier",
        "agent_timeout_multiplier",
        "verifier_timeout_multiplier",
        "agent_setup_timeout_multiplier",
        "environment_build_timeout_multiplier",
    ];
    let mut settings = pick(config, &multipliers);
    settings["verifier"] = pick(&config["verifier"], &["disable", "override_timeout_sec", "max_timeout_sec"]);
    settings["environment"] =
        pick(environment, &["override_cpus", "override_memory_mb", "override_gpus", "mounts", "extra_docker_compose"]);
    let mut experiment: Experiment = serde_json::from_value(settings)?;
    experiment.environment.ignore_cpus = environment["cpu_enforcement_policy"] == "ignore";
    experiment.environment.ignore_memory = environment["memory_enforcement_policy"] == "ignore";
    let extra = ["extra_instruction_paths", "extra_instructions"].map(|key| config[key].as_array());
    experiment.extra_instructions = extra.into_iter().flatten().flatten().map(Value::to_string).collect();
    let dataset = |entry: &Value| PinnedDataset {
        name: entry["name"].as_str().or(entry["path"].as_str()).map(str::to_owned),
        ..PinnedDataset::default()
    };
    experiment.datasets = config["datasets"].as_array().into_iter().flatten().map(dataset).collect();
    Ok(experiment)
}

fn arms(trials: Vec<(Value, Trial)>, config: &Value) -> Result<Vec<Arm>> {
    let mut groups: Vec<_> = agents(config).into_iter().map(|agent| (agent, Vec::new())).collect();
    let mut attempts = BTreeMap::new();
    for (agent, mut trial) in trials {
        let index = groups.iter().position(|group| group.0 == agent).unwrap_or_else(|| {
            groups.push((agent, Vec::new()));
            groups.len() - 1
        });
        let attempt = attempts.entry((index, trial.task.clone())).or_insert(0);
        *attempt += 1;
        trial.attempt = *attempt;
        groups[index].1.push(trial);
    }
    groups.retain(|(_, trials)| !trials.is_empty());
    let agents: Vec<_> = groups.iter().map(|(agent, _)| agent.clone()).collect();
    let names: Vec<_> = agents.iter().map(|agent| arm_name(agent, &agents)).collect();
    let arm = |(index, (agent, trials)): (usize, (Value, Vec<Trial>))| {
        let name = &names[index];
        let is_unique = names.iter().filter(|other| *other == name).count() == 1;
        let settings: config::Arm = serde_json::from_value(pick(&agent, &ARM_KEYS))?;
        let name = if is_unique { name.clone() } else { format!("{name}-{}", index + 1) };
        Ok(Arm { name, label: None, agent: agent_name(&agent).to_owned(), settings, trials })
    };
    groups.into_iter().enumerate().map(arm).collect()
}

fn agent_name(agent: &Value) -> &str {
    let name = agent["import_path"].as_str().or(agent["name"].as_str()).unwrap_or_default();
    name.rsplit(':').next().unwrap_or(name)
}

/// The agent's name, then its model and mode where the job's agents differ in them.
fn arm_name(agent: &Value, all: &[Value]) -> String {
    let varies = |path: &&str| all.iter().any(|other| other.pointer(path) != agent.pointer(path));
    let paths = ["/model_name", "/kwargs/execution_mode", "/kwargs/reasoning_effort"].into_iter().filter(varies);
    let parts = paths.filter_map(|path| agent.pointer(path)?.as_str());
    Vec::from_iter([agent_name(agent)].into_iter().chain(parts)).join("-")
}
