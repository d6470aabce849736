//! The settings of a whole job.

use super::price::price;
use super::row::{Reader, Row};
use super::values::{
    add, dollar_cap, env_table_or_list, feedback_mode, instruction_file, is_ignored, limit, mount, multiplier, put,
    scripted_model, token_cap,
};
use crate::config::Takes::{Json, Many, Nothing, One, Optional, Pairs, Sentences};
use crate::config::draft::Draft;
use crate::config::fields::{file, path};
use crate::config::{CheckpointTimes, Edition, Metric, Services, Setting, Shape, sampling, timed_gradings, var};
use crate::syntax::Field;
use crate::task::{AllowedHost, Artifact, Environment};

const fn job(setting: Setting, read: Reader<Draft>) -> Row<Draft> {
    Row { setting, read }
}

pub(super) const JOB: &[Row<Draft>] = &[
    job(
        Setting::new("jobs_dir", "The folder that holds the job's own")
            .flag("jobs-dir", One("DIR"))
            .short('o')
            .default("jobs"),
        |draft, field| put(&mut draft.jobs_dir, path(field, &draft.host)),
    ),
    job(
        Setting::new("job_name", "The name of the job's folder; running a name again resumes that job")
            .flag("job-name", One("NAME"))
            .default("the date and time"),
        |draft, field| put(&mut draft.job_name, field.folder_name()),
    ),
    job(
        Setting::new("n_attempts", "Trials of each task and arm").flag("n-attempts", One("N")).short('k').default("1"),
        |draft, field| {
            draft.has_attempts = true;
            put(&mut draft.experiment.n_attempts, field.whole::<u32>(1..=10_000))
        },
    ),
    job(
        Setting::new("quiet", "Show no progress").flag("quiet", Nothing(true)).short('q').alias("silent"),
        |draft, field| put(&mut draft.quiet, field.boolean()),
    ),
    job(
        Setting::new(
            "lhtb_docker.edition",
            "The edition that gives the tasks, the time and the attempts: lhtb-2.0, lhtb-1.0, terminal-bench or a file",
        )
        .flag("edition", One("NAME"))
        .default("told from the tasks"),
        |draft, field| {
            draft.follows_edition = true;
            put(&mut draft.experiment.edition, Edition::choose(field, &draft.host))
        },
    ),
    job(
        Setting::new("metrics", "How `result.json` sums up: each a `type` of mean, sum, min or max"),
        |draft, field| add(&mut draft.experiment.metrics, field.list(Metric::read)),
    ),
    job(
        Setting::new(
            "lhtb_docker.expected_shape",
            "The `tasks`, `offline` and `separate_verifiers` that a checkout must have",
        ),
        |draft, field| put(&mut draft.experiment.expected_shape, Shape::read(field)),
    ),
    job(
        Setting::new("lhtb_docker.prices", "Dollars per million tokens, by model, in place of the built-in prices"),
        |draft, field| add(&mut draft.experiment.prices, field.map(price)),
    ),
];

pub(super) const PROMPTS: &[Row<Draft>] = &[
    job(
        Setting::new("extra_instructions", "Text to append to every instruction").flag("extra-instruction", Sentences),
        |draft, field| add(&mut draft.experiment.extra_instructions, field.list(Field::text)),
    ),
    job(
        Setting::new("extra_instruction_paths", "A file to append to every instruction")
            .flag("extra-instruction-path", Many("FILE")),
        |draft, field| add(&mut draft.instruction_files, field.list(|item| instruction_file(item, &draft.host))),
    ),
    job(
        Setting::new(
            "lhtb_docker.scripted_model",
            "Answer the agent from a script, the built-in one or a file: no provider, key or cost",
        )
        .flag("scripted-model", Optional("FILE")),
        |draft, field| put(&mut draft.experiment.scripted_model, scripted_model(field, &draft.host)),
    ),
];

