//! Reads `task.toml` into a [`Task`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::{
    AgentSettings, Artifact, CollectHook, EnvTable, Environment, Healthcheck, Judge, Network, RewardStrategy,
    SeparateVerifier, Step, Task, VerifierSettings,
};
use crate::error::{Context, Error, Kind, Result};
use crate::syntax::{Field, Table, Warnings, read_text};

pub const MANIFEST: &str = "task.toml";
pub(super) const MAX_BYTES: u64 = 1 << 20;
const VERIFIER_TIMEOUT: Duration = Duration::from_secs(600);

const TASK_KEYS: &[&str] =
    &["artifacts", "multi_step_reward_strategy", "task", "agent", "verifier", "solution", "environment", "steps"];
const INERT_TASK_KEYS: &[&str] = &["schema_version", "version", "source", "metadata"];
const STEP_KEYS: &[&str] = &["name", "agent", "verifier", "min_reward", "healthcheck", "artifacts"];
const AGENT_KEYS: &[&str] =
    &["timeout_sec", "user", "network", "network_mode", "allowed_hosts", "continue_until_timeout"];
const VERIFIER_KEYS: &[&str] = &[
    "timeout_sec",
    "user",
    "env",
    "network",
    "network_mode",
    "allowed_hosts",
    "environment_mode",
    "environment",
    "collect",
    "judge",
];

/// Keys that decide a score or the isolation, with their tables. Anywhere else, ignoring them would do harm.
const WEIGHTY_KEYS: [(&str, &str); 4] = [
    ("allow_internet", "environment"),
    ("network", "environment"),
    ("network_mode", "environment"),
    ("continue_until_timeout", "agent"),
];

impl Task {
    /// Needs no file but `task.toml`; [`Task::check_files`] looks at the others.
    pub fn load(dir: &Path) -> Result<Self> {
        let dir = absolute(dir)?;
        let path = dir.join(MANIFEST);
        let text = read_text(&path, MAX_BYTES)?;
        let mut task = Self::parse(&dir, &text).context(|| format!("{} is not valid", path.display()))?;
        for warning in &mut task.warnings {
            *warning = format!("{MANIFEST}: {warning}");
        }
        Ok(task)
    }

    pub(super) fn parse(dir: &Path, text: &str) -> Result<Self> {
        // TOML leaves the line ends of a multi-line string to the parser, and a shell would choke on CR.
        let text = text.replace("\r\n", "\n");
        let document: serde_yaml::Value = toml::from_str(&text).map_err(|error| syntax_error(&text, &error))?;
        let warnings = Warnings::default();
        refuse_misplaced(&document)?;
        let root = Field::new("", &document, &warnings).table_with_inert(TASK_KEYS, INERT_TASK_KEYS)?;
        let dir_name = dir.file_name().and_then(|name| name.to_str()).map(str::to_owned);
        let dir_name = dir_name.ok_or_else(|| Error::input("the task's folder needs a name in UTF-8"))?;
        let about = root.table_with_inert("task", &["name"], &["version", "description", "authors", "keywords"])?;
        let environment = Environment::read(&root)?;
        let shared = Layer::read(&root)?;
        let mut steps = root.list("steps", |field| named_step(field, dir, &environment, &shared))?;
        if steps.is_empty() {
            steps.push(resolve(dir, None, &environment, &Layer::default(), &shared));
        }
        let mut names = BTreeSet::new();
        for name in steps.iter().flat_map(|step| &step.name) {
            if !names.insert(name.to_lowercase()) {
                return Err(Error::input(format!("two steps are named `{name}`")));
            }
        }
        let strategies = [("mean", RewardStrategy::Mean), ("final", RewardStrategy::Final)];
        let reward_strategy = root.get("multi_step_reward_strategy", |field| field.choice(&strategies))?;
        Ok(Self {
            dir: dir.to_owned(),
            name: about.get("name", Field::word)?.unwrap_or_else(|| dir_name.clone()),
            dir_name,
            source: None,
            environment,
            steps,
            reward_strategy: reward_strategy.unwrap_or(RewardStrategy::Mean),
            solution_env: root.table("solution", &["env"])?.env("env")?,
            continue_until_timeout: shared.continue_until_timeout.unwrap_or(false),
            metadata: serde_json::to_value(&document["metadata"]).and_then(serde_json::from_value).unwrap_or_default(),
            warnings: warnings.take(),
        })
    }
}

fn syntax_error(text: &str, error: &toml::de::Error) -> Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let error = Error::input(format!("line {}: {}", before.matches('\n').count() + 1, error.message().trim()));
    crate::syntax::blame_pasting(error, text)
}

/// A key appended to the file lands in whichever table comes last.
fn refuse_misplaced(document: &serde_yaml::Value) -> Result<()> {
    for (key, home) in WEIGHTY_KEYS {
        let is_of_phases = key.starts_with("network");
        let is_home = |table: &str| table == home || (is_of_phases && matches!(table, "agent" | "verifier"));
        let in_table = ["task", "agent", "verifier", "solution", "environment"]
            .into_iter()
            .find(|table| !is_home(table) && document[*table].get(key).is_some());
        let at_top = document.get(key).map(|_| key.to_owned());
        if let Some(place) = in_table.map(|table| format!("{table}.{key}")).or(at_top) {
            return Err(Error::input(format!("`{place}` is in the wrong table")).hint(format!("move it to [{home}]")));
        }
    }
    Ok(())
}

