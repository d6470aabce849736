//! A file's change as a unified diff.

use std::time::Duration;

use super::changes::{Difference, Verb};
use super::content::Content;
use super::masks::Masks;
use super::originals::MAX_TEXT_BYTES;
use super::snapshot::Snapshot;
use crate::error::Result;
use crate::task::MAIN_SERVICE;

/// After this long, a diff is right but may not be the shortest.
const PATIENCE: Duration = Duration::from_secs(2);
const NO_FILE: &str = "/dev/null";

/// The checkpoints that a patch is made from.
pub struct Patches<'a> {
    pub now: &'a Snapshot,
    pub before: Option<&'a Snapshot>,
    /// The trial's last, which has what the image has of the files that changed.
    pub last: Option<&'a Snapshot>,
}

impl Patches<'_> {
    /// Empty for a folder that is there, and for a file whose content is the same.
    pub fn of(&self, difference: &Difference) -> Result<String> {
        let service =
            if difference.service == MAIN_SERVICE { String::new() } else { format!("/{}:", difference.service) };
        let name = format!("{service}{}", difference.path().display()).replace(['\n', '\r'], "\u{fffd}");
        let remark = |what: &str| Ok(format!("# {name}: {what}\n"));
        let new = match difference.entry {
            None => None,
            Some(_) if difference.is_folder() => return Ok(String::new()),
            Some(entry) if entry.content.is_some() => entry.content.as_ref().map(|content| (self.now, content)),
            Some(_) => return remark(&difference.target().map_or("a pipe".into(), |it| format!("a link to {it:?}"))),
        };
        let old = self.earlier(difference).filter(|_| difference.verb != Verb::Added);
        match difference.verb {
            Verb::Changed if old.is_none() => return remark("changed, and no earlier content was saved"),
            Verb::Deleted if old.is_none() => return remark("deleted"),
            _ if old.map(|(_, content)| content) == new.map(|(_, content)| content) => return Ok(String::new()),
            _ => {}
        }
        let (Some(old_text), Some(new_text)) = (text(old)?, text(new)?) else {
            return remark(&format!("binary, or larger than {} MiB", MAX_TEXT_BYTES >> 20));
        };
        let label = |side: &str, exists: bool| if exists { format!("{side}{name}") } else { NO_FILE.to_owned() };
        let diff = similar::TextDiff::configure().timeout(PATIENCE).diff_lines(&old_text, &new_text);
        let patch = diff.unified_diff().header(&label("a", old.is_some()), &label("b", new.is_some())).to_string();
        if patch.is_empty() && difference.verb != Verb::Changed { remark("an empty file") } else { Ok(patch) }
    }

    fn earlier(&self, difference: &Difference) -> Option<(&Snapshot, &Content)> {
        let saved = self
            .before
            .and_then(|before| Some((before, before.manifest.service(difference.service)?.entry(difference.path)?)));
        if let Some((before, entry)) = saved {
            return Some((before, entry.content.as_ref()?));
        }
        [self.now].into_iter().chain(self.last).find_map(|snapshot| {
            Some((snapshot, snapshot.manifest.service(difference.service)?.originals.get(difference.path)?))
        })
    }
}

/// Empty for no file, and `None` for one that is no text.
fn text(file: Option<(&Snapshot, &Content)>) -> Result<Option<String>> {
    let Some((snapshot, content)) = file else { return Ok(Some(String::new())) };
    if content.size > MAX_TEXT_BYTES || !content.holes.is_empty() {
        return Ok(None);
    }
    let bytes = content.read(&snapshot.store, &Masks::default()).map_err(|error| snapshot.unreadable(error))?;
    Ok(String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
}
