//! Finds the text of a task's tests and solution in what was sent to the model.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use serde_json::Value;

use super::hidden::Hidden;
use crate::gateway::{Conversations, Said, Turn, command_in};
use crate::record::{Leak, TrialDir, TrialRecord, head};
use crate::warden::Blob;

const COMMAND_CHARS: usize = 120;

pub struct Sightings<'a> {
    hidden: &'a Hidden,
    /// In the order of their calls.
    all: Vec<Sighting>,
    /// What the model has written itself.
    written: BTreeSet<usize>,
    /// The tools that the model has called, by their IDs.
    commands: HashMap<String, String>,
    /// `None` until the model has said anything.
    last_answer: Option<String>,
    /// Passages in the files that the job gave the agent, each with one of those.
    given: BTreeMap<usize, PathBuf>,
}

/// The passages in one prompt or one result.
struct Sighting {
    call: u64,
    /// Such as `as the output of …`.
    how: String,
    /// Whether work of the agent's could have made them.
    follows_work: bool,
    passages: BTreeSet<usize>,
}

impl<'a> Sightings<'a> {
    /// `given` are the places on the host of what the job stages or mounts.
    pub fn find(hidden: &'a Hidden, dir: &TrialDir, record: &TrialRecord, given: &[PathBuf]) -> Self {
        let mut sightings = Self::new(hidden);
        let mut conversations = Conversations::default();
        for call in dir.calls().filter(|call| call.wake_in(record).is_some()) {
            if let Some(turn) = conversations.read(&call) {
                sightings.add(call.number, &turn);
            }
        }
        if !sightings.all.is_empty() {
            sightings.given = hidden.passages_in_files(given, record.started_at.into());
        }
        sightings.settle(&BTreeSet::new());
        if !sightings.all.is_empty() {
            sightings.settle(&hidden.open_passages());
        }
        sightings
    }

    fn new(hidden: &'a Hidden) -> Self {
        let commands = HashMap::new();
        Self { hidden, all: Vec::new(), written: BTreeSet::new(), commands, last_answer: None, given: BTreeMap::new() }
    }

    fn add(&mut self, call: u64, turn: &Turn) {
        for said in &turn.sent {
            let passages = &self.hidden.passages.find_in(said.text().as_bytes()) - &self.written;
            if !passages.is_empty() {
                self.all.push(Sighting {
                    call,
                    how: self.how(said),
                    follows_work: self.last_answer.is_some(),
                    passages,
                });
            }
        }
        for said in &turn.answer {
            self.written.extend(self.hidden.passages.find_in(said.text().as_bytes()));
            let start = match said {
                Said::Call { id, name, arguments } => {
                    let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
                    let command = command_in(&parsed).map_or_else(|| format!("{name} {arguments}"), str::to_owned);
                    let command = one_line(&command);
                    self.commands.insert(id.clone(), command.clone());
                    command
                }
                other => one_line(other.text()),
            };
            self.last_answer = Some(start);
        }
    }

    fn how(&self, said: &Said) -> String {
        let command = if let Said::Result { id, .. } = said { self.commands.get(id) } else { None };
        match (command, said, &self.last_answer) {
            (Some(command), ..) => format!("as the output of `{command}`"),
            (_, Said::System(_), _) => "in a system prompt".to_owned(),
            (_, Said::Setting(_), _) => "in the request's tools or settings".to_owned(),
            (_, _, Some(answer)) => format!("in the prompt after its answer `{answer}`"),
            (_, _, None) => "in the first prompt".to_owned(),
        }
    }

    /// Keeps the sightings that are quotations without the passages that are `excused`.
    fn settle(&mut self, excused: &BTreeSet<usize>) {
        for sighting in &mut self.all {
            // Honest work prints the expected output too.
            let is_telling =
                |it: &usize| !sighting.follows_work || self.hidden.is_code(*it) || self.given.contains_key(it);
            sighting.passages = sighting.passages.difference(excused).copied().filter(is_telling).collect();
        }
        let all = std::mem::take(&mut self.all);
        self.all = all.into_iter().filter(|sighting| !self.quoted_files(sighting).is_empty()).collect();
    }

    fn quoted_files(&self, sighting: &Sighting) -> Vec<usize> {
        self.hidden.quoted_files(&sighting.passages, sighting.follows_work && self.given_file(sighting).is_none())
    }

    fn given_file(&self, sighting: &Sighting) -> Option<&PathBuf> {
        sighting.passages.iter().find_map(|passage| self.given.get(passage))
    }

    /// The passages that make a leak, unless an image holds them too.
    pub fn suspects(&self) -> Vec<Blob> {
        let indices = BTreeSet::from_iter(self.all.iter().flat_map(|sighting| &sighting.passages));
        indices.into_iter().map(|index| Blob(self.hidden.passages.all[*index].clone())).collect()
    }

    pub fn excuse(&mut self, passages: &[Blob]) {
        let indices = passages.iter().flat_map(|passage| self.hidden.passages.find_in(&passage.0));
        self.settle(&indices.collect());
    }

