//! Datasets by name, from a stand-in for the Hub and from a repository. No container runs.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::json;
use tar::EntryType;

use crate::support::hub::{GIT_URL, Hub, LHTB_2, pack};
use crate::support::{Background, Outcome, Scratch, finish};

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";

struct Published {
    scratch: Scratch,
    hub: Hub,
    digests: BTreeMap<String, String>,
}

impl Published {
    /// `org/set`, with the tasks `a__01` and `b`.
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch.task("a__01", "", "echo a", "true").task("b", "", "echo b", "true");
        let hub = Hub::start();
        let digests = hub.publish("org/set", &scratch.path("tasks"));
        Self { scratch, hub, digests }
    }

    fn command(&self, words: &str) -> Command {
        let words = Vec::from_iter(words.split(' ').chain(["--print-config", "--job-name", "job"]));
        let mut command = self.scratch.with_repository("", self.scratch.command(&words));
        command.env("HOME", self.scratch.path("home"));
        self.hub.serve(&self.scratch, command)
    }

    fn run(&self, words: &str) -> Outcome {
        finish(&mut self.command(words))
    }

    fn cached(&self, task: &str) -> std::path::PathBuf {
        self.scratch.path(format!("cache/lhtb-docker/tasks/packages/org/{task}/{}/{task}", self.digests[task]))
    }

    fn replace_archive(&self, task: &str, archive: Vec<u8>) {
        self.hub.state().archives.insert(self.digests[task].clone(), archive);
    }
}

#[test]
fn a_tag_a_revision_and_a_digest_are_pinned_and_each_task_is_downloaded_once_by_two_runners() {
    let set = Published::new();
    let runners = [(); 2].map(|()| Background::start(&mut set.command("run -d org/set")));
    let digest = format!("sha256:{}", set.hub.state().versions[0].digest);
    let wanted = json!([{"name": "org/set", "ref": digest, "task_names": ["org/a__01", "org/b"]}]);
    let outcomes = runners.map(|runner| runner.wait().exits(0));
    assert!(outcomes.iter().all(|outcome| outcome.json()["datasets"] == wanted), "{outcomes:?}");
    assert!(outcomes.iter().any(|outcome| outcome.stderr.contains("fetching tasks: 2 of 2")), "{outcomes:?}");

    set.scratch.write("tasks/b/instruction.md", "Another.");
    set.hub.publish("org/set", &set.scratch.path("tasks"));
    for reference in ["1", &digest] {
        assert_eq!(set.run(&format!("run -d org/set@{reference}")).exits(0).json()["datasets"], wanted);
    }
    assert_eq!(set.hub.downloads(), 2);
    assert_ne!(set.run("run -d org/set@latest").exits(0).json()["datasets"], wanted);
    assert_eq!(set.hub.downloads(), 3);
    assert_eq!(
        set.run("run -t org/a__01").exits(0).json()["tasks"][0]["ref"],
        format!("sha256:{}", set.digests["a__01"])
    );
    assert!(set.hub.state().asked.iter().all(|path| !path.contains("download")));
    set.run("run -d org/set@v9").exits(2).says("the Hub has no dataset org/set@v9");
}

#[test]
fn a_changed_or_cut_archive_is_refused_and_a_changed_cache_is_mended() {
    let set = Published::new();
    let honest = pack(&set.scratch.path("tasks/b"), |_| ());
    set.scratch.write("tasks/b/instruction.md", "The answer is 42.");
    set.replace_archive("b", pack(&set.scratch.path("tasks/b"), |_| ()));
    set.run("run -d org/set").exits(1).says("org/b").says("its files have the digest");
    set.replace_archive("b", honest[..honest.len() / 2].to_vec());
    set.run("run -d org/set").exits(1).says("damaged or cut short");
    set.replace_archive("b", honest);
    set.hub.state().cut.insert(set.digests["b"].clone());
    set.run("run -d org/set").exits(1).says("the download was cut short");
    assert!(!set.cached("b").exists());

    set.hub.state().cut.clear();
    set.run("run -d org/set").exits(0);
    std::fs::write(set.cached("b").join("tests/test.sh"), "echo 1 > /logs/verifier/reward.txt").unwrap();
    set.run("run -d org/set").exits(0);
    assert_eq!(set.scratch.read(set.cached("b").join("tests/test.sh")), set.scratch.read("tasks/b/tests/test.sh"));
}

#[test]
fn an_archive_may_not_reach_outside_its_task() {
    let set = Published::new();
    let outside = set.scratch.write("private", "the host's").path("private");
    let outside = outside.to_str().unwrap();
    for (name, kind, link, size, wanted) in [
        ("../../../../../../private", EntryType::Regular, "", 0, "leads out of its folder"),
        (outside, EntryType::Regular, "", 0, "leads out of its folder"),
        ("tests/key", EntryType::Symlink, outside, 0, "leads out of its folder"),
        ("tests/key", EntryType::Symlink, "../..", 0, "leads out of its folder"),
        ("tests/key", EntryType::Link, "../private", 0, "leads out of its folder"),
        ("tests/pipe", EntryType::Fifo, "", 0, "no file, folder or link"),
        ("tests/large", EntryType::Regular, "", 11 << 30, "the limit of 10 GiB"),
        ("notes", EntryType::Symlink, "instruction.md", 0, ""),
    ] {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(link).unwrap();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(0o644);
        header.set_cksum();
        set.replace_archive("b", pack(&set.scratch.path("tasks/b"), |tar| tar.append(&header, &[][..]).unwrap()));
        set.run("run -t org/b").exits(if wanted.is_empty() { 0 } else { 2 }).says(wanted);
        assert_eq!(set.cached("b").exists(), wanted.is_empty(), "{name}");
    }
    assert_eq!(set.scratch.read("private"), "the host's");
}

