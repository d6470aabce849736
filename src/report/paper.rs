//! Tables for a paper, in Markdown and in LaTeX.

use std::collections::BTreeSet;

use super::compare::{Comparison, Entry, Paired};
use super::flawed::Flawed;
use super::format::{self, printable};
use super::job::NamedArm;
use super::score::{self, Score};
use super::table::Table;
use super::trial::Trial;
use super::{Breakdown, rules, standings, text};

const METHOD: &str = "Errors and unfinished trials count as 0. An arm's interval is Clopper and Pearson's, extended to \
                      graded rewards and clustered by task. Solved means a reward of at least 0.95.";
/// So that the tables compile without the package booktabs, and look better with it.
const RULES: &str =
    "\\providecommand{\\toprule}{\\hline}\\providecommand{\\midrule}{\\hline}\\providecommand{\\bottomrule}{\\hline}\n";
/// LaTeX does not break a table across pages.
const ROWS_ON_A_PAGE: usize = 46;

pub struct Paper {
    tables: Vec<Table>,
    notes: Vec<String>,
}

impl Paper {
    pub fn new(arms: &[NamedArm], comparison: Option<&Comparison>, breakdown: Option<&Breakdown>) -> Self {
        let mut tables = vec![of_arms(arms), of_agents(arms)];
        tables.extend(standings::table(arms));
        tables.extend(comparison.map(of_contrasts));
        tables.extend(breakdown.map(Breakdown::table));
        tables.push(of_tasks(arms));
        let mut notes = vec![METHOD.to_owned()];
        notes.extend(comparison.map(Comparison::method));
        notes.extend(text::scripted_notice_of(arms));
        for NamedArm { name, job, arm } in arms {
            let score = Score::of(&arm.trials);
            notes.extend(score.cost_note().map(|note| format!("Cost of {name}: {note}.")));
            if job.is_scored_by_accuracy() {
                notes.push(format!("Accuracy of {name}: {}.", score.accuracy.words()));
            }
            let departures = rules::departures(job, arm);
            notes.extend(departures.iter().map(|departure| format!("{name}: {}.", departure.sentence())));
        }
        if let Some(flawed) = Flawed::of(arms, comparison) {
            tables.extend(flawed.tables());
            notes.extend(flawed.notes());
        }
        Self { tables, notes }
    }

    pub fn markdown(&self) -> String {
        let row =
            |cells: &[String]| format!("| {} |\n", Vec::from_iter(cells.iter().map(|it| markdown(it))).join(" | "));
        let mut page = String::new();
        for Table { title, header, names, rows } in &self.tables {
            let alignments =
                String::from_iter((0..header.len()).map(|column| if column < *names { ":--|" } else { "--:|" }));
            page += &format!("### {}\n\n{}|{alignments}\n", markdown(title), row(header));
            page += &(String::from_iter(rows.iter().map(|cells| row(cells))) + "\n");
        }
        page + &String::from_iter(self.notes.iter().map(|note| format!("- {}\n", markdown(note))))
    }

    pub fn latex(&self) -> String {
        let row = |cells: &[String]| format!("{} \\\\\n", Vec::from_iter(cells.iter().map(|it| latex(it))).join(" & "));
        let mut page = RULES.to_owned();
        for Table { title, header, names, rows } in &self.tables {
            let columns = "l".repeat(*names) + &"r".repeat(header.len() - names);
            for (number, some) in rows.chunks(ROWS_ON_A_PAGE).enumerate() {
                let caption = latex(title) + if number > 0 { ", continued" } else { "" };
                page += &format!(
                    "\n\\begin{{table}}[htbp]\n\\centering\\footnotesize\\setlength{{\\tabcolsep}}{{4pt}}\n\\caption{{{caption}}}\n"
                );
                page += &format!("\\begin{{tabular}}{{{columns}}}\n\\toprule\n{}\\midrule\n", row(header));
                page += &(String::from_iter(some.iter().map(|cells| row(cells)))
                    + "\\bottomrule\n\\end{tabular}\n\\end{table}\n");
            }
        }
        let notes = String::from_iter(self.notes.iter().map(|note| format!("\\item {}\n", latex(note))));
        page + &format!("\n\\begin{{itemize}}\\footnotesize\n{notes}\\end{{itemize}}\n")
    }
}

