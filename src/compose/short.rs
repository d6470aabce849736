//! Rewrites Compose's short spellings into its long ones. A value that is already long passes through.

use std::ops::RangeInclusive;

use serde_json::json;
use serde_yaml::{Mapping, Value};

use super::cdi;
use super::variables::has_placeholder;
use crate::error::Result;
use crate::syntax::Field;

fn yaml(value: serde_json::Value) -> Value {
    serde_yaml::to_value(value).expect("JSON is YAML")
}

fn from_scalar(field: &Field, expand: impl FnOnce(&str) -> Result<serde_json::Value>) -> Result<Value> {
    match field.value {
        Value::String(_) | Value::Number(_) => expand(&scalar(field)?).map(yaml),
        long => Ok(long.clone()),
    }
}

fn from_list(field: &Field, entry: impl Fn(&str) -> (Value, Value)) -> Result<Value> {
    match field.value {
        Value::Sequence(_) => Ok(Mapping::from_iter(field.list(|item| Ok(entry(&scalar(item)?)))?).into()),
        long => Ok(long.clone()),
    }
}

pub fn one_or_many(field: &Field) -> Result<Value> {
    from_scalar(field, |one| Ok(json!([one])))
}

pub fn pairs(field: &Field) -> Result<Value> {
    from_list(field, |pair| pair.split_once('=').map_or((pair.into(), Value::Null), |(a, b)| (a.into(), b.into())))
}

pub fn networks(field: &Field) -> Result<Value> {
    from_list(field, |name| (name.into(), Value::Null))
}

pub fn depends_on(field: &Field) -> Result<Value> {
    from_list(field, |name| (name.into(), yaml(json!({"condition": "service_started", "required": true}))))
}

pub fn build(field: &Field) -> Result<Value> {
    from_scalar(field, |context| Ok(json!({"context": context})))
}

pub fn env_file(field: &Field) -> Result<Value> {
    from_scalar(field, |path| Ok(json!({"path": path})))
}

pub fn ulimit(field: &Field) -> Result<Value> {
    if field.value.is_mapping() && ["soft", "hard"].iter().any(|key| field.value[key].is_null()) {
        return Err(field.error("needs both `soft` and `hard`"));
    }
    from_scalar(field, |limit| Ok(json!({"soft": limit, "hard": limit})))
}

pub fn gpus(field: &Field) -> Result<Value> {
    from_scalar(
        field,
        |all| if all == "all" { Ok(json!([{"count": -1}])) } else { Err(field.expected("all or a list")) },
    )
}

pub fn count(field: &Field) -> Result<Value> {
    from_scalar(field, |count| Ok(json!(if count == "all" { "-1" } else { count })))
}

pub fn restart(field: &Field) -> Result<Value> {
    let policy = if field.value == &Value::Bool(false) { "no".to_owned() } else { scalar(field)? };
    let counted = policy.strip_prefix("on-failure:").is_some_and(|count| count.parse::<u32>().is_ok());
    if !counted && !["no", "always", "on-failure", "unless-stopped"].contains(&policy.as_str()) {
        return Err(field.expected("one of no, always, on-failure, on-failure:N, unless-stopped"));
    }
    Ok(policy.into())
}

pub fn health_test(field: &Field) -> Result<Value> {
    let test = from_scalar(field, |command| Ok(json!(["CMD-SHELL", command])))?;
    if !matches!(test[0].as_str(), Some("CMD" | "CMD-SHELL" | "NONE")) {
        return Err(field.error("must be a command, or a list that starts with CMD, CMD-SHELL or NONE"));
    }
    Ok(test)
}

/// Compose's splitting is not a shell's: it knows no comments, and it stops at an operator.
pub fn command(field: &Field) -> Result<Value> {
    from_scalar(field, |line| {
        let mut words = Vec::new();
        let mut word = None::<String>;
        let mut quote = None;
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            match (c, quote) {
                ('\\', None | Some('"')) => word.get_or_insert_default().extend(chars.next()),
                (_, Some(open)) if c == open => quote = None,
                ('"' | '\'', None) => {
                    word.get_or_insert_default();
                    quote = Some(c);
                }
                (' ' | '\t' | '\r' | '\n', None) => words.extend(word.take()),
                (';' | '&' | '|' | '<' | '>', None) => {
                    field.warn(format!("ends at its first `{c}`, as in Compose; wrap it in sh -c \"...\""));
                    word.take_if(|descriptor| c == '>' && descriptor.starts_with(|c: char| c.is_ascii_digit()));
                    break;
                }
                _ => word.get_or_insert_default().push(c),
            }
        }
        if quote.is_some() {
            return Err(field.error("has a quote that is never closed"));
        }
        words.extend(word);
        Ok(json!(words))
    })
}

/// Gives `host:address`, which is how the engine takes them.
pub fn extra_hosts(field: &Field) -> Result<Value> {
    let entry = |host: &str, address: &str| format!("{host}:{}", address.trim_matches(['[', ']']));
    if field.value.is_mapping() {
        return Ok(Vec::from_iter(field.map(scalar)?.iter().map(|(host, address)| entry(host, address))).into());
    }
    let entries = field.list(|item| {
        let text = item.text()?;
        let (host, address) = text.split_once(['=', ':']).ok_or_else(|| item.expected("HOST=ADDRESS"))?;
        Ok(entry(host, address))
    })?;
    Ok(entries.into())
}

