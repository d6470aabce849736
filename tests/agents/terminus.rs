//! What is particular to Terminus-2: its shell, its conversation and its formats.

use serde_json::json;

use crate::six::assert_full_reward;
use crate::support::provider::Provider;
use crate::support::trial::{each, phases, wakes};
use crate::support::{BASE_IMAGE, Scratch, finish};

const TWO_PHASES: &str = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true";
/// The terminal's shell is the oldest `bash --login`, and the scripted commands descend from it.
const SHELL: &str = "grep -la login /proc/[0-9]*/cmdline | while read -r p; do [ \"$(tr '\\0' ' ' < $p)\" = 'bash --login ' ] \
                     && echo $p | cut -d/ -f3; done | head -1";

fn job(scratch: &Scratch, provider: &Provider, args: &[&str]) {
    let mut job = provider.serve(scratch.job(&[&["-a", "terminus-2"], args].concat()));
    finish(job.env("ANTHROPIC_BASE_URL", &provider.url)).exits(0);
}

#[test]
fn a_rejected_agent_goes_on_in_its_shell_with_the_images_path_and_on_request_in_its_conversation() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let notes_shell = |name: &str| format!("{SHELL} > /tmp/{name}; only-in-image > /tmp/found");
    let check = "[ -s /tmp/second ] && [ $(cat /tmp/first) = $(cat /tmp/second) ] && [ $(cat /tmp/found) = image ]";
    scratch.task("task", "", "", check).write("tasks/task/task.toml", format!("{TWO_PHASES}\nuser = '4321'"));
    scratch.instruct("task", &[("submit", &notes_shell("first")), ("submit", &notes_shell("second"))]);
    scratch.write("tasks/task/environment/only-in-image", "#!/bin/bash\necho image\n");
    scratch.write(
        "tasks/task/environment/Dockerfile",
        format!(
            "FROM {BASE_IMAGE}\nCOPY only-in-image /opt/venv/bin/\nENV PATH=/opt/venv/bin:$PATH\n\
             RUN echo 'export PATH=/usr/local/bin:/usr/bin' > /etc/profile"
        ),
    );
    let arm = |name: &str, model: &str, kwargs: &str| {
        format!("- {{name: terminus-2, model_name: {model}, kwargs: {{arm: {name}, {kwargs}}}}}\n")
    };
    let arms = [
        arm("new", "openai/new", "parser_name: xml"),
        arm("same", "anthropic/same", "continue_mode: same_conversation"),
        arm("responses", "openai/responses", "use_responses_api: true"),
    ];
    scratch.write("arms.yaml", format!("agents:\n{}", arms.concat()));
    let mut run = provider.serve(scratch.job(&["-c", "arms.yaml"]));
    finish(run.env("ANTHROPIC_BASE_URL", &provider.url)).exits(0);

    for (arm, path, conversations) in
        [("new", "/v1/chat/completions", 2), ("same", "/v1/messages", 1), ("responses", "/v1/responses", 2)]
    {
        let result = scratch.result_of_arm("task", arm);
        assert_full_reward(arm, &result);
        let threads = each(&wakes(&result), "/thread_id");
        assert_eq!(threads[0] == threads[1], conversations == 1, "{arm}");
        let requests = Vec::from_iter(provider.requests().into_iter().filter(|it| it["body"]["model"] == arm));
        assert!(requests.iter().all(|request| request["path"] == path), "{arm}");
        if let Some(messages) = requests.last().unwrap()["body"]["messages"].as_array() {
            let holding =
                |text: &str| messages.iter().filter(|it| it["role"] == "user" && it.to_string().contains(text)).count();
            let first_has_notice = messages[0].to_string().contains("Continuation 1");
            assert_eq!(
                (holding("Do this."), holding("Continuation 1"), first_has_notice),
                (1, 1, conversations == 2),
                "{arm}"
            );
        }
    }
}

#[test]
fn a_dead_shell_ends_the_wake_by_name_and_the_next_phase_has_a_new_one() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", TWO_PHASES, "", "[ -e done ]");
    let end_shell = "[ -e ended ] && touch done && exit; touch ended; tmux kill-server; sleep 5";
    scratch.instruct("task", &[("submit", end_shell), ("submit", "touch done")]);
    job(&scratch, &provider, &["-m", "openai/test-model"]);
    scratch.assert_reward("task", 1.0);
    assert_eq!(each(&phases(&scratch.result("task")), "/end/cause"), json!(["shell_ended", "exited"]));
}

#[test]
fn each_wake_saves_only_what_it_adds_to_the_conversation() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    scratch.task("task", TWO_PHASES, "", "[ $(wc -l < log) = 3 ]").instruct("task", &[("submit", "echo >> log"); 3]);
    job(&scratch, &provider, &["-m", "openai/test-model", "--ak", "continue_mode=same_conversation"]);
    scratch.assert_reward("task", 1.0);
    let requests = each(&provider.requests(), "/body/messages");
    let conversations = Vec::from_iter(requests.as_array().unwrap().iter().filter_map(|it| it.as_array()));
    assert!(conversations.windows(2).all(|pair| pair[1].starts_with(pair[0])));
    let events = |wake| scratch.read(scratch.trial("task").join(format!("agent/wakes/000{wake}/events.jsonl")));
    let saved: usize = (1..=3).map(|wake| events(wake).matches(r#""add":"#).count()).sum();
    assert_eq!(saved, conversations.last().unwrap().len() + 1);
}

#[test]
fn an_outage_that_outlasts_its_retries_costs_no_turn_of_its_conversation() {
    let scratch = Scratch::new();
    let provider = Provider::start("faults: [{play: answer}, {play: server-error, times: 9}]");
    scratch.task("task", TWO_PHASES, "", "[ $(wc -l < log) = 1 ]").instruct("task", &[("submit", "echo >> log")]);
    // Harbor's own nine tries are left, without the three of the SDK's for each.
    job(
        &scratch,
        &provider,
        &["-m", "openai/test-model", "--ak", "max_turns=30", "--ak", r#"llm_kwargs={"max_retries":0}"#],
    );
    scratch.assert_reward("task", 1.0);
    assert_eq!(each(&wakes(&scratch.result("task")), "/outcome")[0], "failed");
    let bodies = Vec::from_iter(provider.requests().into_iter().map(|request| request["body"].clone()));
    assert_eq!(bodies[10]["messages"].as_array().map(Vec::len), Some(3));
    assert_eq!(bodies[10], bodies[1]);
}

#[test]
fn a_wrong_option_is_refused_before_any_trial() {
    let scratch = Scratch::new();
    scratch.task("task", "", "", "true");
    let run = |args: &[&str]| finish(&mut scratch.job(&[&["--scripted-model", "-m", "openai/m"], args].concat()));
    run(&["-a", "terminus-2", "--ak", "max_trns=5"]).exits(2).says("Unknown option 'max_trns'");
    run(&["-a", "mini-swe-agent", "--ak", "continue_mode=same_conversation"]).exits(2).says("cannot go on");
    assert_eq!(scratch.trials("task"), Vec::<std::path::PathBuf>::new());
}
