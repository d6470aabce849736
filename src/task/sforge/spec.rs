//! One task's JSON file, with what `BENCHMARK.yaml` says of its base image.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::names;
use crate::error::{Context, Error, Kind, Result};
use crate::syntax::{Field, Table, Warnings, plain_relative, read_text, yaml};
use crate::task::manifest::MAX_BYTES;
use crate::task::{Environment, Judge};

pub(super) const BENCHMARK: &str = "BENCHMARK.yaml";
const KEYS: &[&str] = &[
    "task_id",
    "base_image",
    "platform",
    "cwd",
    "submit_paths",
    "submit_exclude",
    "internet",
    "game_mode",
    "work",
    "judge",
];
/// They go into the task's metadata.
const DESCRIPTIONS: &[&str] = &["name", "category", "description", "difficulty", "tags"];
const CONTAINER_KEYS: [&str; 4] = ["setup_cmds", "image_tag", "cpu_limit", "mem_limit"];
const SCORING_KEYS: [&str; 4] = ["parser", "selection", "score_direction", "rescale"];

pub struct Spec {
    pub id: String,
    pub platform: String,
    pub warnings: Vec<String>,
    pub(super) metadata: Value,
    pub(super) base: Base,
    pub(super) cwd: String,
    /// None lies within another.
    pub(super) submit_paths: Vec<String>,
    pub(super) submit_exclude: Vec<String>,
    pub(super) has_internet: bool,
    pub(super) query: String,
    pub(super) work: Container,
    pub(super) judge: Container,
    pub(super) evaluation: Evaluation,
    pub(super) eval_timeout_sec: f64,
    /// The keys that `[verifier.judge]` shares.
    pub(super) scoring: Value,
}

pub(super) enum Evaluation {
    /// Shell code, as is the other.
    Command(String),
    GameServer(String),
}

pub(super) struct Base {
    pub hash: String,
    pub image: Option<String>,
    pub packages: Vec<String>,
    pub pip_packages: Vec<String>,
    /// Lines of a Dockerfile, as is the other.
    pub before: String,
    pub after: String,
}

pub(super) struct Container {
    /// SForge's.
    pub image: String,
    /// Absent for a released image.
    pub setup: Option<Vec<String>>,
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
}

impl Spec {
    pub fn load(file: &Path) -> Result<Self> {
        let beside = file.with_file_name(BENCHMARK);
        if !beside.is_file() {
            return Err(Error::input(format!("{} has no {BENCHMARK} beside it", file.display()))
                .hint("a JSON file is a task in SForge's format, and needs one; a job file is given with -c"));
        }
        let benchmark = yaml::load(&beside)?;
        let text = read_text(file, MAX_BYTES)?;
        let read = || Self::read(&serde_yaml::to_value(serde_json::from_str::<Value>(&text)?)?, &benchmark);
        read().map_err(|error| error.with_kind(Kind::Input)).context(|| format!("{} is not valid", file.display()))
    }

    fn read(document: &serde_yaml::Value, benchmark: &serde_yaml::Value) -> Result<Self> {
        let warnings = Warnings::default();
        let benchmark =
            Field::new(BENCHMARK, benchmark, &warnings).table_with_inert(&["name", "base_images"], DESCRIPTIONS)?;
        let task = Field::new("", document, &warnings).table_with_inert(KEYS, DESCRIPTIONS)?;
        let work = task.table_with_inert("work", &[&CONTAINER_KEYS[..], &["agent_query"]].concat(), &["specs_dir"])?;
        let of_judge = [&CONTAINER_KEYS[..], &SCORING_KEYS, &["eval_cmd", "eval_timeout", "game_server_cmd"]].concat();
        let judge = task.table("judge", &of_judge)?;

        let id = task.require("task_id", Field::folder_name)?;
        let platform = task.require("platform", Field::word)?;
        let cwd = task.require("cwd", working_directory)?;
        let base = task.require("base_image", |key| Base::read(key, &benchmark))?;
        let family = benchmark.require("name", Field::word)?;
        let container = |role: &str, table: &Table| {
            let tag_of = |commands: &[String]| names::tag(&base.hash, &platform, &cwd, commands);
            let container = Container::read(table, &format!("{family}.{role}.{id}"), tag_of)?;
            if container.setup.is_some() && base.image.is_none() {
                return Err(Error::input(format!("its base image has no `official_image` in {BENCHMARK}")));
            }
            Ok(container)
        };
        let evaluation = if task.get("game_mode", Field::boolean)?.unwrap_or(false) {
            Evaluation::GameServer(judge.require("game_server_cmd", Field::word)?)
        } else {
            Evaluation::Command(judge.require("eval_cmd", Field::word)?)
        };
        let exclusions = task.get("submit_exclude", |field| field.list(Field::word))?;
        Ok(Self {
            metadata: picked(&task, DESCRIPTIONS)?,
            submit_paths: outermost(task.require("submit_paths", |field| field.list(relative_path))?),
            submit_exclude: exclusions.unwrap_or_else(|| vec!["tests".to_owned()]),
            has_internet: task.get("internet", Field::boolean)?.unwrap_or(true),
            query: work.require("agent_query", Field::text)?,
            work: container("work", &work)?,
            judge: container("judge", &judge)?,
            eval_timeout_sec: judge.get("eval_timeout", Field::timeout)?.map_or(600.0, |time| time.as_secs_f64()),
            scoring: scoring(&judge, &evaluation, &warnings)?,
            warnings: warnings.take(),
            evaluation,
            id,
            platform,
            base,
            cwd,
        })
    }
}

