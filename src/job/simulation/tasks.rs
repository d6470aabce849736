//! The simulation's tasks. `ask` is a request to the model, and the daemon is what stilling has to stop.

use std::time::Duration;

use crate::task::Task;

/// Between the timed gradings of the tasks that have them.
pub const INTERVAL: Duration = Duration::from_millis(1500);
const WORK: &str = "setsid sleep 9000 & ask || exit 1 ; sleep 0.6 ; ask || exit 1";
const TEST: &str = "sleep 0.3 ; cat answer > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt";
/// It takes longer than `INTERVAL`.
const SLOW_TEST: &str = "sleep 2 ; cat answer > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt";
const CONTINUES: &str = "agent = {timeout_sec = 3000, continue_until_timeout = true}";
const SEPARATE: &str = "artifacts = ['out']\nverifier.environment_mode = 'separate'\n\
                        verifier.collect = [{command = 'mkdir -p out ; sleep 0.2 ; cat answer > out/answer'}]";
const JUDGED: &str = "artifacts = ['answer']\nverifier.environment.docker_image = 'any'\n\
                      verifier.judge = {script = 'sleep 2 ; cat answer', parser = 'score_sum', selection = 'score_first', \
                      rescale = {kind = 'linear', lower = 0, upper = 100}}";
const STEPS: &str = "environment.healthcheck.command = 'true'\nagent.timeout_sec = 3000\n\
                     steps = [{name = 'one', min_reward = 0.25, healthcheck.command = 'test -e set-up'}, \
                     {name = 'two', verifier.collect = [{command = 'echo >> /tmp/hook', service = 'side'}]}]";

pub struct Tasks {
    pub all: Vec<Task>,
    folder: tempfile::TempDir,
}

impl Tasks {
    pub fn write() -> Self {
        let mut tasks = Self { all: Vec::new(), folder: tempfile::tempdir().unwrap() };
        let answering =
            |rewards: &[&str]| Vec::from_iter(rewards.iter().map(|it| format!("{WORK} ; echo {it} > answer")));

        tasks.write_step("once", &answering(&["0.5"]), TEST);
        tasks.add("once", "environment.allow_internet = false");

        tasks.write_step("passes", &answering(&["0.25", "0.5", "1"]), TEST);
        tasks.add("passes", CONTINUES);

        tasks.write_step("gives-up", &[answering(&["0.5"]).concat(), "exit 1".to_owned()], TEST);
        tasks.add("gives-up", CONTINUES);

        tasks.write_step("separate", &answering(&["0.5", "1"]), &TEST.replace("cat answer", "cat out/answer"));
        tasks.add("separate", &format!("{CONTINUES}\n{SEPARATE}"));

        tasks.write_step("times-out", &[format!("echo 1 > answer ; {WORK} ; sleep 9000")], TEST);
        tasks.add("times-out", "agent.timeout_sec = 6");

        tasks.write_step("timed-out", &[format!("echo 1 > answer ; {WORK} ; sleep 9000")], SLOW_TEST);
        tasks.add("timed-out", "agent.timeout_sec = 6");

        tasks.write_step("timed-passes", &answering(&["0.25", "0.5", "1"]), SLOW_TEST);
        tasks.add("timed-passes", CONTINUES);

        tasks.write_step("sampled", &[format!("echo TOTAL_SCORE 100 > answer ; {WORK} ; sleep 9000")], TEST);
        tasks.add("sampled", &format!("agent.timeout_sec = 6\n{JUDGED}"));

        tasks.write_step("careless", &["ask && echo 0.5 > answer ; ask ; true".to_owned()], TEST);
        tasks.add("careless", "");

        tasks.write_step("tight", &answering(&["0.5"]), TEST);
        tasks.add("tight", "agent.timeout_sec = 1.7");

        tasks.write_step("no-reward", &answering(&["1"]), "exit 1");
        tasks.add("no-reward", "");

        for (step, reward) in [("steps/steps/one", "0.25"), ("steps/steps/two", "0.75")] {
            tasks.write_step(step, &answering(&[reward]), TEST);
            tasks.write_file(&format!("{step}/workdir/setup.sh"), "sleep 0.3 ; echo >> set-up");
        }
        tasks.write_file("steps/environment/docker-compose.yaml", "services: {side: {image: any}}");
        tasks.add("steps", STEPS);
        tasks
    }

    /// One, with a judge that takes longer than the five minutes between two samples.
    pub fn judged_for(seconds: u32) -> Self {
        let mut tasks = Self { all: Vec::new(), folder: tempfile::tempdir().unwrap() };
        tasks.write_step("long", &[format!("echo TOTAL_SCORE 100 > answer ; {WORK} ; sleep 90000")], TEST);
        tasks.add("long", &format!("agent.timeout_sec = {seconds}\n{}", JUDGED.replace("sleep 2", "sleep 400")));
        tasks
    }

    /// With equal budgets, and solutions that take so many seconds.
    pub fn lasting(lengths: &[f64]) -> Self {
        let mut tasks = Self { all: Vec::new(), folder: tempfile::tempdir().unwrap() };
        for (index, seconds) in lengths.iter().enumerate() {
            let name = format!("task-{index}");
            tasks.write_step(&name, &[format!("sleep {seconds}")], "echo 1 > /logs/verifier/reward.txt");
            tasks.add(&name, "agent.timeout_sec = 3000");
        }
        tasks
    }

    pub fn named(&self, name: &str) -> Task {
        self.all.iter().find(|task| task.dir_name == name).unwrap().clone()
    }

    /// The simulated agent runs one of `phases` in each phase, and the oracle runs the first.
    fn write_step(&self, folder: &str, phases: &[String], test: &str) {
        self.write_file(&format!("{folder}/instruction.md"), &phases.join("\n"));
        self.write_file(&format!("{folder}/solution/solve.sh"), &phases[0]);
        self.write_file(&format!("{folder}/tests/test.sh"), test);
    }

    fn write_file(&self, name: &str, content: &str) {
        let path = self.folder.path().join(name);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, content).unwrap();
    }

    fn add(&mut self, name: &str, manifest: &str) {
        self.write_file(&format!("{name}/task.toml"), &format!("environment.docker_image = 'any'\n{manifest}"));
        self.all.push(Task::load(&self.folder.path().join(name)).unwrap());
    }
}

/// A job has timed gradings for all its tasks or for none.
pub fn is_timed(task: &Task) -> bool {
    task.dir_name.starts_with("timed-")
}

/// The same holds for samples at `INTERVAL`.
pub fn is_sampled(task: &Task) -> bool {
    task.dir_name == "sampled"
}
