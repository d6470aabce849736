//! The pages: each one file that loads nothing, with all text escaped by the templates.

mod audit;
mod comparison;
mod curves;
mod excerpts;
mod links;
mod overview;
mod provenance;
mod site;
mod steps;
mod timeline;
mod trial;

use askama::Template;
pub use audit::audit;
use base64::prelude::{BASE64_STANDARD, Engine};
pub use comparison::comparison;
pub use overview::report;
use sha2::{Digest, Sha256};
pub use site::{comparison_site, site};

use super::format;
use crate::error::Result;

/// In every page.
const GENERATOR: &str = r#"<meta name="generator" content="lhtb-docker">"#;
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// Room for a trial's fence or its mounts, and for the start of a log.
const FACT_CHARS: usize = 4000;

/// Lets the browser run our script and no other.
fn script_hash() -> String {
    BASE64_STANDARD.encode(Sha256::digest(SCRIPT))
}

/// A page may be printed to a terminal too, and HTML has no use for control characters.
fn render(page: &impl Template) -> Result<String> {
    let mut html = page.render()?;
    html.retain(|c| !c.is_control() || c == '\n' || c == '\t');
    Ok(html + "\n")
}

/// The first lines of a list that a container may have made as long as it liked.
fn bounded(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut room = FACT_CHARS;
    let mut shown = Vec::new();
    let mut lines = lines.into_iter().filter(|line| !line.as_ref().is_empty());
    while room > 0
        && let Some(line) = lines.next()
    {
        let line = format::shortened(line.as_ref(), room);
        room = room.saturating_sub(line.chars().count() + "<div></div>".len());
        shown.push(line);
    }
    let rest = lines.count();
    if rest > 0 {
        shown.push(format!("and {rest} more"));
    }
    shown
}

/// A labelled value in a list of them.
struct Fact {
    label: String,
    lines: Vec<String>,
}

#[derive(Default)]
struct Facts(Vec<Fact>);

impl Facts {
    /// A fact with no lines is left out.
    fn add(&mut self, label: impl Into<String>, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let lines = bounded(lines);
        if !lines.is_empty() {
            self.0.push(Fact { label: label.into(), lines });
        }
    }
}
