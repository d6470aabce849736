//! The container is the task's: the agent and the tests see what a plain `docker exec` shows.

use serde_json::json;

use crate::support::provider::{PLAIN, Provider};
use crate::support::trial::{each, phases};
use crate::support::{BASE_IMAGE, Scratch, finish};

const CONTINUES: &str = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true";

fn with_image(scratch: &Scratch, toml: &str, instructions: &str) {
    scratch
        .write("tasks/task/task.toml", toml)
        .write("tasks/task/environment/Dockerfile", format!("FROM {BASE_IMAGE}\n{instructions}"));
}

#[test]
fn every_mode_keeps_the_images_path_programs_proxies_and_start_up_files() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let look = "{ command -v python python3 node rg; path=${PATH#/lhtb/codex-home/shims:}; echo ${path%%:/opt/lhtb*} $http_proxy ${NO_PROXY-unset} \
                ${no_proxy-unset} ${FROM_BASH_ENV-unset} ${FROM_PROFILE-unset}; }";
    let wanted =
        "/own/python /own/python3 /own/node /own/rg /own:/usr/bin:/bin http://127.0.0.1:9 inner unset yes unset";
    let check = format!("[ \"$(echo $(cat seen))\" = '{wanted}' -a \"$(echo $({look}))\" = '{wanted}' ]");
    scratch.task("task", "", &format!("{look} > seen"), &check);
    let image = "RUN mkdir /own && for name in python python3 node rg; do ln -s /bin/false /own/$name; done \\\n\
                 && echo 'export FROM_BASH_ENV=yes' > /own/env && echo 'export FROM_PROFILE=yes PATH=/bin' > /etc/profile\n\
                 ENV PATH=/own:/usr/bin:/bin BASH_ENV=/own/env http_proxy=http://127.0.0.1:9 NO_PROXY=inner";
    with_image(&scratch, "[agent]\ntimeout_sec = 3000", image);
    let arms = ["plain", "native-goal", "heartbeat", "loopx-goal", "turn, validation_command: ['true']"];
    let arms = arms.map(|mode| format!("execution_mode: {mode}"));
    finish(&mut provider.job_of_arms(&scratch, &arms.each_ref().map(String::as_str), &["-n", "2"])).exits(0);
    for trial in scratch.trials("task") {
        let result = scratch.json(trial.join("result.json"));
        let log = scratch.read(trial.join("verifier/test-stdout.txt"));
        assert_eq!(result["verifier_result"]["rewards"]["reward"], 1.0, "{}: {log}", result["lhtb_docker"]["arm"]);
    }
}

#[test]
fn the_tests_find_what_the_image_keeps_in_their_folder_and_nothing_that_the_agent_put_there() {
    let scratch = Scratch::new();
    let forge = "echo forged > /tests/data/expected; touch /tests/conftest.py";
    scratch.task("task", "", forge, "[ $(cat /tests/data/expected) = baked -a ! -e /tests/conftest.py ]");
    with_image(&scratch, "", "RUN mkdir -p /tests/data && echo baked > /tests/data/expected");
    finish(&mut scratch.job(&[])).exits(0);
    scratch.assert_reward("task", 1.0);
}

#[test]
fn an_interim_grading_removes_the_tests_temporary_files_and_not_a_daemons() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let check = "{ [ -e /tmp/saved ] || { touch /tmp/secret; echo > /pipe; until [ -e /tmp/saved ]; do sleep 0.1; done; }; }\n\
                 [ -e kept -a ! -e leaked ]";
    scratch.task("task", "", "", check);
    let look = "[ -e /tmp/saved ] && touch kept; [ -e /tmp/secret ] && touch leaked; true";
    scratch.instruct("task", &[("submit", "true"), ("submit", look)]);
    let daemon = r#"ENTRYPOINT ["bash", "-c", "mkfifo /pipe; (read < /pipe; touch /tmp/saved; sleep 3000) & exec \"$@\"", "--"]"#;
    with_image(&scratch, CONTINUES, daemon);
    finish(&mut provider.job(&scratch, &[&PLAIN[..], &["--max-trial-tokens", "1000"]].concat())).exits(0);
    assert_eq!(each(&phases(&scratch.result("task")), "/grading/reward"), json!([0.0, 1.0]));
}

#[test]
fn a_separate_verifier_gets_artifacts_with_their_modes_times_links_and_empty_folders() {
    let scratch = Scratch::new();
    let toml = "artifacts = ['out', 'gone', 'gone/inner.txt']\n[verifier]\nenvironment_mode = 'separate'";
    let work = "mkdir -p out/empty; cd out; touch -d @1000000 tool private; chmod 755 tool; chmod 600 private; ln -s tool link";
    let check = "[ \"$(echo $(stat -c '%a %Y' out/tool out/private))\" = '755 1000000 600 1000000' ] && \
                 [ $(readlink out/link) = tool -a -d out/empty ]";
    scratch.task("task", toml, work, check);
    finish(&mut scratch.job(&[])).exits(0);
    scratch.assert_reward("task", 1.0);
    let manifest = scratch.json(scratch.trial("task").join("artifacts/manifest.json"));
    assert_eq!(each(manifest.as_array().unwrap(), "/status"), json!(["ok", "ok", "failed", "skipped"]));
}

#[test]
fn a_log_that_is_cut_keeps_its_end_and_says_so() {
    let scratch = Scratch::new();
    scratch.task("task", "", "echo first; yes filler | head -c 100M; echo last", "true");
    finish(&mut scratch.job(&[])).exits(0);
    let log = scratch.read(scratch.trial("task").join("agent/oracle.txt"));
    assert!(log.starts_with("first\n") && log.ends_with("last\n") && log.contains("[lhtb-docker cut "));
}

/// The engine's runtime raises the soft limit of about one exec in twenty, when the machine is busy.
#[test]
fn every_command_gets_the_limits_of_the_compose_file() {
    let scratch = Scratch::new();
    let hooks = "[[verifier.collect]]\ncommand = 'echo $(ulimit -Sn) $(ulimit -Hn) >> limits'\n".repeat(60);
    scratch.task("task", &hooks, "true", "[ \"$(sort -u limits)\" = '1000 5000' ]");
    let compose = "services: {main: {ulimits: {nofile: {soft: 1000, hard: 5000}}}}";
    scratch.write("tasks/task/environment/docker-compose.yaml", compose);
    finish(&mut scratch.job(&["-k", "4"])).exits(0);
    for trial in scratch.trials("task") {
        assert_eq!(scratch.read(trial.join("verifier/reward.txt")), "1\n");
    }
}
