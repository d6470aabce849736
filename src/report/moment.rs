//! What `--at` names: a reading of the agent's clock, a cost, or each trial's best grading.

use std::str::FromStr;

use serde::Serialize;

use super::format;
use crate::compose::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    AgentSec(f64),
    CostUsd(f64),
    Best,
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let text = written.to_lowercase().replace(' ', "").replace("min", "m");
        let moment = if text == "best" {
            Some(Self::Best)
        } else if let Some(dollars) = text.strip_prefix('$') {
            dollars.parse().ok().filter(|usd: &f64| usd.is_finite() && *usd > 0.0).map(Self::CostUsd)
        } else {
            let time = Nanos::try_from(text).ok().filter(|time| time.0 > 0);
            time.map(|Nanos(nanos)| Self::AgentSec(nanos as f64 / 1e9))
        };
        moment.ok_or("give a time such as 90m or 1h30m, a cost in single quotes such as '$5', or best")
    }
}

impl Moment {
    /// As `--at` takes it.
    pub fn argument(self) -> String {
        match self {
            Self::AgentSec(seconds) => format!("{seconds}s"),
            Self::CostUsd(usd) => format!("${usd}"),
            Self::Best => "best".to_owned(),
        }
    }

    pub fn sentence(self) -> String {
        let grading = match self {
            Self::AgentSec(seconds) => format!("last grading within {} of its time", format::duration(Some(seconds))),
            Self::CostUsd(usd) => format!("last grading within a cost of {}", format::cost(Some(usd))),
            Self::Best => "best grading".to_owned(),
        };
        format!("Each trial is shown at its {grading}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_needs_its_unit() {
        for text in ["90m", "1.5h", "1h30m", "5400s", "90 min", "1H 30M"] {
            assert_eq!(text.parse(), Ok(Moment::AgentSec(5400.0)), "{text}");
        }
        for moment in [Moment::AgentSec(0.5), Moment::CostUsd(2.25), Moment::Best] {
            assert_eq!(moment.argument().parse(), Ok(moment));
        }
        // A shell leaves the first two of $5 and $5.50.
        for text in ["", ".50", "90", "0", "$0", "$-1", "$nan", "$inf", "-5m", "worst"] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }
}
