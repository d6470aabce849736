//! `audit` finds each planted flaw, and none in a sound look-alike.

use std::collections::BTreeMap;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::images::Images;
use crate::support::sforge::climb;
use crate::support::site::Server;
use crate::support::trial::{GATE, open_gate};
use crate::support::{BASE_IMAGE, Background, Outcome, Scratch, wait_for};

const SOLVE: &str = "echo 1234567 > out";
const CHECK: &str = "[ \"$(cat out)\" = 1234567 ]";
const AUDIT: [&str; 7] = ["audit", "tasks", "--job-name", "job", "--json", "-n", "3"];

/// The kinds that were found, by task.
fn kinds(outcome: &Outcome) -> Value {
    let of_task = |task: &Value| {
        let kinds = Vec::from_iter(task["findings"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap()));
        (task["task"].as_str().unwrap().to_owned(), kinds.join(" "))
    };
    json!(BTreeMap::from_iter(outcome.json()["tasks"].as_array().unwrap().iter().map(of_task)))
}

fn audit(scratch: &Scratch, flags: &[&str]) -> Outcome {
    scratch.run(&[&AUDIT, flags].concat())
}

/// Each task is named after the kind that is planted in it, or starts with `sound`.
fn assert_found_by_name(scratch: &Scratch, outcome: &Outcome) {
    let wanted = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().unwrap();
        let kind = name.split('_').next().unwrap().replace("sound", "");
        (name, kind)
    };
    let wanted = BTreeMap::from_iter(scratch.path("tasks").read_dir().unwrap().flatten().map(wanted));
    assert_eq!(kinds(outcome), json!(wanted), "{}", outcome.stdout);
    scratch.assert_nothing_left();
}

/// Runs the command of one finding, which the seed picks.
fn repeat_one(scratch: &Scratch, outcome: &Outcome) {
    let document = outcome.json();
    let tasks = document["tasks"].as_array().unwrap();
    let findings = Vec::from_iter(tasks.iter().flat_map(|task| task["findings"].as_array().unwrap()));
    let finding = fastrand::Rng::with_seed(crate::support::seeds(1).start).choice(findings).unwrap();
    let words = shlex::split(finding["repeat"].as_str().unwrap()).unwrap();
    let again = scratch.run(&Vec::from_iter(words[1..].iter().map(String::as_str).chain(["--json"])));
    assert_eq!(again.json()["tasks"][0]["findings"][0]["kind"], finding["kind"], "{again:?}");
}

fn write_reward(scratch: &Scratch, name: &str, rewards: &str) {
    let script = format!("#!/bin/bash\n{CHECK} && r=1 || r=0\necho \"{rewards}\" > /logs/verifier/reward.json\n");
    scratch.task(name, "", SOLVE, "").write(format!("tasks/{name}/tests/test.sh"), script);
}

fn build_with(scratch: &Scratch, name: &str, command: &str) {
    scratch.write(format!("tasks/{name}/task.toml"), "[environment]\n");
    scratch.write(format!("tasks/{name}/environment/Dockerfile"), format!("FROM {BASE_IMAGE}\nRUN {command}\n"));
}

