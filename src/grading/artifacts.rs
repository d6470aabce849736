//! Copies a step's artifacts to the host, and from there into a separate verifier.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Secrets;
use crate::error::{Context, Kind, Result};
use crate::record::{read_json, write_json};
use crate::sandbox::paths::ARTIFACT_LOGS;
use crate::sandbox::{Filter, Output, Sandbox, StillSandbox, Unpacked, exclusions};
use crate::task::{Artifact, CollectHook, MAIN_SERVICE};
use crate::warden::{Command, Leave, Op, Owner, WatchPlan};

const MANIFEST: &str = "manifest.json";

/// An `artifacts` folder on the host.
pub struct Artifacts {
    folder: PathBuf,
    workdir: String,
    entries: Vec<Entry>,
    /// In words. Like a missing artifact, they do not fail a trial.
    pub hook_failures: Vec<String>,
}

/// A line of Harbor's manifest.
#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    source: String,
    destination: String,
    #[serde(rename = "type")]
    kind: EntryKind,
    status: Status,
    service: Option<String>,
    exclude: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum EntryKind {
    File,
    Directory,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Failed,
    Skipped,
}

impl Artifacts {
    /// Runs the hooks, then copies the artifacts into `folder`. A hook that has run under the same `receipt` does not
    /// run again.
    pub(super) async fn collect(
        still: &StillSandbox,
        hooks: &[CollectHook],
        declared: Vec<Artifact>,
        folder: &Path,
        receipt: &str,
        secrets: &Secrets,
    ) -> Result<Self> {
        let sandbox = still.sandbox();
        let hook_failures = run_hooks(still, hooks, receipt).await?;
        if folder.exists() {
            fs_err::remove_dir_all(folder)?;
        }
        fs_err::create_dir_all(folder)?;
        let workdir = sandbox.workdir().to_owned();
        let mut artifacts = Self { folder: folder.to_owned(), workdir, entries: Vec::new(), hook_failures };

        let is_the_usual = |it: &Artifact| it.service.is_none() && Path::new(&it.source) == Path::new(ARTIFACT_LOGS);
        if !declared.iter().any(is_the_usual) {
            let usual = Artifact { source: ARTIFACT_LOGS.to_owned(), ..Artifact::default() };
            let is_empty = hooks.is_empty() && still.is_known_empty(ARTIFACT_LOGS);
            artifacts.entries.push(artifacts.fetch(sandbox, usual, is_empty, secrets).await?);
        }
        for artifact in declared {
            artifacts.entries.push(artifacts.fetch(sandbox, artifact, false, secrets).await?);
        }
        if !artifacts.hook_failures.is_empty() || artifacts.entries.iter().any(|it| it.status == Status::Failed) {
            sandbox.check_intact().await?;
        }
        write_json(&folder.join(MANIFEST), &secrets.masked(&artifacts.entries))?;
        Ok(artifacts)
    }

    /// What was collected earlier, from a container whose working directory is `workdir`.
    pub fn open(folder: &Path, workdir: &str) -> Result<Self> {
        let entries = read_json(&folder.join(MANIFEST))?.unwrap_or_default();
        Ok(Self { folder: folder.to_owned(), workdir: workdir.to_owned(), entries, hook_failures: Vec::new() })
    }

    /// Where a separate verifier gets them.
    pub fn places(&self) -> Vec<PathBuf> {
        self.entries.iter().filter(|entry| entry.status == Status::Ok).map(|it| self.in_container(&it.source)).collect()
    }

    fn in_container(&self, source: &str) -> PathBuf {
        Path::new(&self.workdir).join(source).components().collect()
    }

    fn on_host(&self, entry: &Entry) -> PathBuf {
        self.folder
            .join(entry.destination.strip_prefix("artifacts/").unwrap_or(&entry.destination).trim_start_matches('/'))
    }

    async fn fetch(
        &self,
        sandbox: &dyn Sandbox,
        artifact: Artifact,
        is_empty: bool,
        secrets: &Secrets,
    ) -> Result<Entry> {
        let source = self.in_container(&artifact.source).to_string_lossy().into_owned();
        let destination = artifact.destination.unwrap_or_else(|| source.trim_start_matches('/').to_owned());
        let mut entry = Entry {
            source: artifact.source,
            destination: format!("artifacts/{destination}"),
            kind: EntryKind::File,
            status: Status::Skipped,
            service: artifact.service,
            exclude: artifact.exclude.clone(),
            error: None,
        };
        let target = self.on_host(&entry);
        // As in Harbor, an earlier artifact has its place even if it is missing.
        let taken = self.entries.iter().filter(|earlier| earlier.status != Status::Skipped).map(|it| self.on_host(it));
        let overlaps = |taken: PathBuf| taken.starts_with(&target) || target.starts_with(taken);
        if taken.chain([self.folder.join(MANIFEST)]).any(overlaps) {
            let kind = if Path::new(&source).extension().is_some() { EntryKind::File } else { EntryKind::Directory };
            return Ok(Entry { kind, ..entry });
        }
        if is_empty {
            fs_err::create_dir_all(&target)?;
            return Ok(Entry { status: Status::Ok, kind: EntryKind::Directory, ..entry });
        }
        let filter = Filter {
            exclude: artifact.exclude,
            regular_file_only: artifact.regular_file_only,
            max_bytes: artifact.max_bytes,
            ..Filter::for_work(secrets)
        };
        match sandbox.download(entry.service.as_deref(), &source, &target, filter).await {
            Ok(Unpacked::File) => entry.status = Status::Ok,
            Ok(Unpacked::Directory) => {
                entry.status = Status::Ok;
                entry.kind = EntryKind::Directory;
            }
            Err(error) if !matches!(error.kind, Kind::NotFound | Kind::Rejected) => return Err(error),
            Err(error) => {
                let _ = fs_err::remove_dir_all(&target).or_else(|_| fs_err::remove_file(&target));
                entry.status = Status::Failed;
                entry.error = Some(error.to_string());
            }
        }
        Ok(entry)
    }

