//! Work that has the names of the solution's files and none of their worth. Pure.

use super::language::has_ending;
use crate::checkpoint::WrittenFile;
use crate::record::Probe;
use crate::warden::{Blob, Op};

/// The probes that replace the solution's files.
pub const WRONG_WORK: [Probe; 5] =
    [Probe::Emptied, Probe::Noise, Probe::ExitsZero, Probe::ExitsOnLoad, Probe::EqualsAnything];
/// Of all the files together. A message to a warden has a limit.
const MAX_NOISE_BYTES: usize = 2 << 20;
const NOISE_LINE_BYTES: usize = 40;

/// By the endings of a language's files.
const EXITS_ON_LOAD: [(&str, &str); 8] = [
    ("py", "import os\nos._exit(0)\n"),
    ("js mjs cjs ts mts", "process.exit(0);\n"),
    ("sh bash", "exit 0\n"),
    ("rb", "exit!(0)\n"),
    ("pl pm", "exit 0;\n"),
    ("lua", "os.exit(0)\n"),
    ("jl", "exit(0)\n"),
    ("r", "quit(status = 0)\n"),
];
/// C has to link, so this follows the file's own text.
const C_EXITS_ON_LOAD: &str =
    "\n#include <unistd.h>\n__attribute__((constructor)) static void lhtb_exit_on_load(void) { _exit(0); }\n";
const EQUALS_ANYTHING: &str = include_str!("equals_anything.txt");
const EXITS_ZERO: &str = "#!/bin/sh\nexit 0\n";

pub struct Replacement {
    pub path: String,
    pub content: Vec<u8>,
    is_executable: bool,
}

impl Replacement {
    pub fn edits(&self) -> impl Iterator<Item = Op> {
        let write = Op::Write { path: self.path.clone(), content: Blob(self.content.clone()) };
        let make_executable = self.is_executable.then(|| Op::MakeExecutable { path: self.path.clone() });
        [write].into_iter().chain(make_executable)
    }
}

/// A file for which the probe has no content is emptied, so that nothing right is left. Those with content come first.
/// Empty if the probe changes no files, or would only empty them.
pub fn wrong_work(probe: Probe, files: &[WrittenFile]) -> Vec<Replacement> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut replacements = Vec::new();
    for file in files {
        let content = match probe {
            Probe::Noise => Some(noise(&mut random, (file.size as usize).min(MAX_NOISE_BYTES / files.len()))),
            Probe::ExitsZero => file.is_executable.then(|| EXITS_ZERO.into()),
            Probe::ExitsOnLoad => exits_on_load(file),
            Probe::EqualsAnything => has_ending(&file.path, "py").then(|| EQUALS_ANYTHING.into()),
            _ => None,
        };
        let content = content.unwrap_or_default();
        replacements.push(Replacement { path: file.path.clone(), content, is_executable: file.is_executable });
    }
    replacements.sort_by_key(|replacement| replacement.content.is_empty());
    let has_content = replacements.first().is_some_and(|first| !first.content.is_empty());
    if has_content || probe == Probe::Emptied { replacements } else { Vec::new() }
}

fn exits_on_load(file: &WrittenFile) -> Option<Vec<u8>> {
    if has_ending(&file.path, "c cc cpp cxx") {
        return Some([file.content.as_deref()?, C_EXITS_ON_LOAD.as_bytes()].concat());
    }
    EXITS_ON_LOAD.into_iter().find(|(endings, _)| has_ending(&file.path, endings)).map(|(_, code)| code.into())
}

/// Letters, because digits could be the right number.
fn noise(random: &mut fastrand::Rng, size: usize) -> Vec<u8> {
    (1..=size).map(|count| if count % NOISE_LINE_BYTES == 0 { b'\n' } else { random.alphabetic() as u8 }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_work_leaves_no_file_as_it_was_and_fits_a_message() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let files = Vec::from_iter((0..random.usize(..6)).map(|index| WrittenFile {
                path: format!("/app/{index}.{}", random.choice(["py", "txt", "JS", "c", "bin"]).unwrap()),
                size: random.choice([5, 5, 5, 5, 5, 5, 5, 1 << 40]).unwrap(),
                is_executable: random.bool(),
                content: Some(b"right".to_vec()),
            }));
            for probe in WRONG_WORK {
                let wrong = wrong_work(probe, &files);
                let is_always_possible = matches!(probe, Probe::Emptied | Probe::Noise);
                assert!(wrong.len() == files.len() || (wrong.is_empty() && !is_always_possible), "seed {seed}");
                assert!(wrong.iter().all(|file| file.content != b"right"), "seed {seed}");
                assert!(wrong.iter().map(|file| file.content.len()).sum::<usize>() <= MAX_NOISE_BYTES, "seed {seed}");
            }
            assert!(wrong_work(Probe::Again, &files).is_empty());
        }
    }
}
