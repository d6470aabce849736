//! Seeded jobs that plant credentials and ordinary words everywhere. No credential is ever on disk, and no work is altered.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::provider::Provider;
use crate::support::trial::{ASK, GATE, each, open_gate};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, finish, seeds};

const NAMES: [&str; 12] = [
    "GH_PAT",
    "HF_TOKEN",
    "DB_PASSWORD",
    "JUDGE_API_KEY",
    "WEBHOOK",
    "SENTRY_DSN",
    "LICENSE",
    "AUTH_MODE",
    "SESSION",
    "CLIENT_SECRET",
    "DEPLOY",
    "MONKEY",
];
/// Each is also a word of a job's own files, or of a task's.
const WORDS: [&str; 8] =
    ["postgres", "completed", "anything", "verifier", "finished", "artifacts", "password", "environment"];
const ALPHABETS: [&str; 3] = [
    "0123456789abcdef",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
];

/// How a value gets into the container.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Origin {
    TaskTemplate,
    Compose,
    JobFileTemplate,
    JobFileLiteral,
    /// The task spells it out, so it is no credential whatever it looks like.
    TaskLiteral,
}

#[derive(Debug)]
struct Planted {
    name: &'static str,
    value: String,
    origin: Origin,
    is_credential: bool,
}

#[derive(Debug)]
struct Study {
    planted: Vec<Planted>,
    provider_key: String,
    /// A word that is also some variable's value, and the name of a sidecar and of a file.
    word: String,
    is_codex: bool,
}

fn token(random: &mut fastrand::Rng) -> String {
    let alphabet = random.choice(ALPHABETS).unwrap().as_bytes();
    let body = String::from_iter((0..random.usize(24..48)).map(|_| *random.choice(alphabet).unwrap() as char));
    format!("{}{body}", random.choice(["t", "ghp_", "sk-"]).unwrap())
}

impl Study {
    fn draw(seed: u64) -> Self {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut names = NAMES.to_vec();
        random.shuffle(&mut names);
        let word = random.choice(WORDS).unwrap().to_owned();
        let mut planted = Vec::new();
        for origin in [
            Origin::TaskTemplate,
            Origin::Compose,
            Origin::JobFileTemplate,
            Origin::JobFileLiteral,
            Origin::TaskLiteral,
        ] {
            let is_credential = origin != Origin::TaskLiteral;
            planted.push(Planted { name: names.pop().unwrap(), value: token(random), origin, is_credential });
            let value = if random.bool() { word.clone() } else { random.choice(WORDS).unwrap().to_owned() };
            planted.push(Planted { name: names.pop().unwrap(), value, origin, is_credential: false });
        }
        let provider_key = if random.bool() { token(random) } else { word.clone() };
        Self { planted, provider_key, word, is_codex: seed % 2 == 1 }
    }

    fn credentials(&self) -> Vec<&str> {
        let planted = self.planted.iter().filter(|it| it.is_credential).map(|it| it.value.as_str());
        planted.chain([self.provider_key.as_str()].into_iter().filter(|key| *key != self.word)).collect()
    }

    /// The variables of these origins, as their files write them.
    fn table(&self, origins: &[Origin]) -> BTreeMap<&str, String> {
        let written = |it: &Planted| match it.origin {
            Origin::JobFileLiteral | Origin::TaskLiteral => it.value.clone(),
            _ => format!("${{{}}}", it.name),
        };
        self.planted.iter().filter(|it| origins.contains(&it.origin)).map(|it| (it.name, written(it))).collect()
    }

    fn variables(&self, is_wanted: impl Fn(&Planted) -> bool) -> String {
        String::from_iter(self.planted.iter().filter(|it| is_wanted(it)).map(|it| format!(" \"${}\"", it.name)))
    }

