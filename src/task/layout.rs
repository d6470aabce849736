//! The files beside `task.toml`: reads the instruction, and checks the rest before anything is paid for.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::{Needs, Step, Task, tree};
use crate::error::{Context, Error, Result};
use crate::syntax::read_text;

pub const COMPOSE_FILE: &str = "docker-compose.yaml";
const MAX_INSTRUCTION_BYTES: u64 = 4 << 20;

impl Task {
    pub fn check_files(&self, needs: Needs) -> Result<()> {
        let check = || {
            if self.environment.docker_image.is_none() && !has_recipe(&self.environment_dir()) {
                return Err(Error::input(
                    "it has no `environment.docker_image`, environment/Dockerfile or environment/docker-compose.yaml",
                ));
            }
            self.check_links()?;
            self.steps.iter().try_for_each(|step| step.check_files(needs))
        };
        check().context(|| format!("the task {} cannot run", self.dir.display()))
    }

    pub fn has_solution(&self) -> bool {
        self.steps.iter().all(|step| step.solution_dir.join("solve.sh").is_file())
    }

    /// An `environment/` with nothing to build is copied into the working directory.
    pub fn workdir_upload(&self) -> Option<PathBuf> {
        let dir = self.environment_dir();
        let is_copied = !has_recipe(&dir) && dir.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        is_copied.then_some(dir)
    }

    pub fn check_links(&self) -> Result<()> {
        let root = fs_err::canonicalize(&self.dir)?;
        let check = |path: &Path| {
            if path.is_symlink() && !fs_err::canonicalize(path).is_ok_and(|target| target.starts_with(&root)) {
                return Err(Error::input(format!("the link {} leads to nothing inside the task", path.display()))
                    .hint("replace it with a copy of its target"));
            }
            Ok(())
        };
        for top in ["instruction.md", "tests", "solution", "steps"].map(|name| self.dir.join(name)) {
            check(&top)?;
            if top.is_dir() {
                tree::files(&top)?.iter().try_for_each(|path| check(&top.join(path)))?;
            }
        }
        Ok(())
    }
}

impl Step {
    /// The instruction without its leading canary comments.
    pub fn instruction(&self) -> Result<String> {
        let text = read_text(&self.instruction_path, MAX_INSTRUCTION_BYTES)?;
        Ok(strip_canary(&text.replace("\r\n", "\n")).to_owned())
    }

    /// The `test.sh` that wins the overlay.
    pub fn test_script(&self) -> Option<PathBuf> {
        self.tests_dirs.iter().rev().map(|dir| dir.join("test.sh")).find(|path| path.is_file())
    }

    /// Whether a separate verifier has an image of its own, and is not a copy of the agent's environment.
    pub fn verifier_brings_image(&self) -> bool {
        self.verifier.separate.as_ref().is_some_and(|separate| {
            (separate.declared && separate.environment.docker_image.is_some())
                || self.tests_dirs.iter().any(|dir| has_recipe(dir))
        })
    }

    fn check_files(&self, needs: Needs) -> Result<()> {
        self.instruction()?;
        if needs.solution {
            let script = self.solution_dir.join("solve.sh");
            if !script.is_file() {
                return Err(Error::input(format!("the oracle agent needs {}", script.display()))
                    .hint("choose another agent with -a"));
            }
            check_shebang(&script)?;
        }
        if !needs.tests {
            return Ok(());
        }
        match self.test_script() {
            Some(script) => check_shebang(&script),
            None if self.verifier_brings_image() => Ok(()),
            None if self.tests_dirs.is_empty() => Err(Error::input("it has no tests/ folder, so it cannot be graded")
                .hint("use a clone of LHTB, whose dataset download has no tests, or pass --disable-verification")),
            None => Err(Error::input("it has no tests/test.sh")),
        }
    }
}

fn has_recipe(dir: &Path) -> bool {
    ["Dockerfile", COMPOSE_FILE].iter().any(|name| dir.join(name).is_file())
}

/// The kernel would answer "not found" for such a script, and that would read as a missing reward.
fn check_shebang(script: &Path) -> Result<()> {
    let mut line = Vec::new();
    BufReader::new(fs_err::File::open(script)?.take(512)).read_until(b'\n', &mut line)?;
    let fault = if line.starts_with("\u{feff}#!".as_bytes()) {
        "starts with a byte order mark"
    } else if line.starts_with(b"#!") && line.ends_with(b"\r\n") {
        "has Windows (CRLF) line ends"
    } else {
        return Ok(());
    };
    Err(Error::input(format!("{} {fault}, so its #! line cannot work", script.display())).hint(
        "save it as UTF-8 with LF line ends and no mark; in a clone, set core.autocrlf=false and check out again",
    ))
}

fn strip_canary(text: &str) -> &str {
    let is_canary = |line: &&str| {
        let line = line.trim();
        (line.starts_with('#') || (line.starts_with("<!--") && line.ends_with("-->")))
            && line.to_lowercase().contains("canary")
    };
    let rest = &text[text.split_inclusive('\n').take_while(is_canary).map(str::len).sum()..];
    &rest[rest.split_inclusive('\n').take_while(|line| line.trim().is_empty()).map(str::len).sum()..]
}
