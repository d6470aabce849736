//! Takes known secrets out of a trial's records and files, which people publish.

use std::io::{BufWriter, Write};
use std::path::Path;

use aho_corasick::AhoCorasick;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Context, Result};

const REPLACEMENT: &str = "[REDACTED]";

/// `None` when there is no secret, so that no file has to be read.
pub struct Scrubber(Option<AhoCorasick>);

impl Scrubber {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let with_json_spelling = |secret: &str| {
            let quoted = Value::from(secret).to_string();
            [secret.to_owned(), quoted[1..quoted.len() - 1].to_owned()]
        };
        let patterns: Vec<_> = secrets.into_iter().flat_map(with_json_spelling).collect();
        Ok(Self((!patterns.is_empty()).then(|| AhoCorasick::new(patterns)).transpose()?))
    }

    /// A secret that is also one of the record's own keywords, and so no secret, stays.
    pub fn value<T: Serialize + DeserializeOwned>(&self, record: T) -> T {
        let Some(secrets) = &self.0 else { return record };
        let mut json = serde_json::json!(record);
        scrub_strings(secrets, &mut json);
        serde_json::from_value(json).unwrap_or(record)
    }

    /// Rewrites the regular files below `folder` that hold a secret, except those at or below the paths in `spare`.
    pub fn files(&self, folder: &Path, spare: &[std::path::PathBuf]) -> Result<()> {
        let Some(secrets) = &self.0 else { return Ok(()) };
        for entry in walkdir::WalkDir::new(folder) {
            let entry = entry?;
            if entry.file_type().is_file() && !spare.iter().any(|path| entry.path().starts_with(path)) {
                scrub_file(secrets, entry.path()).context(|| format!("cannot scrub {}", entry.path().display()))?;
            }
        }
        Ok(())
    }
}

fn scrub_strings(secrets: &AhoCorasick, json: &mut Value) {
    match json {
        Value::String(text) => *text = secrets.replace_all(text, &vec![REPLACEMENT; secrets.patterns_len()]),
        Value::Array(items) => items.iter_mut().for_each(|item| scrub_strings(secrets, item)),
        Value::Object(fields) => fields.values_mut().for_each(|field| scrub_strings(secrets, field)),
        _ => {}
    }
}

fn scrub_file(secrets: &AhoCorasick, path: &Path) -> Result<()> {
    if secrets.stream_find_iter(fs_err::File::open(path)?).next().transpose()?.is_none() {
        return Ok(());
    }
    let clean = tempfile::NamedTempFile::new_in(path.parent().expect("a file is in a folder"))?;
    let mut writer = BufWriter::new(clean.as_file());
    secrets.try_stream_replace_all(
        fs_err::File::open(path)?,
        &mut writer,
        &vec![REPLACEMENT; secrets.patterns_len()],
    )?;
    writer.flush()?;
    drop(writer);
    clean.as_file().set_permissions(fs_err::metadata(path)?.permissions())?;
    Ok(clean.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_goes_wherever_it_lies_in_a_file_and_however_json_spells_it() {
        let (folder, secret) = (tempfile::tempdir().unwrap(), "pass\"word-1");
        let padding = "x".repeat((64 << 10) - 4);
        fs_err::write(folder.path().join("log"), format!("{padding}{secret} {}", Value::from(secret))).unwrap();
        let scrubber = Scrubber::new([secret]).unwrap();
        scrubber.files(folder.path(), &[]).unwrap();
        let log = fs_err::read_to_string(folder.path().join("log")).unwrap();
        assert_eq!(log.strip_prefix(&padding), Some("[REDACTED] \"[REDACTED]\""));
        assert_eq!(scrubber.value(vec![format!("a {secret}")]), ["a [REDACTED]"]);
    }
}
