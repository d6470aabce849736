//! Compose's rules for laying one file over another.

use serde_yaml::{Mapping, Value};

use super::read::RESET;
use super::subset::Shape;

/// Both are in the long form. The result holds no tags, and `base` must not either.
pub fn merge(shape: &Shape, base: Option<Value>, layer: Value) -> Value {
    match (shape, layer) {
        (Shape::Short(_, long), layer) => merge(long, base, layer),
        (_, Value::Tagged(overriding)) => merge(shape, None, overriding.value),
        (_, Value::Mapping(entries)) => {
            let mut merged = if let Some(Value::Mapping(base)) = base { base } else { Mapping::new() };
            for (key, value) in entries {
                let earlier = merged.swap_remove(&key);
                let is_reset = matches!(&value, Value::Tagged(tagged) if tagged.tag == RESET);
                if let Some(shape) = key.as_str().and_then(|key| shape.at(key)).filter(|_| !is_reset) {
                    merged.insert(key, merge(shape, earlier, value));
                }
            }
            merged.into()
        }
        (Shape::List(shape, identity), Value::Sequence(items)) => {
            let earlier = if let Some(Value::Sequence(base)) = base { base } else { Vec::new() };
            let all = earlier.into_iter().chain(items.into_iter().map(|item| merge(shape, None, item)));
            let identify = |item: Value| (identity.and_then(|key| item.get(key)).unwrap_or(&item).clone(), item);
            Mapping::from_iter(all.map(identify)).into_values().collect()
        }
        (_, value) => value,
    }
}
