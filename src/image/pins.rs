//! Which image each tag must name: the shipped defaults, and the user's lock file over them.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::reference::{Reference, is_digest};
use crate::error::{Context, Error, Kind, Result};
use crate::syntax::read_text;

pub const LOCK_FILE: &str = "lhtb-docker.lock";
const FORMAT_VERSION: i64 = 1;
const MAX_BYTES: u64 = 16 << 20;
const HEADER: &str = "# Written by `lhtb-docker images pin`. Commit it to keep runs on the same images.\n";

/// At least one of the two is there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The manifest digest in the image's registry. A local image has none.
    pub digest: Option<String>,
    /// The image ID, which survives `docker save` and `docker load` within one kind of image store.
    pub id: Option<String>,
    /// What the image holds, which survives them between the two kinds too. Older lock files lack it.
    pub content: Option<String>,
}

impl Pin {
    pub fn identity(&self) -> &str {
        self.digest.as_deref().or(self.id.as_deref()).unwrap_or_default()
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LockFile {
    version: i64,
    #[serde(default)]
    images: BTreeMap<String, Pin>,
}

pub struct Pins {
    path: PathBuf,
    locked: BTreeMap<String, Pin>,
    defaults: BTreeMap<String, Pin>,
}

impl Pins {
    /// Reads the lock file in `folder`, if there is one.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(LOCK_FILE);
        let locked =
            if path.exists() { read_text(&path, MAX_BYTES).and_then(|text| parse(&text)) } else { Ok(BTreeMap::new()) };
        let locked = locked.map_err(|error| {
            error
                .with_kind(Kind::Input)
                .context(format!("cannot read {}", path.display()))
                .hint("repair the file, or delete it and run `lhtb-docker images pin`")
        })?;
        Ok(Self { path, locked, defaults: parse(include_str!("../../verifier-images/pins.toml"))? })
    }

    /// A tag's pin, and where it comes from.
    pub fn get(&self, tagged: &str) -> Option<(&Pin, &'static str)> {
        let locked = self.locked.get(tagged).map(|pin| (pin, LOCK_FILE));
        locked.or_else(|| self.defaults.get(tagged).map(|pin| (pin, "the default pins")))
    }

    /// Replaces the lock file by one that has `pins` as well as its other entries.
    pub fn save_with(&self, pins: impl IntoIterator<Item = (String, Pin)>) -> Result<()> {
        let images = self.locked.clone().into_iter().chain(pins).collect();
        let write = || -> Result<()> {
            let mut file = tempfile::Builder::new()
                .permissions(std::fs::Permissions::from_mode(0o666))
                .tempfile_in(self.path.parent().expect("the lock file is in a folder"))?;
            write!(file, "{HEADER}{}", toml::to_string(&LockFile { version: FORMAT_VERSION, images })?)?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            Ok(())
        };
        write().context(|| format!("cannot write {}", self.path.display()))
    }
}

fn parse(text: &str) -> Result<BTreeMap<String, Pin>> {
    // The version is read first, because a newer file may have keys that we would refuse.
    let version = toml::from_str::<toml::Table>(text)?.get("version").and_then(toml::Value::as_integer);
    if let Some(version) = version.filter(|version| *version != FORMAT_VERSION) {
        return Err(Error::input(format!("it has version {version}, and this program reads version {FORMAT_VERSION}"))
            .hint("update lhtb-docker"));
    }
    let mut pins = BTreeMap::new();
    for (name, pin) in toml::from_str::<LockFile>(text)?.images {
        if pin.identity().is_empty()
            || !pin.digest.iter().chain(&pin.id).chain(&pin.content).all(|value| is_digest(value))
        {
            return Err(Error::input(format!("{name} needs a `digest` or an `id`: sha256: and 64 hexadecimal digits")));
        }
        if pins.insert(Reference::parse(&name)?.tagged(), pin).is_some() {
            return Err(Error::input(format!("{name} is pinned twice")));
        }
    }
    Ok(pins)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHIPPED: &str = "zli12321/lhtb-nbody-accel-iterative:20260615";

    fn pin(digit: &str) -> Pin {
        Pin { digest: Some(format!("sha256:{}", digit.repeat(64))), id: None, content: None }
    }

    fn load(text: &str) -> Result<Pins> {
        let folder = tempfile::tempdir().unwrap();
        fs_err::write(folder.path().join(LOCK_FILE), text).unwrap();
        Pins::load(folder.path())
    }

    #[test]
    fn the_lock_file_overrides_a_default_and_keeps_its_other_entries() {
        let folder = tempfile::tempdir().unwrap();
        let pins = || Pins::load(folder.path()).unwrap();
        assert_eq!(pins().get(SHIPPED).unwrap().1, "the default pins");
        pins().save_with([("a:1".to_owned(), pin("a"))]).unwrap();
        pins().save_with([(SHIPPED.to_owned(), pin("b"))]).unwrap();
        assert_eq!(pins().get("a:1"), Some((&pin("a"), LOCK_FILE)));
        assert_eq!(pins().get(SHIPPED), Some((&pin("b"), LOCK_FILE)));
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = format!("\u{feff}version = 1\r\n[images.app]\r\ndigest = '{}'\r\n", pin("c").identity());
        assert_eq!(load(&text).unwrap().get("app:latest").unwrap().0, &pin("c"));
    }

    #[test]
    fn a_file_that_would_pin_nothing_is_refused() {
        for (text, complaint) in [
            ("", "version"),
            ("version = 2\nnew = true", "version 2"),
            ("version = 1\n[images.a]\n", "needs a `digest`"),
            ("version = 1\n[images.a]\ndigest = 'sha256:12'", "64 hexadecimal"),
            ("version = 1\n[images.a]\ndigets = 'x'", "digets"),
        ] {
            let error = load(text).err().unwrap().to_string();
            assert!(error.contains(LOCK_FILE) && error.contains(complaint), "{error}");
        }
    }
}
