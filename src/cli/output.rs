//! The flags that `report` and `compare` share: what is read, in which form it is given, and where it goes.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use super::messages::{as_argument, print_warnings, say};
use crate::audit::Audit;
use crate::error::{Error, Result};
use crate::record::JobDir;
use crate::report::figures::Figure;
use crate::report::{ArmChoice, Breakdown, Job, Moment, NamedArm, choose_arms};

/// The form of a report, and where it goes.
#[derive(clap::Args)]
pub struct Output {
    /// Give one JSON document
    #[arg(long, group = "form")]
    json: bool,
    /// Give a table for spreadsheets
    #[arg(long, group = "form")]
    csv: bool,
    /// Give one page that opens offline, or with -o DIR/ a site with every trajectory
    #[arg(long, group = "form")]
    html: bool,
    /// Give tables for a paper, in Markdown
    #[arg(long, group = "form")]
    markdown: bool,
    /// Give tables for a paper, in LaTeX
    #[arg(long, group = "form")]
    latex: bool,
    /// Give figures for a paper: reward by arm, over time and against cost
    #[arg(long, group = "form")]
    svg: bool,
    /// With --svg: only this figure
    #[arg(long, value_name = "NAME", requires = "svg")]
    figure: Option<Figure>,
    /// Also break the scores down by this key of the tasks' metadata, such as category
    #[arg(long, value_name = "KEY", conflicts_with = "svg")]
    by: Option<String>,
    /// Score each trial at a time of its agent's, at a cost or at its best grading: 90m, '$5' or best
    #[arg(long, value_name = "WHEN")]
    at: Option<Moment>,
    /// Mark the tasks in which this audit has found a flaw, and give the results without them too
    #[arg(long, value_name = "DIR", conflicts_with = "svg")]
    audit: Option<PathBuf>,
    /// Show only this arm, under this label; repeat it for each, in their order
    #[arg(long = "arm", value_name = "NAME[=LABEL]")]
    arms: Vec<ArmChoice>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub enum Form {
    Text,
    Json,
    Csv,
    Html,
    Site(PathBuf),
    Markdown,
    Latex,
    Svg(Option<Figure>),
}

/// `page` is a site's first.
pub fn announce(page: PathBuf) -> Result<ExitCode> {
    say(&format!("Open {} in a browser.", page.display()));
    Ok(ExitCode::SUCCESS)
}

impl Output {
    /// With the chosen arms, as they stood at the moment that was asked for.
    pub fn read(&self, paths: Vec<PathBuf>) -> Result<Vec<Job>> {
        let jobs = paths.into_iter().map(|path| Job::read(&JobDir(path))).collect::<Result<_>>()?;
        let mut jobs = choose_arms(jobs, &self.arms)?;
        let audit = self.audit.clone().map(|folder| Audit::read(&JobDir(folder), as_argument)).transpose()?;
        let audit = audit.map(Arc::new);
        for job in &mut jobs {
            job.audit.clone_from(&audit);
        }
        if let Some(moment) = self.at {
            for job in &mut jobs {
                print_warnings(job.rewind(moment)?);
            }
        }
        Ok(jobs)
    }

    pub fn form(&self) -> Result<Form> {
        match self {
            Self { json: true, .. } => Ok(Form::Json),
            Self { csv: true, .. } => Ok(Form::Csv),
            Self { html: true, output: None, .. } if std::io::stdout().is_terminal() => {
                Err(Error::input("a page is not for a terminal").hint("add -o report.html, and open that in a browser"))
            }
            Self { html: true, output: Some(path), .. } if path.is_dir() || path.to_string_lossy().ends_with('/') => {
                Ok(Form::Site(path.clone()))
            }
            Self { html: true, .. } => Ok(Form::Html),
            Self { markdown: true, .. } => Ok(Form::Markdown),
            Self { latex: true, .. } => Ok(Form::Latex),
            Self { svg: true, figure, .. } => Ok(Form::Svg(*figure)),
            _ => Ok(Form::Text),
        }
    }

    pub fn breakdown(&self, arms: &[NamedArm]) -> Result<Option<Breakdown>> {
        self.by.as_ref().map(|key| Breakdown::new(key, arms)).transpose()
    }

    pub fn write(&self, content: &str) -> Result<ExitCode> {
        let written = match &self.output {
            Some(path) => fs_err::write(path, content),
            None => std::io::stdout().write_all(content.as_bytes()),
        };
        match written {
            // A reader such as `head` may leave early.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => {
                return Err(Error::input(error.to_string()).hint("give -o a file in a folder that exists"));
            }
            other => other?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
