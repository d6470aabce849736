//! One sandbox on Docker.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use tokio::sync::OnceCell;

use super::bridge::Bridge;
use super::containers::Containers;
use super::fence::Fence;
use super::headroom::Headroom;
use super::session::Session;
use super::{conditions, crash, image_tests, quick_copy};
use crate::config::Secrets;
use crate::engine::{ServiceFacts, ToolContainer};
use crate::error::{Context, Error, Kind, Result};
use crate::fetch::blocking;
use crate::network::RouteWatch;
use crate::record::{Conditions, ServiceReadBack, TaskImages, Time};
use crate::runtime::{Part, Runtime, Warden};
use crate::sandbox::interface::{BRIDGE, Fill, ROOT};
use crate::sandbox::paths::{AGENT_LOGS, ARTIFACT_LOGS, RECEIPTS, TESTS, VERIFIER_LOGS};
use crate::sandbox::unpack::unpack;
use crate::sandbox::{Areas, Filter, Halt, Loss, LossKind, Process, Sandbox, Unpacked};
use crate::syntax::Vars;
use crate::task::{MAIN_SERVICE, Network};
use crate::warden::{self, Command, Op, Reply, Spare};

const HOUSEKEEPING_TRIES: usize = 3;

pub struct DockerSandbox {
    containers: Arc<Containers>,
    fence: Fence,
    bridge: Bridge,
    headroom: Headroom,
    workdir: String,
    /// Of the project's images, by their IDs.
    image_contents: BTreeMap<String, String>,
    conditions: OnceLock<Conditions>,
    /// Read when it is first needed.
    image_tests: OnceCell<Option<Arc<File>>>,
    /// The containers that `browse_image` has made.
    readers: Mutex<Vec<String>>,
}

impl DockerSandbox {
    pub fn new(fence: Fence, runtime: Runtime, workdir: Option<String>, images: &TaskImages) -> Self {
        let containers = fence.containers.clone();
        let workdir = workdir.unwrap_or_else(|| containers.project.main_facts().workdir.clone());
        Self {
            containers,
            fence,
            bridge: Bridge::new(runtime),
            headroom: Headroom::default(),
            workdir,
            image_contents: images
                .values()
                .filter_map(|image| Some((image.id.clone(), image.content.clone()?)))
                .collect(),
            conditions: OnceLock::new(),
            image_tests: OnceCell::new(),
            readers: Mutex::default(),
        }
    }

    /// Fences new containers, and makes the folders that tasks expect.
    pub async fn make_ready(&self, network: &Network) -> Result<()> {
        let logs = [AGENT_LOGS, VERIFIER_LOGS, ARTIFACT_LOGS, RECEIPTS];
        let mut ops = Vec::from(logs.map(|path| Op::OpenUp { path: path.to_owned() }));
        ops.extend([Op::Workdir { path: self.workdir.clone() }, Op::CheckExists { path: TESTS.to_owned() }]);
        ops.push(Op::Measure { folders: Vec::new() });
        // Both run to their end, so that a fence's container is never left behind.
        let (fenced, answers) = tokio::join!(self.fence(network), self.perform(Some(ROOT), ops));
        let error = match fenced.and(answers) {
            Ok(answers) => {
                if answers.contains(&Reply::Missing) {
                    let _ = self.image_tests.set(None);
                }
                if let Some(Reply::Measured { measures }) = answers.last() {
                    let Containers { engine, project, .. } = &*self.containers;
                    let _ = self.conditions.set(conditions::of(&engine.info, &project.main_facts().limits, measures));
                }
                return Ok(());
            }
            Err(error) => error,
        };
        let cause = match self.settled_loss().await? {
            Some(loss @ Loss { kind: LossKind::Died(_), .. }) => Error::rejected(loss.to_string()),
            Some(loss) => loss.to_error(),
            None => error,
        };
        Err(cause.context("the container does not run commands"))
    }

    async fn open(&self, user: Option<&str>, ops: &[Op]) -> Result<Session> {
        Session::in_main(&self.containers, user, ops).await
    }

    async fn keep_house(&self, user: Option<&str>, ops: &[Op]) -> Result<Vec<Reply>> {
        let mut tries = 0;
        loop {
            let mut session = self.open(user, ops).await?;
            let exec = session.exec_id();
            tries += 1;
            let outcome = session.answers().await;
            let lost_its_stream = outcome.as_ref().is_err_and(|error| error.kind == Kind::Failed);
            if !lost_its_stream || tries == HOUSEKEEPING_TRIES || !self.ends_soon(&exec).await {
                return outcome;
            }
        }
    }

    /// Whether a warden whose stream was lost ends soon. Until it has, it could undo what follows it.
    async fn ends_soon(&self, exec: &str) -> bool {
        for _ in 0..50 {
            match self.containers.engine.exec_status(exec).await {
                Ok(None) => tokio::time::sleep(Duration::from_millis(100)).await,
                status => return status.is_ok(),
            }
        }
        false
    }

    fn service(&self, name: &str) -> Result<&ServiceFacts> {
        self.containers.project.facts(name).ok_or_else(|| Error::rejected(format!("the task has no service {name}")))
    }

