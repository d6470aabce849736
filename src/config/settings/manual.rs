//! Writes the manual's tables of settings. `LHTB_TEST_WRITE=1 cargo test current` brings them up to date.

use super::{Group, of};
use crate::agent::codex::CodexOptions;
use crate::config::{AgentOptions, Setting, var};

const PAGE: &str = "docs/settings.md";
const HEADER: [&str; 5] = ["Key", "Flag", "Variable", "Default", "Meaning"];

fn cells(setting: &Setting) -> [String; 5] {
    let code = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let flags = setting.flag.map(|flag| match flag.short {
        Some(short) => format!("`-{short}`, `--{}`", flag.long),
        None => format!("`--{}`", flag.long),
    });
    let variable = code(setting.variable.unwrap_or_default());
    [code(setting.key), flags.unwrap_or_default(), variable, setting.default.into(), setting.help.into()]
}

/// Without the columns that would be empty.
fn table(settings: &[Setting]) -> String {
    let rows = Vec::from_iter(settings.iter().map(cells));
    let columns = Vec::from_iter((0..HEADER.len()).filter(|&column| rows.iter().any(|row| !row[column].is_empty())));
    let line = |row: &[String; 5]| {
        let shown = columns.iter().map(|&column| format!("| {} ", row[column]).replace("  ", " "));
        format!("{}|\n", String::from_iter(shown))
    };
    let rule = format!("{}|\n", "|---".repeat(columns.len()));
    line(&HEADER.map(str::to_owned)) + &rule + &String::from_iter(rows.iter().map(line))
}

#[test]
fn the_tables_of_settings_are_current() {
    let of_experiment = [Group::Job, Group::Prompts, Group::Time, Group::Containers, Group::Grading];
    let tables = [
        ("job", Vec::from_iter(of_experiment.into_iter().flat_map(of))),
        ("arm", of(Group::Arm)),
        ("codex", CodexOptions::default().options().to_vec()),
        ("schedule", of(Group::Schedule)),
        ("machine", var::MACHINE.to_vec()),
    ];
    let present = fs_err::read_to_string(PAGE).unwrap();
    let mut wanted = present.clone();
    for (name, settings) in tables {
        let marker = format!("<!-- table: {name} -->\n");
        let start = wanted.find(&marker).unwrap_or_else(|| panic!("{PAGE} lacks {marker}")) + marker.len();
        let old_lines = wanted[start..].split_inclusive('\n').take_while(|line| line.starts_with('|'));
        let end = start + old_lines.map(str::len).sum::<usize>();
        wanted.replace_range(start..end, &table(&settings));
    }
    if std::env::var_os("LHTB_TEST_WRITE").is_some() {
        fs_err::write(PAGE, wanted).unwrap();
    } else {
        assert!(present == wanted, "{PAGE} is out of date; LHTB_TEST_WRITE=1 rewrites its tables");
    }
}
