//! What goes into a paper, against statsmodels, LaTeX, a Markdown renderer and a browser.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::located;
use crate::support::browser::Browser;
use crate::support::job_folder::{JobFolder, trial};
use crate::support::{Scratch, finish};

const ODD_NAMES: [&str; 4] = ["a_b&c%d|e<f>", "[1]*$x^2$ #~{}", "back\\slash\\|--`code`", "<b>&amp;_x_"];

fn python(scratch: &Scratch, args: &[&str]) -> String {
    finish(Command::new(located("LHTB_TEST_HARBOR_BIN").join("python")).args(args).current_dir(scratch.path("")))
        .exits(0)
        .stdout
}

/// `rewards` are by arm, task and attempt.
fn agrees_with_the_reference(rewards: &[Vec<Vec<f64>>]) {
    let scratch = Scratch::new();
    let names = ["a", "b", "c", "d", "e"];
    let mut job = JobFolder::new(scratch.path("job"), &names[..rewards.len()]);
    for (arm, by_task) in names.iter().zip(rewards) {
        for (task, attempts) in by_task.iter().enumerate() {
            attempts.iter().for_each(|reward| drop(job.finished(arm, &format!("t{task}"), &trial(&[*reward]))));
        }
    }
    let document = scratch.run(&["compare", "job", "--json"]).exits(0).json();
    let mut ours = Vec::new();
    let items = |list: &Value| list.as_array().unwrap().clone();
    for arm in items(&document["arms"]) {
        ours.extend(items(&arm["score"]["interval"]));
        ours.extend(
            items(&arm["score"]["passes"]).iter().flat_map(|it| [it["pass_at_k"].clone(), it["pass_hat_k"].clone()]),
        );
    }
    ours.extend(items(&document["comparisons"]).iter().map(|paired| paired["p_holm"].clone()));

    scratch.write("rewards.json", json!(rewards).to_string());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/reference.py");
    let theirs: Vec<f64> = serde_json::from_str(&python(&scratch, &[script, "rewards.json"])).unwrap();
    let agree = |(ours, theirs): (&Value, &f64)| (ours.as_f64().unwrap() - theirs).abs() < 1e-7;
    assert!(ours.len() == theirs.len() && ours.iter().zip(&theirs).all(agree), "{ours:?}\n{theirs:?}");
}

#[test]
fn intervals_passes_and_holm_agree_with_scipy_and_statsmodels() {
    let mut table = csv::Reader::from_path(located("LHTB_TEST_DATA").join("five-arm-rewards.csv")).unwrap();
    let rows = Vec::from_iter(table.records().map(Result::unwrap));
    let of_arm = |column: usize| Vec::from_iter(rows.iter().map(|row| vec![row[column].parse().unwrap()]));
    agrees_with_the_reference(&Vec::from_iter((1..=5).map(of_arm)));

    let mut random = fastrand::Rng::with_seed(13);
    let mut of_arm = |gain: f64| {
        let mut of_task = |task: usize| {
            Vec::from_iter((0..3 + task % 3).map(|_| (random.f64() + gain + task as f64 / 40.0).min(1.0)))
        };
        Vec::from_iter((0..15).map(&mut of_task))
    };
    agrees_with_the_reference(&[0.0, 0.05, 0.3, 0.1].map(&mut of_arm));

    let pass_or_fail = |passes: usize| Vec::from_iter((0..46).map(|task| vec![f64::from(task < passes)]));
    agrees_with_the_reference(&[0, 12, 45].map(pass_or_fail));
}

fn job_with_odd_names(scratch: &Scratch) {
    let mut job = JobFolder::new(scratch.path("job"), &["plain_1", "R&D|<2>"]);
    let tasks = ODD_NAMES.map(str::to_owned).into_iter().chain((0..50).map(|number| format!("task-{number}")));
    for (index, task) in tasks.enumerate() {
        job.finished("plain_1", &task, &trial(&[0.1, index as f64 / 60.0]));
        job.finished("R&D|<2>", &task, &trial(&[(index % 3) as f64 / 2.0]));
    }
}

#[test]
fn the_latex_compiles_and_the_markdown_renders_whatever_the_names() {
    let scratch = Scratch::new();
    job_with_odd_names(&scratch);
    scratch.write("paper.tex", "\\documentclass{article}\\begin{document}\\input{tables}\\end{document}");
    for command in ["report", "compare"] {
        scratch.run(&[command, "job", "--latex", "-o", "tables.tex"]).exits(0);
        let mut latex = Command::new("pdflatex");
        let log = finish(
            latex.args(["-interaction=nonstopmode", "-halt-on-error", "paper.tex"]).current_dir(scratch.path("")),
        );
        let log = log.exits(0).stdout;
        assert!(!log.contains("Float too large") && !log.contains("Overfull"), "{log}");

        scratch.run(&[command, "job", "--markdown", "-o", "tables.md"]).exits(0);
        let render =
            "import markdown_it; print(markdown_it.MarkdownIt().enable('table').render(open('tables.md').read()))";
        let html = python(&scratch, &["-c", render]);
        for name in ODD_NAMES.into_iter().chain(["R&D|<2>"]) {
            let cell = format!(">{}</td>", name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
            assert!(html.contains(&cell), "no {cell} in {html}");
        }
    }
}

/// The figures stay in `target/tmp`, for whoever changes them to look at.
#[test]
fn the_figures_open_in_a_browser_with_every_label_inside() {
    let scratch = Scratch::new();
    let mut browser = Browser::start();
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR"));
    job_with_odd_names(&scratch);
    JobFolder::example(scratch.path("example"));
    let figures = kept.join("figures.svg");
    scratch.run(&["compare", "example", "job", "--svg"]).exits(2).says("no finished task in common");
    for job in ["job", "example"] {
        scratch.run(&["compare", job, "--svg", "-o", figures.to_str().unwrap()]).exits(0);
        browser.open(&figures, 640);
        let texts = "[...document.querySelectorAll('text')]";
        let outside =
            format!("{texts}.map(it => it.getBoundingClientRect()).filter(it => it.left < 0 || it.right > 640).length");
        assert_eq!(browser.evaluate(&outside), 0);
        let titles = browser
            .evaluate(&format!("{texts}.filter(it => it.hasAttribute('font-weight')).map(it => it.textContent)"));
        assert_eq!(titles, json!(["Reward by arm", "Reward over time", "Reward against cost"]));
    }
}
