//! Reads one interpolated file into the long form of the subset, and refuses whatever lies outside it.

use std::path::{Path, PathBuf};

use serde_yaml::value::{Tag, TaggedValue};
use serde_yaml::{Mapping, Value};

use super::paths;
use super::short::scalar;
use super::subset::{FILE, IGNORED_AT_TOP, Shape};
use super::units::{Bytes, Nanos};
use super::variables::has_placeholder;
use crate::error::{Error, Result};
use crate::syntax::keys::near_miss;
use crate::syntax::{Field, Warnings};

pub const RESET: &str = "reset";
pub const OVERRIDE: &str = "override";

pub struct Reader<'a> {
    /// Relative paths start here.
    pub dir: &'a Path,
    /// Whether values may hold the placeholders of unset variables.
    pub preview: bool,
    pub inherit: &'a mut dyn FnMut(&str) -> Option<String>,
    pub warnings: &'a Warnings,
}

impl Reader<'_> {
    /// The result keeps the tags `!reset` and `!override` for the merge.
    pub fn file(&mut self, document: &Value) -> Result<Value> {
        self.read(&FILE, &Field::new("", document, self.warnings))
    }

    /// Null stands for a value that is left out.
    fn read(&mut self, shape: &Shape, field: &Field) -> Result<Value> {
        let read = self.convert(shape, field);
        if read.is_err() && self.preview && field.value.as_str().is_some_and(has_placeholder) {
            field.warn("depends on a variable that is not set, and is left out");
            return Ok(Value::Null);
        }
        read
    }

    fn convert(&mut self, shape: &Shape, field: &Field) -> Result<Value> {
        let in_units = |read: Result<String, String>| read.map_err(|why| field.error(format!("is not valid: {why}")));
        Ok(match shape {
            Shape::Text | Shape::Inherited => scalar(field)?.into(),
            Shape::Word => word(field)?.into(),
            Shape::Flag => field.boolean()?.into(),
            Shape::Whole => whole(field)?.into(),
            Shape::Cpus => field.within(0.0..=4096.0)?.into(),
            Shape::Size => in_units(Bytes::try_from(word(field)?).map(String::from))?.into(),
            Shape::Duration => in_units(Nanos::try_from(word(field)?).map(String::from))?.into(),
            Shape::Choice(words) => {
                let chosen = field.value.as_str().map(str::to_lowercase).filter(|word| words.contains(&word.as_str()));
                chosen.ok_or_else(|| field.expected(format!("one of {}", words.join(", "))))?.into()
            }
            Shape::HostPath => self.host_path(field)?,
            Shape::ContainerPath => {
                let path = Some(PathBuf::from(word(field)?)).filter(|path| path.is_absolute());
                paths::clean(&path.ok_or_else(|| field.expected("an absolute path"))?).to_string_lossy().into()
            }
            Shape::Argv => field.list(scalar)?.into(),
            Shape::Section(_) | Shape::Named(_) => self.table(shape, field)?,
            Shape::List(item, _) => {
                field.list(|field| self.read(item, field))?.into_iter().filter(|item| !item.is_null()).collect()
            }
            Shape::Short(expand, long) => {
                self.convert(long, &Field::new(&field.name, &expand(field)?, self.warnings))?
            }
        })
    }

    fn table(&mut self, shape: &Shape, table: &Field) -> Result<Value> {
        let mut read = Mapping::new();
        for (key, field) in table.entries()? {
            let is_section = matches!(shape, Shape::Section(_));
            if is_section && (key.starts_with("x-") || (table.name.is_empty() && IGNORED_AT_TOP.contains(&&*key))) {
                continue;
            }
            let inner = shape.at(&key).ok_or_else(|| unsupported(shape, &key, &field))?;
            let value = match (field.value, inner) {
                (Value::Tagged(tagged), _) if tagged.tag == RESET => tag(RESET, Value::Null),
                (Value::Tagged(tagged), _) if tagged.tag == OVERRIDE => {
                    tag(OVERRIDE, self.read(inner, &Field::new(&field.name, &tagged.value, self.warnings))?)
                }
                (Value::Tagged(_), _) => return Err(field.expected("plain, or tagged !reset or !override")),
                (Value::Null, Shape::Inherited) => (self.inherit)(&key).map_or(Value::Null, Value::from),
                (Value::Null, Shape::Text) if !is_section => "".into(),
                (Value::Null, Shape::Short(_, Shape::Argv)) => tag(RESET, Value::Null),
                (Value::Null, _) if is_section => continue,
                (_, Shape::Word) if key == "source" && table.value["type"] == "bind" => self.host_path(&field)?,
                _ => self.read(inner, &field)?,
            };
            if matches!(inner, Shape::Inherited) && key.contains('=') {
                return Err(field.error("has `=` in its name"));
            }
            // `is_null` would look through the tag of a reset.
            if value != Value::Null || matches!(inner, Shape::Inherited) {
                read.insert(key.into(), value);
            }
        }
        Ok(read.into())
    }

    fn host_path(&mut self, field: &Field) -> Result<Value> {
        let written = word(field)?;
        if written.contains("://") || written.starts_with("git@") {
            return Err(field.expected("a local path"));
        }
        let path = match Path::new(&written).strip_prefix("~") {
            Ok(rest) => Path::new(&(self.inherit)("HOME").unwrap_or_else(|| "/".to_owned())).join(rest),
            Err(_) if self.preview && written.starts_with("${") => return Ok(written.into()),
            Err(_) => self.dir.join(written),
        };
        Ok(paths::clean(&path).to_string_lossy().into())
    }
}

fn tag(name: &str, value: Value) -> Value {
    Value::Tagged(Box::new(TaggedValue { tag: Tag::new(name), value }))
}

fn unsupported(section: &Shape, key: &str, field: &Field) -> Error {
    let known = match section {
        Shape::Section(keys) => Vec::from_iter(keys.iter().map(|(name, _)| *name)),
        _ => Vec::new(),
    };
    field.error("is not a supported key").hint(match near_miss(key, &known) {
        Some(real) => format!("did you mean `{real}`?"),
        None => "remove it; docs/compose.md lists the keys that are supported".to_owned(),
    })
}

fn word(field: &Field) -> Result<String> {
    Some(scalar(field)?).filter(|text| !text.trim().is_empty()).ok_or_else(|| field.error("is empty"))
}

/// A leading zero means octal, as in the mode 01777. Only -1, for no limit, is negative.
fn whole(field: &Field) -> Result<i64> {
    let number = match field.value.as_str().filter(|text| text.len() > 1 && text.starts_with('0')) {
        Some(octal) => i64::from_str_radix(octal, 8).ok(),
        None => field.number().ok().filter(|number| number.fract() == 0.0).map(|number| number as i64),
    };
    number.filter(|number| *number >= -1).ok_or_else(|| field.expected("a whole number"))
}
