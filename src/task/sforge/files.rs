//! The task folder that stands for a task in SForge's format. Pure.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::spec::{Container, Evaluation, Spec};
use crate::error::Result;
use crate::task::{COMPOSE_FILE, MAIN_SERVICE, MANIFEST, NAME_DIRECTIVE, OUTPUT_MARKS};

/// EdgeBench's.
const BUDGET_SEC: f64 = 12.0 * 3600.0;
const BUILD_TIMEOUT_SEC: f64 = 2.0 * 3600.0;
const GAME_SERVICE: &str = "game";
const GAME_PORT: u16 = 8080;
const GAME_SESSIONS: &str = "/tmp/game-sessions/scores.jsonl";
const GAME_FILES: [(&str, &str); 2] = [
    ("game_sessions.py", include_str!("game_sessions.py")),
    ("game_server_app.py", include_str!("game_server_app.py")),
];
const GAME_RULES: &str = include_str!("game_rules.md");

type Files = BTreeMap<String, String>;

impl Spec {
    /// By their places. `registry` is where released images are pulled from.
    pub fn files(&self, registry: Option<&str>) -> Result<Files> {
        let released = |container: &Container| {
            let prefix = registry.map(|registry| format!("{}/", registry.trim_end_matches('/'))).unwrap_or_default();
            container.setup.is_none().then(|| prefix + &container.image)
        };
        let environment = |container: &Container| {
            json!({
                "docker_image": released(container), "build_timeout_sec": BUILD_TIMEOUT_SEC, "workdir": self.cwd,
                "cpus": container.cpus, "memory_mb": container.memory_mb, "network": self.has_internet,
            })
        };
        let mut manifest = json!({
            "metadata": self.metadata,
            "agent": {"timeout_sec": BUDGET_SEC, "continue_until_timeout": true},
            "environment": environment(&self.work),
            "verifier": {
                "timeout_sec": self.eval_timeout_sec, "user": "0:0",
                "environment": environment(&self.judge), "judge": self.scoring,
            },
        });
        let mut files = Files::new();
        let as_agent = format!("RUN {}\nUSER agent\n", json!(["chown", "-R", "agent:agent", self.cwd]));
        files.extend(self.recipe("environment", &self.work, &as_agent));
        files.extend(self.recipe("tests", &self.judge, ""));
        let mut instruction = self.query.clone();
        match &self.evaluation {
            Evaluation::Command(command) => {
                let [start, end] = OUTPUT_MARKS;
                let script = format!("#!/bin/bash\nset -uxo pipefail\necho '{start}'\n{command} 2>&1\necho '{end}'\n");
                manifest["verifier"]["judge"]["script"] = script.into();
                let exclude = [&self.submit_exclude[..], &[".git".to_owned()]].concat();
                manifest["artifacts"] =
                    self.submit_paths.iter().map(|path| json!({"source": path, "exclude": exclude})).collect();
            }
            Evaluation::GameServer(command) => {
                manifest["verifier"]["judge"]["script"] = format!("#!/bin/bash\ncat {GAME_SESSIONS}\n").into();
                manifest["artifacts"] = json!([{"source": GAME_SESSIONS, "service": GAME_SERVICE}]);
                manifest["environment"]["env"] =
                    json!({"GAME_SERVER_URL": format!("http://{GAME_SERVICE}:{GAME_PORT}")});
                files.extend(self.game(command, released(&self.judge))?);
                instruction = format!("{GAME_RULES}\n{instruction}");
            }
        }
        files.insert("instruction.md".to_owned(), instruction);
        files.insert(MANIFEST.to_owned(), toml::to_string(&without_nulls(manifest))?);
        Ok(files)
    }

    /// None for a released image.
    fn recipe(&self, folder: &str, container: &Container, ending: &str) -> Files {
        let Some((steps, script)) = self.build(container) else { return Files::new() };
        let dockerfile = format!("{NAME_DIRECTIVE}{}\n{steps}{ending}WORKDIR {}\n", container.image, self.cwd);
        [(format!("{folder}/Dockerfile"), dockerfile), (format!("{folder}/setup.sh"), script)].into()
    }

    /// The start of its Dockerfile, and the script which that runs. A benchmark's lines are code by its format.
    fn build(&self, container: &Container) -> Option<(String, String)> {
        let script = format!("#!/bin/bash\nset -euxo pipefail\n{}\n", container.setup.as_ref()?.join("\n"));
        let base = &self.base;
        let pip = Some(&base.pip_packages).filter(|packages| !packages.is_empty());
        let lines = [
            format!("FROM {}", base.image.as_ref()?),
            base.before.clone(),
            "ARG DEBIAN_FRONTEND=noninteractive\nENV TZ=Etc/UTC".to_owned(),
            format!(
                "RUN apt-get update && apt-get install -y --no-install-recommends sudo {}",
                base.packages.join(" ")
            ),
            "RUN rm -rf /var/lib/apt/lists/* && useradd -m -s /bin/bash agent".to_owned(),
            "RUN echo 'agent ALL=(ALL) NOPASSWD:ALL' >> /etc/sudoers && git config --global safe.directory '*'"
                .to_owned(),
            pip.map(|packages| format!("RUN pip install --no-cache-dir {}", packages.join(" "))).unwrap_or_default(),
            base.after.clone(),
            // SForge's later stages do not see the argument above.
            "COPY setup.sh /tmp/setup.sh\nRUN env -u DEBIAN_FRONTEND /bin/bash /tmp/setup.sh\n".to_owned(),
        ];
        Some((lines.join("\n"), script))
    }

    /// A sidecar of the judge's image.
    fn game(&self, command: &str, released: Option<String>) -> Result<Files> {
        let place = |name: &str| format!("environment/{GAME_SERVICE}/{name}");
        let mut files = Files::from(GAME_FILES.map(|(name, text)| (place(name), text.to_owned())));
        let (start, script) = self.build(&self.judge).unzip();
        files.extend(script.map(|script| (place("setup.sh"), script)));
        files.insert(place("game_server.sh"), format!("{command}\n"));
        let start = start.unwrap_or_else(|| format!("FROM {}\n", released.unwrap_or_default()));
        let dockerfile = format!("{start}COPY game_* /tmp/\nWORKDIR {}\n", self.cwd);
        files.insert(place("Dockerfile"), dockerfile);
        let game = json!({
            "build": {"context": GAME_SERVICE},
            "entrypoint": ["python3", "/tmp/game_sessions.py", GAME_PORT.to_string(), GAME_SESSIONS, "/tmp/game_server.sh"],
            "init": true,
            "healthcheck": {"test": ["CMD", "test", "-e", GAME_SESSIONS], "interval": "1s", "retries": 60},
            "cpus": self.judge.cpus,
            "mem_limit": self.judge.memory_mb.map(|mib| format!("{mib}m")),
        });
        let main = json!({"depends_on": {GAME_SERVICE: {"condition": "service_healthy"}}});
        let project = without_nulls(json!({"services": {MAIN_SERVICE: main, GAME_SERVICE: game}}));
        files.insert(format!("environment/{COMPOSE_FILE}"), serde_yaml::to_string(&project)?);
        Ok(files)
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        other => other,
    }
}
