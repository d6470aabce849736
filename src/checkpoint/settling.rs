//! Waits until a container's entrypoint has done what it had done in the original.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::browser::Browser;
use crate::error::Result;
use crate::record::CheckpointRecord;
use crate::sandbox::Sandbox;
use crate::warden::Owner;

const LIMIT: Duration = Duration::from_secs(30);
/// For other processes to end, once all of the original's run. A daemon's workers may never be the original's.
const GRACE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(250);

/// `None` for a sidecar that does not run.
pub async fn settled(sandbox: &dyn Sandbox, service: &str, checkpoint: &CheckpointRecord) -> Result<Option<Browser>> {
    let original = BTreeSet::from_iter(checkpoint.daemons_of(service).map(|daemon| daemon.command.clone()));
    let began = Instant::now();
    // One look can fall between two commands of a script that stays.
    let mut was_settled = original.is_empty();
    loop {
        let Some(process) = sandbox.browse(service).await? else { return Ok(None) };
        let browser = Browser::open(process).await?;
        let of_task = browser.survey.processes.iter().filter(|(owner, _)| *owner == Owner::Task);
        let running = BTreeSet::from_iter(of_task.map(|(_, command)| format!("{command:.200}")));
        let is_settled = running.is_subset(&original);
        let has_all_daemons = !original.is_empty() && running.is_superset(&original);
        let limit = if has_all_daemons { GRACE } else { LIMIT };
        if (is_settled && was_settled) || began.elapsed() > limit {
            return Ok(Some(browser));
        }
        was_settled = is_settled || original.is_empty();
        tokio::time::sleep(PAUSE).await;
    }
}
