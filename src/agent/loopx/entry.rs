//! How a phase's task reaches LoopX: as a seeded Todo, or through planning.

use super::command::{AGENT, GOAL, LoopxRunner};
use super::polling::Polling;
use super::{planning, turn};
use crate::agent::codex::TaskEntry;
use crate::agent::codex::program::{CONTROL, TASK_DOCUMENT};
use crate::agent::shell::write_file;
use crate::agent::wake::Stop;
use crate::error::{Error, Result};

/// Keys of a phase's record.
const ENTERED: &str = "entered";
const TODO_ID: &str = "todo_id";

pub async fn enter(loopx: &LoopxRunner<'_>, instruction: &str) -> Result<(), Stop> {
    let journal = loopx.wakes().work.journal;
    if journal.phase(|phase| phase.agent_state.get(ENTERED)) == Some(true) {
        return Ok(());
    }
    turn::recover_pending(loopx).await?;
    // Each phase has a numbered copy of its task, which never changes.
    let number = journal.read(|record| record.phases().count());
    let document = format!("{CONTROL}/task-{number:03}.md");
    let mut polling = Polling::default();
    let todo_id = loop {
        match deliver(loopx, &document, instruction, number).await {
            Ok(todo_id) => break todo_id,
            Err(error) => polling.failed(loopx, error).await?,
        }
    };
    if loopx.codex.options.task_entry == TaskEntry::LoopxPlanned {
        planning::plan(loopx, &format!("Plan the work for the task in {document}. Read that file first.")).await?;
    }
    journal.set_state_of_phase(&[(ENTERED, true.into()), (TODO_ID, todo_id.into())])?;
    Ok(())
}

/// Writes the documents and, under the seeded entry, returns the Todo that points to them. Can be repeated.
async fn deliver(loopx: &LoopxRunner<'_>, document: &str, instruction: &str, phase: usize) -> Result<Option<String>> {
    let work = loopx.wakes().work;
    let files = vec![write_file(document, instruction), write_file(TASK_DOCUMENT, instruction)];
    work.sandbox.perform(work.user(), files).await?;
    // The agent can reconfigure its own Goal. Nothing else is touched, so its waits and gates stand.
    if phase > 1 && loopx.missing_setting().await?.is_some() {
        loopx.configure_goal("").await?;
    }
    if loopx.codex.options.task_entry == TaskEntry::LoopxPlanned {
        return Ok(None);
    }
    let id = seed_todo(loopx, document).await?;
    if is_live_and_ours(loopx, &id).await? {
        return Ok(Some(id));
    }
    Err(Error::rejected(format!("LoopX accepted the Todo {id:?}, and does not list it as open and ours")))
}

/// Points the Todo of an earlier phase at `document` if that is still live, and adds one if not.
async fn seed_todo(loopx: &LoopxRunner<'_>, document: &str) -> Result<String> {
    let text = format!("[P0] Carry out the task in {document}: read it whole, do the work, and check the result.");
    let journal = loopx.wakes().work.journal;
    let earlier = journal.read(|record| record.phases().rev().find_map(|it| it.agent_state.get::<String>(TODO_ID)));
    if let Some(id) = earlier
        && is_live_and_ours(loopx, &id).await?
    {
        let update = format!("todo update --goal-id {GOAL} --agent-id {AGENT} --execute");
        loopx.run(&update, &["--todo-id", &id, "--text", &text]).await?;
        return Ok(id);
    }
    let add = format!(
        "todo add --goal-id {GOAL} --role agent --task-class advancement_task --action-kind benchmark_task \
         --claimed-by {AGENT} --status open --execute"
    );
    Ok(loopx.run(&add, &["--text", &text]).await?["todo_id"].as_str().unwrap_or_default().to_owned())
}

async fn is_live_and_ours(loopx: &LoopxRunner<'_>, id: &str) -> Result<bool> {
    let listed = loopx.run(&format!("todo list --goal-id {GOAL} --role agent"), &["--todo-id", id]).await?;
    let todo = &listed["todo"];
    Ok(todo["claimed_by"] == AGENT && matches!(todo["status"].as_str(), Some("open" | "blocked")))
}
