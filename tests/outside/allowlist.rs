//! Allowlists, with the real curl and pip, against two servers of the test's own on the runner's loopback.

use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::json;

use crate::located;
use crate::support::trial::{GATE, open_gate};
use crate::support::{Background, Scratch, finish};

const WHEEL: &str = "tiny-1-py3-none-any.whl";
/// `inner.test` is allowed by name, and leads to the other server's address, which is not.
const HOSTS: &str = "127.0.0.1 localhost\n127.0.0.2 allowed.test a.files.test\n127.0.0.3 other.test inner.test\n";

struct Site {
    port: u16,
    /// The first line and the `Host` of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn start(address: &str) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let site = Self { port: listener.local_addr().unwrap().port(), requests: requests.clone() };
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let head = Vec::from_iter(
                    BufReader::new(&client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
                );
                let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
                let _ = client.write_all(&answer(path));
                requests.lock().unwrap().push(head.join("\n").to_lowercase());
            }
        });
        site
    }
}

fn answer(path: &str) -> Vec<u8> {
    let (start, body) = match path.strip_prefix("/to/") {
        Some(place) => (format!("302 Found\r\nLocation: http://{place}/"), Vec::new()),
        None if path.ends_with(WHEEL) => ("200 OK".to_owned(), wheel()),
        None => ("200 OK\r\nContent-Type: text/html".to_owned(), format!("<a href='/{WHEEL}'>tiny</a>").into_bytes()),
    };
    [format!("HTTP/1.0 {start}\r\nContent-Length: {}\r\n\r\n", body.len()).into_bytes(), body].concat()
}