pub(super) const TIME: &[Row<Draft>] = &[
    job(
        Setting::new("timeout_multiplier", "Multiply every timeout").flag("timeout-multiplier", One("X")).default("1"),
        |draft, field| put(&mut draft.experiment.timeout_multiplier, multiplier(field)),
    ),
    job(
        Setting::new("agent_timeout_multiplier", "Multiply the agent's timeout by this instead")
            .flag("agent-timeout-multiplier", One("X")),
        |draft, field| put(&mut draft.experiment.agent_timeout_multiplier, multiplier(field)),
    ),
    job(
        Setting::new("verifier_timeout_multiplier", "Multiply the verifier's timeout by this instead")
            .flag("verifier-timeout-multiplier", One("X")),
        |draft, field| put(&mut draft.experiment.verifier_timeout_multiplier, multiplier(field)),
    ),
    job(
        Setting::new("agent_setup_timeout_multiplier", "Multiply the timeout of the agent's set-up by this instead")
            .flag("agent-setup-timeout-multiplier", One("X")),
        |draft, field| put(&mut draft.experiment.agent_setup_timeout_multiplier, multiplier(field)),
    ),
    job(
        Setting::new(
            "environment_build_timeout_multiplier",
            "Multiply the timeout of the build and start by this instead",
        )
        .flag("environment-build-timeout-multiplier", One("X")),
        |draft, field| put(&mut draft.experiment.environment_build_timeout_multiplier, multiplier(field)),
    ),
    job(
        Setting::new("verifier.override_timeout_sec", "The tests' time in every task").default("the task's"),
        |draft, field| put(&mut draft.experiment.verifier.override_timeout, field.timeout()),
    ),
    job(Setting::new("verifier.max_timeout_sec", "The most time that the tests get"), |draft, field| {
        put(&mut draft.experiment.verifier.max_timeout, field.timeout())
    }),
];

pub(super) const CONTAINERS: &[Row<Draft>] = &[
    job(
        Setting::new("environment.force_build", "Build from the task's Dockerfile even when it names an image")
            .flag("force-build", Nothing(true)),
        |draft, field| put(&mut draft.experiment.environment.force_build, field.boolean()),
    ),
    job(
        Setting::new("environment.override_cpus", "Replace every task's CPU limit").flag("override-cpus", One("CPUS")),
        |draft, field| put(&mut draft.experiment.environment.override_cpus, Environment::read_cpus(field)),
    ),
    job(
        Setting::new("environment.override_memory_mb", "Replace every task's memory limit")
            .flag("override-memory-mb", One("MIB")),
        |draft, field| put(&mut draft.experiment.environment.override_memory_mb, Environment::read_memory_mb(field)),
    ),
    job(
        Setting::new("environment.override_gpus", "Replace every task's number of GPUs")
            .flag("override-gpus", One("N")),
        |draft, field| put(&mut draft.experiment.environment.override_gpus, Environment::read_gpus(field)),
    ),
    job(
        Setting::new("environment.cpu_enforcement_policy", "What to do with declared CPUs: limit or ignore")
            .flag("cpus", One("POLICY"))
            .default("limit"),
        |draft, field| put(&mut draft.experiment.environment.ignore_cpus, is_ignored(field)),
    ),
    job(
        Setting::new("environment.memory_enforcement_policy", "What to do with declared memory: limit or ignore")
            .flag("memory", One("POLICY"))
            .default("limit"),
        |draft, field| put(&mut draft.experiment.environment.ignore_memory, is_ignored(field)),
    ),
    job(
        Setting::new("environment.mounts", "Mounts for the agent's container: a JSON list in Compose's long form")
            .flag("mounts", Json)
            .alias("mounts-json"),
        |draft, field| add(&mut draft.experiment.environment.mounts, field.list(|item| mount(item, &draft.host))),
    ),
    job(
        Setting::new("environment.extra_docker_compose", "A Compose file to lay over each task's")
            .flag("extra-docker-compose", Many("FILE")),
        |draft, field| {
            add(&mut draft.experiment.environment.extra_docker_compose, field.list(|item| file(item, &draft.host)))
        },
    ),
    job(Setting::new("environment.env", "Variables for the task's container"), |draft, field| {
        add(&mut draft.experiment.environment.env, env_table_or_list(field))
    }),
    job(
        Setting::new(
            "lhtb_docker.allow_host_access",
            "Let tasks reach the host: privileges, devices, published ports, binds outside the task",
        )
        .flag("allow-host-access", Nothing(true)),
        |draft, field| put(&mut draft.experiment.allow_host_access, field.boolean()),
    ),
    job(
        Setting::new(
            "environment.extra_allowed_hosts",
            "Let tasks with no internet reach this host, such as `example.org` or `10.0.0.0/8`",
        )
        .flag("allow-environment-host", Many("HOST")),
        |draft, field| add(&mut draft.experiment.environment.extra_allowed_hosts, AllowedHost::read_list(field)),
    ),
    job(
        Setting::new(
            "environment.delete",
            "Accepted as in Harbor: containers are always removed; `shell` opens one again",
        )
        .flag("no-delete", Nothing(false))
        .alias("delete"),
        |_, field| field.boolean().map(drop),
    ),
    job(
        Setting::new("environment.type", "Accepted as in Harbor: only docker").flag("env", One("TYPE")).short('e'),
        |_, field| field.choice(&[("docker", ())]),
    ),
];

