//! Jobs on named datasets, and the keys of Harbor's job files that go with them.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::hub::Hub;
use crate::support::trial::{GATE, exception, open_gate};
use crate::support::{Background, Scratch, finish};

#[test]
fn a_job_keeps_its_version_when_the_tag_moves_and_resumes_without_the_hub_or_the_cache() {
    let scratch = Scratch::new();
    scratch.task("peak__01", "[environment]\nnetwork = false", "", "true").task("peak__02", "", "", "true");
    scratch.write("tasks/peak__01/environment/work.sh", GATE).write("tasks/peak__02/environment/work.sh", "true");
    // The base image is built from the usual cache.
    scratch.run(&["images", "build", "-p", "tasks"]).exits(0);
    let hub = Hub::start();
    let digests = hub.publish("org/set", &scratch.path("tasks"));
    let words = r#"run -d org/set -a command --ak command=["bash","work.sh"] --scripted-model -n 1 --job-name job -y"#;
    let run = Vec::from_iter(words.split(' '));
    let mut runner = Background::start(&mut hub.serve(&scratch, scratch.command(&run)));
    let container = scratch.at_gate("peak__01", &mut runner);
    runner.signal(Signal::KILL);
    runner.wait();

    hub.publish("org/set", &scratch.task("peak__02", "", "true", "false").path("tasks"));
    hub.state().is_gone = true;
    std::fs::remove_dir_all(scratch.path("cache/lhtb-docker/tasks")).unwrap();
    open_gate(&container);
    finish(&mut hub.serve(&scratch, scratch.command(&["resume", "jobs/job"]))).exits(0);
    hub.state().is_gone = false;
    finish(&mut hub.serve(&scratch, scratch.command(&run))).exits(0);
    for (task, digest) in &digests {
        scratch.assert_reward(task, 1.0);
        let wanted = json!({"name": format!("org/{task}"), "ref": format!("sha256:{digest}"), "source": "org/set"});
        assert_eq!(scratch.result(task)["config"]["task"], wanted);
        scratch.run(&["show", "jobs/job", task]).exits(0).says(task);
    }
    let [offline, online] = ["peak__01", "peak__02"].map(|task| scratch.result(task)["lhtb_docker"]["fence"].take());
    assert_ne!(offline, online);
}

#[test]
fn skills_a_pool_the_filters_of_retry_and_the_metrics_do_what_they_say() {
    let scratch = Scratch::new();
    let has_skill = "[ \"$(cat /runtime/skills/tidy/SKILL.md)\" = Tidy. ]";
    scratch
        .task("skilled", "", "sleep 2", has_skill)
        .task("fails", "", "sleep 2", "false")
        .task("breaks", "", "true", "exit 3");
    let job = "agents: [{name: oracle, skills: [skills], n_concurrent: 1}]\nn_concurrent_trials: 3\n\
               retry: {max_retries: 1, include_exceptions: [RewardFileNotFoundError], exclude_exceptions: []}\n\
               metrics: [{type: sum}, {type: min}, {type: max}]";
    scratch.write("job.yaml", job).write("skills/tidy/SKILL.md", "Tidy.");
    finish(&mut scratch.job(&["-c", "job.yaml"])).exits(1);
    scratch.assert_reward("skilled", 1.0);
    let broken = scratch.result("breaks");
    assert_eq!(
        (exception(&broken), &broken["lhtb_docker"]["earlier_attempts"][0]["retried"]),
        ("RewardFileNotFoundError", &json!(true))
    );
    let metrics = scratch.json("jobs/job/result.json")["stats"]["evals"]["oracle__tasks"]["metrics"].take();
    assert_eq!(metrics, json!([{"sum": 1.0}, {"min": 0.0}, {"max": 1.0}]));
    let time =
        |result: &Value, key: &str| result[key].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    assert!(time(&scratch.result("fails"), "finished_at") <= time(&scratch.result("skilled"), "started_at"));
}
