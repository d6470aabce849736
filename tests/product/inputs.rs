//! Tasks, job files, variables and flags, seen through `--print-config`.

use serde_json::{Value, json};

use crate::support::{BASE_IMAGE, Outcome, Scratch, finish};

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    for name in ["2048", "café", "other"] {
        scratch.task(name, "", "true", "true");
    }
    scratch
}

/// `flags` are split at spaces.
fn print_config(scratch: &Scratch, flags: &str) -> Outcome {
    let fixed = ["run", "--print-config", "--job-name", "job"];
    scratch.run(&Vec::from_iter(fixed.into_iter().chain(flags.split_whitespace())))
}

#[test]
fn every_flag_reaches_its_setting() {
    let scratch = scratch();
    scratch.write("note.md", "From a file").write("extra.yaml", "services: {}");
    scratch.write("job.yaml", "lhtb_docker: {prices: {m: {input: 1, cached_input: 1, output: 1}}}");
    let path = |name| scratch.path(name).canonicalize().unwrap();
    let rows: Vec<(&str, &str, Value)> = vec![
        ("-p tasks -i * -x café -l 1", "/datasets/0/task_names", json!(["2048"])),
        ("-o tasks", "/jobs_dir", json!(path("tasks"))),
        ("-k 2", "/n_attempts", json!(2)),
        ("-n 3", "/n_concurrent_trials", json!(3)),
        ("-r 4", "/retry/max_retries", json!(4)),
        ("-a codex -m p/m", "/agents/0/model_name", json!("p/m")),
        ("--effort high", "/agents/0/kwargs/reasoning_effort", json!("high")),
        ("--ak execution_mode=turn", "/agents/0/kwargs/arm", json!("turn")),
        (r#"--ak validation_command=["a","b"]"#, "/agents/0/kwargs/validation_command", json!(["a", "b"])),
        ("--ae A=b=c --ae MY_TOKEN=hush", "/agents/0/env", json!({"A": "b=c", "MY_TOKEN": "****"})),
        ("--agent-timeout-sec 90", "/agents/0/override_timeout_sec", json!(90.0)),
        (
            "--extra-instruction Hi --extra-instruction-path note.md",
            "/extra_instructions",
            json!(["From a file", "Hi"]),
        ),
        ("--timeout-multiplier 1.1", "/timeout_multiplier", json!(1.1)),
        ("--agent-timeout-multiplier 1.2", "/agent_timeout_multiplier", json!(1.2)),
        ("--verifier-timeout-multiplier 1.3", "/verifier_timeout_multiplier", json!(1.3)),
        ("--agent-setup-timeout-multiplier 1.4", "/agent_setup_timeout_multiplier", json!(1.4)),
        ("--environment-build-timeout-multiplier 1.5", "/environment_build_timeout_multiplier", json!(1.5)),
        ("--force-build", "/environment/force_build", json!(true)),
        ("--override-cpus 0.5", "/environment/override_cpus", json!(0.5)),
        ("--override-memory-mb 64", "/environment/override_memory_mb", json!(64)),
        ("--override-gpus 1", "/environment/override_gpus", json!(1)),
        ("--cpus ignore", "/environment/cpu_enforcement_policy", json!("ignore")),
        ("--memory ignore", "/environment/memory_enforcement_policy", json!("ignore")),
        (
            r#"--mounts [{"type":"bind","source":"tasks","target":"/t"}]"#,
            "/environment/mounts/0/source",
            json!(path("tasks")),
        ),
        ("--extra-docker-compose extra.yaml", "/environment/extra_docker_compose", json!([path("extra.yaml")])),
        ("--ve V=1", "/verifier/env/V", json!("1")),
        ("--disable-verification", "/verifier/disable", json!(true)),
        ("--artifact out.txt", "/artifacts/0/source", json!("out.txt")),
        ("--scripted-model", "/lhtb_docker/scripted_model", json!(true)),
        ("--keep-services", "/lhtb_docker/services", json!("run")),
        ("--allow-host-access", "/lhtb_docker/allow_host_access", json!(true)),
        (
            "--max-trial-tokens 1e6 --max-trial-usd 5",
            "/lhtb_docker/trial_caps",
            json!({"tokens": 1_000_000, "usd": 5.0}),
        ),
        ("--max-job-tokens 7 --max-job-usd 8", "/lhtb_docker/job_caps", json!({"tokens": 7, "usd": 8.0})),
        ("--admit-cpus 6", "/lhtb_docker/admit_cpus", json!(6.0)),
        ("--admit-memory-mb 512", "/lhtb_docker/admit_memory_mb", json!(512)),
    ];
    let flags = Vec::from_iter(rows.iter().map(|(flags, ..)| *flags)).join(" ");
    let outcome = print_config(&scratch, &format!("-c job.yaml -e docker --no-delete -q -y {flags}")).exits(0);
    let config = outcome.json();
    for (flags, pointer, expected) in &rows {
        assert_eq!(config.pointer(pointer), Some(expected), "{flags}");
    }
    assert_eq!(outcome.stderr, "");
}

#[test]
fn files_saved_on_windows_mean_the_same() {
    let scratch = scratch();
    let job = "n_attempts: 2\nagents:\n  - name: codex\n    override_timeout_sec: 5400\n\
               extra_instructions:\n  - |\n    Déjà vu\ndatasets:\n  - path: upstream/tasks\n    task_names: ['2048', café]\n";
    scratch.write("job.yaml", job).write(".env", "LHTB_ROOT=.\nMODEL_NAME=p/m\nCONCURRENCY=7\n");
    let clean = print_config(&scratch, "-c job.yaml").exits(0).json();
    assert_eq!((&clean["n_concurrent_trials"], &clean["datasets"][0]["task_names"][1]), (&json!(7), &json!("café")));

    scratch.write("job.yaml", job.replace("5400", "5_400.0").replace("'2048'", "2048").replace(": 2\n", ": \"2\"\n"));
    scratch.write(".env", "export LHTB_ROOT='.'\nMODEL_NAME = \"p/m\" # ours\nCONCURRENCY=07\n");
    for name in ["job.yaml", ".env", "tasks/2048/task.toml"] {
        scratch.write(name, format!("\u{feff}{}", scratch.read(name).replace('\n', "\r\n")));
    }
    assert_eq!(print_config(&scratch, "-c job.yaml").exits(0).json(), clean);
}

#[test]
fn bad_input_exits_2_and_names_its_cause() {
    let scratch = scratch();
    let aliases = (1..10).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    scratch.write("aliases.yaml", format!("a0: &a0 [x]\n{}", String::from_iter(aliases)));
    scratch.write("large.yaml", "# padding\n".repeat(2_000_000)).write("latin.yaml", b"job_name: caf\xe9");
    scratch.write("twice.yaml", "n_attempts: 1\nn_attempts: 2").write("lower.env", "concurrency=2");
    scratch.write("tab.yaml", "retry:\n\tmax_retries: 1").write("pasted.yaml", "n_attempts:\u{a0}1\njob_name: a");
    for (flags, expected) in [
        ("-c tab.yaml", "not tabs"),
        ("-c pasted.yaml", "line 1 has a no-break space"),
        ("-c aliases.yaml", "aliases.yaml"),
        ("-c large.yaml", "larger than the limit"),
        ("-c latin.yaml", "not UTF-8"),
        ("-c twice.yaml", "n_attempts"),
        ("-c absent.yaml", "absent.yaml"),
        ("--env-file lower.env", "did you mean CONCURRENCY"),
        ("-n 0", "--n-concurrent is not valid"),
        ("-i othre", "did you mean `other`"),
        ("-x *", "leave no task"),
        ("-m p/m", "pass -a codex"),
        ("-a codex -m p/m --ak mode=plain", "`--ak mode` is not an option"),
        ("-p absent", "absent"),
    ] {
        print_config(&scratch, &format!("-p tasks {flags}")).exits(2).says(expected);
    }
}

#[test]
fn a_dataset_is_refused_with_all_its_invalid_tasks_unless_they_are_left_out() {
    let scratch = scratch();
    scratch.task("bad-key", "[environment]\nallow_internett = false", "true", "true");
    scratch.task("bad-script", "", "true", "true").write("tasks/bad-script/tests/test.sh", "#!/bin/sh\r\n");
    scratch.task("newer", "[agent]\nfavourite_colour = 'red'", "true", "true");
    print_config(&scratch, "-p tasks").exits(2).says("allow_internett").says("CRLF");
    print_config(&scratch, "-p tasks -x bad-*").exits(0).says("`agent.favourite_colour` is not a known key");
}

#[test]
fn render_takes_any_agent_and_follows_the_network_of_the_agents_phase() {
    let scratch = Scratch::new();
    scratch.task("offline", "[environment]\nallow_internet = false", "true", "true");
    scratch.task("opened", "[agent]\nnetwork_mode = 'public'\n[environment]\nallow_internet = false", "true", "true");
    let networks = |task: &str, agent: &str| {
        let rendered = scratch.run(&["render", task, "-a", agent]).exits(0).stdout;
        let project: serde_json::Value = serde_yaml::from_str(&rendered).unwrap();
        Vec::from_iter(project["networks"].as_object().into_iter().flat_map(|networks| networks.keys().cloned()))
    };
    for agent in ["codex", "terminus-2", "command", "my.agent:Mine"] {
        assert_eq!(networks("tasks/offline", agent), ["modelonly"], "{agent}");
    }
    assert!(networks("tasks/offline", "oracle").is_empty());
    assert_eq!(networks("tasks/opened", "oracle"), ["default"]);
    scratch.run(&["render", "tasks/offline", "-a", "nobody"]).exits(2).says("--agent");
}

#[test]
fn a_switch_for_the_network_the_time_or_the_grading_is_obeyed_or_refused() {
    let scratch = scratch();
    for table in ["", "[agent]", "[verifier]", "[environment]"] {
        for (key, status) in [("allow_network", 2), ("time_limit", 2), ("reward_mode", 2), ("colour", 0)] {
            scratch.task("other", &format!("{table}\n{key} = false"), "true", "true");
            print_config(&scratch, "-p tasks").exits(status).says(key);
        }
    }
    scratch.task("other", "[metadata]\ntime_limit = 1", "true", "true");
    let with = |variables: &str| {
        scratch.write(".env", variables.replace(' ', "\n"));
        print_config(&scratch, "-p tasks")
    };
    with("HB_NETWORK_MODE=none").exits(2).says("HB_NETWORK_MODE");
    with("HB_PROCESS_REWARD_INTERVAL_SEC=60").exits(2).says("HB_PROCESS_REWARD=1");
    with("HB_COLOUR=red").exits(0);
    let variables = "HB_PROCESS_REWARD=1 HB_PROCESS_REWARD_INTERVAL_SEC=60 HB_PROCESS_REWARD_ACTIVE_BUDGET_SEC=600";
    let config = with(&format!("{variables} HB_CONTINUE_MODE=same_conversation")).exits(0).json();
    assert_eq!(config["lhtb_docker"]["grading_interval_sec"], 60.0);
    scratch.write("job.yaml", "lhtb_docker: {timed_gradings: true, grading_interval_sec: 60, active_budget_sec: 600}");
    scratch.write(".env", "");
    assert_eq!(print_config(&scratch, "-p tasks -c job.yaml").exits(0).json(), config);
}

#[test]
fn a_fault_in_a_task_of_sforges_names_its_own_file_and_key() {
    let scratch = Scratch::new();
    let _images = crate::support::sforge::climb(&scratch);
    let sound = scratch.json("tasks/climb.json");
    let config = print_config(&scratch, "-p tasks -a codex -m p/m --ak feedback=blind --max-submissions 3").exits(0);
    scratch.write("job.json", &config.stdout);
    assert_eq!(print_config(&scratch, "-c job.json").exits(0).json(), config.json());
    for (pointer, value, wanted) in [
        ("/judge/parser", json!("junit"), "`judge.parser` must be one of"),
        ("/judge/rescale", json!({"kind": "log_max", "baseline": 1}), "`judge.rescale` needs the key `expert`"),
        ("/submit_paths", json!(["../up"]), "a path within `cwd`"),
        ("/task_id", json!("../up"), "`task_id`"),
        ("/base_image", json!("other"), "which `base_images` of BENCHMARK.yaml lacks"),
        ("/work", json!({"agent_query": "", "image_tag": "v1", "setup_cmds": []}), "`work.image_tag` is not"),
        ("/platform", json!("linux/arm64"), "DOCKER_DEFAULT_PLATFORM"),
    ] {
        let mut task = sound.clone();
        *task.pointer_mut(pointer).unwrap() = value;
        scratch.write("tasks/climb.json", task.to_string());
        print_config(&scratch, "-p tasks/climb.json").exits(2).says("tasks/climb.json").says(wanted);
    }
    scratch.task("other", "", "true", "true");
    print_config(&scratch, "-p tasks/other -a codex -m p/m --ak feedback=blind")
        .exits(2)
        .says("need a task with a judge");
}

#[test]
fn a_bind_that_gives_the_agent_the_answers_or_earlier_work_needs_leave_and_its_look_alikes_do_not() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true").write("tasks/task/environment/data/input", "1");
    let with_bind = |service: &str, bind: &str, flags: &[&str]| {
        let services = json!({service: {"image": BASE_IMAGE, "volumes": [bind]}});
        scratch.write("tasks/task/environment/docker-compose.yaml", json!({"services": services}).to_string());
        finish(&mut scratch.job(flags))
    };
    for bind in
        ["./data:/data", "./data/input:/input:rw", "..:/task:ro", "../tests:/t:ro", "../solution/solve.sh:/s:ro"]
    {
        with_bind("main", bind, &[]).exits(2).says("the task task").says("--allow-host-access");
        with_bind("main", bind, &["--dry-run"]).exits(2).says("services.main.volumes");
        with_bind("main", bind, &["--dry-run", "--allow-host-access"]).exits(0);
        with_bind("side", bind, &["--dry-run"]).exits(0);
    }
    with_bind("main", "./data:/data:ro", &["--dry-run"]).exits(0);
    assert!(!scratch.path("jobs").exists());
}
