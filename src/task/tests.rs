//! Tests of reading and checking tasks.

use std::os::unix::fs::symlink;
use std::path::Path;

use super::*;
use crate::error::{Error, Result};

const EVERYTHING: Needs = Needs { solution: true, tests: true };

fn parse(text: &str) -> Result<Task> {
    Task::parse(Path::new("/nowhere/sample"), text)
}

fn told(error: Error) -> String {
    format!("{error} {}", error.hint.as_deref().unwrap_or_default())
}

/// A task that can run, with `changes` written over it.
fn folder(changes: &[(&str, &str)]) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let base = [
        ("task.toml", "[environment]\ndocker_image = 'base'\n"),
        ("instruction.md", "Do it.\n"),
        ("tests/test.sh", "#!/bin/sh\n"),
        ("solution/solve.sh", "#!/bin/sh\n"),
    ];
    for (name, text) in base.iter().chain(changes) {
        let path = dir.path().join(name);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, text).unwrap();
    }
    dir
}

fn check(dir: &Path, needs: Needs) -> Result<(), String> {
    Task::load(dir).unwrap().check_files(needs).map_err(told)
}

#[test]
fn an_empty_manifest_is_one_nameless_step_with_the_defaults() {
    let task = parse("").unwrap();
    let [step] = task.steps.as_slice() else { panic!("expected one step") };
    assert_eq!((task.name.as_str(), &step.name, task.is_offline()), ("sample", &None, false));
    assert_eq!((step.agent.timeout, step.verifier.timeout.as_secs()), (None, 600));
    assert_eq!((task.environment.cpus, task.environment.memory_mb), (None, None));
}

#[test]
fn other_spellings_give_the_same_task() {
    let plain =
        "[agent]\ntimeout_sec = 5400\nuser = '1000'\n[environment]\nmemory_mb = 512\nnetwork_mode = 'no-network'";
    for other in [
        "agent = {timeout_sec = '5400', user = 1000}\r\n[environment]\r\nmemory = '0.5g'\r\nallow_internet = false",
        "agent = {timeout_sec = 5.4e3, user = '1000'}\nenvironment = {memory_mb = 512.0, allow_internet = 'False'}",
        "agent = {timeout_sec = 5_400, user = '1000'}\nenvironment = {memory = '512M', network_mode = 'No_Network'}",
    ] {
        assert_eq!(parse(other).unwrap(), parse(plain).unwrap(), "{other}");
    }
    let multi_line = "[environment.healthcheck]\ncommand = '''\ntrue\ntrue\n'''\n";
    assert_eq!(parse(&multi_line.replace('\n', "\r\n")).unwrap(), parse(multi_line).unwrap());
}

#[test]
fn steps_fall_back_to_the_task_except_for_the_verifiers_timeout() {
    let task = parse(
        "artifacts = ['a']\nagent = {timeout_sec = 9, user = 'u'}\n\
         verifier = {timeout_sec = 7, env = {A = '1', B = '1'}}\n\
         [[steps]]\nname = 'one'\nmin_reward = 0.5\n\
         [[steps]]\nname = 'two'\nartifacts = [{source = '/b', service = 'main'}]\nagent.timeout_sec = 3\n\
         verifier = {timeout_sec = 4, env.B = '2', environment_mode = 'separate'}",
    )
    .unwrap();
    let [one, two] = task.steps.as_slice() else { panic!("expected two steps") };
    let seconds = |step: &Step| (step.agent.timeout.unwrap().as_secs(), step.verifier.timeout.as_secs());
    assert_eq!((seconds(one), seconds(two)), ((9, 600), (3, 4)));
    assert_eq!((one.min_reward["reward"], two.agent.user.as_deref()), (0.5, Some("u")));
    assert_eq!(Vec::from_iter(two.verifier.env.values()), ["1", "2"]);
    assert_eq!(Vec::from_iter(two.artifacts.iter().map(|a| (&*a.source, &a.service))), [("a", &None), ("/b", &None)]);
    assert!(one.verifier.separate.is_none() && two.verifier.separate.is_some());
    assert!(task.warnings[0].contains("steps[0]` gives its verifier 600 s"), "{:?}", task.warnings);
}

#[test]
fn a_declared_verifier_environment_inherits_nothing() {
    let agent = "[environment]\nallow_internet = false\ncpus = 2\nhealthcheck.command = 'true'\n";
    let verifier = |table: &str| parse(&format!("{agent}{table}")).unwrap().steps.remove(0).verifier;
    let copied = verifier("[verifier]\nenvironment_mode = 'separate'");
    let SeparateVerifier { environment, declared } = copied.separate.unwrap();
    assert_eq!((declared, environment.network, environment.cpus), (false, Network::Offline, Some(2.0)));
    assert_eq!(environment.healthcheck, None);
    let own = verifier("[verifier.environment]");
    let SeparateVerifier { environment, declared } = own.separate.unwrap();
    assert_eq!((declared, environment.network, environment.cpus), (true, Network::Public, None));
}

