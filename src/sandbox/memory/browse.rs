//! A warden that lists, reads, deletes and puts back the files of a container in memory.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use async_trait::async_trait;

use super::world::Container;
use super::{Call, Machine};
use crate::error::Result;
use crate::sandbox::Process;
use crate::warden::{Blob, Control, Node, Reply, Survey};

const FILE: u64 = 0o100_000;

pub struct MemoryBrowser {
    /// `None` for an image, which has no files.
    container: Option<(Machine, String)>,
    request: Option<Control>,
    /// The paths that are to be made before the request is answered, each with its content.
    made: Vec<(Blob, Option<Vec<u8>>)>,
    replies: VecDeque<Reply>,
}

impl MemoryBrowser {
    pub fn of_image() -> Self {
        let replies = [Reply::Surveyed { survey: Survey::default() }].into();
        Self { container: None, request: None, made: Vec::new(), replies }
    }

    pub async fn of_container(machine: &Machine, id: &str) -> Result<Self> {
        let survey = |container: &mut Container| {
            let processes = container.processes.iter().map(|it| (it.owner, format!("process {}", it.pid))).collect();
            Reply::Surveyed { survey: Survey { processes, ..Survey::default() } }
        };
        let survey = machine.call(Call::Other(Some(id)), |world| world.running(id).map(survey)).await?;
        let container = Some((machine.clone(), id.to_owned()));
        Ok(Self { container, request: None, made: Vec::new(), replies: [survey].into() })
    }
}

#[async_trait]
impl Process for MemoryBrowser {
    async fn send(&mut self, control: Control) {
        match (control, self.made.last_mut()) {
            (Control::Make { node }, _) => self.made.push((node.path, (node.mode & FILE == FILE).then(Vec::new))),
            (Control::Stdin { bytes }, Some((_, Some(content)))) => content.extend(bytes.0),
            (request, _) => self.request = Some(request),
        }
    }

    async fn next(&mut self) -> Result<Reply> {
        if let Some(request) = self.request.take() {
            self.replies = match &self.container {
                // A walk has a request for each depth. With a fault at each, few would be left for the rest.
                Some((machine, id)) if matches!(request, Control::List { .. }) => {
                    machine.change(|world| world.running(id).map(|it| answer(it, request)))?
                }
                Some((machine, id)) => {
                    let serve = |container: &mut Container| {
                        for (name, content) in self.made.drain(..) {
                            container.write(path(&name), content);
                        }
                        answer(container, request)
                    };
                    machine.call(Call::Other(Some(id)), |world| world.running(id).map(serve)).await?
                }
                None => [Reply::Finished].into(),
            };
        }
        Ok(self.replies.pop_front().expect("a reply was asked for"))
    }
}

fn answer(container: &mut Container, request: Control) -> VecDeque<Reply> {
    let is_among = |paths: &[Blob], wanted: Option<&Path>| paths.iter().any(|it| Some(path(it)) == wanted);
    let nodes = |is_wanted: &dyn Fn(&Path) -> bool| {
        let nodes =
            container.files.iter().filter(|(path, _)| is_wanted(path)).map(|(path, it)| node(path, it)).collect();
        [Reply::Nodes { nodes }, Reply::Finished].into()
    };
    match request {
        Control::List { folders } => nodes(&|path| is_among(&folders, path.parent())),
        Control::Describe { paths } => nodes(&|path| is_among(&paths, Some(path))),
        Control::Read { paths } => {
            let send = |content: &[u8]| vec![Reply::Stdout { bytes: Blob(content.into()) }, Reply::Finished];
            paths.iter().flat_map(|it| container.read(path(it)).map_or(vec![Reply::Missing], send)).collect()
        }
        Control::Delete { paths } => {
            container.files.retain(|name, _| !paths.iter().any(|it| name.starts_with(path(it))));
            [Reply::Finished].into()
        }
        Control::SetAttributes { .. } => [Reply::Finished].into(),
        other => unreachable!("{other:?} is not about files"),
    }
}

fn path(blob: &Blob) -> &Path {
    Path::new(OsStr::from_bytes(&blob.0))
}

/// Its `ctime` changes with its content.
fn node(path: &Path, content: &Option<Vec<u8>>) -> Node {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    Node {
        path: Blob(path.as_os_str().as_bytes().into()),
        mode: if content.is_some() { 0o100_755 } else { 0o040_755 },
        size: content.as_ref().map_or(0, |content| content.len() as u64),
        ctime: hasher.finish(),
        ..Node::default()
    }
}
