//! Keeps a class's `logs_dir` in the bridge the same as `/logs/agent` in the task's container.
//!
//! The container's copy is the lasting one: checkpoints hold it, and a new bridge starts from it. Only folders and
//! regular files cross, so no link of the model's leads anywhere in the bridge.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::FileType;
use tokio::time::Instant;

use crate::checkpoint::{Browser, Bytes, Piece};
use crate::error::{Error, Kind, Result};
use crate::sandbox::paths::AGENT_LOGS;
use crate::sandbox::{BRIDGE, Sandbox};
use crate::task::MAIN_SERVICE;
use crate::warden::Node;

const MAX_PATHS: usize = 20_000;
const MAX_FILE_MIB: u64 = 256;
const SHORTEST_REST: Duration = Duration::from_millis(500);
/// Large files that keep changing may take one part in so many of the time.
const REST_FACTOR: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    ToBridge,
    ToTask,
    /// Where both have changed a file, the container's holds.
    Both,
}

pub struct SharedLogs {
    sandbox: Arc<dyn Sandbox>,
    bridge: Side,
    task: Side,
    /// What the last copying took.
    took: Duration,
    /// Why something was not shared.
    pub lack: Option<String>,
}

struct Side {
    service: &'static str,
    /// Absent while it is in use, so that one which was cut short is not used again.
    browser: Option<Browser>,
    /// Each path as it was when the two sides last agreed on it.
    agreed: BTreeMap<Bytes, Stamp>,
    /// Copies that were begun here and not finished. They must never flow back.
    torn: BTreeSet<Bytes>,
}

#[derive(PartialEq)]
enum Stamp {
    Folder,
    File { size: u64, mtime: u64 },
}

type Nodes = BTreeMap<Bytes, Node>;

impl SharedLogs {
    pub fn new(sandbox: Arc<dyn Sandbox>) -> Self {
        Self { sandbox, bridge: Side::new(BRIDGE), task: Side::new(MAIN_SERVICE), took: Duration::ZERO, lack: None }
    }

    /// An error is the machine's.
    pub async fn share(&mut self, flow: Flow) -> Result<()> {
        let began = Instant::now();
        let outcome = match self.try_to_share(flow).await {
            // The model may have killed the warden.
            Err(error) if error.kind == Kind::Failed => self.try_to_share(flow).await,
            outcome => outcome,
        };
        self.took = began.elapsed();
        match outcome {
            Err(error) if error.kind == Kind::Rejected => self.lack = Some(error.to_string()),
            outcome => outcome?,
        }
        Ok(())
    }

    /// For when no command or class waits for the files.
    pub async fn share_if_possible(&mut self, flow: Flow) {
        if let Err(error) = self.share(flow).await {
            self.lack = Some(error.to_string());
        }
    }

    /// Takes back what the bridge has done to the container's files since they were copied there.
    pub async fn undo_changes_in_bridge(&mut self) -> Result<()> {
        self.task.agreed.clear();
        self.share(Flow::ToBridge).await
    }

    /// How long to wait before looking again unasked.
    pub fn rest(&self) -> Duration {
        SHORTEST_REST.max(self.took * REST_FACTOR)
    }

    /// Ends its wardens, until they are needed again.
    pub fn close(&mut self) {
        self.bridge.browser = None;
        self.task.browser = None;
    }

    async fn try_to_share(&mut self, flow: Flow) -> Result<()> {
        let Self { sandbox, bridge, task, lack, .. } = self;
        if flow != Flow::ToTask {
            copy_changes(&**sandbox, task, bridge, lack).await?;
        }
        if flow != Flow::ToBridge {
            copy_changes(&**sandbox, bridge, task, lack).await?;
        }
        Ok(())
    }
}

impl Side {
    fn new(service: &'static str) -> Self {
        Self { service, browser: None, agreed: BTreeMap::new(), torn: BTreeSet::new() }
    }

    async fn take_browser(&mut self, sandbox: &dyn Sandbox) -> Result<Browser> {
        if let Some(browser) = self.browser.take() {
            return Ok(browser);
        }
        let process = sandbox.browse(self.service).await?;
        Browser::open(process.ok_or_else(|| Error::failed(format!("{} does not run", self.service)))?).await
    }

    fn has_changed(&self, path: &Bytes, node: &Node) -> bool {
        self.agreed.get(path) != stamp(node).as_ref() && !self.torn.contains(path)
    }
}

