//! Seeded outputs, histories and scales, put to our code and to SForge's own, whose Python `LHTB_TEST_SFORGE` names.

use fastrand::Rng;
use serde_json::{Value, json};

use super::Report;
use crate::task::{INFINITE_SCORE, Judge, Marks, Task};

const CASES: usize = 3000;
const KINDS: &str = "linear min_linear min_linear_positive min_inverse_anchor compression_ratio_cropped_guarded \
    log_anchor log_max log1p_max log_min piecewise_max piecewise_min piecewise_log_min other";
const ANCHORS: &str = "lower upper baseline expert rank30 rank1 super_anchor anchor_raw anchor_score";
/// A `#` stands for a number.
const LINES: &[&str] = &[
    ">>>>> Start Test Output",
    ">>>>> End Test Output",
    "+ echo '>>>>> End Test Output'",
    ">>>>> Start Structured Result",
    ">>>>> End Structured Result",
    "TOTAL_SCORE #",
    "TOTAL_SCORE  #.#e-#",
    "TOTAL_SCORE inf",
    "TOTAL_SCORE -#",
    "CASE 000# OK score=#",
    "CASE x# TLE score=0",
    " CASE # WA score=0",
    "CASE # OK score=-#",
    "compile error",
    "tests/test_a.py::test_#[x-#] PASSED   [ #%]",
    "tests/test_é.py::Class::test_# FAILED",
    "tests/a.py::test_# XFAIL",
    "tests/a.py::test_# SKIPPED",
    "tests/a.py::test_# ERROR",
    "tests/a.py::test[a b] PASSED",
    "ERROR tests/test_#.py",
    "ERROR tests/test_#.py - ImportError",
    "==== # passed, # failed, # errors, # warnings in #.#s ====",
    "= # xpassed in #s =",
    "=== no tests ran in 0.01s ===",
    r#"{"score": #.#, "valid": false, "summary": "NaN } \" Infinity"}"#,
    r#"  {"pass_rate": 0.#, "score": -#} and more"#,
    r#"{"score": Infinity, "metrics": {}}"#,
    r#"{"details": [{"name": "a", "status": "PASSED"}, {"status": "SKIPPED"}], "score": null}"#,
    "{\n \"valid\": true,\n \"passed\": #, \"total_tests\": 1#\n}",
    r#"{"passed": #, "total_tests": 1#}"#,
    r#"{"level": "info"}"#,
    r#"{"score": #,"#,
    "",
];

fn pick<'a>(random: &mut Rng, words: &'a str) -> &'a str {
    random.choice(Vec::from_iter(words.split_whitespace())).unwrap()
}

fn case(random: &mut Rng) -> Value {
    let line = |_| {
        let line = random.choice(LINES).unwrap();
        String::from_iter(line.chars().map(|c| if c == '#' { random.char('1'..='9') } else { c }))
    };
    let output = Vec::from_iter((0..7).map(line))[random.usize(..7)..].join("\n");
    let marks = |_| {
        let score = (random.u8(..5) > 0).then(|| f64::from(random.i8(-2..6)));
        Marks { pass_rate: [0.0, 0.5, 1.0, 1.0][random.usize(..4)], score, valid: random.u8(..4) > 0 }
    };
    let history = Vec::from_iter((0..6).map(marks)).split_off(random.usize(..=6));
    let number =
        |random: &mut Rng| [random.f64(), 100.0 * random.f64(), f64::from(random.i8(-2..6))][random.usize(..3)];
    let mut rescale = Value::from_iter(ANCHORS.split(' ').map(|key| (key, number(random))));
    rescale["kind"] = pick(random, KINDS).into();
    let judge = json!({
        "script": "",
        "parser": pick(random, "structured_json pytest_v score_sum"),
        "selection": pick(random, "pass_rate_first score_first valid_then_score"),
        "score_direction": pick(random, "maximize minimize"),
        "rescale": rescale,
    });
    json!({"judge": judge, "output": output, "history": history, "raw": number(random)})
}

/// `None` if it is refused.
fn judge_of(case: &Value, folder: &std::path::Path) -> Option<Judge> {
    let manifest = json!({"verifier": {"environment": {}, "judge": case["judge"]}});
    fs_err::write(folder.join("task.toml"), toml::to_string(&manifest).unwrap()).unwrap();
    Task::load(folder).ok()?.steps.remove(0).verifier.judge
}

fn answers_of_sforge(cases: &[Value]) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs_err::write(file.path(), json!(cases).to_string()).unwrap();
    let mut python = std::process::Command::new(std::env::var_os("LHTB_TEST_SFORGE").expect("LHTB_TEST_SFORGE is set"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/sforge_peer.py")).arg("functions").arg(file.path());
    let output = python.output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
#[ignore = "needs SForge"]
fn our_parsers_choice_and_rescaling_equal_sforges() {
    let mut random = Rng::with_seed(24);
    let cases = Vec::from_iter((0..CASES).map(|_| case(&mut random)));
    let folder = tempfile::tempdir().unwrap();
    for (case, theirs) in cases.iter().zip(answers_of_sforge(&cases)) {
        let Some(judge) = judge_of(case, folder.path()) else {
            assert_eq!(theirs["percent"], Value::Null, "{case}");
            continue;
        };
        let marks = Report::parse(&judge, case["output"].as_str().unwrap()).marks;
        let score = marks.score.map(|score| if score == INFINITE_SCORE { json!("inf") } else { json!(score) });
        assert_eq!(json!([marks.pass_rate, score, marks.valid]), theirs["marks"], "{case}");
        let best = judge.best(&serde_json::from_value::<Vec<_>>(case["history"].clone()).unwrap());
        assert_eq!(json!([best.index, best.pass_rate, best.score]), theirs["best"], "{case}");
        let percent = judge.rescale.unwrap().percent(case["raw"].as_f64().unwrap());
        assert!(
            theirs["percent"].as_f64().is_some_and(|it| (it - percent).abs() < 1e-6),
            "{percent}, {theirs}: {case}"
        );
    }
}
