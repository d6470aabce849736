//! Reads a YAML file within fixed limits, with its merge keys resolved.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use serde::de::{self, DeserializeSeed, VariantAccess};
use serde_yaml::Value;

use crate::error::{Error, Kind, Result};

const MAX_BYTES: u64 = 512 * 1024;
const MAX_DEPTH: usize = 64;
/// Counted after aliases are expanded, like `MAX_EXPANDED_BYTES`.
const MAX_VALUES: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 4 * 1024 * 1024;

pub fn load(path: &Path) -> Result<Value> {
    let text = super::read_text(path, MAX_BYTES)?;
    parse(&text).map_err(|error| error.context(format!("cannot read {}", path.display())))
}

pub fn parse(text: &str) -> Result<Value> {
    let invalid = |error: serde_yaml::Error| {
        let is_at_tab = error.location().is_some_and(|at| text.as_bytes().get(at.index()) == Some(&b'\t'));
        let hint = is_at_tab.then(|| "indent with spaces, not tabs".to_owned());
        super::blame_pasting(Error { kind: Kind::Input, hint, ..error.into() }, text)
    };
    refuse_deep_brackets(text)?;
    refuse_repeated_anchors(text)?;
    let mut size = Size::default();
    let measured = Measure { size: &mut size, depth: 0 }.deserialize(serde_yaml::Deserializer::from_str(text));
    if let Some(limit) = size.exceeded {
        return Err(Error::input(limit));
    }
    measured.map_err(invalid)?;
    let mut value = serde_yaml::from_str(text).map_err(invalid)?;
    resolve_merge_keys(&mut value)?;
    Ok(value)
}

fn too_deep() -> String {
    format!("the file is nested more than {MAX_DEPTH} levels deep")
}

/// The parser's time grows with the square of the bracket depth, and it reads to the end before any other limit
/// applies. Brackets in strings count here too, hence the slack.
fn refuse_deep_brackets(text: &str) -> Result<()> {
    let mut depth = 0_usize;
    for byte in text.bytes() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > 4 * MAX_DEPTH {
            return Err(Error::input(too_deep()));
        }
    }
    Ok(())
}

/// The parser numbers anchors wrongly once a name is defined twice, and aliases then take another anchor's value.
fn refuse_repeated_anchors(text: &str) -> Result<()> {
    let mut seen = BTreeSet::new();
    for (line, number) in text.lines().zip(1..) {
        let words: Vec<_> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        for pair in words.windows(2) {
            let starts_value = pair[0] == "-" || pair[0].ends_with(':');
            let name = pair[1].strip_prefix('&').filter(|name| name.starts_with(char::is_alphanumeric));
            if starts_value
                && let Some(name) = name
                && !seen.insert(name)
            {
                return Err(Error::input(format!("line {number} defines the anchor &{name} a second time"))
                    .hint("give each anchor its own name"));
            }
        }
    }
    Ok(())
}

/// Works from the leaves up, so that a mapping has its own merges before another one merges it.
fn resolve_merge_keys(value: &mut Value) -> Result<()> {
    match value {
        Value::Sequence(items) => items.iter_mut().try_for_each(resolve_merge_keys),
        Value::Tagged(tagged) => resolve_merge_keys(&mut tagged.value),
        Value::Mapping(mapping) => {
            mapping.values_mut().try_for_each(resolve_merge_keys)?;
            let sources = match mapping.shift_remove("<<") {
                None => Vec::new(),
                Some(Value::Sequence(sources)) => sources,
                Some(source) => vec![source],
            };
            for source in sources {
                let Value::Mapping(source) = source else {
                    return Err(Error::input("the merge key `<<` takes a mapping or a list of mappings"));
                };
                for (key, value) in source {
                    mapping.entry(key).or_insert(value);
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

#[derive(Default)]
struct Size {
    values: usize,
    bytes: usize,
    exceeded: Option<String>,
}

/// Walks the expanded document without building it, and stops at the first limit.
struct Measure<'a> {
    size: &'a mut Size,
    depth: usize,
}

impl Measure<'_> {
    fn child(&mut self) -> Measure<'_> {
        Measure { size: self.size, depth: self.depth + 1 }
    }
}

impl<'de> DeserializeSeed<'de> for Measure<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.size.values += 1;
        let limit = if self.depth > MAX_DEPTH {
            too_deep()
        } else if self.size.values > MAX_VALUES {
            format!("with its aliases expanded, the file holds more than {MAX_VALUES} values")
        } else if self.size.bytes > MAX_EXPANDED_BYTES {
            format!("with its aliases expanded, the file holds more than {} MiB of text", MAX_EXPANDED_BYTES >> 20)
        } else {
            return deserializer.deserialize_any(self);
        };
        self.size.exceeded = Some(limit);
        Err(de::Error::custom("over a limit"))
    }
}

macro_rules! accept {
    ($($method:ident($type:ty)),*) => {
        $(fn $method<E>(self, _: $type) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> de::Visitor<'de> for Measure<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    accept!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.size.bytes += text.len();
        Ok(())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self.child())?.is_some() {}
        Ok(())
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_key_seed(self.child())?.is_some() {
            entries.next_value_seed(self.child())?;
        }
        Ok(())
    }

    fn visit_enum<A: de::EnumAccess<'de>>(mut self, tagged: A) -> Result<(), A::Error> {
        let (tag, value) = tagged.variant::<String>()?;
        self.size.bytes += tag.len();
        value.newtype_variant_seed(self.child())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chained_merges_resolve_and_nearer_keys_win() {
        let text = "a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2}\nd: &d {x: 9, w: 9}\nc: !override {<<: [*b, *d], z: 3}";
        assert_eq!(parse(text).unwrap()["c"], parse("!override {x: 1, y: 2, z: 3, w: 9}").unwrap());
    }

    #[test]
    fn each_limit_and_fault_is_named() {
        let flat_bomb = format!("a: &a [{}]\nb: [{}]", "1,".repeat(1000), "*a,".repeat(1000));
        let text_bomb = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1000));
        let cases = [
            (flat_bomb, "more than 100000 values"),
            (text_bomb, "more than 4 MiB"),
            ("[".repeat(400_000), "nested more than 64"),
            (format!("{}x", "- ".repeat(100)), "nested more than 64"),
            ("a: &a [*a]".into(), "nested more than 64"),
            ("a: &x 1\nb: &x 2\nc: &y 3\nd: *x".into(), "line 2 defines the anchor &x"),
            ("a: 1\na: 2".into(), "duplicate"),
            ("a: {<<: 1}".into(), "merge key"),
            ("a: 1\n---\nb: 2".into(), "more than one document"),
        ];
        for (text, expected) in cases {
            let error = parse(&text).unwrap_err();
            assert!(error.to_string().contains(expected), "{expected}: {error}");
            assert_eq!(error.kind, Kind::Input);
        }
    }

    #[test]
    fn an_empty_file_is_null() {
        assert_eq!(parse("# nothing\n").unwrap(), Value::Null);
    }
}
