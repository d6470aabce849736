//! Follows what has moved together with a job's folder.

use std::path::{Path, PathBuf};

use crate::config::{Arm, Experiment, ScriptedModel};

/// Changes each path of `experiment` to the one that stands to `now` as it stood to `then`, if something is there.
pub fn follow_move(experiment: &mut Experiment, then: Option<&Path>, now: &Path) {
    let Some(then) = then.filter(|then| *then != now) else { return };
    let follow = |path: &mut PathBuf| {
        if let Some(moved) = moved(path, then, now).filter(|moved| moved.exists()) {
            *path = moved;
        }
    };
    experiment.tasks.iter_mut().map(|task| &mut task.path).for_each(follow);
    experiment.environment.extra_docker_compose.iter_mut().for_each(follow);
    let own_files = experiment.arms.iter_mut().flat_map(Arm::own_files_mut);
    own_files.flat_map(|files| files.sources.values_mut()).for_each(follow);
    if let Some(ScriptedModel::File(script)) = &mut experiment.scripted_model {
        follow(script);
    }
    for mount in experiment.environment.mounts.iter_mut().filter(|mount| mount["type"] == "bind") {
        let mut source = PathBuf::from(mount["source"].as_str().unwrap_or_default());
        follow(&mut source);
        mount["source"] = source.to_string_lossy().into();
    }
}

/// `None` for a path that had only the root in common with the job.
fn moved(path: &Path, then: &Path, now: &Path) -> Option<PathBuf> {
    let (levels, common) = then.ancestors().enumerate().find(|(_, above)| path.starts_with(above))?;
    common.parent()?;
    Some(now.ancestors().nth(levels)?.join(path.strip_prefix(common).ok()?))
}
