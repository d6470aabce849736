//! The oracle agent: the task's own `solve.sh`, once.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::clock::UNLIMITED;
use super::pause::{pass_boundary_beside, point_by_time, set_limit};
use super::{Agent, Clock, Workplace};
use crate::config::AgentOptions;
use crate::error::Error;
use crate::record::{Cause, End, ExceptionType, LogFile, MemoryUse};
use crate::sandbox::paths::{AGENT_LOGS, SOLUTION_LOG};
use crate::sandbox::{Blame, Halt};
use crate::warden::{Command, Control, Exit, Leave, Owner, Reply};

const SOLUTION: &str = "/solution";
const LOOK_AT_CLOCK: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Oracle {}

impl AgentOptions for Oracle {
    fn name(&self) -> &'static str {
        "oracle"
    }

    fn runs_solution(&self) -> bool {
        true
    }
}

#[async_trait]
impl Agent for Oracle {
    async fn run_phase(&self, work: Workplace<'_>, clock: Clock, _: &str) -> Result<End, Halt> {
        if work.journal.step(|step| step.audit.as_ref().is_some_and(|audit| !audit.has_solution)) {
            return Ok(End::new(Cause::Exited, "the task has no solution"));
        }
        run_solution(work, clock).await
    }

    fn own_paths(&self) -> Vec<String> {
        vec![SOLUTION.to_owned(), format!("{AGENT_LOGS}/{SOLUTION_LOG}")]
    }
}

async fn run_solution(work: Workplace<'_>, clock: Clock) -> Result<End, Halt> {
    let sandbox = work.sandbox;
    let spent_before = clock.spent();
    let upload = sandbox.upload_scripts(vec![work.step.solution_dir.clone()], SOLUTION, "solve.sh");
    work.files.read(upload).await.blame(ExceptionType::Infrastructure)?;
    let command = Command {
        env: work.experiment.solution_env(work.arm, work.task, work.templates)?.into_iter().collect(),
        log: Some(format!("{AGENT_LOGS}/{SOLUTION_LOG}")),
        owner: Owner::Agent,
        gauges_memory: work.experiment.audit.is_some(),
        leave: Leave::Frozen,
        spare: work.spare.clone(),
        receipt: Some(work.journal.step(|step| step.receipt("solution"))),
        ..sandbox.command(["bash", "-c", "/solution/solve.sh"], clock.left())
    };
    let folder = work.journal.step_folder().join("agent");
    fs_err::create_dir_all(&folder)?;
    // A solution that has ended does not run again, and its output must stay.
    let mut output = LogFile::go_on(&folder.join(SOLUTION_LOG), u64::MAX, &work.journal.secrets)?;
    let mut process = sandbox.start(work.user(), Vec::new(), command).await?;
    process.send(Control::CloseStdin).await;
    let mut look = tokio::time::interval(LOOK_AT_CLOCK);
    look.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let report = loop {
        let reply = tokio::select! { biased; _ = look.tick() => None, reply = process.next() => Some(reply) };
        let Some(reply) = reply else {
            if clock.is_at_boundary() {
                pass_boundary_beside(&mut *process, &clock).await;
            } else if let Some(point) = point_by_time(work, &clock) {
                set_limit(&mut *process, UNLIMITED).await;
                work.checkpoints.take_in_a_pause(point).await?;
                set_limit(&mut *process, clock.left()).await;
            }
            continue;
        };
        match reply.blame(ExceptionType::Infrastructure)? {
            Reply::Stdout { bytes } => output.append(&bytes.0)?,
            Reply::Pressure { stalled_us, measured_us } => work.journal.observe_cpu_pressure(stalled_us, measured_us),
            Reply::Memory { peak_bytes, limit_bytes } => {
                work.journal.observe_solution_memory(MemoryUse { peak_bytes, limit_bytes, oom_kills: 0 });
            }
            Reply::Ended { report } => break report,
            _ => {}
        }
    };
    work.record_counters(&report);
    let exit_status = report.exit.status();
    let cause = match &report.exit {
        Exit::NotStarted { reason } => {
            return Err(Halt::Verdict(ExceptionType::Infrastructure, Error::rejected(reason)));
        }
        Exit::TimedOut => {
            work.journal.observe_redone_work(spent_before);
            Cause::Timeout
        }
        _ if report.oom_kills > 0 && exit_status != Some(0) => Cause::OutOfMemory,
        _ => Cause::Exited,
    };
    if let Some(status) = exit_status.filter(|&status| status != 0) {
        fs_err::write(folder.join("exit-code.txt"), status.to_string())?;
    }
    Ok(End { exit_status, ..End::new(cause, format!("solve.sh {}", report.exit)) })
}
