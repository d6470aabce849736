//! Reads a judge's output as SForge does. Pure.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

use crate::task::{INFINITE_SCORE, Judge, Marks, OUTPUT_MARKS, Parser};

const RESULT_MARKS: [&str; 2] = [">>>>> Start Structured Result", ">>>>> End Structured Result"];
const RESULT_KEYS: [&str; 6] = ["valid", "score", "summary", "details", "metrics", "pass_rate"];
const PASSED: &str = "PASSED";
const FAILED: &str = "FAILED";
const ERROR: &str = "ERROR";

macro_rules! patterns {
    ($($name:ident = $pattern:literal;)*) => {
        $(static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));)*
    };
}

patterns! {
    TOTAL = r"TOTAL_SCORE\s+(inf|[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)";
    CASE = r"(?m)^CASE\s+(\S+)\s+(OK|TLE|RE|WA|CE)\s+score=(?:inf|\d)";
    TEST = r"(?m)^([\w/.\-\[\]]+(?:::[\w.\-\[\]]+)+)\s+(PASSED|FAILED|ERROR|XFAIL|XPASS)";
    UNCOLLECTED = r"(?m)^ERROR\s+([\w/.\-]+\.py)(?:\s|$)";
    SUMMARY = r"=+\s+([\w, ]+)\s+in\s+[\d.]+";
    COUNT = r"([0-9]+)\s+(\w+)";
    OPENING = r"(?m)^\s*\{";
    STRING_OR_CONSTANT = r#""(?:[^"\\\n]|\\.)*"|Infinity|NaN"#;
}

pub struct Report {
    pub marks: Marks,
    pub passed: u64,
    pub total: u64,
    pub summary: Option<String>,
    pub metrics: Map<String, Value>,
    /// Those that have a name.
    pub checks: Vec<Check>,
}

pub struct Check {
    pub name: String,
    pub status: String,
    pub message: Option<String>,
}

impl Check {
    fn new(name: impl Into<String>, status: &str) -> Self {
        Self { name: name.into(), status: status.to_owned(), message: None }
    }

    pub fn has_passed(&self) -> bool {
        self.status == PASSED
    }
}

impl Report {
    pub fn parse(judge: &Judge, output: &str) -> Self {
        let output = between_marks(output);
        match judge.parser {
            Parser::StructuredJson => structured(output),
            Parser::PytestV => pytest(output),
            Parser::ScoreSum => Self::of_checks(CASE.captures_iter(output).map(case).collect(), output),
            Parser::GameSessions => best_session(judge, output),
        }
    }

    fn of_checks(checks: Vec<Check>, output: &str) -> Self {
        let passed = checks.iter().filter(|check| check.has_passed()).count() as u64;
        let total = checks.len() as u64;
        Self { checks, ..Self::of_counts(passed, total, output) }
    }

    fn of_counts(passed: u64, total: u64, output: &str) -> Self {
        let pass_rate = if total == 0 { 0.0 } else { passed as f64 / total as f64 };
        let score = TOTAL.captures(output).and_then(|found| found[1].parse::<f64>().ok());
        let marks = Marks { pass_rate, score: score.map(|score| score.min(INFINITE_SCORE)), valid: true };
        Self { marks, passed, total, summary: None, metrics: Map::new(), checks: Vec::new() }
    }
}

/// Only a mark at the start of a line counts, since the shell's trace repeats them.
fn between_marks(output: &str) -> &str {
    let [start, end] = OUTPUT_MARKS;
    let begins = output.find(&format!("\n{start}")).map(|at| at + 1).or(output.starts_with(start).then_some(0));
    let part = begins.zip(output.rfind(&format!("\n{end}"))).and_then(|(from, to)| output.get(from + start.len()..to));
    part.map_or(output, str::trim)
}

fn case(found: Captures) -> Check {
    match &found[2] {
        "OK" => Check::new(format!("case_{}", &found[1]), PASSED),
        status => Check::new(format!("case_{}_{status}", &found[1]), FAILED),
    }
}

