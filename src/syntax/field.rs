//! Typed access to a parsed TOML or YAML document, with errors that name the key.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_yaml::Value;

use super::keys::{governs, near_miss};
use crate::error::{Error, Result};

/// About three years: above any real limit, and far from overflowing a clock.
const MAX_SECONDS: f64 = 1e8;

pub type Warnings = RefCell<Vec<String>>;

/// One value and the name by which its author knows it: a key's path, a variable or a flag.
#[derive(Clone)]
pub struct Field<'a> {
    pub name: String,
    pub value: &'a Value,
    warnings: &'a Warnings,
}

/// A table whose keys have been checked.
pub struct Table<'a>(Field<'a>);

impl<'a> Field<'a> {
    pub fn new(name: impl Into<String>, value: &'a Value, warnings: &'a Warnings) -> Self {
        Self { name: name.into(), value, warnings }
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::input(format!("{} {problem}", self.label()))
    }

    pub fn warn(&self, note: impl Display) {
        self.warnings.borrow_mut().push(format!("{} {note}", self.label()));
    }

    pub fn expected(&self, what: impl Display) -> Error {
        let found = match self.value {
            Value::Null => "empty".to_owned(),
            Value::Bool(value) => value.to_string(),
            Value::Number(value) => value.to_string(),
            Value::String(text) => format!("{:?}", text.chars().take(60).collect::<String>()),
            Value::Sequence(_) => "a list".to_owned(),
            Value::Mapping(_) => "a table".to_owned(),
            Value::Tagged(tagged) => format!("a value tagged {}", tagged.tag),
        };
        self.error(format!("must be {what}, not {found}"))
    }

    fn label(&self) -> String {
        if self.name.is_empty() { "the file".to_owned() } else { format!("`{}`", self.name) }
    }

    fn child(&self, key: &str, value: &'a Value) -> Self {
        let dot = if self.name.is_empty() { "" } else { "." };
        Self::new(format!("{}{dot}{}", self.name, key.escape_debug()), value, self.warnings)
    }

    pub fn text(&self) -> Result<String> {
        match self.value {
            Value::String(text) if text.contains('\0') => Err(self.error("holds a NUL character")),
            Value::String(text) => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) => Err(self.expected("text").hint("put the value in quotes")),
            _ => Err(self.expected("text")),
        }
    }

    /// Text that is not blank. A whole number counts, as in the task `2048` or the user `1000`.
    pub fn word(&self) -> Result<String> {
        match self.value.as_u64() {
            Some(number) => Ok(number.to_string()),
            None => Some(self.text()?).filter(|text| !text.trim().is_empty()).ok_or_else(|| self.error("is empty")),
        }
    }

    /// A name that is safe as one component of a path.
    pub fn folder_name(&self) -> Result<String> {
        let is_portable = |name: &String| {
            name.len() <= 200 && !name.starts_with('.') && !name.contains(|c: char| c.is_control() || "/\\".contains(c))
        };
        let name = Some(self.word()?).filter(is_portable);
        name.ok_or_else(|| self.expected("a folder name of at most 200 bytes, with no slash and no leading dot"))
    }

    pub fn boolean(&self) -> Result<bool> {
        let word = match self.value {
            Value::Bool(value) => return Ok(*value),
            Value::Number(number) => number.to_string(),
            Value::String(text) => text.trim().to_lowercase(),
            _ => String::new(),
        };
        match word.as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    /// A finite number, also when written as text.
    pub fn number(&self) -> Result<f64> {
        let number = match self.value {
            Value::String(text) => text.trim().replace('_', "").parse().ok(),
            value => value.as_f64(),
        };
        number.filter(|number: &f64| number.is_finite()).ok_or_else(|| self.expected("a number such as 90 or 1.5"))
    }

    pub fn within(&self, range: RangeInclusive<f64>) -> Result<f64> {
        let number = Some(self.number()?).filter(|number| range.contains(number));
        number.ok_or_else(|| self.expected(format!("from {} to {}", range.start(), range.end())))
    }

    pub fn whole<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Result<T> {
        let whole = self.number().ok().filter(|number| number.fract() == 0.0 && *number >= 0.0);
        whole
            .map(|number| number as u64)
            .filter(|number| range.contains(number))
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| self.expected(format!("a whole number from {} to {}", range.start(), range.end())))
    }

    /// Seconds, of which there may be none.
    pub fn pause(&self) -> Result<Duration> {
        self.within(0.0..=MAX_SECONDS).map(|seconds| Duration::from_secs_f64(seconds.abs()))
    }

    /// Seconds, more than none.
    pub fn timeout(&self) -> Result<Duration> {
        self.within(0.001..=MAX_SECONDS).map(Duration::from_secs_f64)
    }

    /// One of a few words, in any letter case and with `_` for `-`.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.value.as_str().unwrap_or_default().trim().to_lowercase().replace('_', "-");
        choices.iter().find(|(name, _)| name.replace('_', "-") == word).map(|(_, choice)| *choice).ok_or_else(|| {
            self.expected(format!("one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")))
        })
    }

    pub fn list<T>(&self, mut read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.value.as_sequence().ok_or_else(|| self.expected("a list"))?;
        let item = |(index, value)| Self::new(format!("{}[{index}]", self.name), value, self.warnings);
        items.iter().enumerate().map(item).map(|field| read(&field)).collect()
    }

    /// A command as a list, or as that list's JSON text, which is how variables carry it.
    pub fn argv(&self) -> Result<Vec<String>> {
        let words = match self.value.as_str() {
            Some(json) => serde_json::from_str(json).ok(),
            None => Some(self.list(Self::text)?),
        };
        words.ok_or_else(|| self.expected("a list such as [\"pytest\", \"-q\"]").hint("no shell reads this command"))
    }

    /// The entries of a table whose keys are the author's to choose.
    pub fn entries(&self) -> Result<Vec<(String, Self)>> {
        let entries = match self.value {
            Value::Null => return Ok(Vec::new()),
            Value::Mapping(entries) => entries,
            _ => return Err(self.expected("a table")),
        };
        let entry = |(key, value)| {
            let key = Self::new(format!("a key of {}", self.name), key, self.warnings).word()?;
            let field = self.child(&key, value);
            Ok((key, field))
        };
        entries.iter().map(entry).collect()
    }

    pub fn map<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<BTreeMap<String, T>> {
        self.entries()?.into_iter().map(|(key, field)| Ok((key, read(&field)?))).collect()
    }

    /// Environment variables.
    pub fn env(&self) -> Result<BTreeMap<String, String>> {
        let env = self.map(Self::text)?;
        match env.keys().find(|name| name.contains('=')) {
            Some(name) => Err(self.error(format!("has `=` in the variable name {name:?}"))),
            None => Ok(env),
        }
    }

    /// Refuses a slip of a known key and a key that may change a score, and warns of any other unknown key.
    pub fn table(&self, known: &[&str]) -> Result<Table<'a>> {
        self.table_with_inert(known, &[])
    }

    /// The `inert` keys are known too, but change nothing in a trial. So a slip of one is only a warning.
    pub fn table_with_inert(&self, known: &[&str], inert: &[&str]) -> Result<Table<'a>> {
        for (key, field) in self.entries()? {
            if known.contains(&key.as_str()) || inert.contains(&key.as_str()) {
                continue;
            }
            if let Some(real) = near_miss(&key, known) {
                return Err(field.error("is not a known key").hint(format!("did you mean `{real}`?")));
            }
            match near_miss(&key, inert) {
                Some(real) => field.warn(format!("is not a known key, and is ignored; did you mean `{real}`?")),
                None => {
                    field.refuse_if_weighty(&key)?;
                    field.warn("is not a known key, and is ignored");
                }
            }
        }
        Ok(Table(self.clone()))
    }

    /// For the unknown `key` of this value, and for the keys inside it.
    fn refuse_if_weighty(&self, key: &str) -> Result<()> {
        if let Some(what) = governs(key) {
            return Err(self.error(format!("is not a known key, and looks as if it governs {what}")).hint(
                "ignoring it could change a score: use a key of the manual's, or remove it if it changes nothing",
            ));
        }
        self.entries().unwrap_or_default().iter().try_for_each(|(key, field)| field.refuse_if_weighty(key))
    }
}

