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
                if let Some(shape) = key.as_str().and_then(|key| shape.at(key))
                    && !is_reset
                {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::subset::FILE;
    use super::*;

    /// A table, a list that is replaced, a list that grows, and one whose items are known by a key.
    fn random_layer(random: &mut fastrand::Rng) -> Value {
        let mut word = || random.choice(["a", "b", "c"]).unwrap();
        let keys = [
            ("environment", json!({word(): word(), word(): word()})),
            ("command", json!([word(), word()])),
            ("cap_add", json!([word()])),
            ("volumes", json!([{"source": word(), "target": word()}])),
        ];
        let main = serde_json::Map::from_iter(keys.into_iter().filter(|_| random.bool()).map(|(k, v)| (k.into(), v)));
        serde_yaml::to_value(json!({"services": {"main": main}})).unwrap()
    }

    #[test]
    fn merging_is_associative_and_a_repeated_layer_changes_nothing() {
        let mut random = fastrand::Rng::with_seed(3);
        let over = |base: &Value, layer: &Value| merge(&FILE, Some(base.clone()), layer.clone());
        for _ in 0..2000 {
            let [a, b, c] = [(); 3].map(|()| random_layer(&mut random));
            let all = over(&over(&a, &b), &c);
            assert_eq!(all, over(&a, &over(&b, &c)));
            assert_eq!(all, over(&all, &c));
            let command = |layer: &Value| layer["services"]["main"].get("command").cloned();
            assert_eq!(command(&all), [&c, &b, &a].into_iter().find_map(command));
        }
    }
}