fn wheel() -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in [
        ("tiny.py", ""),
        ("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"),
        ("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("tiny-1.dist-info/RECORD", ""),
    ] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// The same command, in a mount namespace in which the test's names resolve.
fn knowing_names(scratch: &Scratch, command: &Command) -> Command {
    scratch.write("hosts", HOSTS);
    let mut wrapped = Command::new("unshare");
    wrapped
        .args(["--mount", "sh", "-c", "mount --bind hosts /etc/hosts && exec \"$@\"", "-"])
        .current_dir(scratch.path(""));
    wrapped.arg(command.get_program()).args(command.get_args()).stdin(std::process::Stdio::null());
    wrapped
}

#[test]
fn curl_and_pip_reach_the_allowed_server_and_nothing_reaches_the_other() {
    for route in ["bind", "relay"] {
        let scratch = Scratch::new();
        let allowed = Site::start("127.0.0.2");
        let other = Site::start("127.0.0.3");
        let good = allowed.port;
        let bad = other.port;
        let python = located("LHTB_TEST_HARBOR_BIN").join("python");
        let reached = [
            format!("curl -f allowed.test:{good}"),
            format!("curl -f --proxytunnel A.Files.test.:{good}"),
            format!("curl -f 127.0.0.2:{good}"),
            format!("curl -f -H 'Host: other.test' allowed.test:{good}"),
            format!(
                "{} -m pip install --index-url http://allowed.test:{good}/ --trusted-host allowed.test --target got tiny",
                python.display()
            ),
        ];
        let refused = [
            format!("curl -f other.test:{bad}"),
            format!("curl -f --proxytunnel other.test:{bad}"),
            format!("curl -f 127.0.0.3:{bad}"),
            format!("curl -f --proxytunnel '[::ffff:127.0.0.3]:{bad}'"),
            format!("curl -f inner.test:{bad}"),
            format!("curl -fL allowed.test:{good}/to/other.test:{bad}"),
            format!("curl -fL allowed.test:{good}/to/127.0.0.3:{bad}"),
            "getent hosts allowed.test".to_owned(),
        ];
        let must = reached.iter().map(|probe| format!("{probe} || exit\n"));
        let solution =
            String::from_iter(must.chain(refused.iter().map(|probe| format!("{probe} && exit\n")))) + "touch done";
        let hosts = "['allowed.test', '*.files.test', 'inner.test', '127.0.0.2']";
        // The tests have no network, and the proxy must be closed to them.
        let toml = format!(
            "[verifier]\nnetwork_mode = 'no-network'\n[environment]\nnetwork_mode = 'allowlist'\nallowed_hosts = {hosts}"
        );
        let check = format!("[ -e done ] && [ -e got/tiny.py ] && ! curl -f -x $(cat proxy) allowed.test:{good}/late");
        scratch.task("task", &toml, &format!("echo $http_proxy > proxy\n{solution}"), &check);
        let prefix = located("LHTB_TEST_HARBOR_BIN").parent().unwrap().to_owned();
        let mounts = json!([{"type": "bind", "source": prefix, "target": prefix, "read_only": true}]).to_string();
        let job = scratch.job(&["--allow-host-access", "--mounts", &mounts]);
        finish(knowing_names(&scratch, &job).env("LHTB_GATEWAY_ROUTE", route)).exits(0);

        let log = scratch.read(scratch.trial("task").join("agent/oracle.txt"));
        assert_eq!(scratch.result("task")["verifier_result"]["rewards"]["reward"], 1.0, "{route}: {log}");
        assert_eq!(*other.requests.lock().unwrap(), Vec::<String>::new());
        assert!(allowed.requests.lock().unwrap().iter().all(|it| !it.contains("host: other") && !it.contains("/late")));
        let recorded = &scratch.result("task")["lhtb_docker"]["hosts"];
        let verdicts = recorded
            .as_object()
            .unwrap()
            .iter()
            .map(|(host, it)| (host.clone(), json!([it["allowed"] != 0, it["refused"] != 0])));
        let yes = json!([true, false]);
        let no = json!([false, true]);
        let wanted = json!({
            "allowed.test": yes, "a.files.test": yes, "127.0.0.2": yes,
            "other.test": no, "inner.test": no, "127.0.0.3": no, "::ffff:127.0.0.3": no,
        });
        assert_eq!(serde_json::Value::from_iter(verdicts), wanted);
        scratch.run(&["show", "jobs/job", "task"]).exits(0).says("refused 127.0.0.3");
        scratch.assert_nothing_left();
    }
}

#[test]
fn a_jobs_hosts_open_an_offline_task_for_one_phase_and_a_process_keeps_its_proxy_through_a_resume() {
    let scratch = Scratch::new();
    let site = Site::start("127.0.0.2");
    let fetch = format!("curl -f 127.0.0.2:{}", site.port);
    let first_phase = format!("touch begun; {{ until [ -e go ]; do sleep 0.2; done; {fetch} > page; }} &> /dev/null &");
    let second_phase = format!("{GATE}; touch go; until [ -s page ]; do sleep 0.2; done");
    let agent = format!("if [ -e begun ]; then {second_phase}; else {first_phase} fi");
    let toml = "[agent]\ntimeout_sec = 60\ncontinue_until_timeout = true\n[environment]\nallow_internet = false";
    scratch.task("task", toml, "", &format!("[ -s page ] && ! {fetch}"));
    let command = format!("command={}", json!(["bash", "-c", agent]));
    let flags = ["-a", "command", "--scripted-model", "--ak", &command, "--allow-agent-host", "127.0.0.2"];
    let mut runner = Background::start(&mut scratch.job(&flags));
    let container = scratch.at_gate("task", &mut runner);
    runner.signal(Signal::INT);
    runner.wait();
    open_gate(&container);
    scratch.run(&["resume", "jobs/job"]).exits(0);
    scratch.assert_reward("task", 1.0);
    scratch.run(&["report", "jobs/job"]).exits(0).says("lets the tasks reach more hosts");
    scratch.run(&["shell", "jobs/job", "task", "--", "bash", "-c", &fetch]).exits(0);
}
