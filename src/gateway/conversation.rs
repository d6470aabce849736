//! Reads recorded calls as conversations: what each request adds to those before it, and what the model answered.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};

use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::formats::at_path;
use super::json::{Json, parse};
use super::reader::Reader;
use super::seen::{Said, Seen};
use super::wire::{WireFormat, text_of};
use crate::record::{Call, Time};

/// An agent and its helpers have so many going at once.
const MAX_CONVERSATIONS: usize = 16;
/// A shorter answer may stand in a prompt by chance.
const LEAST_SUMMARY_BYTES: usize = 16;
const SYSTEM_KEYS: [&str; 2] = ["instructions", "system"];
/// Each format's field, and the place in it.
const EFFORT: [[&str; 2]; 3] = [["reasoning", "/effort"], ["reasoning_effort", ""], ["output_config", "/effort"]];

/// What one call adds.
#[derive(Default)]
pub struct Turn {
    /// System prompts and settings count once in a trial, and all else once in a conversation.
    pub sent: Vec<Said>,
    /// Whether its conversation had been shortened since the call before.
    pub follows_compaction: bool,
    pub answer: Vec<Said>,
    pub reasoning_effort: Option<String>,
}

#[derive(Default)]
pub struct Conversations {
    /// The latest first.
    open: VecDeque<Conversation>,
    /// By the digest of an item's JSON, so that a history is parsed only once.
    marks: HashMap<[u8; 32], Vec<Mark>>,
    shown_once: HashSet<u64>,
    hasher: RandomState,
    /// Of the present wake.
    last_answer: String,
    wake_started_at: Time,
}

struct Conversation {
    marks: Vec<Mark>,
    was_answered: bool,
}

/// Stands for one `Said`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Mark {
    hash: u64,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Model,
    Agent,
    System,
}

impl Conversations {
    /// Calls are given in their order. `None` for one at which no model runs.
    pub fn read(&mut self, call: &Call) -> Option<Turn> {
        let (format, _) = at_path(&call.start.path).filter(|(format, path)| !format.free_paths().contains(path))?;
        if self.wake_started_at != call.start.wake_started_at {
            self.wake_started_at = call.start.wake_started_at;
            self.last_answer.clear();
        }
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(&call.request).unwrap_or_default();
        let effort = |[key, place]: [&str; 2]| Some(parsed(fields.get(key)?).pointer(place)?.as_str()?.to_owned());
        let mut turn = Turn { reasoning_effort: EFFORT.into_iter().find_map(effort), ..Turn::default() };
        if call.end.as_ref().is_some_and(|end| end.was_refused) {
            return Some(turn);
        }
        turn.answer = answer(format, call, fields.get("stream").is_some_and(|it| it.get() == "true"));
        self.follow(&items(format, &fields), call.failure().is_none(), &mut turn);
        if let Some(text) = turn.answer.iter().rfind(|said| matches!(said, Said::Text(_))) {
            text.text().trim().clone_into(&mut self.last_answer);
        }
        Some(turn)
    }

    fn follow(&mut self, items: &[Item], was_answered: bool, turn: &mut Turn) {
        let of_items = Vec::from_iter(items.iter().map(|item| self.marks_of(item)));
        let marks = Vec::from_iter(of_items.iter().flatten().copied().filter(|mark| mark.role != Role::System));
        let has_history = marks.iter().any(|mark| mark.role == Role::Model);
        // A request with no history begins a conversation, unless it is another try.
        let is_retry = self.open.front().is_some_and(|last| !last.was_answered && last.marks == marks);
        let closest = if has_history || is_retry { self.closest(&marks) } else { None };
        let earlier = closest.map_or(&[][..], |index| &self.open[index].marks);
        let goes_on = marks.starts_with(earlier);
        let mut unmatched = if goes_on { HashMap::new() } else { count(earlier) };
        let mut repeated = if goes_on { earlier.len() } else { 0 };
        for (item, of_item) in items.iter().zip(&of_items) {
            let is_new = |mark: &Mark| {
                if mark.role == Role::System {
                    return self.shown_once.insert(mark.hash);
                }
                let left = unmatched.get_mut(mark).unwrap_or(&mut repeated);
                let is_new = *left == 0;
                *left = left.saturating_sub(1);
                is_new
            };
            let news = Vec::from_iter(of_item.iter().map(is_new));
            if news.contains(&true) {
                turn.sent.extend(item.said().into_iter().zip(news).filter_map(|(said, is_new)| is_new.then_some(said)));
            }
        }
        let has_dropped_answers = unmatched.iter().any(|(mark, left)| mark.role == Role::Model && *left > 0);
        let is_new_start = closest.is_none() || !goes_on;
        turn.follows_compaction = turn.sent.iter().any(|said| matches!(said, Said::Compaction(_)))
            || (has_dropped_answers && marks.len() <= earlier.len())
            || (is_new_start && self.has_summary(&turn.sent));
        if let Some(index) = closest
            && goes_on
        {
            self.open.remove(index);
        }
        self.open.push_front(Conversation { marks, was_answered });
        self.open.truncate(MAX_CONVERSATIONS);
    }

