//! `figures.json`: what `report` and `compare` say of the job.

use serde_json::{Value, json};

use crate::error::Result;
use crate::record::JobDir;
use crate::report::compare::{Comparison, output};
use crate::report::{Job, export};

/// Another machine's mathematics may round another way.
const TOLERANCE: f64 = 1e-9;
/// The keys by which an item of a list is known.
const NAMES: [&str; 4] = ["trial", "name", "arm", "task"];

pub fn of(dir: &JobDir) -> Result<Value> {
    let jobs = [Job::read(dir)?];
    let report: Value = serde_json::from_str(&export::json(&jobs[0], None))?;
    let comparison = Comparison::new(&jobs, None).ok().map(|comparison| output::json(&comparison, None));
    let comparison: Option<Value> = comparison.map(|text| serde_json::from_str(&text)).transpose()?;
    Ok(json!({"report": report, "comparison": comparison}))
}

#[derive(Default)]
pub struct Check {
    pub numbers: usize,
    /// One sentence each.
    pub differences: Vec<String>,
}

impl Check {
    /// A later release may work out more than was published.
    pub fn compare(&mut self, place: &str, published: &Value, found: &Value) {
        match (published, found) {
            (Value::Object(fields), Value::Object(_)) => {
                for (key, value) in fields {
                    self.compare(format!("{place}.{key}").trim_start_matches('.'), value, &found[key]);
                }
            }
            (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
                for (index, item) in items.iter().enumerate() {
                    let name = NAMES.iter().find_map(|key| item[key].as_str()).map_or(index.to_string(), str::to_owned);
                    self.compare(&format!("{place}[{name}]"), item, &others[index]);
                }
            }
            _ => {
                self.numbers += usize::from(published.is_number());
                let is_close = |(one, other): (f64, f64)| (one - other).abs() <= TOLERANCE * one.abs().max(1.0);
                if published != found && !published.as_f64().zip(found.as_f64()).is_some_and(is_close) {
                    let [published, found] = [published, found].map(Value::to_string);
                    self.differences
                        .push(format!("{place} is published as {published:.80}, and the records give {found:.80}"));
                }
            }
        }
    }
}
