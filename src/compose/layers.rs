//! Stacks the base file, the task's, the job's and the overlay, in Harbor's order.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::json;
use serde_yaml::Value;

use super::Request;
use super::merge::merge;
use super::read::Reader;
use super::request::NO_HOST_LOGS;
use super::variables::Variables;
use super::{Build, Bytes, Definition, MAIN, MODEL_NETWORK, Service, gpus, paths, references, subset, trim, wiring};
use crate::error::{Context, Error, Kind, Result};
use crate::syntax::{Fallback, Vars, Warnings, dotenv, yaml};
use crate::task::MANIFEST;

const BASE: &str = include_str!("../../compose/base.yaml");
const OFFLINE: &str = include_str!("../../compose/offline.yaml");
const ONLINE: &str = include_str!("../../compose/online.yaml");

/// A project that the policy has yet to see.
pub(super) struct Merged {
    pub definition: Definition,
    pub host_variables: BTreeSet<String>,
    pub looked_up: BTreeSet<String>,
    pub placeholders: BTreeSet<String>,
    /// Files whose values went into the definition.
    pub env_files: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

struct Stack<'a> {
    request: &'a Request<'a>,
    variables: Variables<'a>,
    tree: Value,
    env_files: Vec<PathBuf>,
    warnings: Vec<String>,
}

pub(super) fn stack(request: &Request) -> Result<Merged> {
    let variables = Variables::new(request.variables(), request.templates);
    let mut stack = Stack { request, variables, tree: Value::Null, env_files: Vec::new(), warnings: Vec::new() };
    let files = request.files();
    let dotenv = request.dir.join(".env");
    if !files.is_empty() && dotenv.is_file() {
        stack.variables.dotenv = stack.read_env_file(&dotenv)?;
    }
    stack.lay("the base file", &yaml::parse(BASE)?)?;
    let memory = request.limits.memory_mb.map(|mib| Bytes((mib << 20) as i64));
    stack.lay_on_main(MANIFEST, json!({"image": request.image, "cpus": request.limits.cpus, "mem_limit": memory}))?;
    let mut host_variables = BTreeSet::new();
    for path in &files {
        let name = path.display().to_string();
        let mut document = yaml::load(path)?;
        stack.variables.fill("", &mut document).context(|| format!("{name} is not valid"))?;
        stack.lay(&name, &document)?;
        // What the job's own files read needs nobody's consent.
        let read = std::mem::take(&mut stack.variables.read_from_host);
        if !request.extra_files.contains(path) {
            host_variables.extend(read);
        }
    }
    stack.lay_on_main("the job's `mounts`", json!({"environment": request.env, "volumes": request.mounts}))?;

    let mut asked = stack.definition()?;
    references::check(&mut asked)?;
    let mut overlay = yaml::parse(if request.is_offline() { OFFLINE } else { ONLINE })?;
    overlay["networks"][MODEL_NETWORK]["name"] = request.host.network_name.as_str().into();
    stack.lay("the overlay", &overlay)?;
    let mut definition = stack.definition()?;
    references::drop_inactive(&mut definition);
    wiring::connect(&mut definition, &asked, request, &mut stack.warnings)?;
    for (name, service) in &mut definition.services {
        stack.read_env_files(name, service)?;
        settle_limits(service);
        if let Some(build) = service.build.as_mut().filter(|build| build.context.as_os_str().is_empty()) {
            build.context.clone_from(&request.dir);
        }
    }
    stack.settle_main(definition.services.entry(MAIN.to_owned()).or_default());
    for (name, service) in &mut definition.services {
        trim::service(name, service, request, &mut stack.warnings);
    }

    let Stack { variables, env_files, mut warnings, .. } = stack;
    host_variables.extend(variables.read_from_host);
    warnings.extend(variables.unset.iter().map(|name| format!("the Compose file reads {name}, which is not set")));
    Ok(Merged {
        definition,
        host_variables,
        looked_up: variables.looked_up,
        placeholders: variables.placeholders,
        env_files,
        warnings,
    })
}

