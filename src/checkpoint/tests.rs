//! Checkpoints as files: what goes in comes out, and no damage or forgery reaches beyond an error.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::content::{Content, ContentWriter, Part};
use super::folder::open_store;
use super::manifest::{Bytes, Change, Entry, Manifest, ServiceFiles, Stamp};
use super::masks::Masker;
use super::snapshot::Draft;
use super::store::NewPack;
use super::*;
use crate::config::{Credential, Scope, Secret, Secrets};
use crate::error::{Kind, Result};
use crate::record::{TrialDir, TrialRecord};

#[derive(Clone, Copy)]
enum Item<'a> {
    File(&'a [u8]),
    Folder,
    Link(&'a str),
    HardLink(&'a str),
    Device,
}
use Item::*;

const TOKEN: &str = "0123456789abcdef";

struct Rig {
    folder: tempfile::TempDir,
    dir: TrialDir,
    masks: Masks,
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { dir: TrialDir(folder.path().join("trial")), folder, masks: Masks::default() }
    }

    /// Writes the items as they are, however impossible. Returns the bytes that this adds.
    fn write(&self, name: &str, items: &[(&str, Item)]) -> u64 {
        let store = open_store(&self.dir).unwrap();
        let masker = Masker::new(&self.masks, Some(&Secret::new(TOKEN))).unwrap();
        let mut pack = NewPack::begin(&store, 0).unwrap();
        let mut entry = |&(path, item): &(&str, Item)| {
            let (mode, content, link) = match item {
                File(bytes) => (0o104_755, Some(write_in_pieces(bytes, &mut pack, &masker)), None),
                HardLink(first) => (0o100_644, Some(Content::default()), Some(first)),
                Link(target) => (0o120_777, None, Some(target)),
                Folder => (0o040_000, None, None),
                Device => (0o020_666, None, None),
            };
            let stamp = Stamp { mode, ..Stamp::default() };
            let link = link.map(|it| Bytes(it.into()));
            Entry { path: Bytes(path.into()), change: Change::Added, stamp, content, link, xattrs: Vec::new() }
        };
        let files = ServiceFiles { entries: items.iter().map(&mut entry).collect(), ..ServiceFiles::NONE };
        let draft = Draft {
            manifest: &Manifest { services: vec![files] },
            masks: &self.masks,
            record: &TrialRecord::default(),
            log_bytes: None,
        };
        draft.write(&self.dir, name, pack).unwrap()
    }

    fn extract(&self, name: &str) -> Result<PathBuf> {
        let target = self.folder.path().join(format!("out/{}", fastrand::u64(..)));
        let snapshot = Snapshot::open(&self.dir, name)?;
        extract(&snapshot, &differences(&snapshot, None), &target).map(|()| target)
    }

    fn read(&self, name: &str, secrets: &Masks) -> Vec<u8> {
        let snapshot = Snapshot::open(&self.dir, name).unwrap();
        let mut bytes = Vec::new();
        let content = snapshot.manifest.services[0].entries[0].content.as_ref().unwrap();
        content.reader(&snapshot.store, secrets).read_to_end(&mut bytes).unwrap();
        bytes
    }
}

fn write_in_pieces(mut bytes: &[u8], pack: &mut NewPack, masker: &Masker) -> Content {
    let mut writer = ContentWriter::new(pack, masker);
    while !bytes.is_empty() {
        let length = [1, 7, 4096, 100_000][fastrand::usize(..4)].min(bytes.len());
        writer.push(bytes.split_off(..length).unwrap()).unwrap();
    }
    writer.finish().unwrap()
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    bytes
}

#[test]
fn an_insertion_into_a_large_file_stores_only_the_chunks_around_it() {
    fastrand::seed(1);
    let rig = Rig::new();
    let mut bytes = noise(4 << 20);
    assert!(rig.write("first", &[("/file", File(&bytes))]) > 4 << 20);
    bytes.insert(1 << 20, 7);
    assert!(rig.write("second", &[("/copy", File(&bytes)), ("/file", File(&bytes))]) < 600 << 10);
    assert!(rig.read("second", &Masks::default()) == bytes);
}

#[test]
fn a_secret_is_masked_wherever_it_lies_and_only_a_wakes_token_stays_so() {
    let key = TOKEN;
    let password = "the user's password";
    for seed in 0..8 {
        fastrand::seed(seed);
        let mut rig = Rig::new();
        rig.masks = Masks::new(&Secrets::new(Credential::spellings("PASSWORD", password, Scope::Work)), Vec::new());
        // So many that some lie across the edges of pieces and of chunks.
        let mut written = Vec::new();
        let mut stored = Vec::new();
        let mut restored = Vec::new();
        for _ in 0..12_000 {
            let gap = noise(fastrand::usize(..20));
            let secret = [key, password][fastrand::usize(..2)];
            let stars = "*".repeat(secret.len());
            written.extend([&gap, secret.as_bytes()].concat());
            stored.extend([&gap, stars.as_bytes()].concat());
            restored.extend([&gap, if secret == key { &stars } else { secret }.as_bytes()].concat());
        }
        rig.write("point", &[("/file", File(&written))]);
        assert!(rig.read("point", &Masks::default()) == stored, "seed {seed}");
        assert!(rig.read("point", &rig.masks) == restored, "seed {seed}");
    }
}

#[test]
fn holes_come_back_in_their_places_and_take_no_room() {
    let rig = Rig::new();
    let masker = Masker::new(&rig.masks, None).unwrap();
    let letters = |part: &Part| match part {
        Part::Data(bytes) => bytes.iter().map(|byte| Some(*byte)).collect(),
        Part::Hole(length) => vec![None; *length as usize],
    };
    for seed in 0..40 {
        fastrand::seed(seed);
        let length = || [1, 4096, 300_000][fastrand::usize(..3)];
        let part = |_| if fastrand::bool() { Part::Data(noise(length())) } else { Part::Hole(length() as u64) };
        let parts = Vec::from_iter((0..fastrand::usize(..6)).map(part));
        let store = open_store(&rig.dir).unwrap();
        let mut pack = NewPack::begin(&store, 0).unwrap();
        let mut writer = ContentWriter::new(&mut pack, &masker);
        for part in &parts {
            match part {
                Part::Data(bytes) => writer.push(bytes).unwrap(),
                Part::Hole(length) => writer.push_hole(*length).unwrap(),
            }
        }
        let content = writer.finish().unwrap();
        pack.finish().unwrap();

        let written = Vec::from_iter(parts.iter().flat_map(letters));
        let store = open_store(&rig.dir).unwrap();
        let read = Vec::from_iter(content.parts(&store, &rig.masks).flat_map(|part| letters(&part.unwrap())));
        assert!(read == written && content.is_possible(), "seed {seed}");
        assert_eq!(content.size, written.len() as u64, "seed {seed}");
        assert_eq!(content.data_bytes(), written.iter().flatten().count() as u64, "seed {seed}");
    }
}

#[test]
fn extracted_files_are_the_users_own_and_links_stay_links() {
    let rig = Rig::new();
    let zeros = vec![0; 8 << 20];
    rig.write(
        "point",
        &[("/a", Folder), ("/a/file", File(b"text")), ("/a/link", Link("/etc")), ("/zeros", File(&zeros))],
    );
    let out = rig.extract("point").unwrap();
    assert_eq!(fs_err::read(out.join("a/file")).unwrap(), b"text");
    assert_eq!(fs_err::metadata(out.join("a/file")).unwrap().mode() & 0o7777, 0o755);
    assert_eq!(fs_err::read_link(out.join("a/link")).unwrap(), Path::new("/etc"));
    let sparse = fs_err::metadata(out.join("zeros")).unwrap();
    assert_eq!((sparse.len(), sparse.blocks()), (8 << 20, 0));

    let snapshot = Snapshot::open(&rig.dir, "point").unwrap();
    let again = extract(&snapshot, &differences(&snapshot, None), &out);
    assert!(again.unwrap_err().message.contains("not an empty folder"));
}

#[test]
fn a_list_that_would_lead_out_of_the_folder_is_refused_before_anything_is_written() {
    let rig = Rig::new();
    let outside = rig.folder.path().to_str().unwrap();
    let cases: [&[(&str, Item)]; 9] = [
        &[("/../../escaped", File(b"x"))],
        &[("/a/../../../escaped", File(b"x"))],
        &[(&format!("/{outside}/escaped"), File(b"x"))],
        &[("relative", File(b"x"))],
        &[("/link", Link(outside)), ("/link/escaped", File(b"x"))],
        &[("/link", Link(outside)), ("/link/deeper/escaped", File(b"x"))],
        &[("/twice", Link(&format!("{outside}/escaped"))), ("/twice", File(b"x"))],
        &[("/second", HardLink("/../../escaped"))],
        &[("/device", Device)],
    ];
    for (number, items) in cases.iter().enumerate() {
        rig.write("point", items);
        let error = rig.extract("point").unwrap_err();
        assert!(error.kind == Kind::Input && error.message.contains("point.json"), "{number}: {error}");
        assert_eq!(fs_err::read_dir(outside).unwrap().count(), 1, "{number}");
    }
}

#[test]
fn any_damage_gives_the_right_files_or_an_error_that_names_the_checkpoint() {
    fastrand::seed(2);
    let rig = Rig::new();
    let bytes = noise(600);
    let mut refused = 0;
    rig.write("point", &[("/file", File(&bytes))]);
    for path in [open_store(&rig.dir).unwrap().packs()[0].clone(), rig.dir.checkpoints().join("point.json")] {
        let whole = fs_err::read(&path).unwrap();
        for place in (0..whole.len()).step_by(3) {
            let mut flipped = whole.clone();
            flipped[place] ^= 1 << fastrand::u8(..8);
            for damaged in [&flipped, &whole[..place]] {
                fs_err::write(&path, damaged).unwrap();
                match rig.extract("point") {
                    Ok(out) => assert!(fs_err::read(out.join("file")).unwrap() == bytes, "{place}"),
                    Err(error) if error.kind == Kind::Input && error.message.contains("point.json") => refused += 1,
                    Err(error) => panic!("{place}: {error}"),
                }
            }
        }
        fs_err::write(&path, whole).unwrap();
    }
    assert!(refused > 500, "{refused}");
}