async fn copy_changes(sandbox: &dyn Sandbox, from: &mut Side, to: &mut Side, lack: &mut Option<String>) -> Result<()> {
    let mut source = from.take_browser(sandbox).await?;
    let mut present = list(&mut source).await?;
    // A folder that was removed or replaced as a whole is filled again from the other side, as a mount would stay.
    if present.is_empty() {
        from.agreed.clear();
        to.agreed.clear();
    }
    let gone = Vec::from_iter(from.agreed.keys().filter(|path| !present.contains_key(path)).cloned());
    present.retain(|path, node| from.has_changed(path, node));
    let changed = present.len();
    present.retain(|_, node| node.size <= MAX_FILE_MIB << 20);
    if present.len() < changed {
        *lack = Some(format!("a file is larger than {MAX_FILE_MIB} MiB"));
    }
    if !(gone.is_empty() && present.is_empty()) {
        let mut target = to.take_browser(sandbox).await?;
        target.delete(&Vec::from_iter(&gone)).await?;
        for path in &gone {
            from.agreed.remove(path);
            to.agreed.remove(path);
        }
        to.torn.extend(present.keys().cloned());
        let copies = copy(&mut source, &mut target, &present).await?;
        for (path, original) in present {
            to.torn.remove(&path);
            if let Some(of_copy) = copies.get(&path).and_then(stamp) {
                if let Some(of_original) = stamp(&original) {
                    from.agreed.insert(path.clone(), of_original);
                }
                to.agreed.insert(path, of_copy);
            }
        }
        to.browser = Some(target);
    }
    from.browser = Some(source);
    Ok(())
}

/// The folder itself and all that can cross. Empty if it is no folder.
async fn list(browser: &mut Browser) -> Result<Nodes> {
    let mut all = Nodes::new();
    let mut level = by_path(browser.describe(&[&Bytes(AGENT_LOGS.into())]).await?);
    level.retain(|_, node| is_folder(node));
    while !level.is_empty() {
        if all.len() + level.len() > MAX_PATHS {
            return Err(Error::rejected(format!("it holds more than {MAX_PATHS} files")));
        }
        let folders = Vec::from_iter(level.iter().filter(|(_, node)| is_folder(node)).map(|(path, _)| path));
        let below = by_path(browser.list(&folders).await?);
        all.extend(std::mem::replace(&mut level, below));
        level.retain(|_, node| stamp(node).is_some());
    }
    Ok(all)
}

/// Returns the copies. A folder sorts before what is in it.
async fn copy(source: &mut Browser, target: &mut Browser, originals: &Nodes) -> Result<Nodes> {
    let paths = Vec::from_iter(originals.keys());
    let earlier = by_path(target.describe(&paths).await?);
    let mut made = Vec::new();
    for (path, original) in originals {
        let node = match earlier.get(path) {
            // The task may have its own reasons for a link there.
            Some(_) if path.0 == AGENT_LOGS.as_bytes() => continue,
            Some(earlier) if kind(earlier) == kind(original) => Node { mtime: original.mtime, ..earlier.clone() },
            // The agent's user may write to it, as to the folder that it is in.
            _ => {
                let mode = original.mode & !0o7000 | if is_folder(original) { 0o777 } else { 0o666 };
                Node { path: path.blob(), mode, mtime: original.mtime, ..Node::default() }
            }
        };
        target.make(node.clone()).await;
        if !is_folder(original) {
            source.ask_to_read(vec![path.blob()]).await;
            while let Piece::Part(part) = source.next_piece().await? {
                target.append(part).await;
            }
        }
        made.push(node);
    }
    target.set_attributes(&made).await?;
    Ok(by_path(target.describe(&paths).await?))
}

fn by_path(nodes: Vec<Node>) -> Nodes {
    nodes.into_iter().map(|node| (Bytes(node.path.0.clone()), node)).collect()
}

fn kind(node: &Node) -> FileType {
    FileType::from_raw_mode(node.mode as _)
}

fn is_folder(node: &Node) -> bool {
    kind(node) == FileType::Directory
}

fn stamp(node: &Node) -> Option<Stamp> {
    match kind(node) {
        FileType::Directory => Some(Stamp::Folder),
        FileType::RegularFile => Some(Stamp::File { size: node.size, mtime: node.mtime }),
        _ => None,
    }
}