impl<'a> Table<'a> {
    pub fn keys_other_than(&self, known: &[&str]) -> Result<Vec<String>> {
        let keys = self.0.entries()?.into_iter().map(|(key, _)| key);
        Ok(keys.filter(|key| !known.contains(&key.as_str())).collect())
    }

    /// A null value counts as absent, which is how Harbor writes its defaults.
    pub fn field(&self, key: &str) -> Option<Field<'a>> {
        self.0.value.get(key).filter(|value| !value.is_null()).map(|value| self.0.child(key, value))
    }

    pub fn get<T>(&self, key: &str, read: impl FnOnce(&Field<'a>) -> Result<T>) -> Result<Option<T>> {
        self.field(key).as_ref().map(read).transpose()
    }

    pub fn require<T>(&self, key: &str, read: impl FnOnce(&Field<'a>) -> Result<T>) -> Result<T> {
        self.get(key, read)?.ok_or_else(|| self.0.error(format!("needs the key `{key}`")))
    }

    pub fn list<T>(&self, key: &str, read: impl FnMut(&Field<'a>) -> Result<T>) -> Result<Vec<T>> {
        Ok(self.get(key, |field| field.list(read))?.unwrap_or_default())
    }

    pub fn env(&self, key: &str) -> Result<BTreeMap<String, String>> {
        Ok(self.get(key, Field::env)?.unwrap_or_default())
    }

    /// An absent table is an empty one.
    pub fn table(&self, key: &str, known: &[&str]) -> Result<Table<'a>> {
        self.table_with_inert(key, known, &[])
    }

    pub fn table_with_inert(&self, key: &str, known: &[&str], inert: &[&str]) -> Result<Table<'a>> {
        self.field_or_null(key).table_with_inert(known, inert)
    }

    pub fn field_or_null(&self, key: &str) -> Field<'a> {
        self.field(key).unwrap_or_else(|| self.0.child(key, &Value::Null))
    }

    /// Refuses each of `keys` that holds anything but false or an empty list or table.
    pub fn refuse(&self, keys: &[&str], hint: &str) -> Result<()> {
        let is_set = |field: &Field| match field.value {
            Value::Sequence(items) => !items.is_empty(),
            Value::Mapping(entries) => !entries.is_empty(),
            _ => field.boolean().unwrap_or(true),
        };
        match keys.iter().filter_map(|key| self.field(key)).find(is_set) {
            Some(field) => Err(field.error("is not supported").hint(hint)),
            None => Ok(()),
        }
    }
}
