//! A trial's `result.json`, as Harbor reads and writes it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Exception, Rewards, Span, Spend, Standing, Time, TrialRecord, headline};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrialResult {
    #[serde(default)]
    pub id: uuid::Uuid,
    pub task_name: String,
    pub trial_name: String,
    pub trial_uri: String,
    pub task_id: Value,
    pub source: Option<String>,
    pub task_checksum: String,
    pub config: Value,
    pub agent_info: AgentInfo,
    pub agent_result: Option<AgentResult>,
    pub verifier_result: Option<VerifierResult>,
    pub verifier_environment_mode: Option<String>,
    pub exception_info: Option<Exception>,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub environment_setup: Option<Span>,
    pub agent_setup: Option<Span>,
    pub agent_execution: Option<Span>,
    pub verifier: Option<Span>,
    pub step_results: Option<Vec<StepResult>>,
    /// Absent in the results of older Harbors.
    pub reward_valid: Option<bool>,
    /// Absent in results that Harbor wrote.
    pub lhtb_docker: Option<TrialRecord>,
}

impl TrialResult {
    pub fn valid_rewards(&self) -> Option<&Rewards> {
        let rewards = self.verifier_result.as_ref()?.rewards.as_ref()?;
        (self.reward_valid != Some(false) && !rewards.is_empty()).then_some(rewards)
    }

    /// What the grader wrote, whether or not it counts.
    pub fn written_rewards(&self) -> Option<&Rewards> {
        let void = self.lhtb_docker.as_ref().and_then(|record| record.void_rewards.as_ref());
        void.or_else(|| self.verifier_result.as_ref()?.rewards.as_ref())
    }

    /// A doubt matters only beside a reward that counts.
    pub fn standing(&self) -> Option<Standing> {
        let standing = self.lhtb_docker.as_ref()?.standing()?;
        (standing == Standing::Void || self.reward().is_some()).then_some(standing)
    }

    pub fn reward(&self) -> Option<f64> {
        headline(self.valid_rewards()?)
    }

    /// The trial's exception, or else the last of its steps'.
    pub fn exception(&self) -> Option<&Exception> {
        let of_steps = || self.step_results.iter().flatten().rev().find_map(|step| step.exception_info.as_ref());
        self.exception_info.as_ref().or_else(of_steps)
    }

    pub fn spend(&self) -> Spend {
        if let Some(record) = &self.lhtb_docker {
            return record.total_spend();
        }
        let of_steps = self.step_results.iter().flatten().map(|step| &step.agent_result);
        std::iter::once(&self.agent_result).chain(of_steps).flatten().map(AgentResult::spend).sum()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentInfo {
    pub name: String,
    pub version: String,
    pub model_info: Option<ModelInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelInfo {
    pub name: String,
    pub provider: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentResult {
    pub n_input_tokens: Option<u64>,
    pub n_cache_tokens: Option<u64>,
    pub n_output_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    pub metadata: Option<Value>,
}

impl AgentResult {
    pub fn new(spend: Spend, metadata: Option<Value>) -> Self {
        let counted = |tokens| (spend.usage.total() > 0).then_some(tokens);
        Self {
            n_input_tokens: counted(spend.usage.input_tokens),
            n_cache_tokens: counted(spend.usage.cached_tokens),
            n_output_tokens: counted(spend.usage.output_tokens),
            cost_usd: spend.cost_usd,
            metadata,
        }
    }

    fn spend(&self) -> Spend {
        let usage = super::Usage {
            input_tokens: self.n_input_tokens.unwrap_or_default(),
            cached_tokens: self.n_cache_tokens.unwrap_or_default(),
            output_tokens: self.n_output_tokens.unwrap_or_default(),
            ..Default::default()
        };
        Spend { usage, cost_usd: self.cost_usd, ..Spend::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerifierResult {
    pub rewards: Option<Rewards>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepResult {
    pub step_name: String,
    pub agent_result: Option<AgentResult>,
    pub verifier_result: Option<VerifierResult>,
    pub exception_info: Option<Exception>,
    pub agent_execution: Option<Span>,
    pub verifier: Option<Span>,
}
