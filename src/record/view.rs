//! How one trial stands. The exit status, `status`, reports and `amend` all take it from here.

use chrono::{TimeDelta, Utc};
use serde::Serialize;

use super::{
    Cost, CostBasis, ExceptionType, JobPlan, Live, Owner, PlannedTrial, Spend, Stage, Standing, TrialDir, TrialRecord,
    TrialResult,
};
use crate::config::{PriceSource, Pricing};
use crate::error::{Error, Result};

/// A runner rewrites `live.json` every second, so an older one was left by an earlier runner.
const LIVE_FOR: TimeDelta = TimeDelta::seconds(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialStatus {
    /// It has a reward that counts.
    Graded,
    /// It ended well, in a job that grades nothing.
    Ungraded,
    /// It ended without a reward that counts. A void trial is one of these.
    Error,
    Running,
    /// It started, and no runner has it now.
    Stopped,
    #[default]
    Pending,
}

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    #[serde(rename = "type")]
    pub class: String,
    pub message: String,
}

#[derive(Default)]
pub struct TrialView {
    pub status: TrialStatus,
    pub reward: Option<f64>,
    /// Present once it has a result, if its reward is void or doubted.
    pub standing: Option<Standing>,
    /// Every error has one, and a graded trial may: an agent's timeout is normal.
    pub failure: Option<Failure>,
    /// Earlier attempts and the running wake included.
    pub spend: Spend,
    pub cost_basis: CostBasis,
    /// Without its record, which is the next field.
    pub result: Option<TrialResult>,
    /// Absent in Harbor's trials, and in those that have not begun.
    pub record: Option<TrialRecord>,
    pub live: Option<Live>,
}

impl TrialStatus {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Graded | Self::Ungraded | Self::Error)
    }
}

impl Failure {
    pub fn owner(&self) -> Owner {
        Owner::of(&self.class)
    }
}

impl Live {
    pub fn is_fresh(&self) -> bool {
        Utc::now() - self.updated_at < LIVE_FOR
    }
}

impl JobPlan {
    pub fn pricing(&self, trial: &PlannedTrial) -> Pricing {
        Pricing::new(&self.experiment, self.arm(trial))
    }
}

impl TrialDir {
    /// As `view`, with the dollars at the prices that hold now.
    pub fn priced_view(&self, has_runner: bool, pricing: &Pricing) -> Result<TrialView> {
        let view = self.view(has_runner)?;
        let Some(record) = &view.record else { return Ok(view) };
        let Cost { spend, basis } = self.cost(record, pricing);
        Ok(TrialView { spend, cost_basis: basis, ..view })
    }

    /// `has_runner` is whether one holds the job. The dollars are as the runner booked them.
    pub fn view(&self, has_runner: bool) -> Result<TrialView> {
        if let Some(result) = self.result()? {
            return Ok(TrialView::of_result(result));
        }
        let Some(mut record) = self.state()? else { return Ok(TrialView::default()) };
        let live = self.live();
        if let Some(live) = &live {
            record.catch_up_with(live);
        }
        let is_left = live.as_ref().is_some_and(|live| live.stage == Stage::Parked || !live.is_fresh());
        let status = if record.is_only_planned() {
            TrialStatus::Pending
        } else if has_runner && !is_left {
            TrialStatus::Running
        } else {
            TrialStatus::Stopped
        };
        Ok(TrialView { status, spend: record.total_spend(), record: Some(record), live, ..TrialView::default() })
    }
}

impl TrialView {
    pub fn of_result(mut result: TrialResult) -> Self {
        let reward = result.reward();
        let exception = result.exception();
        let is_ungraded = result.config["verifier"]["disable"] == true;
        let status = if reward.is_some() {
            TrialStatus::Graded
        } else if is_ungraded && exception.is_none_or(|exception| exception.reward_counts()) {
            TrialStatus::Ungraded
        } else {
            TrialStatus::Error
        };
        let mut failure =
            exception.map(|it| Failure { class: it.exception_type.clone(), message: it.exception_message.clone() });
        if status == TrialStatus::Error && (failure.is_none() || result.valid_rewards().is_some()) {
            let message = match result.valid_rewards() {
                Some(_) => "the verifier gave several values, and none is named `reward`",
                None => "the trial ended without a grading",
            };
            failure = Some(Failure { class: ExceptionType::NoHeadline.name().into(), message: message.into() });
        }
        let cost = Cost::as_booked(result.spend(), PriceSource::Result);
        Self {
            status,
            reward,
            standing: result.standing(),
            failure,
            spend: cost.spend,
            cost_basis: cost.basis,
            record: result.lhtb_docker.take(),
            result: Some(result),
            live: None,
        }
    }

    /// One damaged file must not hide the other trials, nor pass for a reward of 0.
    pub fn unreadable(error: &Error) -> Self {
        let failure = Failure { class: "UnreadableResult".into(), message: error.to_string() };
        Self { status: TrialStatus::Error, failure: Some(failure), ..Self::default() }
    }

    pub fn is_void(&self) -> bool {
        self.standing == Some(Standing::Void)
    }
}