impl Stack<'_> {
    fn lay(&mut self, origin: &str, document: &Value) -> Result<()> {
        let warnings = Warnings::default();
        let inherit = &mut |name: &str| self.variables.get(name, Fallback::Missing);
        let mut reader =
            Reader { dir: &self.request.dir, preview: self.request.is_preview(), inherit, warnings: &warnings };
        let layer = reader.file(document);
        let layer = self.variables.check_size().and(layer).context(|| format!("{origin} is not valid"))?;
        self.tree = merge(&subset::FILE, Some(std::mem::take(&mut self.tree)), layer);
        // From the task's folder, so that tasks with the same warning have the same words.
        let file = Path::new(origin).strip_prefix(self.request.task_dir).unwrap_or(Path::new(origin)).display();
        self.warnings.extend(warnings.take().iter().map(|warning| format!("{file}: {warning}")));
        Ok(())
    }

    /// These values are not interpolated: a `$` in them is meant.
    fn lay_on_main(&mut self, origin: &str, keys: serde_json::Value) -> Result<()> {
        self.lay(origin, &serde_yaml::to_value(json!({"services": {MAIN: keys}}))?)
    }

    fn definition(&self) -> Result<Definition> {
        fn drop_unset(value: &mut Value) {
            if let Value::Mapping(entries) = value {
                entries.retain(|_, value| !value.is_null());
                entries.values_mut().for_each(drop_unset);
            }
        }
        let mut tree = self.tree.clone();
        drop_unset(&mut tree);
        serde_path_to_error::deserialize(tree).map_err(|error| Error::from(error).with_kind(Kind::Input))
    }

    /// A file outside the task is opened only with leave; the policy reports it either way.
    fn read_env_file(&mut self, path: &Path) -> Result<Vars> {
        self.env_files.push(path.to_owned());
        if !self.request.allow_host_access && !paths::is_within(path, self.request.task_dir) {
            return Ok(Vars::new());
        }
        let vars = dotenv::load_for_compose(path, &mut |name, fallback| self.variables.get(name, fallback));
        self.variables.check_size().and(vars)
    }

    fn read_env_files(&mut self, name: &str, service: &mut Service) -> Result<()> {
        let mut vars = Vars::new();
        for file in std::mem::take(&mut service.env_file) {
            if file.path.is_file() {
                vars.extend(self.read_env_file(&file.path)?);
            } else if file.required != Some(false) {
                service.env_file.push(file);
            }
        }
        vars.retain(|key, _| self.tree["services"][name]["environment"].get(key).is_none());
        service.environment.extend(vars);
        Ok(())
    }

    fn settle_main(&mut self, main: &mut Service) {
        let Request { dir, image, limits, .. } = self.request;
        if image.is_some() && main.image.as_deref() == *image && main.pull_policy.as_deref() != Some("build") {
            main.build = None;
        } else if main.image.is_none() || (image.is_none() && dir.join("Dockerfile").is_file()) {
            main.build.get_or_insert_with(|| Build { context: dir.clone(), ..Build::default() });
        }
        gpus::request(main, limits.gpus);
        gpus::confine(main, &self.request.host.gpu_ids);
        if main.restart.take().is_some_and(|policy| policy != "no") {
            self.warnings.push("`services.main.restart` is ignored: the agent's container is never restarted".into());
        }
        main.volumes.retain(|mount| mount.source != Some(format!("{NO_HOST_LOGS}{}", mount.target)));
    }
}

/// A limit can be spelled twice. Ours are the short spellings, so a task's `deploy` wins.
fn settle_limits(service: &mut Service) {
    fn agree<T: Copy>(short: &mut Option<T>, in_deploy: Option<T>) {
        *short = short.map(|short| in_deploy.unwrap_or(short));
    }
    let resources = &service.deploy.resources;
    agree(&mut service.cpus, resources.limits.cpus);
    agree(&mut service.mem_limit, resources.limits.memory);
    agree(&mut service.pids_limit, resources.limits.pids);
    agree(&mut service.mem_reservation, resources.reservations.memory);
}