    /// Whether a prompt holds what the model answered to a conversation.
    fn has_summary(&self, sent: &[Said]) -> bool {
        let had_history = self.open.front().is_some_and(|last| last.marks.iter().any(|it| it.role == Role::Model));
        // Claude Code keeps only the end of the answer, without its tags.
        let mut lines = self.last_answer.lines().map(str::trim).rev();
        let Some(line) = lines.find(|line| line.len() >= LEAST_SUMMARY_BYTES) else { return false };
        had_history && sent.iter().any(|said| matches!(said, Said::Prompt(text) if text.contains(line)))
    }

    /// The longest conversation that `marks` go on from, or else the one that shares most of the model's turns.
    fn closest(&self, marks: &[Mark]) -> Option<usize> {
        let oldest_first = || (0..self.open.len()).rev();
        let continued = oldest_first().filter(|index| marks.starts_with(&self.open[*index].marks));
        let longest = continued.max_by_key(|index| self.open[*index].marks.len());
        if longest == Some(0) {
            return longest;
        }
        let ours = HashSet::<_>::from_iter(marks.iter().filter(|mark| mark.role == Role::Model));
        let shared = |index: &usize| self.open[*index].marks.iter().filter(|mark| ours.contains(mark)).count();
        let most_shared = oldest_first().max_by_key(shared).filter(|index| shared(index) > 0);
        if longest.as_ref().map(shared) >= most_shared.as_ref().map(shared) { longest } else { most_shared }
    }

    fn marks_of(&mut self, item: &Item) -> Vec<Mark> {
        let mark = |said: &Said| {
            let role = match said {
                Said::System(_) | Said::Setting(_) => Role::System,
                said if said.is_of_model() => Role::Model,
                _ => Role::Agent,
            };
            Mark { hash: self.hasher.hash_one(said), role }
        };
        let digest = Sha256::new_with_prefix(item.key).chain_update(item.json.get()).finalize();
        self.marks.entry(digest.into()).or_insert_with(|| item.said().iter().map(mark).collect()).clone()
    }
}

/// A field of a request, or one entry of its history.
struct Item<'a> {
    format: &'a dyn WireFormat,
    key: &'a str,
    json: &'a RawValue,
}

impl Item<'_> {
    fn said(&self) -> Vec<Said> {
        let mut said = match self.key {
            key if key == self.format.history_key() => self.format.said_in(&parsed(self.json)),
            key if SYSTEM_KEYS.contains(&key) => match parsed(self.json) {
                Value::Array(parts) => parts.iter().map(|part| Said::System(text_of(&part["text"]))).collect(),
                text => vec![Said::System(text_of(&text))],
            },
            _ => vec![Said::Setting(self.json.get().to_owned())],
        };
        said.retain(|it| {
            !it.text().is_empty() || matches!(it, Said::Call { .. } | Said::Result { .. } | Said::Compaction(_))
        });
        said
    }
}

/// The history comes last.
fn items<'a>(format: &'a dyn WireFormat, fields: &'a BTreeMap<String, &'a RawValue>) -> Vec<Item<'a>> {
    let key = format.history_key();
    let others = fields.iter().filter(|(other, _)| *other != key).map(|(key, json)| Item { format, key, json });
    let history = fields.get(key).map_or_else(Vec::new, |json| match Json::read(json) {
        Ok(Json::List(entries)) => entries,
        _ => vec![*json],
    });
    others.chain(history.into_iter().map(|json| Item { format, key, json })).collect()
}

fn answer(format: &dyn WireFormat, call: &Call, streams: bool) -> Vec<Said> {
    let mut reader = Reader::new(format.answer(), streams);
    let seen = reader.push(&call.answer).into_iter().flatten().chain(reader.finish());
    seen.filter_map(|seen| if let Seen::Said(said) = seen { Some(said) } else { None }).collect()
}

fn parsed(json: &RawValue) -> Value {
    parse(json.get().as_bytes())
}

fn count(marks: &[Mark]) -> HashMap<Mark, usize> {
    let mut counts = HashMap::new();
    for mark in marks {
        *counts.entry(*mark).or_default() += 1;
    }
    counts
}