pub(super) const GRADING: &[Row<Draft>] = &[
    job(
        Setting::new("verifier.env", "A variable for the verifier").flag("ve", Pairs).alias("verifier-env"),
        |draft, field| add(&mut draft.experiment.verifier.env, field.env()),
    ),
    job(
        Setting::new("verifier.extra_allowed_hosts", "Let the tests reach this host, in tasks with no internet")
            .flag("allow-verifier-host", Many("HOST")),
        |draft, field| add(&mut draft.experiment.verifier.extra_allowed_hosts, AllowedHost::read_list(field)),
    ),
    job(
        Setting::new("verifier.disable", "Run the agent, and grade nothing")
            .flag("disable-verification", Nothing(true)),
        |draft, field| put(&mut draft.experiment.verifier.disable, field.boolean()),
    ),
    job(
        Setting::new("artifacts", "Also collect this path from every trial").flag("artifact", Many("PATH")),
        |draft, field| add(&mut draft.experiment.artifacts, field.list(Artifact::read)),
    ),
    job(
        Setting::new("lhtb_docker.feedback_mode", "What a rejected agent is told: binary or diagnostic")
            .variable("HB_VERIFIER_FEEDBACK_MODE")
            .default("binary"),
        |draft, field| put(&mut draft.experiment.feedback_mode, feedback_mode(field)),
    ),
    job(
        Setting::new(
            "lhtb_docker.eval_interval_sec",
            "The agent's time between two [samples](sforge.md#samples); 0 for none",
        )
        .flag("eval-interval", One("SECONDS"))
        .default("300 with a judge"),
        |draft, field| put(&mut draft.experiment.sampling.interval, sampling::interval(field)),
    ),
    job(
        Setting::new("lhtb_docker.max_submissions", "How often an agent may use `sforge-submit`")
            .flag("max-submissions", One("N")),
        |draft, field| put(&mut draft.experiment.sampling.max_submissions, field.whole::<usize>(0..=1_000_000)),
    ),
    job(
        Setting::new("lhtb_docker.submission_cooldown_sec", "The least of the agent's time between two submissions")
            .flag("submission-cooldown", One("SECONDS")),
        |draft, field| put(&mut draft.experiment.sampling.cooldown, field.pause()),
    ),
    job(
        Setting::new("lhtb_docker.timed_gradings", "Also grade the work unseen at fixed times, and charge no grading")
            .flag("timed-gradings", Optional("BOOL"))
            .variable("HB_PROCESS_REWARD")
            .default("the edition's"),
        |draft, field| put(&mut draft.timed.is_on, field.boolean()),
    ),
    job(
        Setting::new("lhtb_docker.grading_interval_sec", "The agent's time between two timed gradings")
            .flag("grading-interval-sec", One("SECONDS"))
            .variable("HB_PROCESS_REWARD_INTERVAL_SEC")
            .default("1800"),
        |draft, field| put(&mut draft.timed.interval, timed_gradings::interval(field)),
    ),
    job(
        Setting::new("lhtb_docker.active_budget_sec", "With timed gradings: the agent's time in every task and arm")
            .flag("active-budget-sec", One("SECONDS"))
            .variable("HB_PROCESS_REWARD_ACTIVE_BUDGET_SEC")
            .default("the agent's timeout"),
        |draft, field| put(&mut draft.timed.active_budget, field.timeout()),
    ),
    job(
        Setting::new("lhtb_docker.keep_services", "The same as `--services run`").flag("keep-services", Nothing(true)),
        |draft, field| put(&mut draft.experiment.services, Services::read_switch(field)),
    ),
    job(
        Setting::new(
            "lhtb_docker.services",
            "What the agent left running, during the tests: auto, run, on-call or none",
        )
        .flag("services", One("MODE"))
        .default("auto"),
        |draft, field| put(&mut draft.experiment.services, Services::read(field)),
    ),
    job(
        Setting::new("lhtb_docker.spared_commands", "By task: commands that are never frozen or ended"),
        |draft, field| add(&mut draft.experiment.spared_commands, field.map(|commands| commands.list(Field::word))),
    ),
];

