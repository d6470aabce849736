//! The flags that stand for keys of the job file, made from the settings' definitions.

use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_yaml::{Mapping, Value};

use crate::config::settings::{self, Group};
use crate::config::{Flag, Override, Setting, Takes};

/// Which settings a command takes.
pub trait Groups {
    const GROUPS: &[Group];
}

#[derive(Default)]
pub struct OfJob;
#[derive(Default)]
pub struct OfArm;
#[derive(Default)]
pub struct OfSchedule;
#[derive(Default)]
pub struct OfContainers;

impl Groups for OfJob {
    const GROUPS: &[Group] = &Group::OF_JOB;
}

impl Groups for OfArm {
    const GROUPS: &[Group] = &[Group::Arm];
}

impl Groups for OfSchedule {
    const GROUPS: &[Group] = &[Group::Schedule];
}

impl Groups for OfContainers {
    const GROUPS: &[Group] = &[Group::Containers];
}

#[derive(Default)]
pub struct SettingFlags<G> {
    pub given: Vec<Override>,
    groups: PhantomData<G>,
}

impl<G: Groups> clap::Args for SettingFlags<G> {
    fn augment_args(mut command: Command) -> Command {
        for &group in G::GROUPS {
            let args = settings::of(group).into_iter().filter_map(|setting| Some(arg(&setting, setting.flag?)));
            command = command.args(args.map(|arg| arg.help_heading(heading(group))));
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<G: Groups> clap::FromArgMatches for SettingFlags<G> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: Setting| {
            let flag = setting.flag?;
            Some(Override::new(format!("--{}", flag.long), setting.key, value(flag, matches)?))
        };
        let given = G::GROUPS.iter().copied().flat_map(settings::of).filter_map(given).collect();
        Ok(Self { given, groups: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn heading(group: Group) -> &'static str {
    match group {
        Group::Job => "Job",
        Group::Arm | Group::Prompts => "Agent",
        Group::Time => "Time",
        Group::Containers => "Containers",
        Group::Grading => "Grading",
        Group::Schedule => "Schedule and caps (`none` lifts a limit)",
    }
}

fn arg(setting: &Setting, flag: Flag) -> Arg {
    let mut help = setting.help.to_owned();
    if !setting.default.is_empty() {
        help += &format!(" [default: {}]", setting.default);
    }
    if let Some(variable) = setting.variable {
        help += &format!(" [variable: {variable}]");
    }
    let arg = Arg::new(flag.long).long(flag.long).short(flag.short).aliases(flag.alias).help(help);
    match flag.takes {
        Takes::One(name) => arg.value_name(name),
        Takes::Many(name) => arg.value_name(name).action(ArgAction::Append),
        Takes::Sentences => arg.value_name("TEXT").action(ArgAction::Append).allow_hyphen_values(true),
        Takes::Pairs => arg.value_name("NAME=VALUE").action(ArgAction::Append).value_parser(pair),
        Takes::Json => arg.value_name("JSON").value_parser(|text: &str| serde_json::from_str::<Value>(text)),
        Takes::Optional(name) => arg.value_name(name).num_args(0..=1).default_missing_value("true"),
        Takes::Nothing(_) => arg.action(ArgAction::SetTrue),
    }
}

/// As a job file would have it. `None` if the flag was not given.
fn value(flag: Flag, matches: &ArgMatches) -> Option<Value> {
    Some(match flag.takes {
        Takes::One(_) | Takes::Optional(_) => matches.get_one::<String>(flag.long)?.as_str().into(),
        Takes::Many(_) | Takes::Sentences => matches.get_many::<String>(flag.long)?.map(String::as_str).collect(),
        Takes::Pairs => {
            let pairs = matches.get_many::<(String, String)>(flag.long)?.cloned();
            Mapping::from_iter(pairs.map(|(name, value)| (name.into(), value.into()))).into()
        }
        Takes::Json => matches.get_one::<Value>(flag.long)?.clone(),
        Takes::Nothing(value) if matches.get_flag(flag.long) => value.into(),
        Takes::Nothing(_) => return None,
    })
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}
