//! CSV that is safe to open in a spreadsheet.

use serde_json::Value;

use super::format;
use crate::error::Result;

/// Well under the 32,767 beyond which Excel breaks a row apart.
const CELL_CHARS: usize = 4000;

pub fn sheet(rows: impl Iterator<Item = Vec<Value>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(cell))?;
    }
    Ok(String::from_utf8(writer.into_inner().map_err(csv::IntoInnerError::into_error)?)?)
}

/// An apostrophe keeps a spreadsheet from taking text for a formula. Numbers stay numbers, also below zero.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => {
            let text = format::printable(&format::shortened(text, CELL_CHARS));
            if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
        }
        Value::Array(_) | Value::Object(_) => cell(&Value::String(value.to_string())),
        other => other.to_string(),
    }
}
