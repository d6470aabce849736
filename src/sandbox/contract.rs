//! What every implementation of the traits must do. Each test runs on Docker and in memory, but for the last two,
//! which are about resident wardens.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::docker::{DockerSandboxes, EngineSetup};
use super::interface::Fill;
use super::memory::{Hooks, Machine, MemorySandboxes};
use super::*;
use crate::config::{Experiment, Overrides};
use crate::engine::Engine;
use crate::error::Kind;
use crate::image::DEMO_BASE;
use crate::record::{JobDir, TaskImages};
use crate::task::{MAIN_SERVICE, Task};
use crate::warden::{Blob, Command, Control, Exit, Op, Owner, Reply};

const TRIAL: &str = "contract";
const LONG: Duration = Duration::from_secs(600);

/// A sandbox with the sidecar `side`.
struct Rig {
    sandboxes: Box<dyn Sandboxes>,
    sandbox: Arc<dyn Sandbox>,
    task: Task,
    images: TaskImages,
    name: String,
    folder: tempfile::TempDir,
    /// Absent on Docker.
    machine: Option<Machine>,
}

struct NoFaults;

impl Hooks for NoFaults {}

impl Rig {
    async fn start(machine: Option<Machine>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let compose = format!("services: {{side: {{image: '{DEMO_BASE}', command: sleep 3000, working_dir: /tmp}}}}");
        for (name, content) in [
            ("task/task.toml", format!("environment.docker_image = '{DEMO_BASE}'")),
            ("task/instruction.md", "Do it.".to_owned()),
            ("task/environment/docker-compose.yaml", compose),
            ("scripts/inner/data", "from the host\n".to_owned()),
        ] {
            fs_err::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs_err::write(folder.path().join(name), content).unwrap();
        }
        let sandboxes: Box<dyn Sandboxes> = match &machine {
            Some(machine) => Box::new(MemorySandboxes(machine.clone())),
            None => {
                let engine_setup = EngineSetup::prepare(&Engine::connect().await.unwrap()).await.unwrap();
                let experiment = Experiment::default();
                let host = Overrides::default().host().unwrap();
                let id = uuid::Uuid::new_v4();
                let dir = JobDir(folder.path().to_owned());
                Box::new(DockerSandboxes::new(engine_setup, &experiment, &host, id, &dir, Default::default()).unwrap())
            }
        };
        let task = Task::load(&folder.path().join("task")).unwrap();
        let images = sandboxes.images(&task, &folder.path().join("build.log")).await.unwrap();
        let name = unique_name(TRIAL, Role::Agent);
        let sandbox = sandboxes.start(&spec(&*sandboxes, &name, &task, &images)).await.unwrap();
        Self { sandboxes, sandbox, task, images, name, folder, machine }
    }

