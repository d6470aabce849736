//! Writes the manual's reference of commands. `LHTB_TEST_WRITE=1 cargo test current` brings it up to date.

use clap::{Arg, Command};

use super::help::GROUPS;
use crate::config::settings::{self, Group};

const PAGE: &str = "docs/commands.md";
const START: &str = "# Commands

```sh
lhtb-docker --help       # all commands
lhtb-docker run --help   # one, with its flags
```

This page is written from the program's own definitions. `--debug` logs every step of any command to stderr.
Flags that stand for a key of the job file are in [Settings](settings.md).
";
/// A flag that so many commands take is listed once, at the end.
const LEAST_TO_SHARE: usize = 3;

struct Entry {
    name: String,
    about: String,
    rows: Vec<String>,
    takes_settings: bool,
}

pub fn check(mut program: Command) {
    program.build();
    let wanted = page(&program);
    if std::env::var_os("LHTB_TEST_WRITE").is_some() {
        fs_err::write(PAGE, wanted).unwrap();
    } else {
        assert!(
            fs_err::read_to_string(PAGE).unwrap() == wanted,
            "{PAGE} is out of date; LHTB_TEST_WRITE=1 rewrites it"
        );
    }
}

fn page(program: &Command) -> String {
    let of_names = |names: &[&str]| {
        Vec::from_iter(names.iter().flat_map(|name| entries(name, program.find_subcommand(name).unwrap())))
    };
    let groups = GROUPS.map(|(heading, names)| (heading, of_names(names)));
    let all = || groups.iter().flat_map(|(_, entries)| entries);
    let takers = |row: &String| Vec::from_iter(all().filter(|it| it.rows.contains(row)).map(|it| it.name.as_str()));
    let is_shared = |row: &&String| row.starts_with("| `-") && takers(row).len() >= LEAST_TO_SHARE;
    let mut page = START.to_owned();
    for (heading, entries) in &groups {
        page += &format!("\n## {heading}\n");
        for Entry { name, about, rows, takes_settings } in entries {
            let (shared, own): (Vec<_>, Vec<_>) = rows.iter().partition(is_shared);
            let more = match (shared.is_empty(), takes_settings) {
                (true, false) => "",
                (true, true) => " It also takes [settings](settings.md).",
                (false, false) => " It also takes [shared flags](#shared-flags).",
                (false, true) => " It also takes [shared flags](#shared-flags) and [settings](settings.md).",
            };
            page += &format!("\n### `{name}`\n\n{about}.{more}\n{}", table(&own));
        }
    }
    let mut by_takers = Vec::<(Vec<&str>, Vec<&String>)>::new();
    for row in all().flat_map(|entry| &entry.rows).filter(is_shared) {
        match by_takers.iter_mut().find(|(names, _)| *names == takers(row)) {
            Some((_, rows)) if rows.contains(&row) => {}
            Some((_, rows)) => rows.push(row),
            None => by_takers.push((takers(row), vec![row])),
        }
    }
    page += "\n## Shared flags\n";
    for (names, rows) in by_takers {
        page += &format!("\nOf `{}`:\n{}", names.join("`, `"), table(&rows));
    }
    page
}

/// The command, or each of its own commands if it has any.
fn entries(name: &str, command: &Command) -> Vec<Entry> {
    if command.has_subcommands() {
        let inner = command.get_subcommands().filter(|inner| inner.get_name() != "help");
        return inner.flat_map(|inner| entries(&format!("{name} {}", inner.get_name()), inner)).collect();
    }
    let is_listed = |arg: &&Arg| !arg.is_hide_set() && !arg.is_global_set() && arg.get_id() != "help";
    let (of_settings, own): (Vec<_>, Vec<_>) = command.get_arguments().filter(is_listed).partition(is_setting);
    vec![Entry {
        name: name.to_owned(),
        about: command.get_about().unwrap().to_string(),
        rows: own.into_iter().map(row).collect(),
        takes_settings: !of_settings.is_empty(),
    }]
}

fn is_setting(arg: &&Arg) -> bool {
    let help = arg.get_help().unwrap_or_default().to_string();
    let mut all = Group::OF_JOB.into_iter().chain([Group::Arm]).flat_map(settings::of);
    all.any(|it| it.flag.is_some_and(|flag| arg.get_id() == flag.long) && help.starts_with(it.help))
}

fn row(arg: &Arg) -> String {
    let short = arg.get_short().filter(|_| arg.get_long().is_some()).map(|short| format!("-{short}, "));
    let mut parts = Vec::from_iter(arg.get_help().map(ToString::to_string));
    if arg.get_action().takes_values() {
        let values = Vec::from_iter(arg.get_possible_values().iter().map(|value| value.get_name().to_owned()));
        if !values.is_empty() {
            parts.push(format!("[one of: {}]", values.join(", ")));
        }
        parts.extend(arg.get_default_values().first().map(|value| format!("[default: {}]", value.display())));
    }
    let cells = [format!("`{}{arg}`", short.unwrap_or_default()), parts.join(" ")];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

fn table(rows: &[&String]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    format!("\n| Argument | Meaning |\n|---|---|\n{}", String::from_iter(rows.iter().map(|row| row.as_str())))
}
