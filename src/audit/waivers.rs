//! The kinds of flaw that a task's author has accepted, each with a reason.

use std::collections::BTreeMap;

use clap::ValueEnum;

use crate::config::Flaw;
use crate::error::{Error, Result};
use crate::task::Metadata;

const KEY: &str = "audit_waivers";
const EXAMPLE: &str = "write `[metadata.audit_waivers]`, and under it lines such as `flaky = \"it scores speed\"`";

pub fn waivers(metadata: &Metadata) -> Result<BTreeMap<Flaw, String>> {
    let Some((_, table)) = metadata.iter().find(|(key, _)| key.replace('-', "_").eq_ignore_ascii_case(KEY)) else {
        return Ok(BTreeMap::new());
    };
    let table = table.as_object().ok_or_else(|| Error::input(format!("`metadata.{KEY}` is no table")).hint(EXAMPLE))?;
    let mut waivers = BTreeMap::new();
    for (kind, reason) in table {
        let flaw = Flaw::from_str(&kind.trim().replace('_', "-"), true).map_err(|_| {
            let kinds = Vec::from_iter(Flaw::value_variants().iter().map(Flaw::to_string)).join(", ");
            Error::input(format!("`metadata.{KEY}` names {kind:?}, which is no kind"))
                .hint(format!("use one of {kinds}"))
        })?;
        let reason = reason.as_str().map(str::trim).filter(|reason| !reason.is_empty());
        let reason =
            reason.ok_or_else(|| Error::input(format!("`metadata.{KEY}.{kind}` has no reason")).hint(EXAMPLE))?;
        waivers.insert(flaw, reason.to_owned());
    }
    Ok(waivers)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_is_read_in_any_spelling_and_only_with_a_reason() {
        let read = |table| waivers(&Metadata::from([("Audit-Waivers".to_owned(), table)]));
        for flaw in Flaw::value_variants() {
            let name = flaw.to_string();
            for name in [name.clone(), name.to_uppercase(), name.replace('-', "_")] {
                assert_eq!(read(json!({&name: " known "})).unwrap(), [(*flaw, "known".to_owned())].into());
                for reason in [json!(" "), json!(true)] {
                    assert!(read(json!({&name: reason})).unwrap_err().message.contains("has no reason"));
                }
                assert!(read(json!([name])).unwrap_err().message.contains("is no table"));
            }
        }
        assert!(read(json!({"flakey": "known"})).unwrap_err().hint.unwrap().contains("flaky"));
    }
}
