//! Assembles Harbor, and what its agent classes need beside it.

use std::path::Path;

use super::part::Part;
use super::program::version_of;
use super::workbench::{Workbench, contents, is_needed};
use crate::engine::Tree;
use crate::error::Result;
use crate::fetch::wheel::wheels;
use crate::fetch::{blocking, conda};

const SITE_PACKAGES: &str = "lib/python3.12/site-packages";
const NOT_COMPILED: &str = "/tests?/";

/// The content of the part's volume, and its version.
pub async fn assemble(bench: &Workbench<'_>, part: &Part) -> Result<(Tree, String)> {
    if *part == Part::Tmux {
        return tmux(bench).await;
    }
    if !bench.folder(&Part::Harbor).exists() {
        bench.install(&Part::Python, &Part::Harbor, is_needed).await?;
    }
    match part {
        Part::ClaudeCode => claude_code(bench).await,
        Part::Packages(requirements) => packages(bench, part, requirements).await,
        Part::MiniSweAgent => {
            let (mut tree, version) = python_program(bench, part).await?;
            tree.bytes("bin/mini-swe-agent", 0o755, include_str!("mini_swe_agent.py"));
            Ok((tree, version))
        }
        _ => python_program(bench, part).await,
    }
}

async fn tmux(bench: &Workbench<'_>) -> Result<(Tree, String)> {
    let keep = |path: &str| {
        let is_library = path.starts_with("lib/lib") && path.contains(".so");
        path == "bin/tmux" || is_library || path.starts_with("share/terminfo/")
    };
    bench.install(&Part::Tmux, &Part::Tmux, keep).await?;
    let package = conda::packages("tmux").into_iter().find(|package| package.name == "tmux");
    Ok((contents(&bench.folder(&Part::Tmux))?, package.expect("tmux is pinned").version.to_owned()))
}

/// The program alone, unchanged, out of the wheel of its makers' SDK.
async fn claude_code(bench: &Workbench<'_>) -> Result<(Tree, String)> {
    let unpacked = bench.folder(&Part::ClaudeCode);
    bench.pip(&Part::Harbor).unpack(&wheels(&Part::ClaudeCode.name()), &unpacked).await?;
    let program = unpacked.join("claude_agent_sdk/_bundled/claude");
    let mut tree = Tree::default();
    tree.entry("bin/claude", &program)?;
    tree.open_to_all();
    Ok((tree, blocking(move || version_of(&program)).await?))
}

/// A part whose wheels hold the project of its own name.
async fn python_program(bench: &Workbench<'_>, part: &Part) -> Result<(Tree, String)> {
    let wheels = wheels(&part.name());
    let folder = bench.folder(part);
    let project = part.name().replace('-', "_");
    bench.pip(&Part::Harbor).unpack(&wheels, &folder.join(SITE_PACKAGES)).await?;
    let version = wheels.iter().find(|wheel| wheel.project() == project).expect("it is pinned").version();
    Ok((compiled(bench, part).await?, version.to_owned()))
}

/// Its version lists what pip chose.
async fn packages(bench: &Workbench<'_>, part: &Part, requirements: &[String]) -> Result<(Tree, String)> {
    let folder = bench.folder(part);
    // Another arm's packages have the same place.
    if folder.exists() {
        fs_err::remove_dir_all(&folder)?;
    }
    bench.pip(&Part::Harbor).install(requirements, &wheels(&Part::Harbor.name()), &folder).await?;
    let mut installed = Vec::new();
    for entry in fs_err::read_dir(&folder)? {
        let name = entry?.file_name();
        if let Some(package) = name.to_string_lossy().strip_suffix(".dist-info") {
            installed.push(package.to_owned());
        }
    }
    installed.sort();
    Ok((compiled(bench, part).await?, installed.join(" ")))
}

async fn compiled(bench: &Workbench<'_>, part: &Part) -> Result<Tree> {
    let python = bench.python(&Part::Harbor);
    let folder = bench.folder(part);
    let place = part.folder();
    blocking(move || {
        python.compile(Path::new(place), NOT_COMPILED);
        contents(&folder)
    })
    .await
}