pub fn link(field: &Field) -> Result<Value> {
    let text = scalar(field)?;
    let is_name = |name: &str| !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c == '/');
    if text.split(':').count() > 2 || !text.split(':').all(is_name) {
        return Err(field.expected("SERVICE[:ALIAS]"));
    }
    Ok(text.into())
}

pub fn device(field: &Field) -> Result<Value> {
    let source = field.value.as_str().or(field.value["source"].as_str());
    // A CDI name may hold a colon, and its specification decides where the device appears.
    if let Some(name) = source.filter(|name| cdi::is_name(name)) {
        if field.value["target"].as_str().is_some_and(|target| target != name) {
            return Err(field.error("is a CDI device, which takes no `target`").hint("remove `target`"));
        }
        return Ok(yaml(json!({"source": name})));
    }
    if source.is_some_and(|source| !source.starts_with(['/', '$'])) {
        return Err(field.expected("an absolute path, or a CDI name such as nvidia.com/gpu=all"));
    }
    from_scalar(field, |text| match *Vec::from_iter(text.split(':')) {
        [source] => Ok(json!({"source": source, "target": source, "permissions": "rwm"})),
        [source, target] => Ok(json!({"source": source, "target": target, "permissions": "rwm"})),
        [source, target, permissions] => Ok(json!({"source": source, "target": target, "permissions": permissions})),
        _ => Err(field.expected("SOURCE[:TARGET[:PERMISSIONS]]")),
    })
}

pub fn mount(field: &Field) -> Result<Value> {
    if field.value.is_mapping() && ["type", "target"].iter().any(|key| field.value[key].is_null()) {
        return Err(field.error("needs both `type` and `target`"));
    }
    from_scalar(field, |text| {
        let (source, target, options) = match *Vec::from_iter(text.split(':')) {
            [target] => return Ok(json!({"type": "volume", "target": target})),
            [source, target] if !source.is_empty() => (source, target, "rw"),
            [source, target, options] if !source.is_empty() => (source, target, options),
            _ => return Err(field.expected("[SOURCE:]TARGET[:OPTIONS]")),
        };
        // In a preview, the placeholder of an unset variable most likely stands for a path.
        let mut mount = if source.starts_with(['.', '/', '~', '$']) {
            json!({"type": "bind", "source": source, "target": target, "bind": {"create_host_path": true}})
        } else {
            json!({"type": "volume", "source": source, "target": target})
        };
        for option in options.split(',') {
            match option {
                "ro" | "rw" => mount["read_only"] = json!(option == "ro"),
                "nocopy" => mount["volume"] = json!({"nocopy": true}),
                "z" | "Z" if mount["type"] == "bind" => mount["bind"]["selinux"] = json!(option),
                // The engine labels a volume by itself.
                "z" | "Z" => {}
                // These mean nothing on Linux.
                "cached" | "delegated" | "consistent" => {}
                _ => return Err(field.error(format!("has the option {option:?}, which is not supported"))),
            }
        }
        Ok(mount)
    })
}

pub fn selinux(field: &Field) -> Result<Value> {
    match field.value.as_str() {
        Some("z" | "Z") => Ok(field.value.clone()),
        _ => Err(field.expected("z or Z")),
    }
}

pub fn port(field: &Field) -> Result<Value> {
    if !field.value.is_mapping() {
        return match scalar(field)? {
            unset if has_placeholder(&unset) => Ok(yaml(json!({"target": unset}))),
            text => long_port(&text).ok_or_else(|| field.expected("[[ADDRESS:]HOST_PORT:]PORT[/PROTOCOL]")),
        };
    }
    let mut long = field.value.clone();
    let is_port = match &long["target"] {
        Value::Number(number) => port_range(&number.to_string()).is_some(),
        Value::String(text) => has_placeholder(text) || port_range(text).is_some(),
        _ => false,
    };
    if !is_port {
        return Err(field.error("needs a port number as its `target`"));
    }
    if long["protocol"].is_null() {
        long["protocol"] = "tcp".into();
    }
    Ok(long)
}

fn long_port(text: &str) -> Option<Value> {
    let (text, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let mut parts = text.rsplitn(3, ':');
    let target = parts.next()?;
    let published = parts.next().filter(|ports| !ports.is_empty());
    let host_ip = parts.next().map(|address| address.trim_matches(['[', ']']));
    let targets = port_range(target)?.len();
    if let Some(published) = published {
        let host_ports = port_range(published)?.len();
        if targets != 1 && host_ports != targets {
            return None;
        }
    }
    Some(yaml(json!({"target": target, "published": published, "host_ip": host_ip, "protocol": protocol})))
}

fn port_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}

/// Any scalar as text, as Compose reads it.
pub fn scalar(field: &Field) -> Result<String> {
    match field.value {
        Value::Bool(value) => Ok(value.to_string()),
        Value::Number(number) if number.is_f64() => {
            let text = field.number()?.to_string();
            field.warn(format!("is a number, and is read as {text}; quotes would keep it as it is written"));
            Ok(text)
        }
        Value::Number(number) => Ok(number.to_string()),
        _ => field.text(),
    }
}