fn of_arms(arms: &[NamedArm]) -> Table {
    let scores = Vec::from_iter(arms.iter().map(|it| Score::of(&it.arm.trials)));
    // The most attempts that every arm has of every task.
    let k = scores.iter().map(|score| score.passes.len()).min().unwrap_or_default();
    let row = |(arm, score): (&NamedArm, &Score)| {
        let passes = score.passes.iter().find(|passes| passes.k == k);
        vec![
            arm.name.to_owned(),
            format::reward(Some(score.mean)),
            score.interval_words(),
            score.planned.to_string(),
            score.solved.official.to_string(),
            score.errors.to_string(),
            format::reward(passes.map(|it| it.pass_at_k)),
            format::reward(passes.map(|it| it.pass_hat_k)),
            format::tokens(score.spend.usage.total()),
            score.cost(),
        ]
    };
    let at = format!("pass@{k}");
    let hat = format!("pass^{k}");
    let header = ["Arm", "Mean", "95% interval", "Trials", "Solved", "Errors", &at, &hat, "Tokens", "Cost"];
    Table::new("Reward by arm", header, 1, arms.iter().zip(&scores).map(row).collect())
}

/// A table of its own, since that of the rewards fills a page's width.
fn of_agents(arms: &[NamedArm]) -> Table {
    let row = |NamedArm { name, arm, .. }: &NamedArm| {
        let settings = &arm.settings;
        let kwargs = settings.agent.kwargs();
        let has_own_settings = settings.agent.name() == arm.agent;
        let mode = settings.agent.mode().filter(|_| has_own_settings);
        let effort = kwargs["reasoning_effort"].as_str().filter(|_| has_own_settings);
        let agent = Vec::from_iter([arm.agent.as_str()].into_iter().chain(mode)).join(", ");
        vec![(*name).to_owned(), agent, format::or_none(settings.model_name.as_ref()), format::or_none(effort)]
    };
    Table::new("Agent and model of each arm", ["Arm", "Agent", "Model", "Effort"], 3, arms.iter().map(row).collect())
}

fn of_contrasts(comparison: &Comparison) -> Table {
    let row = |(entry, paired): (&Entry, &Paired)| {
        let [cells @ .., _reading] = comparison.contrast_cells(entry, paired);
        cells.to_vec()
    };
    let [header @ .., _reading] = Comparison::contrast_header("Arm");
    let title = format!("Against {}, paired by task", comparison.baseline().name);
    Table::new(title, header, 1, comparison.contrasts().map(row).collect())
}

fn of_tasks(arms: &[NamedArm]) -> Table {
    let by_task = Vec::from_iter(arms.iter().map(|it| it.arm.by_task()));
    let row = |task: &&str| {
        let mean = |trials: &Vec<&Trial>| score::mean(trials.iter().map(|it| it.reward.unwrap_or_default()));
        [task.to_string()]
            .into_iter()
            .chain(by_task.iter().map(|arm| format::reward(arm.get(task).and_then(mean))))
            .collect()
    };
    let tasks = BTreeSet::from_iter(by_task.iter().flat_map(|arm| arm.keys()));
    let header = ["Task"].into_iter().chain(arms.iter().map(|it| it.name));
    Table::new("Reward by task", header, 1, tasks.into_iter().map(row).collect())
}

fn markdown(text: &str) -> String {
    let escaped = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => format!("\\{c}"),
        c => c.to_string(),
    };
    printable(text).chars().map(escaped).collect()
}

fn latex(text: &str) -> String {
    let escaped = |c: char| match c {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{c}"),
        // At the start of a row or an item, they would belong to the command before it.
        '[' | ']' | '*' => format!("{{{c}}}"),
        '\\' => "\\textbackslash{}".to_owned(),
        '<' => "\\textless{}".to_owned(),
        '>' => "\\textgreater{}".to_owned(),
        '|' => "\\textbar{}".to_owned(),
        '^' => "\\textasciicircum{}".to_owned(),
        '~' => "\\textasciitilde{}".to_owned(),
        '\u{fffd}' => "?".to_owned(),
        c => c.to_string(),
    };
    String::from_iter(printable(text).chars().map(escaped)).replace("--", "-{}-")
}
