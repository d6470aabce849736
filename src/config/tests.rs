//! Tests of the order of settings, and of what follows from them.

use std::path::Path;

use super::*;
use crate::agent::codex::CodexOptions;
use crate::error::Result;
use crate::syntax::Vars;

const CODEX: &str = "agents: [{name: codex, model_name: p/m}]\n";

/// A checkout with the tasks of the built-in job, of which the first has `manifest` appended to its own.
struct Checkout(tempfile::TempDir);

impl Checkout {
    fn new(manifest: &str) -> Self {
        let checkout = Self(tempfile::tempdir().unwrap());
        for (index, name) in Edition::built_in()[1].task_names.iter().enumerate() {
            let separate = name.starts_with("langchain") || name.starts_with("nbody");
            let text = format!(
                "environment.docker_image = 'base'\nenvironment.allow_internet = {}\nverifier.environment_mode = '{}'\n{}",
                index >= 22,
                if separate { "separate" } else { "shared" },
                if index == 0 { manifest } else { "" },
            );
            checkout.write(&format!("tasks/{name}/task.toml"), &text);
            for file in ["instruction.md", "tests/test.sh", "solution/solve.sh"] {
                checkout.write(&format!("tasks/{name}/{file}"), "text\n");
            }
        }
        checkout
    }

    fn write(&self, name: &str, text: &str) -> std::path::PathBuf {
        let path = self.0.path().join(name);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(&path, text).unwrap();
        path
    }

    fn load(&self, entry: Preset, flags: Overrides, env: &[(&str, &str)]) -> Result<Loaded> {
        let mut env = vars(env);
        env.insert(var::LHTB_ROOT.into(), self.0.path().to_str().unwrap().into());
        let host = Host::read(env, flags.env_file.as_deref(), &settings::variables())?;
        load(&flags, entry, host.clone(), &crate::dataset::Downloader::new(&host, &|_| {}))
    }

    /// The first task, with a job file.
    fn run(&self, job: &str, flags: Overrides, env: &[(&str, &str)]) -> Result<Loaded> {
        let job_files = vec![self.write("job.yaml", job)];
        let paths = vec![self.0.path().join("tasks/2048")];
        self.load(Preset::Run, Overrides { job_files, paths, ..flags }, env)
    }
}

fn vars(pairs: &[(&str, &str)]) -> Vars {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, expected: &str) {
    let Err(error) = outcome else { panic!("accepted, but expected: {expected}") };
    let message = format!("{error} {}", error.hint.as_deref().unwrap_or_default());
    assert!(error.kind == crate::error::Kind::Input && message.contains(expected), "{message}\nlacks: {expected}");
}

fn names(loaded: &Loaded) -> Vec<&str> {
    loaded.experiment.arms.iter().map(|arm| arm.name.as_str()).collect()
}

#[test]
fn the_built_in_job_is_lhtbs_heartbeat_run() {
    let checkout = Checkout::new("");
    let loaded = checkout.load(Preset::Full, Overrides::default(), &[]).unwrap();
    let arm = &loaded.experiment.arms[0];
    assert_eq!((loaded.tasks.len(), loaded.schedule.concurrency, &loaded.warnings), (46, 4, &vec![]));
    assert_eq!(
        arm.agent.downcast(),
        Some(&CodexOptions { reasoning_effort: Some("max".into()), ..CodexOptions::default() })
    );
    assert_eq!(loaded.experiment.agent_timeout(arm, &loaded.tasks[0].steps[0]).unwrap().as_secs(), 5400);
    loaded.check_shape().unwrap();

    checkout.write("tasks/2048/task.toml", "[verifier.environment]");
    let smoke = checkout.load(Preset::Smoke(None), Overrides::default(), &[]).unwrap();
    assert_eq!(smoke.tasks.len(), 1);
    let error = smoke.check_shape().unwrap_err().to_string();
    assert!(error.contains("expected 22 offline tasks, found 21") && error.contains("them in [\"2048\""), "{error}");
}

