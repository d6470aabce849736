//! How an arm drives Codex: the `kwargs` of a job file's agent.

use std::ops::Not;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::pacing::{IDLE_LIMIT, IDLE_LIMITS, IDLE_OPTION};
use crate::config::{AgentOptions, ApiFormat, CheckpointRequest, Setting, Storable, seconds};
use crate::error::{Error, Result};
use crate::syntax::Field;

const OPTIONS: &[Setting] = &[
    Setting::new("execution_mode", "`plain`, `native-goal`, `heartbeat`, `turn` or `loopx-goal`")
        .variable("LOOPX_EXECUTION_MODE")
        .default("heartbeat"),
    Setting::new("iteration_context", "Or `resume` (also `resume-if-available`), for heartbeat and turn")
        .variable("LOOPX_ITERATION_CONTEXT")
        .default("fresh"),
    Setting::new("task_entry", "Or `loopx-planned`, for the three LoopX modes")
        .variable("LOOPX_TASK_ENTRY")
        .default("seeded-todo"),
    Setting::new(
        "reasoning_effort",
        "`none`, `minimal`, `low`, `medium`, `high`, `xhigh`, `max` or `ultra`; also `--effort`",
    )
    .variable("REASONING_EFFORT")
    .default("Codex's"),
    Setting::new("replan_after_todos", "1 to 5").variable("LOOPX_REPLAN_AFTER_TODOS").default("3"),
    Setting::new("replan_after_turns", "1 to 6, in place of the above").variable("LOOPX_REPLAN_AFTER_TURNS"),
    Setting::new("validation_command", "A command as a list; turn needs it, and only turn takes it")
        .variable("LOOPX_VALIDATION_COMMAND_JSON"),
    Setting::new("planning_timeout_sec", "Caps a planning wake").variable("LOOPX_PLANNING_TIMEOUT_SEC").default("300"),
    Setting::new("planning_guidance", "Text for the planning prompt alone"),
    Setting::new("provider_request_admission", "Heartbeat: ask LoopX before each model request").default("false"),
    Setting::new("stride_strategy", "`off` or `evidence_conditioned_v1`, for the three LoopX modes")
        .default("LoopX's, off"),
    Setting::new("planning_horizon_goal", "`true` or `false`, for the three LoopX modes").default("LoopX's, true"),
    Setting::new("turn_envelope", "Heartbeat: the guard prints a digest of its decision").default("false"),
    Setting::new("execution_observation", "Heartbeat: `local_probe` gives the [work probe](arms.md#the-work-probe)")
        .default("off"),
    Setting::new("native_goal_continue", "Native-goal: start another Goal after a complete one").default("false"),
    Setting::new("checkpoint_request", "LoopX's request for [checkpoints](checkpoints.md#replans), as JSON"),
    Setting::new("checkpoint_request_path", "The same as a file"),
    Setting::new("scheduler_timeout_sec", "Caps one phase")
        .variable("LOOPX_SCHEDULER_TIMEOUT_SEC")
        .default("the time left"),
    Setting::new("turn_timeout_sec", "Caps one wake").variable("LOOPX_CODEX_TURN_TIMEOUT_SEC").default("the time left"),
    IDLE_OPTION,
    Setting::new("goals", "Only checked: as the mode has it"),
    Setting::new("web_search", "Only checked: `disabled`"),
    Setting::new("codex_sandbox", "Only checked: `danger-full-access`"),
];
/// They are among the keys, because a job file's unknown keys only earn a warning.
const REFUSED_KEYS: &[&str] = &["context_delivery", "task_objective", "research_loop"];

