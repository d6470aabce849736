//! How a phase's task reaches LoopX: as a seeded Todo, or through planning.

use super::driver::{Break, Driver, write};
use super::loopx::{AGENT, CONTROL, GOAL, TASK_DOCUMENT};
use super::modes;
use super::ticks::Ticks;
use crate::config::{ExecutionMode, TaskEntry};
use crate::error::{Error, Result};

impl Driver<'_> {
    pub(super) async fn enter(&mut self, brief: &str) -> Result<(), Break> {
        let journal = self.work.journal;
        if journal.phase(|phase| phase.entered) {
            return Ok(());
        }
        if self.options.execution_mode == ExecutionMode::Turn {
            modes::turn::recover_pending(self).await?;
        }
        let number = journal.read(|record| record.phases().count());
        let document = format!("{CONTROL}/task-{number:03}.md");
        let mut ticks = Ticks::default();
        let todo_id = loop {
            match self.deliver(&document, brief, number).await {
                Ok(todo_id) => break todo_id,
                Err(error) => ticks.failed(self, error).await?,
            }
        };
        if self.options.task_entry == TaskEntry::LoopxPlanned {
            self.plan(&format!("Plan the work for the task in {document}. Read that file first.")).await?;
        }
        Ok(journal.update_phase(|phase| (phase.entered, phase.todo_id) = (true, todo_id))?)
    }

    /// Writes the documents and, under the seeded entry, returns the Todo that points to them. Can be repeated.
    async fn deliver(&self, document: &str, brief: &str, number: usize) -> Result<Option<String>> {
        self.work
            .sandbox
            .perform(self.shell.user.as_deref(), vec![write(document, brief), write(TASK_DOCUMENT, brief)])
            .await?;
        // The agent can reconfigure its own Goal. Nothing else is touched, so its waits and gates stand.
        if number > 1 && !self.has_cadence().await? {
            self.configure_goal("").await?;
        }
        if self.options.task_entry == TaskEntry::LoopxPlanned {
            return Ok(None);
        }
        let text = format!("[P0] Carry out the task in {document}: read it whole, do the work, and check the result.");
        let seeded = self.work.journal.read(|record| record.phases().rev().find_map(|phase| phase.todo_id.clone()));
        let id = match seeded {
            Some(id) if self.is_live_and_ours(&id).await? => {
                let update = format!("todo update --goal-id {GOAL} --agent-id {AGENT} --execute");
                self.loopx(&update, &["--todo-id", &id, "--text", &text]).await?;
                id
            }
            _ => {
                let add = format!(
                    "todo add --goal-id {GOAL} --role agent --task-class advancement_task --action-kind benchmark_task \
                     --claimed-by {AGENT} --status open --execute"
                );
                self.loopx(&add, &["--text", &text]).await?["todo_id"].as_str().unwrap_or_default().to_owned()
            }
        };
        if self.is_live_and_ours(&id).await? {
            return Ok(Some(id));
        }
        Err(Error::rejected(format!("LoopX accepted the Todo {id:?}, and does not list it as open and ours")))
    }

    async fn is_live_and_ours(&self, id: &str) -> Result<bool> {
        let listed = self.loopx(&format!("todo list --goal-id {GOAL} --role agent"), &["--todo-id", id]).await?;
        let todo = &listed["todo"];
        Ok(todo["claimed_by"] == AGENT && matches!(todo["status"].as_str(), Some("open" | "blocked")))
    }
}