#[test]
fn lhtb_root_may_be_a_wrapper() {
    let checkout = Checkout::new("");
    let root = checkout.0.path();
    fs_err::create_dir(root.join("upstream")).unwrap();
    fs_err::rename(root.join("tasks"), root.join("upstream/tasks")).unwrap();
    let smoke = |task: &str| checkout.load(Preset::Smoke(Some(task.into())), Overrides::default(), &[]);
    assert_eq!(smoke("sokoban").unwrap().tasks[0].dir, root.join("upstream/tasks/sokoban"));
    assert_refused(smoke("sokobann"), "did you mean `sokoban`");
    fs_err::remove_dir_all(root.join("upstream/tasks/2048")).unwrap();
    assert_refused(checkout.load(Preset::Full, Overrides::default(), &[]), "no task matches `2048`");
}

#[test]
fn the_example_variables_are_all_the_settings_and_change_nothing() {
    let example = include_str!("../../configs/env.example");
    let checkout = Checkout::new("");
    let enabled: Vec<_> = example.lines().map(|line| line.trim_start_matches('#')).collect();
    let enabled: Vec<_> = enabled.into_iter().filter(|line| !line.starts_with(' ')).collect();
    for name in settings::variables().iter().filter(|name| ![var::RUNNER_RESTARTS, var::CODEX_WIRE_API].contains(name))
    {
        assert!(enabled.iter().any(|line| line.starts_with(&format!("{name}="))), "{name}");
    }
    let env_file = Some(checkout.write("env", &enabled.join("\n")));
    let with = checkout.load(Preset::Full, Overrides { env_file, ..Overrides::default() }, &[]).unwrap();
    let without = checkout.load(Preset::Full, Overrides::default(), &[]).unwrap();
    assert_eq!(with.experiment, without.experiment);
    assert_eq!(with.schedule, Schedule { fits_machine: false, ..without.schedule });
}

#[test]
fn flags_beat_the_environment_which_beats_the_env_file_which_beats_the_job_file() {
    let checkout = Checkout::new("");
    let concurrency = |flags: &Overrides, env: &[_]| {
        checkout.run("n_concurrent_trials: 5", flags.clone(), env).unwrap().schedule.concurrency
    };
    let mut flags = Overrides::default();
    assert_eq!(concurrency(&flags, &[]), 5);
    flags.env_file = Some(checkout.write("env", "CONCURRENCY=6"));
    assert_eq!((concurrency(&flags, &[]), concurrency(&flags, &[("CONCURRENCY", "7")])), (6, 7));
    flags.job.push(Override::new("-n", "n_concurrent_trials", "8"));
    assert_eq!(concurrency(&flags, &[("CONCURRENCY", "7")]), 8);
}

#[test]
fn an_override_may_not_erase_a_difference_between_arms() {
    let checkout = Checkout::new("");
    let job_files = vec![checkout.write("five.yaml", include_str!("../../configs/five-arms.yaml"))];
    let load =
        |env: &[_]| checkout.load(Preset::Full, Overrides { job_files: job_files.clone(), ..Default::default() }, env);
    let loaded = load(&[("REASONING_EFFORT", "low")]).unwrap();
    assert_eq!(names(&loaded), ["plain", "native-goal", "heartbeat", "turn", "loopx-goal"]);
    assert!(loaded.experiment.arms.iter().all(|arm| arm.agent.kwargs()["reasoning_effort"] == "low"));
    assert_refused(load(&[("LOOPX_EXECUTION_MODE", "plain")]), "LOOPX_EXECUTION_MODE would override");
    for (second, variable) in [
        ("model_name: b", "MODEL_NAME"),
        ("model_name: a, override_timeout_sec: 9", "AGENT_TIMEOUT_SEC"),
        ("model_name: a, kwargs: {replan_after_todos: 2}", "LOOPX_REPLAN_AFTER_TURNS"),
    ] {
        let job = format!("agents: [{{name: codex, model_name: a}}, {{name: codex, {second}}}]");
        assert_refused(checkout.run(&job, Overrides::default(), &[(variable, "3")]), "the job's arms differ");
    }
}

#[test]
fn arms_without_names_are_named_by_what_sets_them_apart() {
    let checkout = Checkout::new("");
    let job = "agents: [{name: codex}, {name: codex, kwargs: {iteration_context: resume-if-available}}, {}, {}]";
    let flags = Overrides { models: vec!["p/a".into(), "p/b".into()], ..Overrides::default() };
    let expected =
        ["heartbeat-a-fresh", "heartbeat-b-fresh", "heartbeat-a-resume", "heartbeat-b-resume", "oracle", "oracle-2"];
    assert_eq!(names(&checkout.run(job, flags, &[]).unwrap()), expected);
}

