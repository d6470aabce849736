//! The list of commands in `--help`, by what a user is doing. clap has only one list for all.

use clap::Command;

pub const GROUPS: [(&str, &[&str]); 8] = [
    ("Try it", &["demo", "scripted-model"]),
    ("Run a job", &["prepare", "preflight", "smoke", "full", "run"]),
    ("Watch it and mend it", &["status", "stop", "resume", "amend", "merge"]),
    ("Read what happened", &["show", "logs", "calls", "search", "files"]),
    ("Use saved work", &["checkpoints", "regrade", "shell", "fork"]),
    ("Publish a result, or check one", &["report", "compare", "submission", "pack", "verify", "unpack"]),
    ("Write a task", &["init", "audit", "render"]),
    ("Look after this machine", &["images", "clean", "completions"]),
];

pub fn with_groups(program: Command) -> Command {
    let style = *program.get_styles().get_header();
    let width = GROUPS.iter().flat_map(|(_, names)| *names).map(|name| name.len()).max().unwrap_or_default();
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in GROUPS {
        template += &format!("\n{style}{heading}:{style:#}\n");
        for command in names.iter().filter_map(|name| program.find_subcommand(name)) {
            template += &format!("  {:width$}  {}\n", command.get_name(), command.get_about().unwrap_or_default());
        }
    }
    program.help_template(format!("{template}\n{style}Options:{style:#}\n{{options}}"))
}
