//! Copies what a class has written in the bridge into the step's `agent` folder.

use std::io::BufReader;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::agent::Workplace;
use crate::error::{Kind, Result};
use crate::record::{remove_if_present, while_others_run};
use crate::sandbox::paths::OUR_AGENT_FILES;
use crate::sandbox::{BRIDGE, Filter};

/// It holds the class's `logs_dir` as `agent`, and beside that the context of its last run.
const LOGS: &str = "/logs";
const CONTEXT: &str = "context.json";
/// Larger trajectories are not compared.
const MAX_COMPARED_BYTES: u64 = 256 << 20;

/// As much of ATIF as tells one step from another. Its other fields are worked out anew for each copy.
#[derive(Deserialize)]
struct Trajectory {
    steps: Vec<Step>,
}

#[derive(Deserialize, PartialEq)]
struct Step {
    timestamp: Option<String>,
    source: String,
    message: Value,
    tool_calls: Option<Value>,
}

/// A failure is noted. `wake` is absent after a set-up.
pub async fn save_logs(work: Workplace<'_>, wake: Option<&str>) {
    if let Err(error) = try_to_save(work, wake).await {
        let occasion = wake.map_or("its set-up".to_owned(), |id| format!("wake {id}"));
        work.journal.note(format!("the class's own logs of {occasion} were not copied: {error}"));
    }
}

async fn try_to_save(work: Workplace<'_>, wake: Option<&str>) -> Result<()> {
    let folder = work.journal.dir.step(work.step.name.as_deref()).join("agent");
    fs_err::create_dir_all(&folder)?;
    let copy = tempfile::Builder::new().prefix(".class-logs").tempdir_in(&folder)?;
    let logs = copy.path().join("logs");
    match work.sandbox.download(Some(BRIDGE), LOGS, &logs, Filter::for_logs(&work.journal.secrets)).await {
        Err(error) if [Kind::Rejected, Kind::NotFound].contains(&error.kind) => return Ok(()),
        downloaded => downloaded?,
    };
    let wake_folder = wake.map(|id| folder.join("wakes").join(id)).filter(|it| it.is_dir());
    while_others_run(|| put_in_place(&logs, &folder, wake_folder.as_deref()))
}

fn put_in_place(logs: &Path, folder: &Path, wake_folder: Option<&Path>) -> Result<()> {
    if let Some(wake_folder) = wake_folder
        && logs.join(CONTEXT).is_file()
    {
        replace(&logs.join(CONTEXT), &wake_folder.join(CONTEXT))?;
    }
    for entry in fs_err::read_dir(logs.join("agent"))? {
        let source = entry?.path();
        let name = source.file_name().unwrap_or_default().to_string_lossy();
        match wake_folder {
            Some(wake_folder) if name.starts_with("trajectory") && source.is_file() => {
                keep_once(&source, wake_folder, &name)?;
            }
            _ if OUR_AGENT_FILES.contains(&&*name) => {}
            _ => replace(&source, &folder.join(&*name))?,
        }
    }
    Ok(())
}

/// A class may leave an earlier run's trajectory as it is, write over it, or write all of its history again.
fn keep_once(source: &Path, wake_folder: &Path, name: &str) -> Result<()> {
    let wakes = fs_err::read_dir(wake_folder.with_file_name(""))?.flatten().map(|entry| entry.path());
    let copies = wakes.filter(|wake| wake != wake_folder).map(|wake| wake.join(name)).filter(|copy| copy.is_file());
    let is_small = |path: &Path| path.metadata().is_ok_and(|it| it.len() <= MAX_COMPARED_BYTES);
    let earlier = copies.max_by_key(|copy| (copy.as_os_str().len(), copy.clone()));
    let earlier = earlier.filter(|earlier| is_small(earlier) && is_small(source));
    if let Some(earlier) = &earlier
        && fs_err::read(earlier)? == fs_err::read(source)?
    {
        return Ok(());
    }
    let superseded = earlier.filter(|earlier| goes_on_from(source, earlier));
    replace(source, &wake_folder.join(name))?;
    if let Some(superseded) = superseded {
        fs_err::remove_file(superseded)?;
    }
    Ok(())
}

fn goes_on_from(later: &Path, earlier: &Path) -> bool {
    let read = |path| serde_json::from_reader::<_, Trajectory>(BufReader::new(fs_err::File::open(path).ok()?)).ok();
    read(later).zip(read(earlier)).is_some_and(|(later, earlier)| later.steps.starts_with(&earlier.steps))
}

fn replace(source: &Path, target: &Path) -> Result<()> {
    if target.is_dir() {
        fs_err::remove_dir_all(target)?;
    } else {
        remove_if_present(target)?;
    }
    Ok(fs_err::rename(source, target)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_step_is_kept_once_however_a_class_writes_its_trajectory() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let root = tempfile::tempdir().unwrap();
            let logs = root.path().join("logs");
            let folder = root.path().join("agent");
            let mut steps = Vec::new();
            let mut count = 0;
            for wake in 9995..10_005 {
                // It stays as it is, grows, or begins anew.
                let choice = random.u8(..3);
                if choice == 2 {
                    steps.clear();
                }
                if choice > 0 {
                    steps.push(json!({"source": "agent", "message": count}));
                    count += 1;
                }
                let wake_folder = folder.join(format!("wakes/{wake}"));
                fs_err::create_dir_all(&wake_folder).unwrap();
                fs_err::create_dir_all(logs.join("agent")).unwrap();
                fs_err::write(logs.join("agent/trajectory.json"), json!({"steps": steps}).to_string()).unwrap();
                put_in_place(&logs, &folder, Some(&wake_folder)).unwrap();
            }
            let files = walkdir::WalkDir::new(&folder).into_iter().flatten().filter(|it| it.file_type().is_file());
            let read = |file: walkdir::DirEntry| fs_err::read(file.path()).unwrap();
            let kept = files.flat_map(|file| serde_json::from_slice::<Trajectory>(&read(file)).unwrap().steps);
            let mut kept = Vec::from_iter(kept.map(|step| step.message.as_u64().unwrap()));
            kept.sort();
            assert_eq!(kept, Vec::from_iter(0..count), "seed {seed}");
        }
    }
}