/// A test that crashed has no line of its own, so the summary may count more than are named.
fn pytest(output: &str) -> Report {
    let test = |found: Captures| Check::new(&found[1], if found[2].starts_with('X') { PASSED } else { &found[2] });
    let mut checks = Vec::from_iter(TEST.captures_iter(output).map(test));
    for found in UNCOLLECTED.captures_iter(output) {
        if !checks.iter().any(|check| check.status == ERROR && check.name == found[1]) {
            checks.push(Check::new(&found[1], ERROR));
        }
    }
    let summary = SUMMARY.captures(output).map(|found| found[1].to_owned()).unwrap_or_default();
    let count = |status: &str, labels: &[&str]| {
        let listed = COUNT.captures_iter(&summary).filter(|found| labels.contains(&&found[2]));
        let listed: u64 = listed.filter_map(|found| found[1].parse::<u32>().ok()).map(u64::from).sum();
        listed.max(checks.iter().filter(|check| check.status == status).count() as u64)
    };
    let passed = count(PASSED, &["passed", "xfailed", "xpassed"]);
    let total = passed + count(FAILED, &["failed"]) + count(ERROR, &["error", "errors"]);
    Report { checks, ..Report::of_counts(passed, total, output) }
}

fn structured(output: &str) -> Report {
    let result = Value::Object(find_result(&with_finite_numbers(output)).unwrap_or_default());
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let check = |item: &Value| Check {
        message: text(&item["message"]),
        ..Check::new(text(&item["name"]).unwrap_or_default(), item["status"].as_str().unwrap_or_default())
    };
    let count = |key: &str| result[key].as_f64().unwrap_or_default() as u64;
    let mut report = match result["details"].as_array().filter(|details| !details.is_empty()) {
        Some(details) => Report::of_checks(details.iter().map(check).collect(), output),
        None => Report::of_counts(count("passed"), count("total_tests"), output),
    };
    report.marks.pass_rate = result["pass_rate"].as_f64().unwrap_or(report.marks.pass_rate);
    report.marks.score = result["score"].as_f64().or(report.marks.score);
    report.marks.valid = result.get("valid").is_none_or(|valid| !(valid.is_null() || *valid == false || *valid == 0));
    Report {
        summary: text(&result["summary"]),
        metrics: result["metrics"].as_object().cloned().unwrap_or_default(),
        ..report
    }
}

/// Between its marks, or else the first object at the start of a line that looks like one, or else the whole output.
fn find_result(output: &str) -> Option<Map<String, Value>> {
    let [start, end] = RESULT_MARKS;
    let marked = output.find(start).zip(output.find(end)).and_then(|(from, to)| output.get(from + start.len()..to));
    let object_at = |at: usize| serde_json::Deserializer::from_str(&output[at..]).into_iter().next()?.ok();
    let is_result = |object: &Map<String, Value>| RESULT_KEYS.iter().any(|key| object.contains_key(*key));
    let first = || OPENING.find_iter(output).filter_map(|opening| object_at(opening.start())).find(is_result);
    marked.and_then(|text| serde_json::from_str(text).ok()).or_else(first).or_else(|| serde_json::from_str(output).ok())
}

/// Python's JSON has words for the others.
fn with_finite_numbers(output: &str) -> String {
    let replacement = |found: &Captures| match &found[0] {
        "Infinity" => format!("{INFINITE_SCORE:e}"),
        "NaN" => "null".to_owned(),
        string => string.to_owned(),
    };
    STRING_OR_CONSTANT.replace_all(output, replacement).into_owned()
}

fn best_session(judge: &Judge, output: &str) -> Report {
    let session = |line: &str| {
        let session: Value = serde_json::from_str(line).ok()?;
        let score = session["score"].as_f64()?;
        let highest = session["max_score"].as_f64().filter(|highest| *highest > 0.0);
        Some(Marks { pass_rate: highest.map_or(0.0, |highest| score / highest), score: Some(score), valid: true })
    };
    let best = judge.best(&Vec::from_iter(output.lines().map(session)));
    Report { marks: Marks { pass_rate: best.pass_rate, score: best.score, valid: true }, ..Report::of_counts(0, 0, "") }
}
