//! What a trial's last grading left: the end of its output, and the tests that failed.
//!
//! A container wrote these files, so no link is followed and each is read only up to a limit.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};
use serde::Serialize;
use serde_json::Value;

use super::format::{printable, shortened};
use super::trial::Trial;
use crate::record::{TrialDir, headline, is_full};

pub const OUTPUT: &str = "test-stdout.txt";
const LINES: usize = 12;
const LINE_CHARS: usize = 200;
const TAIL_BYTES: u64 = 16 << 10;
const MAX_REPORT_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 200;
const MAX_FAILED_TESTS: usize = 1000;

#[derive(Default, Serialize)]
pub struct GraderFiles {
    pub last_lines: Vec<String>,
    /// From reports in CTRF or JUnit form.
    pub failed_tests: Vec<String>,
}

impl GraderFiles {
    /// Empty until the trial has ended. Only then are the files of a format 1 release masked.
    pub fn of(trial: &Trial) -> Self {
        let mut found = Self::default();
        let Some(folder) = trial.folder.as_ref().and_then(|dir| graders_folder(dir, trial)) else { return found };
        let entries = walkdir::WalkDir::new(&folder).follow_root_links(false).max_depth(3).sort_by_file_name();
        for file in entries.into_iter().flatten().filter(|entry| entry.file_type().is_file()).take(MAX_FILES) {
            let text = || read(file.path(), SeekFrom::Start(0), MAX_REPORT_BYTES).unwrap_or_default();
            match file.path().extension().and_then(|extension| extension.to_str()) {
                Some("json") => found.failed_tests.extend(failed_in_ctrf(&text())),
                Some("xml") => found.failed_tests.extend(failed_in_junit(&text())),
                _ => {}
            }
        }
        found.failed_tests = found.failed_tests.iter().take(MAX_FAILED_TESTS).map(|name| line(name)).collect();
        found.last_lines = last_lines(&folder.join(OUTPUT)).unwrap_or_default();
        found
    }
}

/// That of the last step which fell short, or else of the last.
fn graders_folder(dir: &TrialDir, trial: &Trial) -> Option<PathBuf> {
    let graded = || trial.steps().iter().filter(|step| step.verifier.is_some());
    let short = graded().rfind(|step| !is_full(step.rewards.as_ref().and_then(headline)));
    let name = short.or(graded().next_back()).and_then(|step| step.name.as_ref()).or(trial.step_names.last());
    let folder = dir.step(name.map(String::as_str)).join("verifier");
    let is_inside = folder.canonicalize().ok()?.starts_with(dir.0.canonicalize().ok()?);
    is_inside.then_some(folder)
}

fn last_lines(path: &Path) -> Option<Vec<String>> {
    let size = path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?.len();
    let text = read(path, SeekFrom::Start(size.saturating_sub(TAIL_BYTES)), TAIL_BYTES)?;
    let lines = Vec::from_iter(text.lines().filter(|it| !it.trim().is_empty()));
    Some(lines[lines.len().saturating_sub(LINES)..].iter().map(|it| line(it)).collect())
}

fn read(path: &Path, from: SeekFrom, most: u64) -> Option<String> {
    let mut file = std::fs::File::open(path).ok()?;
    let mut bytes = Vec::new();
    file.seek(from).and_then(|_| file.take(most).read_to_end(&mut bytes)).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn line(text: &str) -> String {
    printable(&shortened(text, LINE_CHARS))
}

fn failed_in_ctrf(text: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(text).unwrap_or_default();
    let failed = report["results"]["tests"].as_array().into_iter().flatten().filter(|test| test["status"] == "failed");
    failed.filter_map(|test| Some(test["name"].as_str()?.to_owned())).collect()
}

/// What comes before a fault in the file still counts.
fn failed_in_junit(text: &str) -> Vec<String> {
    let mut reader = quick_xml::Reader::from_str(text);
    let mut case = None;
    let mut failed = Vec::new();
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag) | Event::Empty(tag)) => match tag.name().as_ref() {
                "testcase" => case = Some(case_name(&tag)),
                "failure" | "error" => failed.extend(case.take()),
                _ => {}
            },
            Ok(Event::Eof) | Err(_) => return failed,
            Ok(_) => {}
        }
    }
}

fn case_name(tag: &BytesStart) -> String {
    let attribute =
        |key| Some(tag.try_get_attribute(key).ok()??.normalized_value(XmlVersion::default()).ok()?.into_owned());
    Vec::from_iter(["classname", "name"].into_iter().filter_map(attribute).filter(|part| !part.is_empty())).join(".")
}
