//! Searches the agent's image for the answer.

use crate::checkpoint::{Browser, Bytes, PATHS_IN_A_REQUEST, WorkFile, WrittenFile};
use crate::error::{Kind, Result};
use crate::grading::{AnswerSearch, Sought};
use crate::record::while_others_run;
use crate::task::MAIN_SERVICE;
use crate::trial::attempt::Attempt;
use crate::warden::holds_git_objects;

/// Of one file. Only a pack of git's is so large.
const MAX_READ_MB: u64 = 256;

/// `results` are those of the solution's files that the tests have read.
pub async fn search<'a>(
    attempt: &Attempt<'_>,
    work: &[WorkFile],
    results: impl Iterator<Item = &'a WrittenFile>,
) -> Result<()> {
    let trial = attempt.trial;
    let step = trial.step();
    let mut sought = while_others_run(|| Sought::of_step(trial.task, step));
    sought.extend(results.filter_map(|file| Some(Sought::result(&file.path, file.content.as_ref()?))));
    let instructions = trial.task.steps.iter().map(|step| step.instruction()).collect::<Result<Vec<_>>>()?;
    let changed = Vec::from_iter(work.iter().filter(|file| !file.is_added).map(|file| file.path.as_str()));
    let mut search = AnswerSearch::new(sought, &instructions.join("\n"), attempt.sandbox.workdir(), &changed);
    for folder in trial.task.workdir_upload().iter().chain(&step.workdir_upload) {
        while_others_run(|| search.add_upload(folder));
    }
    let read = read_image(attempt, &mut search).await;
    attempt.sandbox.close_images().await?;
    match read {
        Err(error) if error.kind == Kind::Rejected => {
            trial.journal.note(format!("its image could not be searched for the answer: {error}"));
        }
        read => read?,
    }
    trial.journal.finish_search_for_answers(search.answers())
}

async fn read_image(attempt: &Attempt<'_>, search: &mut AnswerSearch) -> Result<()> {
    let mut image = Browser::open(attempt.sandbox.browse_image(MAIN_SERVICE).await?).await?;
    let located = image.locate(search.passages(), search.copies()).await?;
    let (nodes, too_large): (Vec<_>, Vec<_>) = located.into_iter().partition(|node| node.size <= MAX_READ_MB << 20);
    for path in too_large.into_iter().map(|node| Bytes(node.path.0)).filter(|it| holds_git_objects(it.path())) {
        let pack = path.path().display();
        attempt.trial.journal.note(format!("{pack} has more than {MAX_READ_MB} MiB, and was not searched"));
    }
    for some in nodes.chunks(PATHS_IN_A_REQUEST) {
        image.ask_to_read(some.iter().map(|node| node.path.clone()).collect()).await;
        for node in some {
            let content = image.next_file().await?;
            while_others_run(|| search.add_file(Bytes(node.path.0.clone()).path(), &content));
        }
    }
    Ok(())
}
