//! Reads Harbor's job format. Each document is laid over what the earlier ones said.

use std::path::{Path, PathBuf};

use serde_yaml::Value;

use super::fields::{REMOVE, file, path};
use super::overrides::Override;
use super::selection::Source;
use super::{Experiment, Host, Schedule, arm_entry, own_keys};
use crate::error::{Context, Error, Result};
use crate::syntax::{Field, Table, Warnings, read_text, yaml};
use crate::task::{AllowedHost, Artifact, EnvTable, Environment};

const KEYS: &[&str] = &[
    "job_name",
    "jobs_dir",
    "n_attempts",
    "n_concurrent_trials",
    "timeout_multiplier",
    "agent_timeout_multiplier",
    "verifier_timeout_multiplier",
    "agent_setup_timeout_multiplier",
    "environment_build_timeout_multiplier",
    "quiet",
    "install_only",
    "skip_credential_checks",
    "retry",
    "override_error_policy",
    "agents",
    "environment",
    "verifier",
    "datasets",
    "tasks",
    "metrics",
    "artifacts",
    "extra_instructions",
    "extra_instruction_paths",
    "user_agent",
    "source_jobs",
    "orchestrator",
    "plugins",
    own_keys::TABLE,
];
const INERT_KEYS: &[&str] = &["schema_version", "debug"];
const ENVIRONMENT_KEYS: &[&str] = &[
    "type",
    "import_path",
    "force_build",
    "stream",
    "cpu_enforcement_policy",
    "memory_enforcement_policy",
    "override_cpus",
    "override_memory_mb",
    "override_gpus",
    "override_tpu",
    "mounts",
    "mounts_json",
    "extra_docker_compose",
    "env",
    "kwargs",
    "extra_allowed_hosts",
];
const INERT_ENVIRONMENT_KEYS: &[&str] = &["delete", "override_storage_mb", "suppress_override_warnings"];
const VERIFIER_KEYS: &[&str] = &[
    "override_timeout_sec",
    "max_timeout_sec",
    "env",
    "disable",
    "extra_allowed_hosts",
    "include_logs",
    "exclude_logs",
    "import_path",
    "kwargs",
];
const RETRY_KEYS: &[&str] =
    &["max_retries", "include_exceptions", "exclude_exceptions", "wait_multiplier", "min_wait_sec", "max_wait_sec"];

const MAX_INSTRUCTION_BYTES: u64 = 1 << 20;