/// Stored under the names that `kwargs` uses. An option that format 1 lacks is stored only when it is used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CodexOptions {
    pub execution_mode: ExecutionMode,
    pub iteration_context: IterationContext,
    pub task_entry: TaskEntry,
    /// `None` leaves it to Codex.
    pub reasoning_effort: Option<String>,
    pub replan: ReplanCadence,
    /// An argv; only `turn` runs it.
    pub validation_command: Vec<String>,
    #[serde(rename = "planning_timeout_sec", with = "seconds")]
    pub planning_timeout: Duration,
    pub planning_guidance: Option<String>,
    pub provider_request_admission: bool,
    /// `None` leaves it to LoopX.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stride_strategy: Option<StrideStrategy>,
    /// `None` leaves it to LoopX.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planning_horizon_goal: Option<bool>,
    #[serde(skip_serializing_if = "Not::not")]
    pub turn_envelope: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_observation: Option<ExecutionObservation>,
    #[serde(skip_serializing_if = "Not::not")]
    pub native_goal_continue: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_request: Option<CheckpointRequest>,
    /// Caps one phase.
    #[serde(rename = "scheduler_timeout_sec", with = "seconds::optional")]
    pub phase_timeout: Option<Duration>,
    /// Caps one wake.
    #[serde(rename = "turn_timeout_sec", with = "seconds::optional")]
    pub wake_timeout: Option<Duration>,
    /// This many idle wakes in a row end the agent's time.
    pub idle_wake_limit: u32,
    /// What `goals` said, kept only to be checked against the mode.
    #[serde(skip)]
    pub stated_goals: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExecutionMode {
    Plain,
    NativeGoal,
    Heartbeat,
    Turn,
    LoopxGoal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IterationContext {
    Fresh,
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskEntry {
    SeededTodo,
    LoopxPlanned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReplanCadence {
    Todos(u32),
    Turns(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StrideStrategy {
    Off,
    EvidenceConditionedV1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecutionObservation {
    LocalProbe,
}

impl StrideStrategy {
    /// As LoopX spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::EvidenceConditionedV1 => "evidence_conditioned_v1",
        }
    }
}

impl ExecutionMode {
    const ALL: [Self; 5] = [Self::Plain, Self::NativeGoal, Self::Heartbeat, Self::Turn, Self::LoopxGoal];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::NativeGoal => "native-goal",
            Self::Heartbeat => "heartbeat",
            Self::Turn => "turn",
            Self::LoopxGoal => "loopx-goal",
        }
    }

    pub fn uses_loopx(self) -> bool {
        !matches!(self, Self::Plain | Self::NativeGoal)
    }

    /// The end of a phase's time, in which no Codex runs, as in LoopX's runner.
    pub fn reserve(self) -> Duration {
        if self == Self::Heartbeat { Duration::ZERO } else { Duration::from_secs(160) }
    }

    /// Whether Codex's own Goals are on.
    pub fn uses_native_goal(self) -> bool {
        matches!(self, Self::NativeGoal | Self::LoopxGoal)
    }
}

impl Default for CodexOptions {
    fn default() -> Self {
        Self {
            execution_mode: ExecutionMode::Heartbeat,
            iteration_context: IterationContext::Fresh,
            task_entry: TaskEntry::SeededTodo,
            reasoning_effort: None,
            replan: ReplanCadence::Todos(3),
            validation_command: Vec::new(),
            planning_timeout: Duration::from_secs(300),
            planning_guidance: None,
            provider_request_admission: false,
            stride_strategy: None,
            planning_horizon_goal: None,
            turn_envelope: false,
            execution_observation: None,
            native_goal_continue: false,
            checkpoint_request: None,
            phase_timeout: None,
            wake_timeout: None,
            idle_wake_limit: IDLE_LIMIT,
            stated_goals: None,
        }
    }
}

impl AgentOptions for CodexOptions {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn import_path(&self) -> Option<&'static str> {
        Some("benchmark.runtime.harbor:BenchmarkCodex")
    }

    fn api_formats(&self) -> &'static [ApiFormat] {
        &[ApiFormat::Responses]
    }

    fn options(&self) -> &'static [Setting] {
        OPTIONS
    }

    fn keys(&self) -> Vec<&'static str> {
        OPTIONS.iter().map(|option| option.key).chain(REFUSED_KEYS.iter().copied()).collect()
    }

    fn rival_keys(&self) -> &'static [&'static str] {
        &["replan_after_todos", "replan_after_turns"]
    }

    fn mode(&self) -> Option<&'static str> {
        Some(self.execution_mode.name())
    }

    fn kwargs(&self) -> Value {
        let mut kwargs = self.to_json();
        match self.replan {
            ReplanCadence::Todos(count) => kwargs["replan_after_todos"] = count.into(),
            ReplanCadence::Turns(count) => kwargs["replan_after_turns"] = count.into(),
        }
        if let Some(keys) = kwargs.as_object_mut() {
            keys.retain(|key, value| key != "replan" && !value.is_null());
        }
        kwargs
    }

    fn set(&mut self, key: &str, field: &Field) -> Result<()> {
        use IterationContext::{Fresh, Resume};
        match key {
            "execution_mode" => {
                self.execution_mode = field.choice(&ExecutionMode::ALL.map(|mode| (mode.name(), mode)))?;
                self.stated_goals = None;
            }
            "iteration_context" => {
                self.iteration_context =
                    field.choice(&[("fresh", Fresh), ("resume", Resume), ("resume-if-available", Resume)])?;
            }
            "task_entry" => {
                let entries = [("seeded-todo", TaskEntry::SeededTodo), ("loopx-planned", TaskEntry::LoopxPlanned)];
                self.task_entry = field.choice(&entries)?;
            }
            "reasoning_effort" => {
                let efforts = ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"];
                self.reasoning_effort = Some(field.choice(&efforts.map(|effort| (effort, effort)))?.to_owned());
            }
            // The ranges are those that LoopX accepts.
            "replan_after_todos" => self.replan = ReplanCadence::Todos(field.whole(1..=5)?),
            "replan_after_turns" => self.replan = ReplanCadence::Turns(field.whole(1..=6)?),
            "validation_command" => self.validation_command = field.argv()?,
            "planning_timeout_sec" => self.planning_timeout = field.timeout()?,
            "planning_guidance" => self.planning_guidance = Some(field.word()?),
            "provider_request_admission" => self.provider_request_admission = field.boolean()?,
            "stride_strategy" => {
                let strategies =
                    [("off", StrideStrategy::Off), ("evidence-conditioned-v1", StrideStrategy::EvidenceConditionedV1)];
                self.stride_strategy = Some(field.choice(&strategies)?);
            }
            "planning_horizon_goal" => self.planning_horizon_goal = Some(field.boolean()?),
            "turn_envelope" => self.turn_envelope = field.boolean()?,
            "execution_observation" => {
                self.execution_observation =
                    field.choice(&[("off", None), ("local-probe", Some(ExecutionObservation::LocalProbe))])?;
            }
            "native_goal_continue" => self.native_goal_continue = field.boolean()?,
            "checkpoint_request" | "checkpoint_request_path" => {
                self.checkpoint_request = Some(CheckpointRequest::read(field)?)
            }
            "scheduler_timeout_sec" => self.phase_timeout = Some(field.timeout()?),
            "turn_timeout_sec" => self.wake_timeout = Some(field.timeout()?),
            "idle_wake_limit" => self.idle_wake_limit = field.whole(IDLE_LIMITS)?,
            "goals" => self.stated_goals = Some(field.boolean()?),
            "web_search" if field.boolean().is_ok_and(|enabled| !enabled) => {}
            "web_search" => {
                field.choice(&[("disabled", ())]).map_err(|e| e.hint("the gateway refuses hosted tools"))?
            }
            "codex_sandbox" => {
                field.choice(&[("danger-full-access", ())]).map_err(|e| e.hint("the container is the sandbox"))?;
            }
            _ if REFUSED_KEYS.contains(&key) => {
                return Err(field
                    .error("is not supported: the arm would run without the treatment that LoopX's runner gives it")
                    .hint(format!("remove `{key}`")));
            }
            _ => {
                let keys = Vec::from_iter(OPTIONS.iter().map(|option| option.key));
                return Err(field
                    .error("is not an option of the codex agent")
                    .hint(format!("use {}", keys.join(", "))));
            }
        }
        Ok(())
    }

    /// Refuses combinations that cannot run, or in which a setting would silently do nothing.
    fn check(&self) -> Result<()> {
        use ExecutionMode::{Heartbeat, NativeGoal, Turn};
        let mode = self.execution_mode;
        let planned = self.task_entry == TaskEntry::LoopxPlanned;
        let resumes = self.iteration_context == IterationContext::Resume;
        let conflicts = [
            (resumes && !matches!(mode, Heartbeat | Turn), "`iteration_context: resume` needs heartbeat or turn"),
            (planned && !mode.uses_loopx(), "`task_entry: loopx-planned` needs heartbeat, turn or loopx-goal"),
            (mode == Turn && self.validation_command.is_empty(), "turn needs a `validation_command`, as a list"),
            (mode != Turn && !self.validation_command.is_empty(), "only turn runs a `validation_command`"),
            (self.provider_request_admission && mode != Heartbeat, "`provider_request_admission` needs heartbeat"),
            (
                self.stride_strategy.is_some() && !mode.uses_loopx(),
                "`stride_strategy` needs heartbeat, turn or loopx-goal",
            ),
            (
                self.planning_horizon_goal.is_some() && !mode.uses_loopx(),
                "`planning_horizon_goal` needs heartbeat, turn or loopx-goal",
            ),
            (self.turn_envelope && mode != Heartbeat, "`turn_envelope` needs heartbeat"),
            (self.execution_observation.is_some() && mode != Heartbeat, "`execution_observation` needs heartbeat"),
            (self.native_goal_continue && mode != NativeGoal, "`native_goal_continue` needs native-goal"),
            (
                self.checkpoint_request.as_ref().is_some_and(|it| it.is_for_replans())
                    && !matches!(mode, Heartbeat | Turn),
                "a `checkpoint_request` for replans needs heartbeat or turn",
            ),
            (self.planning_guidance.is_some() && !planned, "`planning_guidance` needs `task_entry: loopx-planned`"),
            (
                self.stated_goals.is_some_and(|goals| goals != mode.uses_native_goal()),
                "`goals` is on in native-goal and loopx-goal, and off in the others",
            ),
        ];
        match conflicts.iter().find(|(applies, _)| *applies) {
            Some((_, rule)) => Err(Error::input(format!("`execution_mode` is {}, but {rule}", mode.name()))),
            None => Ok(()),
        }
    }
}