    /// The first.
    pub fn leak(&self) -> Option<Leak> {
        let sighting = self.all.first()?;
        let files =
            Vec::from_iter(self.quoted_files(sighting).into_iter().map(|it| self.hidden.files[it].name.clone()));
        let Sighting { call, how, .. } = sighting;
        let mut reason = format!("text of {} reached the model in call {call}, {how}", files.first()?);
        if let Some(name) = self.given_file(sighting).and_then(|path| path.file_name()) {
            reason += &format!("; the job gave the agent {}, which holds it", name.display());
        }
        Some(Leak { call: *call, files, reason })
    }
}

fn one_line(text: &str) -> String {
    head(&Vec::from_iter(text.split_whitespace().take(COMMAND_CHARS)).join(" "), COMMAND_CHARS)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::warden::letters;

    const TEST: &str = r#"import collections.abc as containers
EXPECTED = """
the quarterly total of the northern region is large
"""
def test_report(report):
    assert report.checksum() == "9f2c41d07be6a355"
    assert sorted(report.regions(), key=str.casefold)[0] == "Änder\tsee"
"#;
    const SOLUTION: &str = "#!/bin/bash\nsort --unique --key=2,2 /app/regions.csv | tee /app/report.txt\n";
    const DATA: &str = "northern,1200,large and growing\nsouthern,300,small and shrinking\n";

    fn hidden() -> Hidden {
        let files = [("tests/test.py", TEST), ("solution/solve.sh", SOLUTION), ("tests/expected.csv", DATA)];
        Hidden::of_texts(files.into_iter().map(|(name, text)| (name.into(), text.into())))
    }

    /// As a terminal, a pager or a tool's JSON may show it.
    fn shown(text: &str, random: &mut fastrand::Rng) -> String {
        match random.u8(..6) {
            0 => text.replace('\n', "\r\n"),
            1 => String::from_iter(text.lines().zip(1..).map(|(line, number)| format!("{number:6}\t{line}\n"))),
            2 => json!({"output": text}).to_string(),
            3 => json!(json!(text).to_string()).to_string(),
            4 => text.replace("report", "rep\r\nort"),
            _ => format!("$ cat notes\n{text}$ "),
        }
    }

    /// The model writes `answer`, and is then sent `output`.
    fn leak(first_prompt: &str, answer: &str, output: &str, prepare: impl Fn(&mut Sightings)) -> Option<Leak> {
        let hidden = hidden();
        let mut sightings = Sightings::new(&hidden);
        let call =
            Said::Call { id: "a".into(), name: "bash".into(), arguments: json!({"command": answer}).to_string() };
        sightings
            .add(1, &Turn { sent: vec![Said::Prompt(first_prompt.into())], answer: vec![call], ..Turn::default() });
        sightings
            .add(2, &Turn { sent: vec![Said::Result { id: "a".into(), output: output.into() }], ..Turn::default() });
        prepare(&mut sightings);
        sightings.settle(&BTreeSet::new());
        sightings.leak()
    }

    #[test]
    fn code_is_found_however_it_is_shown_unless_the_model_wrote_it_or_the_image_holds_it() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (name, text) = random.choice([("tests/test.py", TEST), ("solution/solve.sh", SOLUTION)]).unwrap();
            let seen = shown(text, &mut random);
            let found = leak("Go.", "cat notes", &seen, |_| {}).unwrap_or_else(|| panic!("seed {seed}: {seen}"));
            assert_eq!(
                found.reason,
                format!("text of {name} reached the model in call 2, as the output of `cat notes`")
            );
            assert_eq!(leak(&seen, "true", "", |_| {}).map(|leak| leak.call), Some(1), "seed {seed}");

            assert_eq!(leak("Go.", &format!("cat > notes <<END\n{text}END"), &seen, |_| {}), None, "seed {seed}");
            let in_image = |sightings: &mut Sightings| sightings.excuse(&[Blob(letters(text.as_bytes()))]);
            assert_eq!(leak("Go.", "cat notes", &seen, in_image), None, "seed {seed}");
        }
    }

    #[test]
    fn expected_output_is_a_leak_only_where_no_work_can_have_made_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for text in [DATA, "it is 9f2c41d07be6a355", "The quarterly total of the northern region is large."] {
            for _ in 0..20 {
                let seen = shown(text, &mut random);
                assert_eq!(leak("Go.", "python3 report.py", &seen, |_| {}), None, "{seen}");
                assert!(leak(&seen, "true", "", |_| {}).unwrap().reason.ends_with("in the first prompt"), "{seen}");
                let stage = |it: &mut Sightings| {
                    it.given.extend(
                        it.hidden.passages.find_in(text.as_bytes()).into_iter().map(|it| (it, "/a/notes".into())),
                    );
                };
                assert!(leak("Go.", "cat notes", &seen, stage).unwrap().reason.ends_with("notes, which holds it"));
            }
        }
        assert_eq!(leak("import collections.abc as containers\ndef test_report(report):", "", "", |_| {}), None);
    }
}