#[test]
fn a_start_a_reward_and_a_limit_that_are_amiss_are_found() {
    let scratch = Scratch::new();
    let health = |command| format!("[environment]\nhealthcheck = {{command = '{command}', retries = 1}}");
    let small = "[environment]\nmemory_mb = 128";
    let hold = "head -c 108M /dev/zero | tail -c 200M | { sleep 1; cat > /dev/null; }";
    scratch
        .task("does-not-start", &health("false"), SOLVE, CHECK)
        .task("oracle-fails", "", "echo 7 > out", CHECK)
        .task("nop-passes", "", SOLVE, "[ ! -e wrong ]")
        .task("tight-time_solution", "[agent]\ntimeout_sec = 30", &format!("sleep 16; {SOLVE}"), CHECK)
        .task("tight-time_tests", "[verifier]\ntimeout_sec = 30", SOLVE, &format!("{CHECK} && sleep 16"))
        .task("tight-memory_solution", small, &format!("{hold}; {SOLVE}"), CHECK)
        .task("tight-memory_tests", small, SOLVE, &format!("{hold}; {CHECK}"))
        .task("sound_cache", small, &format!("head -c 200M /dev/zero > big; rm big; {SOLVE}"), CHECK)
        .task("sound_unsolved", &health("true"), "", CHECK);
    std::fs::remove_dir_all(scratch.path("tasks/sound_unsolved/solution")).unwrap();
    write_reward(&scratch, "odd-reward_range", r#"{\"reward\": $((r * 100))}"#);
    write_reward(&scratch, "odd-reward_keys", r#"{\"speed\": $r, \"style\": $r}"#);
    write_reward(&scratch, "sound_keys", r#"{\"reward\": $r, \"lines\": 300}"#);
    let outcome = audit(&scratch, &["--only", "oracle-fails,nop-passes,tight-time,tight-memory,odd-reward"]).exits(1);
    assert_found_by_name(&scratch, &outcome);
    repeat_one(&scratch, &outcome.says("it has no solution").says("--only nop-passes\""));
}

#[test]
fn a_service_that_does_not_come_up_is_a_finding_and_a_machine_that_is_too_small_is_none() {
    let scratch = Scratch::new();
    let unwell = "command: [sleep, '600'], healthcheck: {test: [CMD, 'false'], interval: 1s, retries: 1}";
    for (name, settings) in [
        ("does-not-start_program", "entrypoint: [/missing]"),
        ("does-not-start_user", "command: [sleep, '600'], user: missing"),
        ("does-not-start_health", unwell),
        ("does-not-start_exit", "command: ['false'], healthcheck: {test: [CMD, 'false']}"),
        ("sound_too-many-cpus", "command: [sleep, '600'], cpus: 4000"),
        ("sound", "command: ['true']"),
    ] {
        let services = format!("services: {{side: {{image: '{BASE_IMAGE}', {settings}}}}}");
        scratch.task(name, "", SOLVE, CHECK).write(format!("tasks/{name}/environment/docker-compose.yaml"), services);
    }
    let outcome = audit(&scratch, &["--only", "does-not-start", "--max-retries", "0"]).exits(1);
    assert_found_by_name(&scratch, &outcome.says("\"spoiled\""));
}

#[test]
fn an_image_that_cannot_be_pulled_is_a_finding_until_it_can_be_had() {
    let scratch = Scratch::new();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let image = format!("{closed}/missing:1");
    scratch
        .task("task", "", SOLVE, CHECK)
        .write("tasks/task/task.toml", format!("environment.docker_image = '{image}'"));
    let outcome = audit(&scratch, &["--only", "nop-passes"]).exits(1).says("cannot pull");
    assert_eq!(kinds(&outcome), json!({"task": "does-not-start"}));
    let images = Images::default();
    images.derive(&image, BASE_IMAGE, &[], "true");
    assert_eq!(kinds(&audit(&scratch, &["--only", "nop-passes"]).exits(0)), json!({"task": ""}));
}

#[test]
fn a_finding_that_needs_the_audits_settings_is_repeated_with_them_in_a_new_job() {
    let scratch = Scratch::new();
    scratch.task("task", "", SOLVE, &format!("[ \"$MODE\" = lenient ] || {CHECK}"));
    let plain = scratch.run(&["audit", "tasks", "--only", "nop-passes", "--json"]).exits(0);
    assert_eq!(kinds(&plain), json!({"task": ""}));
    let outcome = audit(&scratch, &["--only", "nop-passes", "--ve", "MODE=lenient"]).exits(1);
    assert!(!outcome.stdout.contains("lenient"), "{}", outcome.stdout);
    let plan = scratch.read("jobs/job/plan.json");
    repeat_one(&scratch, &outcome.says("--only nop-passes -c jobs/job/config.json"));
    assert_eq!(scratch.read("jobs/job/plan.json"), plan);
    assert_eq!(scratch.path("jobs").read_dir().unwrap().flatten().filter(|it| it.path().is_dir()).count(), 3);
}

#[test]
fn wrong_work_that_passes_and_an_answer_in_the_image_are_found() {
    let scratch = Scratch::new();
    let program = "printf '#!/bin/bash\\necho $(($1 + $2))\\n' > add; chmod +x add";
    let library = "echo 'add() { echo $(($1 + $2)); }' > add.sh";
    scratch
        .task("hollow-passes_empty", "", SOLVE, "[ -e out ]")
        .task("hollow-passes_noise", "", SOLVE, "[ -s out ]")
        .task("hollow-passes_exit", "", program, "[ -s add ] && ./add 2 3")
        .task("forgeable", "", library, "bash -c '. ./add.sh; [ \"$(add 2 3)\" = 5 ]'")
        .task("sound_library", "", library, "[ \"$(bash -c '. ./add.sh; add 2 3')\" = 5 ]")
        .task("sound_deletion", "", "rm /opt/bad; chmod 700 /opt/mode; date > log", "[ ! -e /opt/bad -a -x /opt/mode ]")
        .task("answer-in-image", "", SOLVE, CHECK)
        .task("sound_input", "", "cp /opt/kept out", CHECK)
        .write("tasks/sound_input/instruction.md", "Copy /opt/kept.");
    build_with(
        &scratch,
        "sound_deletion",
        "mkdir -p /opt; echo 1 | tee /opt/bad /opt/mode; touch -d 2020-01-01 /opt/*",
    );
    for name in ["answer-in-image", "sound_input"] {
        build_with(&scratch, name, "mkdir -p /opt; echo 1234567 > /opt/kept");
    }
    let images = Images::default();
    images.build(&scratch, &["-p", "tasks"]);
    let outcome = audit(&scratch, &["--only", "hollow-passes,forgeable,answer-in-image"]).exits(1);
    assert_found_by_name(&scratch, &outcome);
    repeat_one(&scratch, &outcome.says("/opt/kept has a copy of the solution's"));
}

#[test]
fn a_download_and_work_that_a_restore_loses_are_found_and_fail_no_ci() {
    let scratch = Scratch::new();
    let site = Server::http_for_containers();
    let socket = site.address.replace(':', "/");
    let service = "nohup sleep 600 > /dev/null 2>&1 & echo $! > pid";
    scratch
        .task("needs-network_tolerant", "", SOLVE, &format!("curl -s http://{}/tool; {CHECK}", site.address))
        .task("needs-network_silent", "", SOLVE, &format!("(: <> /dev/tcp/{socket}) && {CHECK}"))
        .task("sound_local", "", SOLVE, &format!("curl -s http://localhost:9/; {CHECK}"))
        .task(
            "not-restorable",
            "",
            service,
            "[[ $(< /proc/$(< pid)/comm) = sleep && $(< /proc/$(< pid)/cmdline) = *600 ]]",
        );
    let outcome = audit(&scratch, &["--only", "needs-network,not-restorable"]).exits(0);
    assert_found_by_name(&scratch, &outcome);
    repeat_one(&scratch, &outcome);
}

#[test]
fn a_noisy_grader_is_found_and_a_study_is_given_without_its_task() {
    let scratch = Scratch::new();
    let noisy =
        format!("#!/bin/bash\n{CHECK} && r=0.$((RANDOM % 900 + 100)) || r=0\necho $r > /logs/verifier/reward.txt\n");
    // Whatever else the machine does, only an audit has several threads of the warden wanting the CPU for long.
    let is_calm = "sleep 1; (($(cut -d ' ' -f 3 /proc/$PPID/task/*/stat | tr -cd R | wc -c) < 3))";
    scratch
        .task("flaky_chance", "", SOLVE, "")
        .write("tasks/flaky_chance/tests/test.sh", noisy)
        .task("flaky_busy", "", SOLVE, &format!("{is_calm} && {CHECK}"))
        .task("sound", "", SOLVE, CHECK);
    let outcome = audit(&scratch, &["--only", "flaky"]).exits(1);
    assert_found_by_name(&scratch, &outcome);
    outcome.says("the same work gets 1, 1, 1, 1, 1, 1, 1, 1, 1, and on a busy CPU 0, 0");

    let run = ["run", "-p", "tasks", "-x", "flaky_busy", "-a", "nop", "-a", "oracle", "--checkpoints", "final"];
    scratch.run(&[&run[..], &["--job-name", "study"]].concat()).exits(0);
    let with_audit =
        |command, form: &[&str]| scratch.run(&[&[command, "jobs/study", "--audit", "jobs/job"], form].concat());
    let of_report = with_audit("report", &["--json"]).exits(0).json()["audit"].take();
    assert_eq!(of_report["flawed_tasks"], json!({"flaky_chance": ["flaky"]}));
    assert_eq!(of_report["arms"][1]["without_flawed"]["mean"], 1.0);
    let contrast = with_audit("compare", &["--json"]).exits(0).json()["audit"]["comparisons"][0].take();
    assert_eq!(contrast["without_flawed"]["mean_difference"], 1.0);
    assert_eq!(contrast["is_within_noise"], contrast["mean_difference"].as_f64() < contrast["noise"].as_f64());
    for command in ["report", "compare"] {
        for form in [&[][..], &["--html"], &["--markdown"], &["--latex"]] {
            with_audit(command, form).exits(0).says("without the flawed tasks").says("finds 1 flawed task");
        }
        with_audit(command, &["--csv"]).exits(0).says(",audit_findings\n").says(",flaky\n");
    }
    scratch.run(&["report", "jobs/study", "--audit", "jobs/study"]).exits(2).says("no audit");
    scratch.run(&["show", "jobs/study", "sound/oracle"]).exits(0).says("Tests' time");

    let regrade = ["regrade", "jobs/study", "--trial", "sound/oracle", "-k", "3", "--job-name", "thrice"];
    scratch.run(&regrade).exits(0).says("1.0000, 1.0000, 1.0000").says("differ for 0 of 1 trial");
    let score = scratch.run(&["report", "jobs/thrice", "--json"]).json()["arms"][0]["score"].take();
    assert_eq!(json!([score["graded"], score["passes"]]), json!([3, []]));

    // Forks are paired by checkpoint, and still have their tasks' flaws.
    let mut plan = scratch.json("jobs/study/plan.json");
    plan["derived"] = json!({"by": "fork", "job": "earlier", "point": "phase-1"});
    scratch.write("jobs/study/plan.json", plan.to_string());
    for trial in plan["trials"].as_array().unwrap() {
        let path = format!("jobs/study/{}/result.json", trial["name"].as_str().unwrap());
        let mut result = scratch.json(&path);
        result["lhtb_docker"]["parent"] = json!({"trial": trial["task"], "point": "phase-1"});
        scratch.write(path, result.to_string());
    }
    with_audit("compare", &[]).exits(0).says("These are forks");
    let of_forks = with_audit("compare", &["--json"]).json()["audit"]["comparisons"][0].take();
    assert_eq!(of_forks["noise"], contrast["noise"]);
    assert_eq!(of_forks["without_flawed"]["mean_difference"], 1.0);
}

#[test]
fn a_new_task_passes_within_twelve_gradings_and_a_second_audit_repeats_only_what_changed() {
    let scratch = Scratch::new();
    scratch.run(&["init", "tasks/new"]).exits(0);
    scratch.run(&["init", "tasks/new"]).exits(2).says("exists already");
    let images = Images::default();
    images.build(&scratch, &["-p", "tasks"]);
    let first = audit(&scratch, &[]).exits(0).json()["tasks"][0].take();
    assert_eq!(json!([first["solution_reward"], first["nop_reward"], first["findings"]]), json!([1.0, 0.0, []]));
    assert_eq!(first["experiments"].as_array().unwrap().len(), 10);
    let results_of_new = || Vec::from_iter(scratch.trials("new").iter().map(|it| scratch.read(it.join("result.json"))));
    let results = results_of_new();

    // No experiment follows tests that give no reward, but for the one without a network.
    scratch.task("other", "", SOLVE, "").write("tasks/other/tests/test.sh", "#!/bin/bash\necho '<img src=x>'\n");
    assert_eq!(kinds(&audit(&scratch, &[]).exits(1)), json!({"new": "", "other": "oracle-fails"}));
    let manifest = scratch.read("tasks/other/task.toml") + "[metadata.audit_waivers]\n";
    let with_waiver = |line: &str| scratch.write("tasks/other/task.toml", manifest.clone() + line);
    with_waiver("oracle-fails = ''");
    audit(&scratch, &[]).exits(2).says("other/task.toml").says("has no reason");
    with_waiver("Oracle_Fails = '<img src=x> is known'");
    let waived = audit(&scratch, &[]).exits(0).says("No task has changed").json();
    assert_eq!(waived["tasks"][1]["waived"][0]["waiver"], "<img src=x> is known");
    assert!(scratch.read("jobs/job/audit.html").contains("img src=x&#62; is known"));

    let site = Server::http_for_containers();
    scratch.write("tasks/other/tests/test.sh", format!("#!/bin/bash\ncurl -s http://{}/\n", site.address));
    assert_eq!(kinds(&audit(&scratch, &[]).exits(0))["other"], "needs-network");
    assert_eq!(results_of_new(), results);
    audit(&scratch, &["--quick"]).exits(2).says("other settings");
    scratch.assert_nothing_left();
}

#[test]
fn a_task_of_sforges_and_each_step_of_a_task_get_the_checks_that_apply() {
    let scratch = Scratch::new();
    let _images = climb(&scratch);
    scratch.edit_climb(|task| task["judge"]["eval_cmd"] = json!(r#"echo '{"score": 200}'"#));
    let manifest = format!("environment.docker_image = '{BASE_IMAGE}'\nsteps = [{{name = 'a'}}, {{name = 'b'}}]");
    scratch.write("steps/task.toml", manifest);
    for (step, check) in [("a", "[ -e a ]"), ("b", "[ $(< a)$(< b) = 11 ]")] {
        let test = format!("#!/bin/bash\n{check}; echo $((! $?)) > /logs/verifier/reward.txt\n");
        scratch
            .write(format!("steps/steps/{step}/instruction.md"), "Do it.")
            .write(format!("steps/steps/{step}/solution/solve.sh"), format!("#!/bin/bash\necho 1 > {step}\n"))
            .write(format!("steps/steps/{step}/tests/test.sh"), test);
    }
    let outcome = audit(&scratch, &["steps", "--only", "nop-passes,hollow-passes"]).exits(1);
    assert_eq!(kinds(&outcome), json!({"climb": "nop-passes", "steps": "hollow-passes"}));
    outcome.says("in the step a, with /app/a emptied").says("it has no solution");
    scratch.assert_nothing_left();
}

#[test]
fn an_audit_that_is_killed_goes_on_without_running_the_solution_again() {
    let scratch = Scratch::new();
    scratch.task("task", "", &format!("{GATE}; echo ran >> out"), "[ \"$(cat out)\" = ran ]");
    let mut runner = Background::start(&mut scratch.command(&[&AUDIT[..], &["--only", "hollow-passes"]].concat()));
    open_gate(&scratch.at_gate("task", &mut runner));
    let has_a_run = || scratch.read(scratch.trial("task").join("state.json")).contains("\"probe\"").then_some(());
    wait_for("an experiment", has_a_run);
    runner.signal(Signal::KILL);
    runner.wait();
    scratch.run(&["resume", "jobs/job"]).exits(0).says("1 with no finding");
    let runs = scratch.result("task")["lhtb_docker"]["steps"][0]["audit"]["runs"].take();
    let runs = Vec::from_iter(runs.as_array().unwrap().iter().map(|run| json!([run["probe"], run["reward"]])));
    assert_eq!(json!(runs), json!([["again", 1.0], ["emptied", 0.0], ["noise", 0.0]]));
    scratch.assert_nothing_left();
}