/// What the task, or one step, says about its agent, verifier and artifacts.
#[derive(Default)]
struct Layer {
    agent_timeout: Option<Duration>,
    agent_user: Option<String>,
    agent_network: Option<Network>,
    continue_until_timeout: Option<bool>,
    verifier_timeout: Option<Duration>,
    verifier_user: Option<String>,
    verifier_network: Option<Network>,
    verifier_env: EnvTable,
    verifier_environment: Option<Environment>,
    separate: Option<bool>,
    judge: Option<Judge>,
    collect: Vec<CollectHook>,
    artifacts: Vec<Artifact>,
}

impl Layer {
    fn read(table: &Table) -> Result<Self> {
        let agent = table.table("agent", AGENT_KEYS)?;
        let verifier = table.table("verifier", VERIFIER_KEYS)?;
        let verifier_environment = verifier.get("environment", |_| Environment::read(&verifier))?;
        let separate = verifier.get("environment_mode", |field| {
            let separate = field.choice(&[("shared", false), ("separate", true)])?;
            if !separate && verifier_environment.is_some() {
                return Err(field.error("is shared, but the verifier has an `environment` table of its own"));
            }
            Ok(separate)
        })?;
        if verifier_environment.is_none() {
            verifier.refuse(&["judge"], "a judge needs a `[verifier.environment]` with its image")?;
        }
        Ok(Self {
            judge: verifier.get("judge", Judge::read)?,
            agent_timeout: agent.get("timeout_sec", Field::timeout)?,
            agent_user: agent.get("user", Field::word)?,
            agent_network: Network::read(&agent)?,
            continue_until_timeout: agent.get("continue_until_timeout", Field::boolean)?,
            verifier_timeout: verifier.get("timeout_sec", Field::timeout)?,
            verifier_user: verifier.get("user", Field::word)?,
            verifier_network: Network::read(&verifier)?,
            verifier_env: verifier.env("env")?,
            separate: separate.or(verifier_environment.as_ref().map(|_| true)),
            verifier_environment,
            collect: verifier.list("collect", CollectHook::read)?,
            artifacts: table.list("artifacts", Artifact::read)?,
        })
    }
}

fn named_step(field: &Field, dir: &Path, environment: &Environment, shared: &Layer) -> Result<Step> {
    let table = field.table(STEP_KEYS)?;
    let name = table.require("name", Field::folder_name)?;
    let own = Layer::read(&table)?;
    if own.continue_until_timeout.is_some() {
        return Err(field.error("sets `continue_until_timeout`").hint("set it in the task's [agent] table"));
    }
    if own.verifier_timeout.is_none() && shared.verifier_timeout.is_some_and(|timeout| timeout != VERIFIER_TIMEOUT) {
        field.warn("gives its verifier 600 s: as in Harbor, a step does not inherit `verifier.timeout_sec`");
    }
    Ok(Step {
        min_reward: table.get("min_reward", min_reward)?.unwrap_or_default(),
        healthcheck: table.get("healthcheck", Healthcheck::read)?,
        ..resolve(dir, Some(name), environment, shared, &own)
    })
}

fn min_reward(field: &Field) -> Result<BTreeMap<String, f64>> {
    if field.value.is_mapping() { field.map(Field::number) } else { Ok([("reward".into(), field.number()?)].into()) }
}

fn resolve(dir: &Path, name: Option<String>, environment: &Environment, shared: &Layer, own: &Layer) -> Step {
    let separate = own.separate.or(shared.separate).unwrap_or(false).then(|| {
        let declared = own.verifier_environment.as_ref().or(shared.verifier_environment.as_ref());
        SeparateVerifier {
            environment: declared.cloned().unwrap_or_else(|| Environment { healthcheck: None, ..environment.clone() }),
            declared: declared.is_some(),
        }
    });
    let step_dir = name.as_ref().map(|name| dir.join("steps").join(name));
    let in_step = |folder| step_dir.as_ref().map(|step| step.join(folder)).filter(|path| path.is_dir());
    Step {
        instruction_path: step_dir.as_deref().unwrap_or(dir).join("instruction.md"),
        agent: AgentSettings {
            timeout: own.agent_timeout.or(shared.agent_timeout),
            user: own.agent_user.clone().or_else(|| shared.agent_user.clone()),
            network: own.agent_network.clone().or_else(|| shared.agent_network.clone()),
        },
        verifier: VerifierSettings {
            timeout: own.verifier_timeout.unwrap_or(VERIFIER_TIMEOUT),
            user: own.verifier_user.clone().or_else(|| shared.verifier_user.clone()),
            env: shared.verifier_env.clone().into_iter().chain(own.verifier_env.clone()).collect(),
            network: own.verifier_network.clone().or_else(|| shared.verifier_network.clone()),
            collect: [shared.collect.as_slice(), &own.collect].concat(),
            judge: own.judge.clone().or_else(|| shared.judge.clone()).filter(|_| separate.is_some()),
            separate,
        },
        min_reward: BTreeMap::new(),
        healthcheck: None,
        artifacts: [shared.artifacts.as_slice(), &own.artifacts].concat(),
        tests_dirs: Some(dir.join("tests")).filter(|path| path.is_dir()).into_iter().chain(in_step("tests")).collect(),
        solution_dir: in_step("solution").unwrap_or_else(|| dir.join("solution")),
        workdir_upload: in_step("workdir"),
        name,
    }
}

/// Keeps the last component where it can, because a linked task goes by the name of its link.
pub fn absolute(path: &Path) -> Result<PathBuf> {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    let path = if climbs { fs_err::canonicalize(path) } else { std::path::absolute(path) };
    Ok(path.map_err(|error| Error::from(error).with_kind(Kind::Input))?.components().collect())
}
