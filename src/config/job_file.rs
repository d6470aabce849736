//! Reads Harbor's job format. Each document is laid over what the earlier ones said.

use std::path::PathBuf;

use serde_yaml::Value;

use super::draft::Draft;
use super::fields::{OWN_TABLE, REMOVE};
use super::overrides::Override;
use super::source::Source;
use super::{arm_entry, settings};
use crate::error::{Context, Result};
use crate::syntax::{Field, Table, Warnings, yaml};

/// The keys that a table may have besides its settings.
struct OtherKeys {
    read_here: &'static [&'static str],
    /// They ask for what lhtb-docker does not do.
    refused: &'static [&'static str],
    /// They change nothing in a trial.
    inert: &'static [&'static str],
}

const NO_OTHERS: OtherKeys = OtherKeys { read_here: &[], refused: &[], inert: &[] };
const ROOT: OtherKeys = OtherKeys {
    read_here: &["retry", "agents", "environment", "verifier", "datasets", "tasks", "orchestrator", OWN_TABLE],
    refused: &[
        "install_only",
        "skip_credential_checks",
        "override_error_policy",
        "user_agent",
        "source_jobs",
        "plugins",
    ],
    inert: &["schema_version", "debug"],
};
const ENVIRONMENT: OtherKeys = OtherKeys {
    read_here: &["mounts_json"],
    refused: &["import_path", "stream", "override_tpu", "kwargs"],
    inert: &["delete", "override_storage_mb", "suppress_override_warnings"],
};
const VERIFIER: OtherKeys =
    OtherKeys { refused: &["include_logs", "exclude_logs", "import_path", "kwargs"], ..NO_OTHERS };
const OWN: OtherKeys = OtherKeys { read_here: &["trial_caps", "job_caps"], ..NO_OTHERS };

impl Draft {
    pub fn overlay(&mut self, origin: &str, document: &Value) -> Result<()> {
        let warnings = Warnings::default();
        self.read(&Field::new("", document, &warnings)).context(|| format!("{origin} is not valid"))?;
        self.warnings.extend(warnings.take().iter().map(|warning| format!("{origin}: {warning}")));
        Ok(())
    }

    pub fn overlay_files(&mut self, paths: &[PathBuf]) -> Result<()> {
        paths.iter().try_for_each(|path| self.overlay(&path.display().to_string(), &yaml::load(path)?))
    }

    pub fn apply(&mut self, overrides: &[Override]) -> Result<()> {
        overrides.iter().try_for_each(|change| self.overlay(&change.origin, &change.document()))
    }

    fn read(&mut self, document: &Field) -> Result<()> {
        let root = open(document, "", &ROOT)?;
        if let Some(debug) = root.field("debug")
            && debug.boolean()?
        {
            debug.warn("is not read from a file; pass --debug");
        }
        let orchestrator = root.table("orchestrator", &["type", "kwargs", "n_concurrent_trials", "quiet", "retry"])?;
        orchestrator.get("type", |field| field.choice(&[("local", ())]))?;
        orchestrator.refuse(&["kwargs"], REMOVE)?;
        for table in [&orchestrator, &root] {
            self.read_settings(table, "")?;
            self.read_table(table, "retry", &NO_OTHERS)?;
        }
        self.read_environment(&root)?;
        self.read_table(&root, "verifier", &VERIFIER)?;
        self.experiment.arms.extend(root.list("agents", arm_entry::read)?);
        self.sources.extend(root.list("datasets", |field| Source::read_dataset(field, &self.host))?);
        self.sources.extend(root.list("tasks", Source::read_task)?);
        self.read_own_table(&root)
    }

    fn read_environment(&mut self, root: &Table) -> Result<()> {
        let table = self.read_table(root, "environment", &ENVIRONMENT)?;
        if let Some(storage) = table.field("override_storage_mb") {
            storage.warn("has no effect: Docker cannot limit a container's storage");
        }
        let mounts = settings::in_table("environment").into_iter().find(|(key, _)| *key == "mounts");
        match (table.field("mounts"), table.field("mounts_json"), mounts) {
            (None, Some(field), Some((_, row))) => (row.read)(self, &field),
            _ => Ok(()),
        }
    }

    fn read_own_table(&mut self, root: &Table) -> Result<()> {
        if let Some(misplaced) = keys(OWN_TABLE, &OWN).iter().find_map(|key| root.field(key)) {
            return Err(misplaced.error(format!("belongs under `{OWN_TABLE}`")).hint("indent it below that key"));
        }
        let table = self.read_table(root, OWN_TABLE, &OWN)?;
        for caps in OWN.read_here {
            self.read_table(&table, &format!("{OWN_TABLE}.{caps}"), &NO_OTHERS)?;
        }
        Ok(())
    }

    /// Reads the settings of the table at `path`, which stands in `parent`.
    fn read_table<'a>(&mut self, parent: &Table<'a>, path: &str, others: &OtherKeys) -> Result<Table<'a>> {
        let key = path.rsplit('.').next().unwrap_or(path);
        let table = open(&parent.field_or_null(key), path, others)?;
        self.read_settings(&table, path)?;
        Ok(table)
    }

    fn read_settings(&mut self, table: &Table, path: &str) -> Result<()> {
        for (key, row) in settings::in_table(path) {
            if let Some(field) = table.field(key) {
                (row.read)(self, &field)?;
            }
        }
        Ok(())
    }
}

/// Those of which a slip is refused.
fn keys(path: &str, others: &OtherKeys) -> Vec<&'static str> {
    let of_settings = settings::in_table(path).into_iter().map(|(key, _)| key);
    let all = of_settings.chain([others.read_here, others.refused].concat());
    all.filter(|key| !others.inert.contains(key)).collect()
}

fn open<'a>(field: &Field<'a>, path: &str, others: &OtherKeys) -> Result<Table<'a>> {
    let table = field.table_with_inert(&keys(path, others), others.inert)?;
    table.refuse(others.refused, REMOVE)?;
    Ok(table)
}
