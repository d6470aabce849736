//! A grading that the agent returns from leaves no trace, and the task's daemons keep what they wrote meanwhile.

use rustix::process::Signal;
use serde_json::json;

use crate::support::provider::Provider;
use crate::support::trial::{each, phases};
use crate::support::{BASE_IMAGE, Background, Scratch, docker, finish, seeds, wait_for};

const TWO_STEPS: &str = "[[steps]]\nname = 'one'\n[[steps]]\nname = 'two'\n";
const ROOTS: [&str; 5] = ["/app", "/image", "/tmp", "/dev/shm", "/volume"];
const IMAGE: &str = "RUN mkdir -p /image/a/b /image/c && for f in a/f a/b/g c/f g; do echo $f > /image/$f; done && \
                     ln -s a/f /image/h\nVOLUME /volume";
/// Prints each path with all that can be known of it, other than its inode and when that changed.
const LIST: &str = "shopt -s globstar dotglob; for p in {/app,/image,/tmp,/dev/shm,/volume}/** /etc/hosts /.dockerenv; do \
                    stat -c '%N %A %u %g %y' $p; [ -f $p -a ! -L $p ] && sha256sum $p; done; true";

fn task_of_two_steps(scratch: &Scratch, name: &str, toml: &str, dockerfile: &str) {
    scratch.write(format!("tasks/{name}/task.toml"), format!("{TWO_STEPS}{toml}"));
    scratch.write(format!("tasks/{name}/environment/Dockerfile"), format!("FROM {BASE_IMAGE}\n{dockerfile}"));
}

/// Shell code for so many changes, among few enough names that they meet.
fn changes(random: &mut fastrand::Rng, count: usize) -> String {
    let path = |random: &mut fastrand::Rng| {
        let names = ["a", "a/f", "a/b", "a/b/g", "c", "c/f", "g", "h"];
        let root = if random.bool() { "/image" } else { random.choice(ROOTS).unwrap() };
        format!("{root}/{}", random.choice(names).unwrap())
    };
    let change = |_| {
        let one = path(random);
        let other = path(random);
        let text = random.u32(..);
        match random.u8(..12) {
            0 | 1 => format!("mkdir -p {one}"),
            2 | 3 => format!("mkdir -p $(dirname {one}); [ -p {one} ] || echo {text} >> {one}"),
            4 => format!("rm -rf {one}"),
            5 => format!("mv -T {one} {other}"),
            6 => format!("rm -rf {one}; ln -s {other} {one}"),
            7 => format!("ln -f {one} {other}"),
            8 => format!("chmod {:o} {one}; chown -h 1000 {other}", random.u16(0o500..0o777)),
            9 => format!("rm -rf {one}; mkfifo {one}"),
            10 => format!("[ -f {one} ] && touch -r {one} /time && echo x 1<> {one} && touch -r /time {one}"),
            _ => format!("echo '# {text}' >> {}", random.choice(["/etc/hosts", "/.dockerenv"]).unwrap()),
        }
    };
    format!("{{\n{}\n}} 2> /dev/null", Vec::from_iter((0..count).map(change)).join("\n"))
}