impl Base {
    fn read(key: &Field, benchmark: &Table) -> Result<Self> {
        let name = key.word()?;
        let known = benchmark.get("base_images", Field::entries)?.unwrap_or_default();
        let Some((_, field)) = known.iter().find(|(known, _)| *known == name) else {
            return Err(key.error(format!("is {name:?}, which `base_images` of {BENCHMARK} lacks")));
        };
        let keys = ["official_image", "extra_packages", "pip_packages", "user_directive", "post_install_directive"];
        let table = field.table(&keys)?;
        Ok(Self {
            hash: names::hash_of_base(&name, &serde_json::to_value(field.value)?),
            image: table.get("official_image", Field::word)?,
            packages: table.list("extra_packages", Field::word)?,
            pip_packages: table.list("pip_packages", Field::word)?,
            before: table.get("user_directive", Field::text)?.unwrap_or_default(),
            after: table.get("post_install_directive", Field::text)?.unwrap_or_default(),
        })
    }
}

impl Container {
    fn read(table: &Table, repository: &str, tag_of: impl Fn(&[String]) -> String) -> Result<Self> {
        let setup = table.get("setup_cmds", |field| field.list(Field::text))?;
        let tag = match (setup.as_deref().map(tag_of), table.field("image_tag")) {
            (Some(tag), Some(written)) if written.word()? != tag => {
                return Err(written
                    .error(format!("is not {tag}, which `setup_cmds` give"))
                    .hint("keep one of the two"));
            }
            (Some(tag), _) => tag,
            (None, _) => table.require("image_tag", Field::word).map_err(|error| error.hint("or give `setup_cmds`"))?,
        };
        Ok(Self {
            image: format!("{repository}:{tag}"),
            setup,
            cpus: table.get("cpu_limit", Environment::read_cpus)?,
            memory_mb: table.get("mem_limit", memory_mb)?,
        })
    }
}

/// Checked here, so that an error names the task's own file.
fn scoring(judge: &Table, evaluation: &Evaluation, warnings: &Warnings) -> Result<Value> {
    let mut scoring = picked(judge, &SCORING_KEYS)?;
    scoring["script"] = json!("");
    if matches!(evaluation, Evaluation::GameServer(_)) {
        scoring["parser"] = json!("game_sessions");
    }
    Judge::read(&Field::new("judge", &serde_yaml::to_value(&scoring)?, warnings))?;
    Ok(scoring)
}

fn picked(table: &Table, keys: &[&str]) -> Result<Value> {
    let present = keys.iter().filter_map(|key| Some((*key, table.field(key)?)));
    present.map(|(key, field)| Ok((key, serde_json::to_value(field.value)?))).collect()
}

/// As Docker reads it.
fn memory_mb(field: &Field) -> Result<u64> {
    let text = field.word()?.trim().to_lowercase();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match text[digits.len()..].trim_end_matches('b').trim_end_matches('i') {
        "g" => Some(1024.0),
        "m" => Some(1.0),
        "k" => Some(1.0 / 1024.0),
        "" => Some(1.0 / 1024.0 / 1024.0),
        _ => None,
    };
    let size = unit.zip(digits.trim().parse::<f64>().ok()).map(|(unit, number)| unit * number);
    size.filter(|mib| (6.0..=1e9).contains(mib))
        .map(|mib| mib as u64)
        .ok_or_else(|| field.expected("a size such as \"4g\""))
}

fn working_directory(field: &Field) -> Result<String> {
    let path = Some(field.word()?).filter(|path| path.starts_with('/') && !path.contains(char::is_control));
    path.ok_or_else(|| field.expected("an absolute path"))
}

fn relative_path(field: &Field) -> Result<PathBuf> {
    plain_relative(Path::new(&field.word()?)).ok_or_else(|| field.expected("a path within `cwd`"))
}

fn outermost(paths: Vec<PathBuf>) -> Vec<String> {
    let paths = BTreeSet::from_iter(paths);
    let is_outermost = |path: &&PathBuf| !path.ancestors().skip(1).any(|above| paths.contains(above));
    let text =
        |path: &PathBuf| if path.as_os_str().is_empty() { ".".to_owned() } else { path.to_string_lossy().into_owned() };
    paths.iter().filter(is_outermost).map(text).collect()
}
