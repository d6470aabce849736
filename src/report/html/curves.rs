//! The figure of each arm's mean over the agent's time.

use crate::report::NamedArm;
use crate::report::chart::Plane;
use crate::report::curve::Curve;
use crate::report::progress::has_interim_rewards;

pub struct Curves {
    pub plane: Plane,
    pub series: Vec<Series>,
}

pub struct Series {
    pub name: String,
    pub line: String,
    /// Of the interval. Empty for one task.
    pub band: String,
}

impl Curves {
    /// `None` without interim rewards.
    pub fn new(named: &[NamedArm]) -> Option<Self> {
        let arms = Vec::from_iter(named.iter().map(|it| it.arm));
        if !arms.iter().flat_map(|arm| &arm.trials).any(has_interim_rewards) {
            return None;
        }
        let curves = Curve::of_all(&arms);
        let plane = Curve::plane(&curves);
        let series = |(arm, curve): (&NamedArm, &Curve)| Series {
            name: arm.name.to_owned(),
            line: plane.steps(&curve.means),
            band: plane.polygon(&curve.band()),
        };
        Some(Self { plane, series: named.iter().zip(&curves).map(series).collect() })
    }
}