    fn container_for_transfer(&self, service: &str) -> Result<String> {
        match service {
            BRIDGE => self.bridge.container().ok_or_else(|| Error::failed("the bridge does not run")),
            service => Ok(self.service(service)?.id.clone()),
        }
    }

    /// A sidecar gets its warden only when it needs one. Returns false if the sidecar does not run.
    async fn give_warden(&self, sidecar: &ServiceFacts) -> Result<bool> {
        let engine = &self.containers.engine;
        if engine.container_state(&sidecar.id).await?.is_some_and(|state| !state.running) {
            return Ok(false);
        }
        let binary = Warden::binary(&engine.info.architecture)?;
        let upload = engine.upload(&sidecar.id, "/", |archive| {
            archive.directory(&warden::FOLDER[1..], 0o1777)?;
            archive.file(&warden::PROGRAM[1..], 0o755, binary)
        });
        upload.await.map(|()| true)
    }

    async fn image_tests(&self) -> Result<Option<Arc<File>>> {
        let tar = self.image_tests.get_or_try_init(|| image_tests::read(&self.containers)).await;
        tar.cloned().context(|| format!("cannot read the image's {TESTS}"))
    }
}

#[async_trait]
impl Sandbox for DockerSandbox {
    fn workdir(&self) -> &str {
        &self.workdir
    }

    fn env(&self) -> &Vars {
        &self.containers.project.main_facts().env
    }

    fn read_back(&self) -> Vec<ServiceReadBack> {
        let mut services = self.containers.project.read_back();
        for service in &mut services {
            service.image_content = self.image_contents.get(&service.image_id).cloned();
        }
        services
    }

    fn conditions(&self) -> Option<Conditions> {
        self.conditions.get().cloned()
    }

    fn proxy_variables(&self) -> Vars {
        self.fence.proxy_variables()
    }

    async fn start(&self, user: Option<&str>, mut before: Vec<Op>, mut command: Command) -> Result<Box<dyn Process>> {
        if self.fence.has_allowlist() {
            command.env.extend(self.proxy_variables());
        }
        before.push(run_op(command, self.containers.project.main_facts(), RECEIPTS));
        Ok(Box::new(self.open(user, &before).await?))
    }

    async fn start_in(&self, service: &str, user: Option<&str>, command: Command) -> Result<Box<dyn Process>> {
        let facts = self.service(service)?;
        if !self.give_warden(facts).await? {
            return Err(Error::rejected(format!("the service {service} does not run")));
        }
        let mut ops = Vec::new();
        // What must run only once waits for the warden that a dead runner left at it.
        if command.receipt.is_some() {
            ops.push(Op::Outlast);
        }
        ops.push(run_op(Command { cwd: facts.workdir.clone(), ..command }, facts, warden::FOLDER));
        Ok(Box::new(Session::open(&self.containers, &facts.id, warden::PROGRAM, user, &ops).await?))
    }

    async fn start_bridge(&self, parts: &[Part], mut before: Vec<Op>, command: Command) -> Result<Box<dyn Process>> {
        before.push(Op::Run { command });
        Ok(Box::new(self.bridge.start(&self.fence, parts, &before).await?))
    }

    async fn perform(&self, user: Option<&str>, mut ops: Vec<Op>) -> Result<Vec<Reply>> {
        if self.headroom.is_raised() && ops.last() == Some(&Op::Thaw) {
            ops.pop();
            let replies = self.keep_house(user, &ops).await?;
            return self.headroom.lower_and_thaw(&self.containers).await.map(|()| replies);
        }
        let outcome = self.keep_house(user, &ops).await;
        let may_freeze = ops.iter().any(|op| matches!(op, Op::Still { .. } | Op::Outlast));
        if outcome.is_err() && may_freeze && self.containers.is_full().await {
            self.headroom.raise(&self.containers).await?;
            return self.keep_house(user, &ops).await;
        }
        outcome
    }

    fn was_full(&self) -> bool {
        self.headroom.is_raised()
    }

    async fn start_guard(&self, spare: Spare) -> Result<Box<dyn Process>> {
        // A link that is cut does not close the warden's stdin.
        let has_pulse = !self.containers.engine.info.is_local;
        let session = self.open(Some(ROOT), &[Op::Guard { spare, has_pulse }]).await?;
        Ok(Box::new(if has_pulse { session.with_pulse() } else { session }))
    }

    async fn upload(&self, directory: &str, fill: Fill) -> Result<()> {
        let fill = Arc::new(fill);
        if directory == "/" && quick_copy::put(&self.containers, fill.clone()).await? {
            return Ok(());
        }
        self.containers.engine.upload(self.containers.project.main(), directory, move |archive| fill(archive)).await
    }

    async fn download(&self, service: Option<&str>, source: &str, target: &Path, filter: Filter) -> Result<Unpacked> {
        let container = self.container_for_transfer(service.unwrap_or(MAIN_SERVICE))?;
        let target = target.to_owned();
        if container == self.containers.project.main()
            && let Some(tar) = quick_copy::get(&self.containers, source).await
        {
            return blocking(move || unpack(&mut tar.as_slice(), &target, &filter)).await;
        }
        self.containers.engine.download(&container, source, move |tar| unpack(tar, &target, &filter)).await
    }