    async fn check(self, test: impl AsyncFnOnce(&Self)) {
        let outcome = AssertUnwindSafe(test(&self)).catch_unwind().await;
        self.sandboxes.remove(TRIAL, None).await.unwrap();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    fn command(&self, code: &str) -> Command {
        self.sandbox.command(["bash", "-c", code], LONG)
    }

    async fn run(&self, command: Command) -> (Exit, String) {
        let output = self.sandbox.run(None, Vec::new(), command).await.unwrap();
        (output.report.exit, String::from_utf8(output.stdout).unwrap())
    }

    async fn output(&self, code: &str) -> String {
        self.run(self.command(code)).await.1
    }

    /// Starts a command, and returns once it has made the file `began`.
    async fn begin(&self, command: Command) -> Box<dyn Process> {
        let mut process = self.sandbox.start(None, Vec::new(), command).await.unwrap();
        while self.output("test -e began && echo yes").await.is_empty() {
            assert!(tokio::time::timeout(Duration::from_millis(50), process.next()).await.is_err());
        }
        process
    }

    async fn adopt(&self) -> Adoption {
        let spec = spec(&*self.sandboxes, &self.name, &self.task, &self.images);
        self.sandboxes.adopt(&spec, &self.sandbox.read_back()).await.unwrap()
    }

    fn do_from_outside(&self, verb: &str, service: &str) {
        let id = self.sandbox.read_back().into_iter().find(|it| it.service == service).unwrap().container_id;
        match (&self.machine, verb) {
            (Some(machine), "kill") => machine.change(|world| world.stop(&id)),
            (Some(machine), _) => machine.change(|world| drop(world.containers.remove(&id))),
            (None, _) => {
                let docker = std::process::Command::new("docker").args(verb.split(' ')).arg(id).output();
                assert!(docker.unwrap().status.success());
            }
        }
    }
}

fn spec<'a>(sandboxes: &dyn Sandboxes, name: &str, task: &'a Task, images: &'a TaskImages) -> SandboxSpec<'a> {
    let warden_volume = sandboxes.warden_volume().into();
    let purpose = Purpose::Agent { staged: &[], calls_model: false };
    SandboxSpec {
        trial: TRIAL,
        name: name.to_owned(),
        task,
        images,
        warden_volume,
        purpose,
        network: task.environment.network.clone(),
    }
}

fn status(code: u64) -> Exit {
    Exit::Status { code }
}

async fn a_command_gives_its_output_and_ends_by_itself_at_its_limit_or_on_request(rig: &Rig) {
    let code = "echo a > f ; echo b >> f ; false && echo no || cat f ; test -e missing || exit 3 ; echo never";
    assert_eq!(rig.run(rig.command(code)).await, (status(3), "a\nb\n".to_owned()));
    assert_eq!(rig.run(rig.command("cat missing")).await.0, status(1));
    let short = rig.sandbox.command(["bash", "-c", "sleep 3000"], Duration::from_millis(100));
    assert_eq!(rig.run(short).await.0, Exit::TimedOut);

    let mut process = rig.begin(rig.command("echo > began ; sleep 3000")).await;
    process.send(Control::Stop).await;
    assert_eq!(Output::of(process).await.unwrap().report.exit, Exit::Stopped);
}

async fn a_command_with_a_receipt_outlasts_its_runner_and_runs_once(rig: &Rig) {
    let once =
        Command { receipt: Some("once".into()), ..rig.command("echo > began ; sleep 2 ; echo ran >> runs ; exit 4") };
    drop(rig.begin(once.clone()).await);
    rig.sandbox.outlast_wardens().await.unwrap();
    assert_eq!(rig.run(once).await.0, status(4));
    assert_eq!(rig.output("cat runs").await, "ran\n");
}

async fn a_command_of_the_agents_ends_with_its_runner_and_leaves_no_receipt(rig: &Rig) {
    let code = "test -e began && exit 5 ; echo > began ; sleep 3000";
    let command = Command { receipt: Some("work".into()), owner: Owner::Agent, ..rig.command(code) };
    drop(rig.begin(command.clone()).await);
    rig.sandbox.outlast_wardens().await.unwrap();
    assert_eq!(rig.run(command).await.0, status(5));
}

async fn files_go_in_and_come_out_and_a_missing_one_is_not_found(rig: &Rig) {
    rig.sandbox.upload_scripts(vec![rig.folder.path().join("scripts")], "/solution", "solve.sh").await.unwrap();
    rig.output("mkdir -p /out/empty ; cat /solution/inner/data > /out/copy").await;
    let target = rig.folder.path().join("out");
    let download = |service, source| rig.sandbox.download(service, source, &target, Filter::default());
    assert_eq!(download(None, "/out").await.unwrap(), Unpacked::Directory);
    assert_eq!(fs_err::read_to_string(target.join("copy")).unwrap(), "from the host\n");
    assert!(target.join("empty").is_dir());
    assert_eq!(download(Some("side"), "/out").await.unwrap_err().kind, Kind::NotFound);
    assert_eq!(download(Some("nobody"), "/out").await.unwrap_err().kind, Kind::Rejected);

    let in_sidecar = rig.sandbox.start_in("side", None, rig.command("echo side > /tmp/note")).await.unwrap();
    assert!(Output::of(in_sidecar).await.unwrap().succeeded());
    let note = rig.folder.path().join("note");
    assert_eq!(
        rig.sandbox.download(Some("side"), "/tmp/note", &note, Filter::default()).await.unwrap(),
        Unpacked::File
    );
}

async fn stilling_touches_only_the_agents_processes_and_empties_the_graders_folders(rig: &Rig) {
    let daemon = "sleep 3000 > /dev/null &";
    rig.run(rig.command(daemon)).await;
    rig.run(Command { owner: Owner::Agent, ..rig.command(daemon) }).await;
    let forge = "mkdir -p /tests ; echo 1 > /logs/verifier/reward.txt ; echo > /logs/artifacts/mine";
    let look = "test -e /tests && echo tests ; test -e /logs/verifier/reward.txt && echo reward";
    rig.output(forge).await;
    let freeze = async || StillSandbox::freeze(&rig.sandbox, Exemptions::default()).await.unwrap();

    let frozen = freeze().await;
    assert_eq!((frozen.proof.frozen, frozen.proof.killed, rig.output(look).await), (1, 0, String::new()));
    assert!(frozen.is_known_empty(paths::AGENT_LOGS) && !frozen.is_known_empty(paths::ARTIFACT_LOGS));
    assert!(!frozen.agent_has_run().await.unwrap());
    rig.sandbox.perform_as_root(vec![Op::Thaw]).await.unwrap();
    assert!(frozen.agent_has_run().await.unwrap());

    rig.output(forge).await;
    frozen.thaw().await.unwrap();
    assert_eq!(rig.output(look).await, "");
    assert_eq!(StillSandbox::kill(&rig.sandbox, Exemptions::default()).await.unwrap().proof.killed, 1);
    assert_eq!(freeze().await.proof.frozen, 0);
}

async fn a_stopped_container_is_a_loss_and_is_adopted_with_its_files(rig: &Rig) {
    assert!(matches!(rig.adopt().await, Adoption::Running { restarted, .. } if restarted.is_empty()));
    let process = rig.begin(rig.command("echo work > began ; sleep 3000")).await;
    rig.do_from_outside("kill", MAIN_SERVICE);
    assert!(Output::of(process).await.is_err_and(|error| error.kind != Kind::Rejected));
    // A busy engine soon forgets who stopped a container, and then it reads as a death.
    let loss = rig.sandbox.settled_loss().await.unwrap().unwrap();
    assert!(loss.service == MAIN_SERVICE && loss.kind != LossKind::Removed, "{loss}");

    // The second stands for a runner that died before it could record the first.
    for _ in 0..2 {
        let Adoption::Running { sandbox, restarted } = rig.adopt().await else { panic!("it is gone") };
        assert!(restarted.contains(&MAIN_SERVICE.to_owned()) && sandbox.loss().await.unwrap().is_none());
        assert_eq!(sandbox.run(None, Vec::new(), rig.command("cat began")).await.unwrap().stdout, b"work\n");
    }
}

async fn a_removed_container_cannot_be_adopted_and_only_what_is_named_is_removed(rig: &Rig) {
    rig.sandboxes.remove(TRIAL, Some(Role::Verifier)).await.unwrap();
    rig.sandboxes.sweep(&["another"]).await.unwrap();
    assert_eq!(rig.sandbox.loss().await.unwrap(), None);
    rig.do_from_outside("rm --force", "side");
    let removed = |service: &str| Loss { service: service.into(), kind: LossKind::Removed };
    assert!(matches!(rig.adopt().await, Adoption::Gone(loss) if loss == removed("side")));
    rig.sandboxes.sweep(&[TRIAL]).await.unwrap();
    assert_eq!(rig.sandbox.loss().await.unwrap(), Some(removed(MAIN_SERVICE)));
}

/// The replies to `request`, up to the one that ends them.
async fn ask(browser: &mut Box<dyn Process>, request: Control) -> Vec<Reply> {
    browser.send(request).await;
    let mut replies = Vec::new();
    loop {
        match browser.next().await.unwrap() {
            Reply::Surveyed { .. } | Reply::Alive => {}
            Reply::Finished | Reply::Missing => return replies,
            reply => replies.push(reply),
        }
    }
}

async fn a_browser_reads_and_deletes_and_a_stopped_service_takes_files(rig: &Rig) {
    rig.output("mkdir -p /out ; echo kept > /out/kept ; echo gone > /out/gone").await;
    let blobs = |path: &str| vec![Blob(path.as_bytes().into())];
    let mut browser = rig.sandbox.browse(MAIN_SERVICE).await.unwrap().unwrap();
    ask(&mut browser, Control::Delete { paths: blobs("/out/gone") }).await;
    let listed = ask(&mut browser, Control::List { folders: blobs("/out") }).await;
    assert!(matches!(&listed[..], [Reply::Nodes { nodes }] if nodes.len() == 1 && nodes[0].path.0 == b"/out/kept"));
    let read = ask(&mut browser, Control::Read { paths: blobs("/out/kept") }).await;
    assert!(matches!(&read[..], [Reply::Stdout { bytes }] if bytes.0 == b"kept\n"));
    drop(browser);

    rig.sandbox.stop("side").await.unwrap();
    let fill: Fill = Box::new(|tar| tar.file("tmp/data", 0o644, b"from the host\n"));
    rig.sandbox.upload_to_root("side", fill).await.unwrap();
    let Adoption::Running { sandbox, restarted } = rig.adopt().await else { panic!("it is gone") };
    assert_eq!(restarted, ["side"]);
    let cat = sandbox.start_in("side", None, rig.command("cat /tmp/data")).await.unwrap();
    assert_eq!(Output::of(cat).await.unwrap().stdout, b"from the host\n");
}

/// The process that the engine started, for the warden of this command.
const EXEC: &str = "read -ra stat < /proc/$PPID/stat; echo ${stat[3]}";

#[tokio::test(flavor = "multi_thread")]
async fn one_exec_serves_many_commands_until_it_cannot_be_trusted_or_would_differ_from_a_new_one() {
    let test = async |rig: &Rig| {
        let mut exec = rig.output(EXEC).await;
        assert_eq!(rig.output(EXEC).await, exec);
        let mut assert_is_new = async |why: &str| {
            assert_ne!(std::mem::replace(&mut exec, rig.output(EXEC).await), exec, "{why}");
        };
        StillSandbox::freeze(&rig.sandbox, Exemptions::default()).await.unwrap();
        assert_is_new("stillness").await;
        rig.output("echo root:x:0:0::/new:/bin/bash > /etc/passwd").await;
        assert_is_new("accounts").await;
        assert_eq!(rig.output("echo $HOME").await, "/new\n");

        for signal in ["KILL", "STOP"] {
            let later = format!("exec=$({EXEC}); (sleep 0.2; kill -{signal} $exec) &> /dev/null &");
            rig.output(&later).await;
            tokio::time::sleep(Duration::from_millis(800)).await;
            assert_eq!(rig.output("echo well").await, "well\n", "{signal}");
        }
    };
    Rig::start(None).await.check(test).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn files_are_the_same_whether_a_warden_or_the_engine_carries_them() {
    let test = async |rig: &Rig| {
        let host = rig.folder.path();
        fs_err::write(host.join("scripts/solve.sh"), "true").unwrap();
        fs_err::write(host.join("scripts/inner/a name\n"), "").unwrap();
        let list = "cd /solution; find . ! -name extra -printf '%p %y %m %U:%G\\n' | sort; cat inner/data";
        let mut seen = Vec::new();
        // A file that is too large leaves all to the engine.
        for extra_bytes in [0, crate::warden::QUICK_COPY_BYTES] {
            fs_err::write(host.join("scripts/extra"), vec![0; extra_bytes]).unwrap();
            rig.output("rm -rf /solution; mkdir -m 700 /solution; ln -s /tmp /solution/inner; chown 7:7 /solution")
                .await;
            rig.sandbox.upload_scripts(vec![host.join("scripts")], "/solution", "solve.sh").await.unwrap();
            let inside = rig.output(list).await;
            let copy = host.join(format!("copy-{extra_bytes}"));
            rig.sandbox.download(None, "/solution", &copy, Filter::default()).await.unwrap();
            fs_err::remove_file(copy.join("extra")).unwrap();
            let mut tree = crate::engine::Tree::default();
            tree.contents("", &copy).unwrap();
            let time = fs_err::metadata(copy.join("inner/data")).unwrap().modified().unwrap();
            seen.push((inside, tree.hash().unwrap(), time));
        }
        assert!(seen[0] == seen[1] && seen[0].0.contains("./solve.sh f 755 0:0"), "{seen:#?}");
    };
    Rig::start(None).await.check(test).await;
}

macro_rules! on_both {
    ($($test:ident,)*) => {
        mod on_docker {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                super::Rig::start(None).await.check(super::$test).await;
            })*
        }

        mod in_memory {
            $(#[tokio::test(start_paused = true)]
            async fn $test() {
                let machine = super::Machine { world: Default::default(), hooks: std::sync::Arc::new(super::NoFaults) };
                super::Rig::start(Some(machine)).await.check(super::$test).await;
            })*
        }
    };
}

on_both! {
    a_command_gives_its_output_and_ends_by_itself_at_its_limit_or_on_request,
    a_command_with_a_receipt_outlasts_its_runner_and_runs_once,
    a_command_of_the_agents_ends_with_its_runner_and_leaves_no_receipt,
    files_go_in_and_come_out_and_a_missing_one_is_not_found,
    stilling_touches_only_the_agents_processes_and_empties_the_graders_folders,
    a_stopped_container_is_a_loss_and_is_adopted_with_its_files,
    a_removed_container_cannot_be_adopted_and_only_what_is_named_is_removed,
    a_browser_reads_and_deletes_and_a_stopped_service_takes_files,
}
