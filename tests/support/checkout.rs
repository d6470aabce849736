//! A checkout with LHTB's shape and names, whose tasks are small enough for the scripted model.

use std::io::Write;

use super::images::Images;
use super::job_folder::lhtb_tasks;
use super::{BASE_IMAGE, Scratch, unique};

pub const LANGCHAIN: &str = "langchain-version-migration";
pub const NBODY: &str = "nbody-accel-iterative";

/// The starts of the 22 offline tasks' names.
const OFFLINE: &str = "2048 apex commit0 duckdb generals grammar langchain nbody poc riscv rush snake sokoban spot \
                       sudoku super tabular vector";
const INSTRUCTION: &str = "Write 42 to `answer`.\n\n```sh step\necho 6 > half\n```\n\n\
                           ```sh submit\necho $(($(cat half) * 7)) > answer\n```\n";
const SIDECAR: &str = "
services:
  main:
    depends_on: {game: {condition: service_healthy}}
  game:
    build: {context: ., dockerfile: Dockerfile.game}
    command: [sleep, infinity]
    healthcheck: {test: [CMD, 'true'], interval: 1s, retries: 100}
";

/// The folder is both the checkout and the user's working folder, whose `.env` points at it.
pub struct Checkout {
    pub scratch: Scratch,
    pub tasks: Vec<String>,
    images: Images,
}

impl Checkout {
    pub fn generate() -> Self {
        let checkout = Self { scratch: Scratch::new(), tasks: lhtb_tasks(), images: Images::default() };
        let with_wheelhouse = checkout.python_image();
        for name in &checkout.tasks {
            checkout.write_task(name, if name == LANGCHAIN { &with_wheelhouse } else { BASE_IMAGE });
        }
        checkout
            .scratch
            .write("tasks/chess-mate/environment/docker-compose.yaml", SIDECAR)
            .write("tasks/chess-mate/environment/Dockerfile.game", format!("FROM {BASE_IMAGE}\nUSER agent\n"))
            .write(format!("tasks/{NBODY}/tests/submission_runner.py"), "")
            .write(".env", "LHTB_ROOT=.\n");
        checkout
    }

    /// The image that a separate verifier would use now, as `images list` gives it.
    pub fn verifier_image(&self, task: &str) -> serde_json::Value {
        let report = self.scratch.run(&["images", "list", "--json", "-i", task]).exits(0).json();
        self.images.adopt_built(&report);
        super::images::entry(&report, "lhtb-local/").clone()
    }

    fn write_task(&self, name: &str, image: &str) {
        let online = !OFFLINE.split_whitespace().any(|start| name.starts_with(start));
        let (agent, environment, check) = match name {
            "chess-mate" => ("", "", "getent hosts game"),
            "sudoku-recovery" => (
                "user = 'agent'",
                "[environment.healthcheck]\ncommand = 'touch /root/healthy'",
                "[ -e /root/healthy -a $(stat -c %U answer) = agent ]",
            ),
            "tabular-data-feature-covshift" => ("", "workdir = '/workspace'", "[ $PWD = /workspace ]"),
            LANGCHAIN => {
                ("", "", r#"python3 -c 'import langchain, pytest, wheel; assert langchain.version == "1.3.4"'"#)
            }
            NBODY => ("", "", "[ -x /tests/submission_runner.py ]"),
            _ => ("", "", "true"),
        };
        let mut toml = format!(
            "schema_version = '1.1'\nartifacts = ['answer']\n[task]\nname = 'long-horizon-terminal-bench/{name}'\n\
             [agent]\ntimeout_sec = 3600.0\ncontinue_until_timeout = {online}\n{agent}\n\
             [environment]\ndocker_image = '{image}'\nallow_internet = {online}\ncpus = 1\nmemory_mb = 2048\n{environment}\n"
        );
        if [LANGCHAIN, NBODY].contains(&name) {
            toml += &format!(
                "[verifier.environment]\ndocker_image = 'lhtb-local/{name}-verifier:20260826'\nallow_internet = false\n"
            );
        }
        // The last word keeps this checkout's verifier images apart from those of any other.
        let check = format!("[ $(cat answer) = 42 ] && {check} && : {}", unique("checkout"));
        self.scratch
            .task(name, "", "echo 42 > answer", &check)
            .write(format!("tasks/{name}/task.toml"), toml)
            .write(format!("tasks/{name}/instruction.md"), INSTRUCTION);
    }

    /// A stand-in for the langchain task's image: the runtime's Python, and empty wheels in `/opt/wheelhouse`.
    fn python_image(&self) -> String {
        let report = self.images.build(Scratch::new().task("base", "", "", "true"), &["-p", "tasks", "--runtime"]);
        let wheels =
            ["langchain 1.3.4", "langchain 9.0", "pyyaml 6.0.2", "pytest 8.4.1", "setuptools 70.0", "wheel 0.1"];
        for (project, version) in wheels.map(|wheel| wheel.split_once(' ').unwrap()) {
            self.scratch.write(format!("wheels/{project}-{version}-py3-none-any.whl"), wheel(project, version));
        }
        let runtime = format!("{}:/runtime:ro", report["runtime"]["parts"]["python"].as_str().unwrap());
        let wheels = format!("{}:/wheels:ro", self.scratch.path("wheels").display());
        let install = "cd /runtime; cp -a --parents bin/python3* lib/python3.* lib/lib{z,expat,ffi}.so* /usr/local
                       cp -r /wheels /opt/wheelhouse; python3 -m ensurepip";
        let name = unique("lhtb-test/langchain");
        self.images.derive(&name, BASE_IMAGE, &[&runtime, &wheels], install);
        name
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        for task in [LANGCHAIN, NBODY].into_iter().filter(|_| !std::thread::panicking()) {
            self.verifier_image(task);
        }
    }
}

fn wheel(project: &str, version: &str) -> Vec<u8> {
    let mut wheel = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let info = format!("{project}-{version}.dist-info");
    for (name, content) in [
        (format!("{project}.py"), format!("version = '{version}'\n")),
        (format!("{info}/METADATA"), format!("Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n")),
        (format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".to_owned()),
        (format!("{info}/RECORD"), String::new()),
    ] {
        wheel.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        wheel.write_all(content.as_bytes()).unwrap();
    }
    wheel.finish().unwrap().into_inner()
}