#[test]
fn refusals_name_the_key() {
    for (text, expected) in [
        ("environment.allow_internett = false", "`environment.allow_internett` is not a known key"),
        ("[Environment]", "did you mean `environment`"),
        ("[agent]\ntimeout = 60", "did you mean `timeout_sec`"),
        ("[verifier]\nallow_internet = false", "`verifier.allow_internet` is in the wrong table"),
        ("continue_until_timeout = true", "move it to [agent]"),
        ("environment.os = 'Windows'", "Windows containers"),
        ("agent = {network_mode = 'allowlist', allowed_hosts = ['https://a.test']}", "no scheme, port or path"),
        (
            "agent = {network_mode = 'allowlist', allowed_hosts = ['a.test:80']}",
            "`agent.allowed_hosts[0]` must be a host",
        ),
        ("agent = {network_mode = 'allowlist', allowed_hosts = ['*']}", "must be a host"),
        ("environment.allowed_hosts = ['a.test']", "`environment.allowed_hosts` would be ignored"),
        ("environment.memory = '2GB'", "`environment.memory` must be a size"),
        ("environment = {memory = '1G', memory_mb = 1000}", "disagrees with `memory_mb`"),
        ("environment.cpus = '1,5'", "`environment.cpus` must be a number"),
        ("environment.env.A = 1", "put the value in quotes"),
        ("environment.workdir = 'app'", "an absolute path"),
        ("agent.timeout_sec = inf", "`agent.timeout_sec` must be a number"),
        ("agent.timeout_sec = -1", "`agent.timeout_sec` must be from"),
        ("verifier = {environment_mode = 'shared', environment = {}}", "is shared, but"),
        ("artifacts = ['/a/../b']", "`artifacts[0]` must be a path without `..`"),
        ("artifacts = [{source = 'a', destination = './manifest.json'}]", "`artifacts[0].destination`"),
        ("artifacts = [{source = 'a', service = 'db'}]", "must be an absolute path"),
        ("environment.mcp_servers = [{name = 'a'}]", "needs the key `url`"),
        ("environment.mcp_servers = [{name = 'a', url = 'u', headers.X-Api-Key = 'k'}]", "holds the credential"),
        ("steps = [{name = '../up'}]", "must be a folder name"),
        ("steps = [{name = 'a'}, {name = 'A'}]", "two steps are named"),
        ("\n\nagent = ", "line 3"),
    ] {
        let message = told(parse(text).unwrap_err());
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn unknown_keys_are_named_and_metadata_is_free() {
    let task = parse("verifier.restart_environment = false\n[metadata]\nAgent = 2026-01-01").unwrap();
    assert_eq!(task.warnings, ["`verifier.restart_environment` is not a known key, and is ignored"]);
}

#[test]
fn a_slip_is_a_warning_only_where_the_real_key_changes_nothing() {
    for (text, real) in [
        ("[[sources]]\ntitle = 'a credit'", "source"),
        ("schemaVersion = '1'", "schema_version"),
        ("[meta_data]", "metadata"),
        ("task.author = 'a'", "authors"),
        ("environment.storage_gb = 10", "storage"),
        ("verifier.environment.gpu_type = 'a'", "gpu_types"),
    ] {
        let warnings = parse(text).unwrap().warnings;
        assert!(warnings[0].contains(&format!("is ignored; did you mean `{real}")), "{text}: {warnings:?}");
    }
    for text in [
        "verifier.environment.allow_internett = false",
        "environment.networkMode = 'no-network'",
        "environment.gpu = 1",
        "verifier.timeout_secs = 9",
        "[verifiers]",
        "artifacts = [{sources = 'a'}]",
        "task.names = 'a'",
    ] {
        assert!(told(parse(text).unwrap_err()).contains("is not a known key"), "{text}");
    }
}

#[test]
fn no_value_in_any_place_panics() {
    let keys = [
        "agent",
        "agent.timeout_sec",
        "agent.user",
        "artifacts",
        "steps",
        "environment.memory",
        "environment.cpus",
        "environment.memory_mb",
        "environment.env",
        "environment.healthcheck",
        "verifier.environment",
        "verifier.collect",
        "task.name",
        "environment.gpus",
    ];
    let values = [
        "nan",
        "-0.0",
        "1e308",
        "-9223372036854775808",
        "''",
        "'é'",
        "'nanG'",
        "'1e30G'",
        "true",
        "1979-05-27",
        "[]",
        "[[]]",
        "{}",
        "[{}]",
        "[{name = 1, min_reward = {a = nan}}]",
        "{command = 'x', interval_sec = -0.0}",
        "7",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..2000 {
        let mut line = || format!("{} = {}\n", random.choice(keys).unwrap(), random.choice(values).unwrap());
        match parse(&(line() + &line())) {
            Ok(task) => accepted += usize::from(!task.steps.is_empty()),
            Err(error) => assert_eq!(error.kind, crate::error::Kind::Input, "{error}"),
        }
    }
    assert!(accepted > 0);
}

#[test]
fn only_leading_canary_comments_are_cut() {
    let text = "\u{feff}<!-- a CANARY -->\r\n# canary 2\r\n\r\n# Title\r\n# canary 3\r\n";
    let dir = folder(&[("instruction.md", text)]);
    assert_eq!(Task::load(dir.path()).unwrap().steps[0].instruction().unwrap(), "# Title\n# canary 3\n");
}

#[test]
fn files_that_cannot_work_are_named() {
    assert_eq!(check(folder(&[]).path(), EVERYTHING), Ok(()));
    for (name, text, expected) in [
        ("tests/test.sh", "#!/bin/sh\r\n", "test.sh has Windows (CRLF) line ends"),
        ("solution/solve.sh", "\u{feff}#!/bin/sh\n", "solve.sh starts with a byte order mark"),
        ("task.toml", "", "no `environment.docker_image`"),
        ("task.toml", "environment.docker_image = 'a'\nsteps = [{name = 'one'}]", "steps/one/instruction.md"),
    ] {
        let message = check(folder(&[(name, text)]).path(), EVERYTHING).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn tests_and_a_solution_are_required_only_when_used() {
    let dir = folder(&[]);
    for tree in ["tests", "solution"] {
        fs_err::remove_dir_all(dir.path().join(tree)).unwrap();
    }
    let outcome = |solution, tests| check(dir.path(), Needs { solution, tests });
    assert_eq!(outcome(false, false), Ok(()));
    assert!(outcome(true, false).unwrap_err().contains("the oracle agent needs"));
    assert!(outcome(false, true).unwrap_err().contains("no tests/ folder"));
    let own_image = "environment.docker_image = 'a'\nverifier.environment.docker_image = 'b'";
    fs_err::write(dir.path().join("task.toml"), own_image).unwrap();
    assert_eq!(outcome(false, true), Ok(()));
}

#[test]
fn links_must_stay_inside_the_task() {
    let dir = folder(&[]);
    let other = folder(&[]);
    symlink("../instruction.md", dir.path().join("tests/inside")).unwrap();
    assert_eq!(check(dir.path(), EVERYTHING), Ok(()));
    symlink(other.path(), dir.path().join("tests/outside")).unwrap();
    assert!(check(dir.path(), EVERYTHING).unwrap_err().contains("tests/outside leads to nothing inside"));
}

#[test]
fn ignored_files_are_neither_listed_nor_hashed() {
    let kept = [("tests/.hidden", ""), ("tests/data/keep.log", "")];
    let ignored = [
        ("tests/.harborignore", "\u{feff}*.log\r\n"),
        ("tests/data/.harborignore", "!keep.log\n"),
        ("tests/data/drop.log", ""),
        ("environment/__pycache__/a", ""),
    ];
    let dir = folder(&[&kept[..], &ignored].concat());
    let expected = [".hidden", "data", "data/keep.log", "test.sh"].map(PathBuf::from);
    assert_eq!(files(&dir.path().join("tests")).unwrap(), expected);
    let digest = |dir: tempfile::TempDir| Task::load(dir.path()).unwrap().fingerprint().unwrap().digest();
    assert_eq!(digest(dir), digest(folder(&kept)));
    assert_ne!(digest(folder(&[])), digest(folder(&kept)));
}

#[test]
fn a_dataset_fails_with_every_invalid_task() {
    let dir = folder(&[
        ("set/good/task.toml", ""),
        ("set/slip/task.toml", "agnet = {}"),
        ("set/lost/instruction.md", ""),
        ("set/notes/README.md", ""),
    ]);
    assert_eq!(discover(dir.path()).unwrap(), [dir.path()]);
    let error = load_all(discover(&dir.path().join("set")).unwrap().iter().map(|dir| Task::load(dir))).unwrap_err();
    assert_eq!(error.message, "2 tasks are not valid");
    assert!(error.causes[0].contains("lost/task.toml") && error.causes[1].contains("agnet"), "{error}");
}