#[test]
fn an_option_that_format_1_lacks_is_stored_only_when_it_is_used() {
    let checkout = Checkout::new("");
    let stored = |kwargs: &str| {
        let job = format!("agents: [{{name: codex, model_name: m, kwargs: {{{kwargs}}}}}]");
        let arm = checkout.run(&job, Overrides::default(), &[]).unwrap().experiment.arms.remove(0);
        let stored = serde_json::to_value(&arm).unwrap();
        assert_eq!(serde_json::from_value::<Arm>(stored.clone()).unwrap(), arm);
        stored["agent"].to_string()
    };
    let unused = stored("turn_envelope: false, execution_observation: off, native_goal_continue: false");
    for (mode, key, value) in [
        ("heartbeat", "stride_strategy", r#""evidence_conditioned_v1""#),
        ("heartbeat", "planning_horizon_goal", "false"),
        ("heartbeat", "turn_envelope", "true"),
        ("heartbeat", "execution_observation", r#""local_probe""#),
        ("native-goal", "native_goal_continue", "true"),
    ] {
        assert!(!unused.contains(key), "{unused}");
        let used = stored(&format!("execution_mode: {mode}, {key}: {value}"));
        assert!(used.contains(&format!("\"{key}\":{value}")), "{used}");
    }
}

#[test]
fn a_slip_of_a_key_that_changes_nothing_is_a_warning() {
    let checkout = Checkout::new("");
    let run = |keys: &str| checkout.run(&format!("{CODEX}environment: {{{keys}}}"), Overrides::default(), &[]);
    let warnings = run("override_storage_gb: 10").unwrap().warnings;
    assert!(warnings[0].ends_with("is ignored; did you mean `override_storage_mb`?"), "{warnings:?}");
    assert_refused(run("override_memory_gb: 10"), "did you mean `override_memory_mb`");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let checkout = Checkout::new("");
    let kwargs = |text| format!("agents: [{{name: codex, model_name: m, kwargs: {{{text}}}}}]");
    for (job, expected) in [
        ("n_attemps: 2".to_owned(), "did you mean `n_attempts`"),
        ("n_attempts: 1.5".into(), "`n_attempts` must be a whole number"),
        ("job_name: ../up".into(), "must be a folder name"),
        ("- 1".into(), "the file must be a table"),
        ("keep_services: true".into(), "under `lhtb_docker`"),
        ("environment: {type: daytona}".into(), "`environment.type` must be one of docker"),
        ("environment: {kwargs: {auto_mounting: true}}".into(), "`environment.kwargs` is not supported"),
        ("metrics: [{type: uv-script}]".into(), "`metrics[0].type`"),
        ("datasets: [{name: a/b, path: c}]".into(), "`datasets[0].name` and `datasets[0].path` are both set"),
        ("agents: [{name: terminus-3}]".into(), "terminus-2, trae-agent"),
        ("agents: [{import_path: 'a/b.py:B'}]".into(), "`agents[0].import_path` must be module:Class"),
        ("agents: [{import_path: 'absent:B', model_name: m}]".into(), "there is no module `absent`"),
        ("agents: [{name: terminus-2, kwargs: {llm_kwargs: {api_key: k}}}]".into(), "only the gateway"),
        ("agents: [{name: terminus-2, kwargs: {llm_kwargs: {fallbacks: [{api_key: k}]}}}]".into(), "only the gateway"),
        ("agents: [{name: terminus-2, kwargs: {with: ./mine}}]".into(), "must be a package"),
        ("agents: [{name: terminus-2, kwargs: {with: ['a', '--index-url=x']}}]".into(), "must be a package"),
        ("agents: [{name: claude-code, model_name: m, model_api_format: openai_responses}]".into(), "Messages"),
        ("agents: [{name: command, model_name: m}]".into(), "needs a `command`"),
        ("agents: [{name: command, model_name: m, kwargs: {command: [a], stage: absent}}]".into(), "no folder"),
        ("agents: [{name: codex}]".into(), "it has no model"),
        ("agents: [{name: codex, env: {OPENAI_API_KEY: k}}]".into(), "only the gateway"),
        ("agents: [{kwargs: {arm: a}}, {kwargs: {arm: a}}]".into(), "two arms are named"),
        (format!("{CODEX}lhtb_docker: {{job_caps: {{usd: 5}}}}"), "needs the price of p/m"),
        (kwargs("execution_mode: turn"), "needs a `validation_command`"),
        (kwargs("execution_mode: turn, validation_command: pytest -q"), "no shell reads"),
        (kwargs("execution_mode: plain, iteration_context: resume"), "needs heartbeat or turn"),
        (kwargs("execution_mode: native-goal, task_entry: loopx-planned"), "loopx-planned` needs"),
        (kwargs("execution_mode: plain, provider_request_admission: true"), "admission` needs heartbeat"),
        (kwargs("execution_mode: plain, stride_strategy: off"), "`stride_strategy` needs heartbeat, turn"),
        (kwargs("execution_mode: native-goal, planning_horizon_goal: false"), "`planning_horizon_goal` needs"),
        (kwargs("execution_mode: loopx-goal, turn_envelope: true"), "`turn_envelope` needs heartbeat"),
        (kwargs("execution_mode: loopx-goal, execution_observation: local_probe"), "observation` needs heartbeat"),
        (kwargs("execution_mode: loopx-goal, native_goal_continue: true"), "continue` needs native-goal"),
        (kwargs("stride_strategy: long"), "stride_strategy` must be one of off, evidence"),
        (kwargs("execution_observation: true"), "execution_observation` must be one of off, local"),
        (kwargs("context_delivery: inline"), "context_delivery` is not supported"),
        (kwargs("task_objective: Win"), "task_objective` is not supported"),
        (kwargs("research_loop: true"), "research_loop` is not supported"),
        (kwargs("replan_after_todos: 3, replan_after_turns: 3"), "choose one of them"),
        (kwargs("goals: 'true'"), "`goals` is on in"),
        (kwargs("web_search: live"), "refuses hosted tools"),
    ] {
        assert_refused(checkout.run(&job, Overrides::default(), &[]), expected);
    }
    for (name, value) in [
        ("CONCURRENCY", "four"),
        ("HB_VERIFIER_FEEDBACK_MODE", "full"),
        ("OPENAI_BASE_URL", "localhost:8000/v1"),
        ("OPENAI_API_KEY", "two words"),
        ("LHTB_MODELONLY_SUBNET", "10.0.0.0"),
        ("LHTB_MODELONLY_NETWORK", "a/b"),
        ("LOOPX_CODEX_TURN_TIMEOUT_SEC", "0"),
    ] {
        assert_refused(checkout.run(CODEX, Overrides::default(), &[(name, value)]), name);
    }
}

#[test]
fn a_timeout_is_overridden_then_capped_then_multiplied() {
    let checkout = Checkout::new("agent.timeout_sec = 100\nverifier.timeout_sec = 50");
    let job = "timeout_multiplier: 2\nverifier_timeout_multiplier: 3\nverifier: {max_timeout_sec: 40}\n\
               agents: [{}, {override_timeout_sec: 500}, {override_timeout_sec: 500, max_timeout_sec: 300}]";
    let Loaded { experiment, tasks, .. } = checkout.run(job, Overrides::default(), &[]).unwrap();
    let step = &tasks[0].steps[0];
    let agent = experiment.arms.iter().map(|arm| experiment.agent_timeout(arm, step).unwrap().as_secs());
    assert_eq!(Vec::from_iter(agent), [200, 1000, 600]);
    assert_eq!(experiment.verifier_timeout(step).as_secs(), 120);
    assert_eq!(experiment.setup_timeout(&experiment.arms[0]).as_secs(), 720);
}

#[test]
fn templates_follow_harbors_rules() {
    let checkout = Checkout::new(
        "environment.env = {A = '${SET:-x}', B = '${UNSET:-a:b}', C = '${EMPTY:-x}', D = 'a-${SET}', E = '${GONE}'}\n\
         verifier.env = {A = 'verifier', JUDGE = '${MY_TOKEN}'}\n\
         environment.mcp_servers = [{name = 'm', url = 'u', headers.Authorization = 'Bearer ${MY_TOKEN}'}]",
    );
    let env = [("SET", "host"), ("EMPTY", ""), ("MY_TOKEN", "token-value"), ("OPENAI_API_KEY", "provider-key")];
    let job = format!("{CODEX}environment: {{env: [E=job]}}");
    let Loaded { experiment, tasks, host, .. } = checkout.run(&job, Overrides::default(), &env).unwrap();
    let task = &tasks[0];
    let arm = &experiment.arms[0];
    let strict = Templates::Strict(&host.vars);
    let expected = vars(&[("A", "host"), ("B", "a:b"), ("C", ""), ("D", "a-${SET}"), ("E", "job")]);
    assert_eq!(experiment.agent_env(arm, task, strict).unwrap(), expected);
    let verifier = |templates| experiment.verifier_env(task, &task.steps[0], templates);
    assert_eq!(verifier(strict).unwrap()["A"], "verifier");
    assert_eq!(verifier(strict).unwrap()["JUDGE"], "token-value");
    assert_eq!(verifier(Templates::Placeholders(&host.vars)).unwrap()["JUDGE"], "${MY_TOKEN}");
    let servers = experiment.mcp_servers(arm, task, strict).unwrap();
    assert_eq!(servers[0].headers().unwrap()["Authorization"], "Bearer token-value");
    let wanted = experiment.wanted_variables(&tasks, &host.vars).unwrap();
    assert_eq!(Vec::from_iter(wanted.keys()), ["EMPTY", "MY_TOKEN", "SET"]);
    assert_refused(experiment.wanted_variables(&tasks, &Vars::new()), "not set: MY_TOKEN (for 2048)");
    assert_eq!(Vec::from_iter(experiment.referenced_variables(&tasks).keys()), ["EMPTY", "MY_TOKEN", "SET", "UNSET"]);
}

#[test]
fn a_stored_experiment_holds_no_secret_and_gets_them_back() {
    let job = "agents: [{env: {HOST_KEY: hush-1, PLAIN: a}}]\nverifier: {env: {OWN_TOKEN: hush-2}}\n\
               environment: {env: {PROXY: 'http://u:hush-3@proxy.test'}}";
    let checkout = Checkout::new("");
    let loaded = checkout.run(job, Overrides::default(), &[("HOST_KEY", "hush-1")]).unwrap();
    let experiment = &loaded.experiment;
    let stored = serde_json::to_string(experiment).unwrap();
    let harbor = experiment.harbor_config("j", Path::new("/j"), &loaded.schedule);
    let trial = experiment.harbor_trial_config(&experiment.arms[0], &loaded.tasks[0]);
    assert!(!format!("{stored}{harbor}{trial}").contains("hush"));

    let mut resumed: Experiment = serde_json::from_str(&stored).unwrap();
    assert_eq!(resumed.differences(experiment), [""; 0]);
    assert_refused(resumed.restore_secrets(&Vars::new()), "set OWN_TOKEN, PROXY in the environment");
    resumed.restore_secrets(&vars(&[("OWN_TOKEN", "hush-2"), ("PROXY", "http://u:hush-3@proxy.test")])).unwrap();
    assert_eq!(&resumed, experiment);
    resumed.n_attempts = 2;
    resumed.arms[0].model_name = Some("other".into());
    assert_eq!(resumed.differences(experiment), ["arms[0].model_name", "n_attempts"]);
}

#[test]
fn a_token_is_not_stored_wherever_an_arm_has_it_and_its_look_alike_is() {
    const TOKEN: &str = "ghp_4f9Kq7Zx2Lm8Vb3Nc6Rt1Wy5";
    let server = |keys: &str| format!("mcp_servers: [{{name: a, {keys}}}]");
    let arguments = |list: &str| server(&format!("transport: stdio, command: b, args: [{list}]"));
    let checkout = Checkout::new("");
    for place in [
        "kwargs: {judges: [{name: a, auth_token: VALUE}]}".to_owned(),
        "kwargs: {judges: {tokens: [[VALUE]]}}".to_owned(),
        server("url: 'https://tools.test/mcp?apiKey=VALUE'"),
        server("transport: http, url: 'https://tools.test/mcp?a=b&token=VALUE&c=d'"),
        arguments("serve, --api-key=VALUE"),
        arguments("--token, VALUE, serve"),
        arguments("-e, GITHUB_TOKEN=VALUE"),
        arguments("'https://tools.test/mcp?key=VALUE'"),
    ] {
        for value in [TOKEN, "automatic"] {
            let job = format!("agents: [{{name: terminus-2, model_name: m, {}}}]", place.replace("VALUE", value));
            let Loaded { experiment, schedule, .. } = checkout.run(&job, Overrides::default(), &[]).unwrap();
            let stored = serde_json::to_string(&experiment).unwrap();
            let harbor = experiment.harbor_config("j", Path::new("/j"), &schedule).to_string();
            assert_eq!([stored.contains(value), harbor.contains(value)], [value != TOKEN; 2], "{job}");
            assert_eq!(experiment.secret_options().len(), usize::from(value == TOKEN), "{job}");

            let mut resumed: Experiment = serde_json::from_str(&stored).unwrap();
            assert_eq!(resumed.clone().restore_secret_options(&Vars::new()).is_err(), value == TOKEN, "{job}");
            resumed.restore_secret_options(&vars(&[("ANY", TOKEN)])).unwrap();
            assert_eq!(resumed, experiment, "{job}");
        }
    }
    assert!(!mask::masked_url(&format!("https://{TOKEN}@provider.test/v1")).contains(TOKEN));
    assert!(mask::masked_url("https://me:${PASSWORD}@provider.test/v1").contains("me:"));
}

#[test]
fn the_printed_settings_are_a_job_file_for_the_same_job() {
    let checkout = Checkout::new("");
    let more = "n_concurrent_trials: 3\nartifacts: [out]\nextra_instructions: [Hurry]\n\
                environment: {mounts: [{type: bind, source: /a, target: /b}], memory_enforcement_policy: ignore}\n\
                agents: [{name: codex, model_name: gpt-5.6-sol, kwargs: {replan_after_turns: 2, turn_timeout_sec: 0.1},\n  \
                  mcp_servers: [{name: a, transport: stdio, command: b}]}]\n\
                lhtb_docker: {scripted_model: true, job_caps: {usd: 5}, spared_commands: {2048: [game]},\n  \
                  prices: {gpt-5.6-sol: {input: 1, cached_input: 0.1, output: 8, multipliers: {fast: 2},\n    \
                    tiers: [{above_input_tokens: 9, input: 2, cached_input: 1, long_cache_write: 5, output: 9}]}}}";
    let load = |files: &[(&str, &str)]| {
        let job_files = files.iter().map(|(name, text)| checkout.write(name, text)).collect();
        checkout.load(Preset::Run, Overrides { job_files, ..Overrides::default() }, &[]).unwrap()
    };
    let first = load(&[("five.yaml", include_str!("../../configs/five-arms.yaml")), ("more.yaml", more)]);
    let printed = first.experiment.harbor_config(&first.job_name, &first.jobs_dir, &first.schedule);
    let second = load(&[("printed.json", &printed.to_string())]);
    assert_eq!((&second.experiment, &second.schedule), (&first.experiment, &first.schedule));
    assert_eq!((second.experiment.arms.len(), second.warnings), (6, vec![]));
    assert_eq!(serde_json::from_value::<Experiment>(serde_json::json!(first.experiment)).unwrap(), first.experiment);
}

#[test]
fn a_resume_changes_only_what_it_is_told() {
    let stored = Schedule { concurrency: 9, job_caps: Caps { tokens: Some(5), usd: None }, ..Schedule::default() };
    let host = Host::read(vars(&[("LHTB_MAX_RETRIES", "3")]), None, &settings::variables()).unwrap();
    let flags =
        Overrides { job: vec![Override::new("flag", "lhtb_docker.job_caps.tokens", "none")], ..Default::default() };
    let expected = Schedule { concurrency: 9, max_retries: 3, ..Schedule::default() };
    assert_eq!(stored.overridden(&flags, &host, &Experiment::default()).unwrap(), expected);
}