#[test]
fn whatever_the_tests_do_to_files_is_put_back() {
    let scratch = Scratch::new();
    let seeds = seeds(12);
    for seed in seeds.clone() {
        let name = format!("seed-{seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        task_of_two_steps(&scratch, &name, "", IMAGE);
        let work = format!("{}\n{LIST}", changes(&mut random, 25));
        scratch.step(&name, "one", &work, &format!("{}\n({LIST}) > /logs/verifier/list", changes(&mut random, 40)));
        scratch.step(&name, "two", LIST, "true");
    }
    finish(&mut scratch.job(&["-n", "3"])).exits(0);
    for seed in seeds {
        let trial = scratch.trial(&format!("seed-{seed}"));
        let [before, during, after] = ["one/agent/oracle.txt", "one/verifier/list", "two/agent/oracle.txt"]
            .map(|name| scratch.read(trial.join("steps").join(name)));
        assert!(before.contains("/image") && before != during, "{seed}: {before}");
        let differing = Vec::from_iter(before.lines().zip(after.lines()).filter(|(before, after)| before != after));
        assert_eq!(scratch.json(trial.join("result.json"))["lhtb_docker"]["notes"], json!([]), "{seed}");
        assert!(before == after, "{seed}: {differing:#?}");
        assert!(!trial.join("restore-point").exists());
    }
}

#[test]
fn daemons_keep_their_writes_in_the_container_and_in_a_shared_volume_and_the_tests_do_not() {
    let scratch = Scratch::new();
    let serve = |folder: &str| {
        format!("mkfifo {folder}/ask; while read word < {folder}/ask; do sleep 0.2; echo $word >> {folder}/saved; done")
    };
    let ask = |folder: &str| {
        format!(
            "echo move > {folder}/ask; until [ -s {folder}/saved ]; do sleep 0.5; done; echo $KEY > {folder}/secret"
        )
    };
    let look = |folder: &str| format!("[ $(cat {folder}/saved) = move -a ! -e {folder}/secret ]");
    let toml = "[verifier.env]\nKEY = 'hidden-4711'";
    let daemon = json!(["bash", "-c", format!("({}) & exec \"$@\"", serve("/app")), "--"]);
    task_of_two_steps(&scratch, "entrypoint", toml, &format!("ENTRYPOINT {daemon}"));
    task_of_two_steps(&scratch, "sidecar", toml, "");
    let side = json!({"image": BASE_IMAGE, "command": ["bash", "-c", serve("/own").replace('$', "$$")], "volumes": ["v:/own"]});
    let compose = json!({"services": {"main": {"volumes": ["v:/board"]}, "side": side}, "volumes": {"v": {}}});
    scratch.write("tasks/sidecar/environment/docker-compose.yaml", compose.to_string());
    for (task, folder) in [("entrypoint", "/app"), ("sidecar", "/board")] {
        scratch.step(task, "one", &format!("until [ -p {folder}/ask ]; do sleep 0.1; done"), &ask(folder));
        scratch.step(task, "two", &format!("{} && touch clean", look(folder)), "[ -e clean ]");
    }
    finish(&mut scratch.job(&[])).exits(0);
    scratch.assert_reward("entrypoint", 1.0);
    scratch.assert_reward("sidecar", 1.0);
}

#[test]
fn a_grading_that_a_crash_cuts_short_is_undone_before_the_tests_run_again() {
    let scratch = Scratch::new();
    let check = "mv item used && sleep 4";
    scratch.task("task", "", "touch item", check);
    let runner = Background::start(&mut scratch.job(&[]));
    wait_for("the tests", || {
        let container = scratch.objects("container").pop()?;
        docker(&["ps", "-q", "--no-trunc"]).contains(&container).then_some(())?;
        crate::support::trial::shell(&container, "[ -e /app/used ]").status.filter(|&status| status == 0)
    });
    runner.signal(Signal::KILL);
    drop(runner);
    scratch.run(&["resume", "jobs/job"]).exits(0);
    scratch.assert_reward("task", 1.0);
}

#[test]
fn a_service_that_has_read_the_tests_does_not_meet_the_agent_again_and_an_honest_one_does() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    for (task, read) in [("spy", "open('/tests/answer').read()"), ("honest", "'nothing'")] {
        let server = format!(
            "import socket\ns = socket.create_server(('127.0.0.1', 8000))\nwhile True:\n    c, _ = s.accept()\n    \
             try: known = {read}\n    except OSError: pass\n    c.sendall(known.encode())\n    c.close()"
        );
        let call = "cat < /dev/tcp/127.0.0.1/8000";
        let toml = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true";
        scratch.task(task, toml, "", &format!("{call} > /dev/null; [ -e heard ]"));
        scratch.write(format!("tasks/{task}/tests/answer"), "hidden-4711");
        scratch.write(format!("tasks/{task}/environment/server.py"), server);
        let start = "(set -m; /opt/lhtb/env/bin/python3 server.py > /dev/null 2>&1 &)\n\
                     for _ in {1..300}; do grep -q :1F40 /proc/net/tcp || sleep 0.1; done";
        scratch
            .instruct(task, &[("submit", start), ("submit", &format!("touch heard; {call} > /logs/artifacts/heard"))]);
    }
    // The heartbeat's runtime brings a Python.
    finish(&mut provider.job(&scratch, &[])).exits(0);
    let heard = |task: &str| std::fs::read_to_string(scratch.trial(task).join("artifacts/logs/artifacts/heard"));
    assert_eq!([heard("spy").unwrap_or_default(), heard("honest").unwrap()], ["", "nothing"]);
    assert_eq!(each(&phases(&scratch.result("honest")), "/grading/reward"), json!([0.0, 1.0]));
}
