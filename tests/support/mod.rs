//! What the test targets share: a scratch folder with tasks in it, the real binary and the Docker CLI.
#![allow(dead_code, reason = "each target uses its own part")]

pub mod browser;
pub mod checkout;
pub mod engine;
pub mod harbor;
pub mod hub;
pub mod images;
pub mod job_folder;
pub mod private_engine;
pub mod provider;
pub mod proxy;
pub mod services;
pub mod sforge;
pub mod shapes;
pub mod site;
pub mod slurm;
pub mod talker;
pub mod trial;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_lhtb-docker");
pub const BASE_IMAGE: &str = "lhtb-docker/base:1";
/// Enough to fetch and assemble the runtime on a slow machine.
const PATIENCE: Duration = Duration::from_secs(600);

/// A user's working folder. The engine objects of jobs in it are removed with it.
pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file and its parents. One that starts with `#!` is executable.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &content).unwrap();
        if content.as_ref().starts_with(b"#!") {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        self
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.path(name);
        String::from_utf8_lossy(&fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))).into()
    }

    pub fn json(&self, name: impl AsRef<Path>) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Writes `tasks/NAME` on the base image. `toml` comes first, and may end inside its own `[environment]`.
    /// The reward is 1 if the shell condition `check` holds.
    pub fn task(&self, name: &str, toml: &str, solution: &str, check: &str) -> &Self {
        let table = if toml.contains("[environment]") { "" } else { "[environment]\n" };
        let test =
            format!("#!/bin/bash\nset -x\nif {check}; then r=1; else r=0; fi\necho $r > /logs/verifier/reward.txt\n");
        self.write(format!("tasks/{name}/task.toml"), format!("{toml}\n{table}docker_image = \"{BASE_IMAGE}\"\n"))
            .write(format!("tasks/{name}/instruction.md"), format!("Do this.\n\n```sh submit\n{solution}\n```\n"))
            .write(format!("tasks/{name}/solution/solve.sh"), format!("#!/bin/bash\n{solution}\n"))
            .write(format!("tasks/{name}/tests/test.sh"), test)
    }

    /// The binary, in this folder, with none of the caller's settings.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(args).current_dir(self.0.path()).stdin(Stdio::null());
        let settings = [
            "LHTB_",
            "LOOPX_",
            "OPENAI_",
            "ANTHROPIC_",
            "PYTHONPATH",
            "CODEX_",
            "HB_",
            "HARBOR_",
            "MODEL_NAME",
            "CONCURRENCY",
            "AGENT_TIMEOUT",
        ];
        for (name, _) in std::env::vars().filter(|(name, _)| settings.iter().any(|prefix| name.starts_with(prefix))) {
            command.env_remove(name);
        }
        command
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        finish(&mut self.command(args))
    }

    /// `run` of everything in `tasks` as the job `jobs/job`.
    pub fn job(&self, args: &[&str]) -> Command {
        self.command(&[&["run", "-p", "tasks", "-o", "jobs", "--job-name", "job", "-y"], args].concat())
    }

    /// The folder of the one trial of `task` in `jobs/job`.
    pub fn trial(&self, task: &str) -> PathBuf {
        let mut trials = self.trials(task);
        assert_eq!(trials.len(), 1, "trials of {task}: {trials:?}");
        trials.remove(0)
    }

    pub fn trials(&self, task: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("jobs/job")).into_iter().flatten().flatten();
        entries
            .filter(|it| it.file_name().to_string_lossy().starts_with(&format!("{task}__")))
            .map(|it| it.path())
            .collect()
    }

    pub fn result(&self, task: &str) -> Value {
        self.json(self.trial(task).join("result.json"))
    }

    #[track_caller]
    pub fn assert_reward(&self, task: &str, wanted: f64) {
        let result = self.result(task);
        let log = fs::read_to_string(self.trial(task).join("verifier/test-stdout.txt")).unwrap_or_default();
        let reward = result["verifier_result"]["rewards"]["reward"].as_f64();
        assert_eq!(
            reward,
            Some(wanted),
            "{task}: {}\n{log}\n{:#}",
            result["exception_info"],
            result["lhtb_docker"]["steps"]
        );
    }

    /// The IDs of the containers, networks or volumes that belong to jobs in this folder.
    pub fn objects(&self, kind: &str) -> Vec<String> {
        let id = if kind == "volume" { "{{.Name}}" } else { "{{.ID}}" };
        let format = format!("{id} {{{{.Label \"lhtb-docker.job-dir\"}}}}");
        let mut args = vec![kind, "ls", "--filter", "label=lhtb-docker.job-dir", "--format", &format];
        if kind == "container" {
            args.push("--all");
        }
        let ours = |line: &str| {
            let (id, folder) = line.split_once(' ')?;
            Path::new(folder).starts_with(self.0.path()).then(|| id.to_owned())
        };
        docker(&args).lines().filter_map(ours).collect()
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        for kind in ["container", "network", "volume"] {
            assert_eq!(self.objects(kind), Vec::<String>::new(), "{kind}s are left");
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !self.path("jobs").exists() {
            return;
        }
        for (kind, remove) in [("container", &["rm", "-fv"][..]), ("network", &["rm"]), ("volume", &["rm"])] {
            for id in self.objects(kind) {
                let _ = Command::new("docker").arg(kind).args(remove).arg(id).output();
            }
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "no {text:?} in stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub fn finish(command: &mut Command) -> Outcome {
    Background::start(command).wait()
}

/// A process that is killed when the test ends.
pub struct Background {
    child: Child,
    streams: [tempfile::NamedTempFile; 2],
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let streams = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        command.stdout(streams[0].reopen().unwrap()).stderr(streams[1].reopen().unwrap());
        Self { child: command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")), streams }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    /// What it has printed so far, and its status if it has ended.
    pub fn so_far(&mut self) -> Outcome {
        let status = self.child.try_wait().unwrap().and_then(|status| status.code());
        let [stdout, stderr] =
            [0, 1].map(|index| String::from_utf8_lossy(&fs::read(&self.streams[index]).unwrap()).into());
        Outcome { status, stdout, stderr }
    }

    /// The same, of a process that must not have ended.
    #[track_caller]
    pub fn running(&mut self) -> Outcome {
        assert!(self.child.try_wait().unwrap().is_none(), "it has ended: {:?}", self.so_far());
        self.so_far()
    }

    pub fn wait(self) -> Outcome {
        self.wait_at_most(PATIENCE)
    }

    pub fn wait_at_most(mut self, patience: Duration) -> Outcome {
        let give_up = Instant::now() + patience;
        while self.child.try_wait().unwrap().is_none() {
            assert!(Instant::now() < give_up, "it does not end: {:?}", self.so_far());
            std::thread::sleep(Duration::from_millis(10));
        }
        self.so_far()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The Docker CLI's stdout: a view of the engine that owes nothing to the program under test.
#[track_caller]
pub fn docker(args: &[&str]) -> String {
    finish(Command::new("docker").args(args)).exits(0).stdout.trim().to_owned()
}

/// So many seeds, from 0 or from `LHTB_TEST_SEED`.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let first = std::env::var("LHTB_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    first..first + count
}

/// A name that no other test, and no other run of this one, uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:08x}", fastrand::u32(..))
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let give_up = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < give_up, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
