//! Harbor's ways to sum up the rewards of a job's trials.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::syntax::Field;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Mean,
    Sum,
    Min,
    Max,
}

impl Metric {
    const ALL: [Self; 4] = [Self::Mean, Self::Sum, Self::Min, Self::Max];

    pub(super) fn read(field: &Field) -> Result<Self> {
        let kind = |field: &Field| field.choice(&Self::ALL.map(|metric| (metric.name(), metric)));
        Ok(field.table(&["type", "kwargs"])?.get("type", kind)?.unwrap_or(Self::Mean))
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|metric| metric.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mean => "mean",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    /// Of at least one value.
    pub fn of(self, values: &[f64]) -> f64 {
        let values = values.iter().copied();
        match self {
            Self::Mean => values.clone().sum::<f64>() / values.len() as f64,
            Self::Sum => values.sum(),
            Self::Min => values.fold(f64::INFINITY, f64::min),
            Self::Max => values.fold(f64::NEG_INFINITY, f64::max),
        }
    }
}
