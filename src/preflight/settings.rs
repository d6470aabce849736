//! The checks that need no engine: the tasks, their Compose files, and the providers.

use super::{Finding, Preflight, codex};
use crate::error::Result;
use crate::gateway::{KeyCheck, ModelSource};
use crate::job::Request;
use crate::report::{count, some};
use crate::task::GroupedWarnings;

impl Preflight {
    pub async fn check_settings(&self) -> Vec<Finding> {
        let Request { experiment, host, tasks, .. } = &self.request;
        let mut findings = vec![Finding::of("tasks", self.shape.clone().map(|()| self.describe_tasks()))];
        findings.extend(self.compose_files());
        match experiment.wanted_variables(tasks, &host.vars) {
            Ok(wanted) if wanted.is_empty() => {}
            Ok(wanted) => {
                let names = Vec::from_iter(wanted.into_keys()).join(", ");
                findings.push(Finding::warning("variables", format!("tasks ask for your {names}"), None));
            }
            Err(error) => findings.push(Finding::failed("variables", error)),
        }
        if experiment.calls_model() {
            findings.extend(codex::check(&self.request));
            findings.extend(self.request.check_budgets().err().map(|error| Finding::failed("clock", error)));
            findings.extend(self.endpoints().await.unwrap_or_else(|error| vec![Finding::failed("model", error)]));
        }
        findings
    }

    fn describe_tasks(&self) -> String {
        let Request { experiment, tasks, .. } = &self.request;
        let offline = tasks.iter().filter(|task| task.is_offline()).count();
        let separate = tasks.iter().filter(|task| task.has_separate_verifier()).count();
        let shape = if experiment.expected_shape.is_some() { "; the checkout has the expected shape" } else { "" };
        let edition = experiment.edition.as_ref().map(|edition| format!(" of {}", edition.title)).unwrap_or_default();
        format!(
            "{}{edition}, {offline} offline, {separate} with a separate verifier{shape}",
            count(tasks.len(), "task")
        )
    }

    fn compose_files(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut warnings = GroupedWarnings::default();
        let mut reaching = Vec::new();
        for (task, projects) in self.request.tasks.iter().zip(&self.projects) {
            match projects {
                Ok(projects) => {
                    projects.iter().for_each(|project| warnings.add(&task.dir_name, project.warnings()));
                    if projects.iter().any(|it| !it.host_reach().is_empty()) {
                        reaching.push(&task.dir_name);
                    }
                }
                Err(error) => {
                    let error = error.clone().context(format!("the task {} cannot run", task.dir_name));
                    findings.push(Finding::failed("compose", error));
                }
            }
        }
        findings.extend(self.request.check_exposures().err().map(|error| Finding::failed("compose", error)));
        findings.extend(warnings.lines().into_iter().map(|warning| Finding::warning("compose", warning, None)));
        if !reaching.is_empty() {
            findings.push(Finding::warning("compose", format!("the host is in reach of {}", some(&reaching)), None));
        }
        let merged = self.projects.iter().flatten().map(Vec::len).sum();
        Finding::unless_failed(
            "compose",
            format!("{} merged and within the policy", count(merged, "project")),
            findings,
        )
    }

    /// One finding for each provider that fares differently.
    async fn endpoints(&self) -> Result<Vec<Finding>> {
        let Request { experiment, schedule, host, .. } = &self.request;
        let source = ModelSource::of(experiment, schedule, host).await?;
        let endpoints = source.check(experiment).await;
        if endpoints.is_empty() {
            return Ok(vec![Finding::of("model", Ok("scripted: no provider is called".to_owned()))]);
        }
        let mut groups = Vec::<(Finding, Vec<String>)>::new();
        for (arm, endpoint) in endpoints {
            let address = source.address(&arm);
            let finding = match endpoint.map(|endpoint| endpoint.key) {
                Ok(KeyCheck::Accepted) => Finding::of("model", Ok(format!("{address} answers, and accepts the key"))),
                Ok(KeyCheck::Untested(why)) => {
                    Finding::warning("model", format!("{address} answers, but the key is untested: {why}"), None)
                }
                Err(error) => Finding::failed("model", error),
            };
            match groups.iter_mut().find(|(known, _)| known.message == finding.message && known.fix == finding.fix) {
                Some((_, arms)) => arms.push(arm),
                None => groups.push((finding, vec![arm])),
            }
        }
        if groups.len() > 1 {
            for (finding, arms) in &mut groups {
                finding.message += &format!(", for {}", arms.join(", "));
            }
        }
        Ok(groups.into_iter().map(|(finding, _)| finding).collect())
    }
}
