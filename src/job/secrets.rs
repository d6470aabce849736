//! Tells which of the host's values that a job uses are credentials.

use super::Request;
use crate::compose::FILE_NAME;
use crate::config::{
    Credential, REHEARSAL_KEY, Scope, Secrets, TaskRef, scope_of_key, scope_of_literal, scope_of_variable,
};
use crate::engine::proxy_credentials;
use crate::record::HeldValue;

impl Request {
    /// Every credential of the host's that could reach the job's files. A task's own values are never among them.
    pub fn secrets(&self) -> Secrets {
        let experiment = &self.experiment;
        let mut found = Vec::new();
        let mut variables = self.read_variables(&self.tasks);
        // The saved work may hold one that only the agent was given.
        for (name, _) in self.variables.iter().filter(|(_, held)| matches!(held, HeldValue::Digest(_))) {
            variables.entry(name.clone()).or_insert_with(|| [name.clone(), "KEY".to_owned()].into());
        }
        for (name, keys) in variables {
            let Some(value) = self.host.vars.get(&name) else { continue };
            let scope = keys.iter().filter_map(|key| scope_of_variable(key, value)).max();
            found.push((name, value.clone(), scope));
        }
        for (key, values) in experiment.secret_literals() {
            found.extend(values.iter().map(|value| (key.clone(), value.clone(), scope_of_literal(&key, value))));
        }
        for (name, key) in experiment.provider_keys(&self.host).into_iter().chain(experiment.secret_options()) {
            found.push((name, key.expose().to_owned(), scope_of_key(key.expose())));
        }
        let mut credentials = proxy_credentials();
        for (name, value, scope) in found {
            if let Some(scope) = scope.filter(|scope| !self.is_public(value.trim(), *scope)) {
                credentials.extend(Credential::spellings(&name, &value, scope));
            }
        }
        Secrets::new(credentials)
    }

    /// Whether the job or a task spells it out anyway, as the name of a model or as a task's own default.
    fn is_public(&self, value: &str, scope: Scope) -> bool {
        let of_arms = self.experiment.arms.iter().flat_map(|arm| arm.model_names().chain([arm.name.as_str()]));
        let mut names = of_arms.map(str::to_owned).chain(self.experiment.tasks.iter().map(TaskRef::name));
        if value == REHEARSAL_KEY || names.any(|name| name == value) {
            return true;
        }
        let mut settings =
            self.tasks.iter().flat_map(|it| [it.dir.join("task.toml"), it.environment_dir().join(FILE_NAME)]);
        scope < Scope::Names && settings.any(|path| fs_err::read_to_string(path).is_ok_and(|text| text.contains(value)))
    }
}