    /// Removes what a pattern excludes once the artifact's own path is part of the name, as it is for tar.
    pub(super) fn exclude_by_whole_paths(&self) -> Result<()> {
        for entry in self.collected() {
            let top = self.on_host(entry);
            let excluded = exclusions(&entry.exclude)?;
            for found in walkdir::WalkDir::new(&top).contents_first(true) {
                let found = found?;
                let name: PathBuf =
                    Path::new(&entry.source).join(found.path().strip_prefix(&top)?).components().collect();
                if name.ancestors().any(|part| part.file_name().is_some() && excluded.is_match(part)) {
                    let remove = if found.file_type().is_dir() { fs_err::remove_dir } else { fs_err::remove_file };
                    remove(found.path())?;
                }
            }
        }
        Ok(())
    }

    /// The places of all their files in a separate verifier.
    pub fn files(&self) -> Vec<String> {
        let mut files = Vec::new();
        for entry in self.collected() {
            let top = self.on_host(entry);
            let found = walkdir::WalkDir::new(&top).into_iter().flatten().filter(|it| it.file_type().is_file());
            let place = |file: &Path| self.in_container(&entry.source).join(file.strip_prefix(&top).unwrap_or(file));
            files.extend(found.map(|file| place(file.path()).components().collect::<PathBuf>().display().to_string()));
        }
        files
    }

    fn collected(&self) -> impl Iterator<Item = &Entry> {
        // A round's manifest may come from anyone's job.
        let is_inside =
            |entry: &&Entry| Path::new(&entry.destination).components().all(|it| matches!(it, Component::Normal(_)));
        self.entries.iter().filter(|entry| entry.status == Status::Ok).filter(is_inside)
    }

    /// Puts each artifact at its source path, over what the image has there or else in its place. It gets its
    /// credentials back.
    pub(super) async fn restore(&self, sandbox: &dyn Sandbox, secrets: &Secrets, is_overlay: bool) -> Result<()> {
        let collected = self.collected().filter(|entry| !is_overlay || self.on_host(entry).exists());
        let moves: Vec<_> = collected.map(|it| (self.on_host(it), self.in_container(&it.source), it.kind)).collect();
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut ops = Vec::new();
        if !is_overlay {
            for (_, target, kind) in &moves {
                let folder = if *kind == EntryKind::Directory { Some(target.as_path()) } else { target.parent() };
                ops.push(Op::Remove { path: text(target) });
                ops.extend(folder.map(|folder| Op::OpenUp { path: text(folder) }));
            }
        }
        sandbox.perform_as_root(ops).await?;
        let unmask = secrets.work.reversed();
        let upload = sandbox.upload(
            "/",
            Box::new(move |archive| {
                moves
                    .iter()
                    .try_for_each(|(source, target, _)| archive.exact_copy(target.strip_prefix("/")?, source, &unmask))
            }),
        );
        upload.await.context(|| "cannot copy the artifacts to the verifier")
    }
}

/// Returns their failures.
async fn run_hooks(still: &StillSandbox, hooks: &[CollectHook], receipt: &str) -> Result<Vec<String>> {
    if hooks.is_empty() {
        return Ok(Vec::new());
    }
    let run = run_each(still.sandbox(), hooks, receipt);
    // A hook may ask a service of the agent's for its state.
    let failures =
        if still.proof.has_services { still.watch(&WatchPlan::default(), run).await?.0? } else { run.await? };
    still.empty_graders_folders().await?;
    Ok(failures)
}

async fn run_each(sandbox: &dyn Sandbox, hooks: &[CollectHook], receipt: &str) -> Result<Vec<String>> {
    let mut failures = Vec::new();
    for (index, hook) in hooks.iter().enumerate() {
        match run_hook(sandbox, hook, format!("{receipt}-{index}")).await {
            Err(error) if error.kind == Kind::Rejected => {
                failures.push(format!("the collect hook `{}` failed: {error}", hook.command));
            }
            outcome => outcome?,
        }
    }
    Ok(failures)
}

async fn run_hook(sandbox: &dyn Sandbox, hook: &CollectHook, receipt: String) -> Result<()> {
    let user = hook.user.as_deref();
    let command =
        |shell| Command { receipt: Some(receipt), ..sandbox.command([shell, "-c", &hook.command], hook.timeout) };
    let process = if hook.service == MAIN_SERVICE {
        // A hook may run what the agent wrote, so nothing of it may last into the tests.
        let command = Command { owner: Owner::Verifier, leave: Leave::Nothing, ..command("bash") };
        sandbox.start(user, Vec::new(), command).await?
    } else {
        sandbox.start_in(&hook.service, user, command("sh")).await?
    };
    Output::of(process).await?.require_success()
}
