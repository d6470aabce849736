//! SForge's maps from a task's raw score to one from 0 to 100. Pure.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::syntax::Field;

const KEYS: &[&str] =
    &["kind", "lower", "upper", "baseline", "expert", "rank30", "rank1", "super_anchor", "anchor_raw", "anchor_score"];
/// What the anchors of a piecewise scale stand for.
const LEVELS: [f64; 4] = [0.0, 20.0, 80.0, 100.0];
/// A ratio of compression below this is taken for a cheat.
const LEAST_RATIO: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Linear,
    MinLinear,
    MinLinearPositive,
    MinInverseAnchor,
    CompressionRatioCroppedGuarded,
    LogAnchor,
    LogMax,
    Log1pMax,
    LogMin,
    PiecewiseMax,
    PiecewiseMin,
    PiecewiseLogMin,
    /// Any other. The score is taken as it is.
    #[serde(other)]
    Raw,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rescale {
    kind: Kind,
    /// The values of the kind's keys, in their order.
    anchors: Vec<f64>,
}

impl Kind {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Linear => &["lower", "upper"],
            Self::MinInverseAnchor | Self::LogAnchor => &["anchor_raw", "anchor_score"],
            Self::Log1pMax => &["baseline", "upper"],
            Self::PiecewiseMax | Self::PiecewiseMin | Self::PiecewiseLogMin => {
                &["baseline", "rank30", "rank1", "super_anchor"]
            }
            Self::Raw => &[],
            _ => &["baseline", "expert"],
        }
    }
}

impl Rescale {
    /// `None` for a table without a kind.
    pub(super) fn read(field: &Field) -> Result<Option<Self>> {
        let table = field.table(KEYS)?;
        let Some(written) = table.field("kind") else { return Ok(None) };
        let kind: Kind = serde_json::from_value(written.word()?.into())?;
        if kind == Kind::Raw {
            written.warn("is not a known kind, so the score is taken as it is, within 0 and 100");
        }
        let anchors = kind.keys().iter().map(|key| table.require(key, Field::number)).collect::<Result<Vec<_>>>()?;
        if matches!(kind, Kind::Linear | Kind::MinLinear) && anchors[0] == anchors[1] {
            return Err(field.error("has two equal ends, so no score lies between them"));
        }
        Ok(Some(Self { kind, anchors }))
    }

    pub fn percent(&self, raw: f64) -> f64 {
        let is_positive = raw > 0.0;
        let are_all_positive = is_positive && self.anchors.iter().all(|anchor| *anchor > 0.0);
        let percent = match (self.kind, self.anchors.as_slice()) {
            (Kind::Raw, _) => raw,
            (Kind::MinInverseAnchor, &[anchor, worth]) if is_positive && anchor > 0.0 => worth * anchor / raw,
            (Kind::LogAnchor, &[anchor, worth]) if raw > 1.0 && anchor > 1.0 => worth * raw.ln() / anchor.ln(),
            (Kind::Log1pMax, &[unit, top]) if are_all_positive => 100.0 * (raw / unit).ln_1p() / (top / unit).ln_1p(),
            (_, &[from, to]) if from == to => 0.0,
            (Kind::Linear | Kind::MinLinear, &[from, to]) => 100.0 * share(raw, from, to),
            (Kind::MinLinearPositive, &[from, to]) if is_positive => 100.0 * share(raw, from, to),
            (Kind::CompressionRatioCroppedGuarded, &[from, to]) if raw >= LEAST_RATIO => 100.0 * share(raw, from, to),
            (Kind::LogMax | Kind::LogMin, &[from, to]) if are_all_positive => {
                100.0 * share(raw.ln(), from.ln(), to.ln())
            }
            (Kind::PiecewiseMax, _) => self.piecewise(raw, |value| value),
            (Kind::PiecewiseMin, _) if is_positive => self.piecewise(raw, |value| -value),
            (Kind::PiecewiseLogMin, _) if are_all_positive => self.piecewise(raw, |value| -value.ln()),
            _ => 0.0,
        };
        percent.clamp(0.0, 100.0)
    }

    /// `rising` makes a better score the greater.
    fn piecewise(&self, raw: f64, rising: fn(f64) -> f64) -> f64 {
        let value = rising(raw);
        let anchors = Vec::from_iter(self.anchors.iter().copied().map(rising));
        match anchors.iter().take(LEVELS.len()).position(|anchor| value <= *anchor) {
            None => 100.0,
            Some(0) => 0.0,
            Some(end) => {
                LEVELS[end - 1] + (LEVELS[end] - LEVELS[end - 1]) * share(value, anchors[end - 1], anchors[end])
            }
        }
    }
}

/// How far `value` has come on the way between the other two.
fn share(value: f64, from: f64, to: f64) -> f64 {
    (value - from) / (to - from)
}