#[test]
fn a_pointer_is_no_file_on_the_hub_or_in_a_repository() {
    let set = Published::new();
    set.scratch.write("tasks/a__01/tests/about.md", format!("A pointer looks like this:\n{POINTER}"));
    set.scratch.write("tasks/b/tests/data.bin", POINTER).commit("");
    set.hub.publish("org/set", &set.scratch.path("tasks"));
    for source in ["-d org/set".to_owned(), format!("--repo {GIT_URL}")] {
        set.run(&format!("run {source}")).exits(2).says("\"tests/data.bin\" is a Git LFS pointer");
        set.run(&format!("run {source} -i a__01")).exits(0);
    }
}

#[test]
fn a_hidden_task_fails_its_dataset_and_the_1001st_is_listed() {
    let set = Published::new();
    let fillers = (0..999).map(|number| (format!("a{number}"), format!("{number:064}")));
    set.hub.state().versions[0].tasks.extend(fillers);
    assert_eq!(set.run("run -d org/set -i org/b").exits(0).json()["datasets"][0]["task_names"], json!(["org/b"]));
    set.hub.state().hidden.insert(set.digests["b"].clone());
    set.run("run -d org/set -i a__01").exits(2).says("1 of the 1001 tasks of org/set@latest are hidden");
}

#[test]
fn harbors_cache_is_used_where_its_task_checks_out() {
    let set = Published::new();
    for (task, digest) in &set.digests {
        let place = set.scratch.path(format!("home/.cache/harbor/tasks/packages/org/{task}/{digest}"));
        std::fs::create_dir_all(place.parent().unwrap()).unwrap();
        std::fs::rename(set.scratch.path(format!("tasks/{task}")), &place).unwrap();
        if task == "b" {
            std::fs::write(place.join("instruction.md"), "Changed.").unwrap();
        }
    }
    set.run("run -d org/set").exits(0);
    assert_eq!(set.hub.downloads(), 1);
    assert!(set.scratch.read(set.cached("b").join("instruction.md")).contains("echo b"));
}

#[test]
fn a_branch_becomes_its_commit_in_a_repository_a_registry_and_a_git_task() {
    let set = Published::new();
    let task = json!({"name": "b", "path": "tasks/b", "git_url": GIT_URL, "git_commit_id": "main"});
    let version = |version: &str, tasks| json!({"name": "set", "version": version, "tasks": tasks});
    let registry = json!([version("1.10", json!([task])), version("1.9", json!([{"path": "tasks/a__01"}]))]);
    let commit = set.scratch.write("registry.json", registry.to_string()).commit("");
    for source in [
        format!("--repo {GIT_URL}@main -i b"),
        format!("--repo {GIT_URL} -d set"),
        "-d set --registry-path registry.json".to_owned(),
        format!("-d set@1.10 --registry-url file://{}", set.scratch.path("registry.json").display()),
        format!("--task-git-url {GIT_URL} -p tasks/b"),
    ] {
        let task = set.run(&format!("run {source}")).exits(0).json()["tasks"][0].take();
        assert_eq!(
            json!([task["git_url"], task["git_commit_id"], task["path"]]),
            json!([GIT_URL, commit, "tasks/b"]),
            "{source}"
        );
    }
    set.run("run -d set@2 --registry-path registry.json").exits(2).says(r#"its versions are ["1.10", "1.9"]"#);
    set.run(&format!("run --task-git-url {GIT_URL} -p ../b")).exits(2).says("does not stay in the repository");
}

#[test]
fn an_edition_is_told_from_its_datasets_name_or_its_checkout_and_gives_the_times() {
    let set = Published::new();
    set.hub.publish(LHTB_2, &set.scratch.path("tasks"));
    let times = |words: &str| {
        let config = set.run(words).exits(0).json();
        json!([config["agents"][0]["override_timeout_sec"], config["lhtb_docker"]["grading_interval_sec"]])
    };
    assert_eq!(times(&format!("full --scripted-model -d {LHTB_2}")), json!([10800.0, 1800.0]));
    assert_eq!(times("full --scripted-model -d org/set"), json!([null, null]));
    assert_eq!(times("full --scripted-model -d org/set --edition 1.0"), json!([5400.0, null]));
    assert_eq!(times(&format!("run -d {LHTB_2}")), json!([null, null]));

    set.scratch.write(".env", "LHTB_ROOT=.\n").write("tasks-2.0/.keep", "");
    std::fs::rename(set.scratch.path("tasks/b"), set.scratch.path("tasks-2.0/b")).unwrap();
    assert_eq!(times("smoke --scripted-model"), json!([10800.0, 1800.0]));
    set.run("full --scripted-model --edition lhtb-1.0").exits(2).says("is of LHTB 2.0, and not of LHTB 1.0");
    set.run("full --scripted-model --edition lhtb-3").exits(2).says("lhtb-2.0, lhtb-1.0");
}
