//! The wardens that watch a grading: one in the main container, and one in each sidecar that shares a volume with it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Process, Sandbox, SharedVolume};
use crate::error::{Kind, Result};
use crate::task::MAIN_SERVICE;
use crate::warden::{Author, Blob, Control, Op, Reply, Seen, Spare, WatchPlan};

/// Dropping it freezes the services that it has let run.
pub struct Watch {
    main: Option<Box<dyn Process>>,
    sidecars: Vec<(SharedVolume, Box<dyn Process>)>,
}

impl Watch {
    pub async fn begin(sandbox: &dyn Sandbox, plan: &WatchPlan, spare: &Spare) -> Result<Self> {
        let mut sidecars = Vec::new();
        if !plan.written_folders.is_empty() {
            for volume in sandbox.areas().shared_volumes {
                let written_folders = vec![volume.place.to_string_lossy().into_owned()];
                let op =
                    Op::Watch { plan: WatchPlan { written_folders, ..WatchPlan::default() }, spare: Spare::default() };
                if let Some(process) = start(sandbox, &volume.sidecar, op).await? {
                    sidecars.push((volume, process));
                }
            }
        }
        let main = start(sandbox, MAIN_SERVICE, Op::Watch { plan: plan.clone(), spare: spare.clone() }).await?;
        Ok(Self { main, sidecars })
    }

    /// `None` if what runs in the container has put an end to the watch.
    pub async fn finish(self) -> Result<Option<Seen>> {
        let Some(main) = self.main else { return Ok(None) };
        let Some(mut seen) = stop(main).await? else { return Ok(None) };
        for (volume, process) in self.sidecars {
            let writes = stop(process).await?.unwrap_or_default().writes;
            let of_sidecar = writes.iter().filter(|(_, author)| *author == Author::Daemons);
            seen.writes.extend(of_sidecar.filter_map(|(path, author)| Some((in_main(path, &volume)?, *author))));
        }
        Ok(Some(seen))
    }
}

async fn start(sandbox: &dyn Sandbox, service: &str, op: Op) -> Result<Option<Box<dyn Process>>> {
    let Some(mut process) = sandbox.attend(service, op).await? else { return Ok(None) };
    Ok((answer(&mut *process).await? == Some(Reply::Watching)).then_some(process))
}

async fn stop(mut process: Box<dyn Process>) -> Result<Option<Seen>> {
    process.send(Control::Stop).await;
    let Some(Reply::Watched { seen }) = answer(&mut *process).await? else { return Ok(None) };
    // A resident warden is free for the next request once it has said that it is done.
    answer(&mut *process).await?;
    Ok(Some(seen))
}

async fn answer(process: &mut dyn Process) -> Result<Option<Reply>> {
    match process.next().await {
        Err(error) if error.kind == Kind::Rejected => Ok(None),
        reply => reply.map(Some),
    }
}

fn in_main(path: &Blob, volume: &SharedVolume) -> Option<Blob> {
    let within = Path::new(OsStr::from_bytes(&path.0)).strip_prefix(&volume.place).ok()?;
    Some(Blob(volume.place_in_main.join(within).as_os_str().as_bytes().to_vec()))
}
