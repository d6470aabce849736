//! Tasks that use every part of a trial, and running them to their end through faults.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::trial::exception;
use super::{Background, Outcome, Scratch};

pub const SIDECAR: &str = "services: {side: {image: $PREBUILT_IMAGE_NAME, command: sleep 3000, init: true}}";

impl Scratch {
    /// Adds a step to `task`, whose manifest must list it. The reward is 1 if the shell condition `check` holds.
    pub fn step(&self, task: &str, step: &str, solution: &str, check: &str) -> &Self {
        let file = |name| format!("tasks/{task}/steps/{step}/{name}");
        let test =
            format!("#!/bin/bash\nset -x\nif {check}; then r=1; else r=0; fi\necho $r > /logs/verifier/reward.txt");
        self.write(file("instruction.md"), format!("Do this.\n\n```sh submit\n{solution}\n```\n"))
            .write(file("solution/solve.sh"), format!("#!/bin/bash\n{solution}\n"))
            .write(file("tests/test.sh"), test)
    }

    /// `task` has a sidecar, a healthcheck, a collect hook and two steps. It passes only if `setup.sh` ran once.
    pub fn task_with_sidecar_and_steps(&self) -> &Self {
        let toml = "[[steps]]\nname = 'one'\n\
                    [[steps]]\nname = 'two'\nartifacts = [{source = '/tmp/side', service = 'side'}]\n\
                    [[steps.verifier.collect]]\ncommand = 'echo hook >> /tmp/side'\nservice = 'side'\n\
                    [environment]\nhealthcheck = {command = 'true'}";
        self.task("task", toml, "false", "false")
            .write("tasks/task/environment/docker-compose.yaml", SIDECAR)
            .write("tasks/task/steps/two/workdir/setup.sh", "echo two >> setups")
            .step("task", "one", "echo 4 > first", "getent hosts side && [ $(cat first) = 4 ]")
            .step("task", "two", "echo 2 > second", "[ $(cat setups first second | tr -d '\n') = two42 ]")
    }

    /// `task` is offline, and passes at its second interim grading.
    pub fn task_of_two_phases(&self) -> &Self {
        let toml = "[agent]\ntimeout_sec = 3000\ncontinue_until_timeout = true\n[environment]\nallow_internet = false";
        self.task("task", toml, "", "[ -e first -a -e second ]")
            .instruct("task", &[("submit", "touch first"), ("submit", "touch second")])
    }

    /// The trial of `task` has the full reward, and was never begun again.
    #[track_caller]
    pub fn assert_whole(&self, task: &str) {
        self.assert_reward(task, 1.0);
        let result = self.result(task);
        assert_eq!((exception(&result), &result["lhtb_docker"]["earlier_attempts"]), ("", &json!([])), "{task}");
    }
}

/// Repeats a command that runs a job until it succeeds, at most `runs` times. Returns how often it was run.
#[track_caller]
pub fn repeat_until_done(runs: usize, mut command: impl FnMut() -> Command) -> usize {
    let mut outcomes = Vec::<Outcome>::new();
    while outcomes.last().is_none_or(|outcome| outcome.status != Some(0)) {
        assert!(outcomes.len() < runs, "the job is not done after {runs} runs: {outcomes:#?}");
        outcomes.push(Background::start(&mut command()).wait_at_most(Duration::from_secs(3600)));
    }
    outcomes.len()
}