    /// Writes each value into output, logs, artifacts, files, their names and a command line, and notes the work's sum.
    fn first_phase(&self) -> String {
        let all = self.variables(|_| true);
        let plain = self.variables(|it| !it.is_credential);
        format!(
            "mkdir -p work /logs/agent /logs/artifacts
for value in{all} \"$KEY_COPY\"; do
  [ -n \"$value\" ] || exit 3
  echo \"seen $value\"; echo \"x$value\" >&2
  echo \"$value\" | tee -a /logs/agent/own.log /logs/artifacts/all.txt work/{word} \"work/named-$value\" > /dev/null
  {{ head -c 65530 /dev/zero; printf %s \"$value\"; }} >> work/large
  ln -sf \"$value\" \"work/link-$RANDOM$RANDOM\"
  setsid bash -c 'sleep 600; :' \"$value\" > /dev/null 2>&1 < /dev/null &
done
echo{plain} > /logs/artifacts/{word}
{SUM} > sum",
            word = self.word,
        )
    }

    fn write(&self, scratch: &Scratch) {
        let mut own = self.table(&[Origin::TaskTemplate, Origin::TaskLiteral]);
        own.insert("KEY_COPY", "${OPENAI_API_KEY}".to_owned());
        let env = String::from_iter(own.iter().map(|(name, value)| format!("{name} = \"{value}\"\n")));
        let toml = format!(
            "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true\n\
             [environment]\ndocker_image = \"{BASE_IMAGE}\"\n[environment.env]\n{env}"
        );
        let of_compose = self.table(&[Origin::Compose]);
        let sidecar = json!({
            "image": BASE_IMAGE,
            "environment": of_compose,
            "command": ["bash", "-c", "env | tee /app/env; exec sleep 3000"],
        });
        let compose = json!({"services": {"main": {"environment": of_compose}, &self.word: sidecar}});
        let test = format!(
            "#!/bin/bash\nenv | tee /logs/verifier/env.txt; cat work/{}\nreward=0\n\
             if [ \"$({SUM})\" = \"$(cat sum)\" ]; then reward=0.5; [ ! -e second ] || reward=1; fi\n\
             echo $reward > /logs/verifier/reward.txt\n",
            self.word
        );
        let first = self.first_phase();
        let second = format!("{GATE}; touch second");
        scratch.write("tasks/task/task.toml", toml).write("tasks/task/tests/test.sh", test);
        scratch.write("tasks/task/environment/docker-compose.yaml", compose.to_string());
        scratch.instruct("task", &[("submit", &first), ("submit", &second)]);

        let script = format!("{ASK}\nif [ -e sum ]; then {second}; else\n{first}\nfi");
        let mut arm = if self.is_codex {
            json!({"name": "codex", "kwargs": {"execution_mode": "plain"}})
        } else {
            json!({"name": "command", "kwargs": {"command": ["bash", "-c", script]}})
        };
        arm["model_name"] = json!("openai/test-model");
        arm["env"] = json!(self.table(&[Origin::JobFileTemplate, Origin::JobFileLiteral]));
        scratch.write("job.json", json!({"agents": [arm], "lhtb_docker": {"checkpoints": "phase"}}).to_string());
    }

    /// A job's first command has the job file's literals. Later ones take them from the variables of their names.
    fn serve(&self, mut command: Command, provider: &Provider, is_first: bool) -> Command {
        let is_of_host = |it: &&Planted| match it.origin {
            Origin::TaskLiteral => false,
            Origin::JobFileLiteral => !is_first,
            _ => true,
        };
        command.envs(self.planted.iter().filter(is_of_host).map(|it| (it.name, &it.value)));
        command.env("OPENAI_BASE_URL", &provider.url).env("OPENAI_API_KEY", &self.provider_key);
        command
    }
}

/// Shell code that sums the names, contents and links of the work.
const SUM: &str =
    "{ find work -type f | sort | xargs sha256sum; find work -type l -printf '%p %l\\n' | sort; } | sha256sum";

/// The first place under `folder` that has one of `credentials` in its name, its link or its content.
fn leak(folder: &Path, credentials: &[&str]) -> Option<String> {
    for entry in walkdir::WalkDir::new(folder).into_iter().flatten() {
        let path = entry.path();
        let content = if entry.file_type().is_file() { std::fs::read(path).unwrap_or_default() } else { Vec::new() };
        let link = std::fs::read_link(path).unwrap_or_default();
        let text = format!("{} {} {}", path.display(), link.display(), String::from_utf8_lossy(&content));
        if let Some(credential) = credentials.iter().find(|it| text.contains(**it)) {
            return Some(format!("{} has {credential}", path.display()));
        }
    }
    None
}

fn run_study(study: &Study, scratch: &Scratch) {
    let provider = Provider::start("");
    let later = |args: &[&str]| study.serve(scratch.command(args), &provider, false);
    let mut runner = Background::start(&mut study.serve(scratch.job(&["-c", "job.json"]), &provider, true));
    let container = scratch.at_gate("task", &mut runner);
    runner.signal(Signal::TERM);
    runner.wait().exits(130);

    docker(&["rm", "--force", &container]);
    let mut runner = Background::start(&mut later(&["resume", "jobs/job"]));
    open_gate(&scratch.at_gate("task", &mut runner));
    runner.wait().exits(0).says("went back to its checkpoint phase-1");
    scratch.assert_reward("task", 1.0);

    finish(&mut later(&["regrade", "jobs/job", "--at", "all", "--job-name", "again"])).exits(0);
    let report = scratch.run(&["report", "jobs/again", "--json"]).exits(0).json();
    let points = report["arms"][0]["trials"][0]["regraded_checkpoints"].as_array().unwrap();
    assert_eq!(each(points, "/reward"), json!([0.5, 1.0, 1.0]));

    // Packs are compressed, so what they hold is looked at unpacked.
    for service in ["main", &study.word] {
        let folder = format!("jobs/unpacked-{service}");
        scratch.run(&["files", "jobs/job", "task", "--all", "--service", service, "-o", &folder]).exits(0);
    }
    scratch.run(&["report", "jobs/job", "--html", "-o", "jobs/report.html"]).exits(0);
}

fn check_words(study: &Study, scratch: &Scratch) {
    let plain = Vec::from_iter(study.planted.iter().filter(|it| !it.is_credential).map(|it| it.value.as_str()));
    let artifact = scratch.trial("task").join("artifacts/logs/artifacts").join(&study.word);
    assert_eq!(scratch.read(artifact).trim(), plain.join(" "));
    let saved = scratch.read(format!("jobs/unpacked-main/app/work/{}", study.word));
    assert!(plain.iter().all(|value| saved.lines().any(|line| line == *value)), "{saved}");

    let result = scratch.result("task");
    let services = result["lhtb_docker"]["services"].as_array().unwrap();
    assert!(each(services, "/service").as_array().unwrap().contains(&Value::from(study.word.as_str())), "{services:?}");
}

#[test]
fn no_credential_is_on_disk_at_any_moment_and_every_restore_equals_its_original() {
    for seed in seeds(4) {
        let study = Study::draw(seed);
        println!("seed {seed}: {study:#?}");
        let scratch = Scratch::new();
        study.write(&scratch);
        let credentials = study.credentials();
        let jobs = scratch.path("jobs");
        let has_ended = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !has_ended.load(Ordering::Relaxed) {
                    assert_eq!(leak(&jobs, &credentials), None);
                    std::thread::sleep(Duration::from_millis(150));
                }
            });
            let outcome = scope.spawn(|| run_study(&study, &scratch)).join();
            has_ended.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        assert_eq!(leak(&jobs, &credentials), None);
        assert!(leak(&scratch.path("job.json"), &credentials).is_some(), "the search finds nothing");
        check_words(&study, &scratch);
        scratch.assert_nothing_left();
    }
}