    fn areas(&self) -> Areas {
        self.containers.project.areas()
    }

    async fn attend(&self, service: &str, op: Op) -> Result<Option<Box<dyn Process>>> {
        if service == MAIN_SERVICE {
            return Ok(Some(Box::new(self.open(Some(ROOT), &[op]).await?)));
        }
        if service == BRIDGE {
            let bridge = self.container_for_transfer(BRIDGE)?;
            let session = Session::open(&self.containers, &bridge, &self.containers.warden, Some(ROOT), &[op]).await?;
            return Ok(Some(Box::new(session)));
        }
        let sidecar = self.service(service)?;
        if !self.give_warden(sidecar).await? {
            return Ok(None);
        }
        Ok(Some(Box::new(Session::open(&self.containers, &sidecar.id, warden::PROGRAM, Some(ROOT), &[op]).await?)))
    }

    async fn browse_image(&self, service: &str) -> Result<Box<dyn Process>> {
        let Containers { engine, warden, warden_volume, .. } = &*self.containers;
        let reader = ToolContainer {
            image: self.service(service)?.image_id.clone(),
            command: vec![warden.clone(), warden::IDLE.to_owned()],
            labels: self.containers.labels_of_tool("reader"),
            volumes: vec![(warden_volume.clone(), warden::FOLDER.to_owned())],
            reads_every_file: true,
            ..ToolContainer::default()
        };
        let id = engine.create_tool_container(&reader).await?;
        self.readers.lock().unwrap().push(id.clone());
        engine.start_container(&id).await?;
        Ok(Box::new(Session::open(&self.containers, &id, warden, Some(ROOT), &[Op::Browse]).await?))
    }

    async fn close_images(&self) -> Result<()> {
        let readers = std::mem::take(&mut *self.readers.lock().unwrap());
        try_join_all(readers.iter().map(|id| self.containers.engine.remove_container(id))).await.map(drop)
    }

    async fn stop(&self, service: &str) -> Result<()> {
        self.containers.engine.stop_container(&self.service(service)?.id).await
    }

    async fn upload_to_root(&self, service: &str, fill: Fill) -> Result<()> {
        self.containers.engine.upload(&self.container_for_transfer(service)?, "/", fill).await
    }

    async fn image_has_tests(&self) -> Result<bool> {
        Ok(self.image_tests().await?.is_some())
    }

    async fn restore_image_tests(&self) -> Result<()> {
        let Some(tar) = self.image_tests().await? else { return Ok(()) };
        self.perform(Some(ROOT), vec![Op::Directory { path: TESTS.to_owned(), mode: 0o755 }]).await?;
        let fill: Fill = Box::new(move |archive| {
            (&*tar).rewind()?;
            archive.splice(BufReader::new(&*tar))
        });
        self.upload(TESTS, fill).await.context(|| format!("cannot put the image's {TESTS} back"))
    }

    async fn fence(&self, network: &Network) -> Result<Vec<String>> {
        self.fence.put_up(network).await
    }

    async fn reach_gateway(&self) -> Result<(), Halt> {
        let Some(route) = self.fence.access.as_ref().map(|access| &access.route) else { return Ok(()) };
        let watch = route.watch().await?;
        match self.perform(Some(ROOT), vec![route.probe()]).await {
            Err(error) if error.kind == Kind::Rejected => {
                watch.confirm().await?;
                Err(Halt::ParkJob(route.explain(error)))
            }
            reached => Ok(reached.map(drop)?),
        }
    }

    async fn watch_route(&self) -> Result<RouteWatch> {
        match &self.fence.access {
            Some(access) => access.route.watch().await,
            None => Ok(RouteWatch::default()),
        }
    }

    async fn loss(&self) -> Result<Option<Loss>> {
        self.containers.project.loss().await
    }

    async fn settled_loss(&self) -> Result<Option<Loss>> {
        self.containers.settled_loss().await
    }

    async fn crashed_sidecar(&self, recorded: &[ServiceReadBack], since: Time) -> Result<Option<String>> {
        crash::of_any_sidecar(&self.containers.engine, recorded, since).await
    }

    async fn save_logs(&self, folder: &Path, secrets: &Secrets) -> Result<()> {
        self.containers.project.save_logs(folder, secrets).await
    }

    async fn remove(&self) -> Result<()> {
        let Containers { engine, project, .. } = &*self.containers;
        let ours = Vec::from_iter(self.bridge.container().into_iter().chain(self.fence.helpers()));
        tokio::try_join!(project.remove(), try_join_all(ours.iter().map(|id| engine.remove_container(id)))).map(drop)
    }
}

fn run_op(command: Command, container: &ServiceFacts, receipts: &str) -> Op {
    let receipt = command.receipt.as_ref().map(|name| format!("{receipts}/{name}"));
    Op::Run { command: Command { receipt, open_files: container.open_files, ..command } }
}