pub(super) const SCHEDULE: &[Row<Draft>] = &[
    job(
        Setting::new("n_concurrent_trials", "Trials that run at once")
            .flag("n-concurrent", One("N"))
            .short('n')
            .variable(var::CONCURRENCY)
            .default("4, or as many as the machine holds"),
        |draft, field| {
            draft.schedule.fits_machine = false;
            put(&mut draft.schedule.concurrency, field.whole::<usize>(1..=1024))
        },
    ),
    job(
        Setting::new("retry.max_retries", "How often a trial starts again after a fault of the infrastructure")
            .flag("max-retries", One("N"))
            .short('r')
            .variable("LHTB_MAX_RETRIES")
            .default("0, and 2 in the built-in job"),
        |draft, field| put(&mut draft.schedule.max_retries, field.whole::<u32>(0..=1000)),
    ),
    job(
        Setting::new("retry.include_exceptions", "Retry only after this class of exception, whoever's fault it is")
            .flag("retry-include", Many("CLASS")),
        |draft, field| put(&mut draft.schedule.retry.include_exceptions, field.list(Field::word)),
    ),
    job(
        Setting::new("retry.exclude_exceptions", "Never retry after this class of exception")
            .flag("retry-exclude", Many("CLASS")),
        |draft, field| put(&mut draft.schedule.retry.exclude_exceptions, field.list(Field::word)),
    ),
    job(Setting::new("retry.min_wait_sec", "The wait before the first retry").default("1"), |draft, field| {
        put(&mut draft.schedule.retry.min_wait, field.pause())
    }),
    job(Setting::new("retry.wait_multiplier", "Each wait is so many times the last").default("1"), |draft, field| {
        put(&mut draft.schedule.retry.wait_multiplier, field.within(0.0..=1000.0))
    }),
    job(Setting::new("retry.max_wait_sec", "The longest wait").default("60"), |draft, field| {
        put(&mut draft.schedule.retry.max_wait, field.pause())
    }),
    job(
        Setting::new("lhtb_docker.provider_outage_sec", "A trial whose provider fails for this long is parked")
            .variable("LHTB_PROVIDER_OUTAGE_SEC")
            .default("600"),
        |draft, field| put(&mut draft.schedule.provider_outage_limit, field.timeout()),
    ),
    job(
        Setting::new("lhtb_docker.model_idle_sec", "A stream that is silent for this long is given up")
            .variable("LHTB_MODEL_IDLE_SEC")
            .default("300"),
        |draft, field| put(&mut draft.schedule.model_idle_timeout, field.timeout()),
    ),
    job(
        Setting::new("lhtb_docker.trial_caps.tokens", "Cap the tokens of each trial, input and output together")
            .flag("max-trial-tokens", One("N")),
        |draft, field| put(&mut draft.schedule.trial_caps.tokens, token_cap(field)),
    ),
    job(
        Setting::new("lhtb_docker.trial_caps.usd", "Cap the cost of each trial").flag("max-trial-usd", One("USD")),
        |draft, field| put(&mut draft.schedule.trial_caps.usd, dollar_cap(field)),
    ),
    job(
        Setting::new("lhtb_docker.job_caps.tokens", "Cap the tokens of the whole job").flag("max-job-tokens", One("N")),
        |draft, field| put(&mut draft.schedule.job_caps.tokens, token_cap(field)),
    ),
    job(
        Setting::new("lhtb_docker.job_caps.usd", "Cap the cost of the whole job").flag("max-job-usd", One("USD")),
        |draft, field| put(&mut draft.schedule.job_caps.usd, dollar_cap(field)),
    ),
    job(
        Setting::new(
            "lhtb_docker.admit_cpus",
            "Start a trial only while the running ones, with it, declare at most this many CPUs",
        )
        .flag("admit-cpus", One("CPUS")),
        |draft, field| put(&mut draft.schedule.admit_cpus, limit(field, Environment::read_cpus)),
    ),
    job(
        Setting::new("lhtb_docker.admit_memory_mb", "The same for memory").flag("admit-memory-mb", One("MIB")),
        |draft, field| put(&mut draft.schedule.admit_memory_mb, limit(field, Environment::read_memory_mb)),
    ),
    job(
        Setting::new("lhtb_docker.min_free_disk_mb", "No trial starts with less free disk")
            .variable(var::LHTB_MIN_FREE_DISK_MB)
            .default("1024"),
        |draft, field| put(&mut draft.schedule.min_free_disk_mb, field.whole::<u64>(0..=1 << 40)),
    ),
    job(
        Setting::new(
            "lhtb_docker.checkpoints",
            "When to save the agent's work: auto, final, phase, wake, replan, a number of seconds, or off",
        )
        .flag("checkpoints", One("WHEN[,WHEN]"))
        .default("auto"),
        |draft, field| put(&mut draft.schedule.checkpoints, CheckpointTimes::read(field)),
    ),
    job(
        Setting::new("lhtb_docker.max_checkpoint_mb", "A checkpoint whose changed files are larger is missed")
            .default("20480"),
        |draft, field| put(&mut draft.schedule.max_checkpoint_mb, field.whole::<u64>(1..=1 << 30)),
    ),
];
