//! Scores by the values of one key of the tasks' metadata.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::format;
use super::job::NamedArm;
use super::score::Score;
use super::sheet::sheet;
use super::table::Table;
use crate::error::{Error, Result};

const NO_VALUE: &str = "(none)";

#[derive(Serialize)]
pub struct Breakdown {
    key: String,
    groups: Vec<Group>,
}

#[derive(Serialize)]
struct Group {
    value: String,
    arm: String,
    tasks: usize,
    score: Score,
}

impl Breakdown {
    /// A task whose value is a list, as of tags, counts under each item.
    pub fn new(key: &str, arms: &[NamedArm]) -> Result<Self> {
        let keys = BTreeSet::from_iter(
            arms.iter().flat_map(|it| it.job.metadata.values()).flat_map(|metadata| metadata.keys()),
        );
        if !keys.iter().any(|known| *known == key) {
            let keys = format::printable(&Vec::from_iter(keys.into_iter().cloned()).join(", "));
            let hint = if keys.is_empty() {
                "give the tasks a [metadata] table".to_owned()
            } else {
                format!("use one of {keys}")
            };
            return Err(Error::input(format!("no task has `metadata.{key}`")).hint(hint));
        }
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for (index, NamedArm { arm, .. }) in arms.iter().enumerate() {
            for (task, trials) in arm.by_task() {
                let value = arms.iter().find_map(|it| it.job.metadata.get(task)?.get(key));
                for value in values(value) {
                    by_value.entry((value, index)).or_default().push(trials.clone());
                }
            }
        }
        let group = |((value, index), tasks): ((String, usize), Vec<Vec<_>>)| Group {
            value,
            arm: arms[index].name.to_owned(),
            tasks: tasks.len(),
            score: Score::of(tasks.concat()),
        };
        Ok(Self { key: key.to_owned(), groups: by_value.into_iter().map(group).collect() })
    }

    pub fn table(&self) -> Table {
        let has_standings = self.groups.iter().any(|group| group.score.has_standings());
        let if_any = |cell: String| format::or_none(has_standings.then_some(cell));
        let row = |Group { value, arm, tasks, score }: &Group| {
            let mean = format::reward(Some(score.mean));
            vec![
                value.clone(),
                arm.clone(),
                tasks.to_string(),
                mean,
                score.interval_words(),
                score.solved.official.to_string(),
                if_any(score.void.to_string()),
                if_any(score.doubted.to_string()),
                if_any(format::reward(score.mean_without_doubted)),
            ]
        };
        let header =
            [&self.key, "Arm", "Tasks", "Mean", "95% interval", "Solved", "Void", "Doubted", "Without doubted"];
        Table::new(format!("Reward by {}", self.key), header, 2, self.groups.iter().map(row).collect())
    }

    pub fn csv(&self) -> Result<String> {
        let figures = ["tasks", "trials", "mean", "low", "high", "solved", "void", "doubted", "mean_without_doubted"];
        let header = Vec::from_iter([&self.key, "arm"].into_iter().chain(figures).map(Value::from));
        let row = |Group { value, arm, tasks, score }: &Group| {
            let [low, high] = [0, 1].map(|end| json!(score.interval.map(|ends| ends[end])));
            vec![
                json!(value),
                json!(arm),
                json!(tasks),
                json!(score.planned),
                json!(score.mean),
                low,
                high,
                json!(score.solved.official),
                json!(score.void),
                json!(score.doubted),
                json!(score.mean_without_doubted),
            ]
        };
        sheet([header].into_iter().chain(self.groups.iter().map(row)))
    }
}

fn values(value: Option<&Value>) -> BTreeSet<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match value {
        Some(Value::Array(items)) if !items.is_empty() => items.iter().map(text).collect(),
        Some(Value::Array(_)) | None => [NO_VALUE.to_owned()].into(),
        Some(value) => [text(value)].into(),
    }
}
