//! Gives the warnings of many tasks one line for each key, so that a dataset's habit does not bury a rare one.

use std::collections::{BTreeMap, BTreeSet};

const TASKS_SHOWN: usize = 3;

/// By the warning's words, with its key generalised.
#[derive(Default)]
pub struct GroupedWarnings(BTreeMap<String, Group>);

#[derive(Default)]
struct Group {
    tasks: BTreeSet<String>,
    wordings: BTreeSet<String>,
}

impl GroupedWarnings {
    pub fn add(&mut self, task: &str, warnings: &[String]) {
        for warning in warnings {
            let group = self.0.entry(generalised(warning)).or_default();
            group.tasks.insert(task.to_owned());
            group.wordings.insert(warning.clone());
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |(general, Group { tasks, wordings }): (&String, &Group)| {
            let text = wordings.first().filter(|_| wordings.len() == 1).unwrap_or(general);
            let shown = Vec::from_iter(tasks.iter().take(TASKS_SHOWN).map(String::as_str)).join(", ");
            match tasks.len() {
                ..=TASKS_SHOWN => format!("{shown}: {text}"),
                count => format!("{count} tasks, such as {shown}: {text}"),
            }
        };
        self.0.iter().map(line).collect()
    }
}

/// Takes what differs between tasks out of the first quoted key, and out of the words after it.
fn generalised(warning: &str) -> String {
    let [before, key, after] = *Vec::from_iter(warning.splitn(3, '`')) else { return warning.to_owned() };
    format!("{before}`{}`{}", general_key(key), without_path(after))
}

/// A path runs up to the next comma, since it may hold spaces.
fn without_path(words: &str) -> String {
    let Some((before, path)) = words.split_once(" /") else { return words.to_owned() };
    let after = path.find(", ").map_or("", |end| &path[end..]);
    format!("{before} a path{after}")
}

/// Puts `*` for the service's name and the list indices: `services.*.ports[*]`.
fn general_key(key: &str) -> String {
    let mut parts = Vec::new();
    for part in key.split('.') {
        parts.push(match part.split_once('[') {
            _ if parts == ["services"] => "*".to_owned(),
            Some((list, _)) => format!("{list}[*]"),
            None => part.to_owned(),
        });
    }
    parts.join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_for_each_key_and_a_rare_one_keeps_its_words() {
        let mut warnings = GroupedWarnings::default();
        for (index, task) in ["a", "b", "c", "d", "e"].into_iter().enumerate() {
            warnings.add(task, &[format!("`services.{task}.ports` are left"), format!("f: `steps[{index}].x` is odd")]);
        }
        warnings.add("a", &["`services.db.dns` is rare".to_owned(), "no key".to_owned()]);
        warnings.add("b", &["no key".to_owned()]);
        warnings.add("a", &["`services.db.volumes` binds /my tasks/a/x, so mind".to_owned()]);
        warnings.add("b", &["`services.web.volumes` binds /my tasks/b/y, so mind".to_owned()]);
        let expected = [
            "a: `services.db.dns` is rare",
            "5 tasks, such as a, b, c: `services.*.ports` are left",
            "a, b: `services.*.volumes` binds a path, so mind",
            "5 tasks, such as a, b, c: f: `steps[*].x` is odd",
            "a, b: no key",
        ];
        assert_eq!(warnings.lines(), expected);
    }
}