/// The settings so far.
pub(super) struct Draft<'a> {
    pub host: &'a Host,
    pub experiment: Experiment,
    pub schedule: Schedule,
    pub job_name: Option<String>,
    pub jobs_dir: Option<PathBuf>,
    pub quiet: bool,
    pub sources: Vec<Source>,
    pub instruction_files: Vec<String>,
    pub warnings: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(host: &'a Host) -> Self {
        Self {
            host,
            experiment: Experiment::default(),
            schedule: Schedule::default(),
            job_name: None,
            jobs_dir: None,
            quiet: false,
            sources: Vec::new(),
            instruction_files: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn overlay(&mut self, origin: &str, document: &Value) -> Result<()> {
        let warnings = Warnings::default();
        let root = Field::new("", document, &warnings).table_with_inert(KEYS, INERT_KEYS);
        root.and_then(|root| self.read(&root)).context(|| format!("{origin} is not valid"))?;
        self.warnings.extend(warnings.take().iter().map(|warning| format!("{origin}: {warning}")));
        Ok(())
    }

    pub fn overlay_files(&mut self, paths: &[PathBuf]) -> Result<()> {
        paths.iter().try_for_each(|path| self.overlay(&path.display().to_string(), &yaml::load(path)?))
    }

    pub fn apply(&mut self, overrides: &[Override]) -> Result<()> {
        overrides.iter().try_for_each(|change| self.overlay(&change.origin, &change.document()))
    }

    fn read(&mut self, root: &Table) -> Result<()> {
        let host = self.host;
        root.refuse(&["install_only", "skip_credential_checks", "override_error_policy"], REMOVE)?;
        root.refuse(&["user_agent", "source_jobs", "plugins"], REMOVE)?;
        root.list("metrics", |metric| metric.table(&["type", "kwargs"])?.get("type", |t| t.choice(&[("mean", ())])))?;
        if let Some(debug) = root.field("debug")
            && debug.boolean()?
        {
            debug.warn("is not read from a file; pass --debug");
        }
        root.set("job_name", &mut self.job_name, Field::folder_name)?;
        root.set("jobs_dir", &mut self.jobs_dir, |field| path(field, host))?;

        let legacy = root.table("orchestrator", &["type", "kwargs", "n_concurrent_trials", "quiet", "retry"])?;
        legacy.get("type", |field| field.choice(&[("local", ())]))?;
        legacy.refuse(&["kwargs"], REMOVE)?;
        for table in [&legacy, root] {
            table.set("n_concurrent_trials", &mut self.schedule.concurrency, |f| f.whole::<usize>(1..=1024))?;
            table.set("quiet", &mut self.quiet, Field::boolean)?;
            read_retry(&table.table("retry", RETRY_KEYS)?, &mut self.schedule)?;
        }

        let experiment = &mut self.experiment;
        let multiplier = |field: &Field| field.within(0.0001..=1000.0);
        root.set("n_attempts", &mut experiment.n_attempts, |field| field.whole::<u32>(1..=10_000))?;
        root.set("timeout_multiplier", &mut experiment.timeout_multiplier, multiplier)?;
        for (key, setting) in [
            ("agent_timeout_multiplier", &mut experiment.agent_timeout_multiplier),
            ("verifier_timeout_multiplier", &mut experiment.verifier_timeout_multiplier),
            ("agent_setup_timeout_multiplier", &mut experiment.agent_setup_timeout_multiplier),
            ("environment_build_timeout_multiplier", &mut experiment.environment_build_timeout_multiplier),
        ] {
            root.set(key, setting, multiplier)?;
        }
        experiment.artifacts.extend(root.list("artifacts", Artifact::read)?);
        experiment.extra_instructions.extend(root.list("extra_instructions", Field::text)?);
        let instruction = |field: &Field| read_text(&file(field, host)?, MAX_INSTRUCTION_BYTES);
        self.instruction_files.extend(root.list("extra_instruction_paths", instruction)?);

        self.read_environment(&root.table_with_inert("environment", ENVIRONMENT_KEYS, INERT_ENVIRONMENT_KEYS)?)?;
        self.read_verifier(&root.table("verifier", VERIFIER_KEYS)?)?;
        self.experiment.arms.extend(root.list("agents", arm_entry::read)?);
        self.sources.extend(root.list("datasets", Source::read_dataset)?);
        self.sources.extend(root.list("tasks", Source::read_task)?);
        own_keys::read(root, host, &mut self.experiment, &mut self.schedule)
    }

    fn read_environment(&mut self, table: &Table) -> Result<()> {
        let (host, overrides) = (self.host, &mut self.experiment.environment);
        table.refuse(&["import_path", "stream", "override_tpu", "kwargs"], REMOVE)?;
        overrides
            .extra_allowed_hosts
            .extend(table.get("extra_allowed_hosts", AllowedHost::read_list)?.unwrap_or_default());
        table.get("type", |field| field.choice(&[("docker", ())]))?;
        // Either way containers go and images stay, as with Harbor's `delete: false`.
        table.get("delete", Field::boolean)?;
        if let Some(storage) = table.field("override_storage_mb") {
            storage.warn("has no effect: Docker cannot limit a container's storage");
        }
        let ignores = |field: &Field| field.choice(&[("auto", false), ("limit", false), ("ignore", true)]);
        table.set("force_build", &mut overrides.force_build, Field::boolean)?;
        table.set("cpu_enforcement_policy", &mut overrides.ignore_cpus, ignores)?;
        table.set("memory_enforcement_policy", &mut overrides.ignore_memory, ignores)?;
        table.set("override_cpus", &mut overrides.override_cpus, Environment::read_cpus)?;
        table.set("override_memory_mb", &mut overrides.override_memory_mb, Environment::read_memory_mb)?;
        table.set("override_gpus", &mut overrides.override_gpus, Environment::read_gpus)?;
        let mounts = if table.field("mounts").is_some() { "mounts" } else { "mounts_json" };
        overrides.mounts.extend(table.list(mounts, |field| mount(field, host))?);
        overrides.extra_docker_compose.extend(table.list("extra_docker_compose", |field| file(field, host))?);
        overrides.env.extend(table.get("env", env_table_or_list)?.unwrap_or_default());
        Ok(())
    }

    fn read_verifier(&mut self, table: &Table) -> Result<()> {
        let overrides = &mut self.experiment.verifier;
        table.refuse(&["include_logs", "exclude_logs", "import_path", "kwargs"], REMOVE)?;
        overrides
            .extra_allowed_hosts
            .extend(table.get("extra_allowed_hosts", AllowedHost::read_list)?.unwrap_or_default());
        table.set("override_timeout_sec", &mut overrides.override_timeout, Field::timeout)?;
        table.set("max_timeout_sec", &mut overrides.max_timeout, Field::timeout)?;
        table.set("disable", &mut overrides.disable, Field::boolean)?;
        overrides.env.extend(table.env("env")?);
        Ok(())
    }
}

/// Only the number of retries is a setting. Harbor writes out its defaults for the rest, so those are accepted.
fn read_retry(table: &Table, schedule: &mut Schedule) -> Result<()> {
    const HINT: &str = "remove the key: faults of the infrastructure are retried, and nothing else is";
    table.set("max_retries", &mut schedule.max_retries, |field| field.whole::<u32>(0..=1000))?;
    table.refuse(&["include_exceptions"], HINT)?;
    table.get("exclude_exceptions", |field| {
        let classes = field.list(Field::word)?;
        let excludes = |class: &str| classes.iter().any(|excluded| excluded == class);
        let never_retried = ["AgentTimeoutError", "VerifierTimeoutError", "RewardFileNotFoundError"];
        let retried = ["RuntimeError", "EnvironmentStartTimeoutError", "AgentSetupTimeoutError", "HealthcheckError"];
        let is_our_policy = never_retried.into_iter().all(excludes) && !retried.into_iter().any(excludes);
        if is_our_policy { Ok(()) } else { Err(field.error("cannot be changed").hint(HINT)) }
    })?;
    for (key, default) in [("wait_multiplier", 1.0), ("min_wait_sec", 1.0), ("max_wait_sec", 60.0)] {
        if let Some(field) = table.field(key)
            && field.number()? != default
        {
            return Err(field.error("cannot be changed").hint(REMOVE));
        }
    }
    Ok(())
}

fn env_table_or_list(field: &Field) -> Result<EnvTable> {
    if !field.value.is_sequence() {
        return field.env();
    }
    let pair = |item: &Field| match item.text()?.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().to_owned(), value.trim().to_owned())),
        _ => Err(item.error("must have the form NAME=value")),
    };
    Ok(field.list(pair)?.into_iter().collect())
}

/// The options of `bind`, `volume` and `image` are checked with the rest of the Compose project.
fn mount(field: &Field, host: &Host) -> Result<serde_json::Value> {
    let table = field.table(&["type", "source", "target", "read_only", "bind", "volume", "image"])?;
    let kind = table.require("type", |field| field.choice(&["bind", "volume", "image"].map(|kind| (kind, kind))))?;
    let source = table.require("source", |field| match kind {
        "bind" => path(field, host).map(|path| path.to_string_lossy().into_owned()),
        _ => field.word(),
    })?;
    let target = table.require("target", Field::word)?;
    if !Path::new(&target).is_absolute() {
        return Err(field.error("needs an absolute `target`"));
    }
    let mut mount = serde_json::json!({"type": kind, "source": source, "target": target});
    if table.get("read_only", Field::boolean)? == Some(true) {
        mount["read_only"] = true.into();
    }
    if let Some(options) = table.field(kind) {
        mount[kind] = serde_json::to_value(options.value).map_err(|error| Error::input(error.to_string()))?;
    }
    Ok(mount)
}
