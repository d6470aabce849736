//! The conversation with a warden that lists, reads, deletes and puts back a container's files.

use super::content::Part;
use super::manifest::Bytes;
use crate::error::{Error, Result};
use crate::sandbox::Process;
use crate::warden::{Blob, Control, Node, Owner, Reply, Survey};

/// How many paths may differ from the images, and how many one answer may list.
pub const MAX_PATHS: usize = 500_000;
pub const PATHS_IN_A_REQUEST: usize = 500;

pub struct Browser {
    process: Box<dyn Process>,
    pub survey: Survey,
}

/// The next part of the answer to `Browser::ask_to_read`.
pub enum Piece {
    Part(Part),
    EndOfFile,
    FileIsGone,
}

impl Browser {
    pub async fn open(mut process: Box<dyn Process>) -> Result<Self> {
        match process.next().await? {
            Reply::Surveyed { survey } => Ok(Self { process, survey }),
            _ => Err(broke_off()),
        }
    }

    pub fn sees_processes_of_task(&self) -> bool {
        self.survey.processes.iter().any(|(owner, _)| *owner == Owner::Task)
    }

    /// Whether something is mounted there that only this container has, and can write to.
    pub fn has_private_mount(&self, place: &str) -> bool {
        self.survey.private_mounts.iter().any(|mount| mount.0 == place.as_bytes())
    }

    pub async fn list(&mut self, folders: &[&Bytes]) -> Result<Vec<Node>> {
        self.ask(folders, |folders| Control::List { folders }).await
    }

    pub async fn describe(&mut self, paths: &[&Bytes]) -> Result<Vec<Node>> {
        self.ask(paths, |paths| Control::Describe { paths }).await
    }

    pub async fn delete(&mut self, paths: &[&Bytes]) -> Result<()> {
        self.ask(paths, |paths| Control::Delete { paths }).await.map(drop)
    }

    /// A regular file is left empty, for `append`. A failure shows at `set_attributes`.
    pub async fn make(&mut self, node: Node) {
        self.process.send(Control::Make { node }).await;
    }

    pub async fn append(&mut self, part: Part) {
        let control = match part {
            Part::Data(bytes) => Control::Stdin { bytes: Blob(bytes) },
            Part::Hole(bytes) => Control::Hole { bytes },
        };
        self.process.send(control).await;
    }

    pub async fn set_attributes(&mut self, nodes: &[Node]) -> Result<()> {
        for some in nodes.chunks(PATHS_IN_A_REQUEST) {
            self.process.send(Control::SetAttributes { nodes: some.to_vec() }).await;
            self.receive_nodes(&mut Vec::new()).await?;
        }
        Ok(())
    }

    /// Those of `passages` that a file of text below `folders` holds.
    pub async fn find(&mut self, passages: Vec<Blob>, folders: &[&str]) -> Result<Vec<Blob>> {
        let folders = folders.iter().map(|folder| Blob(folder.as_bytes().to_vec())).collect();
        self.process.send(Control::Find { passages, folders }).await;
        match self.process.next().await? {
            Reply::Found { passages } => Ok(passages),
            _ => Err(broke_off()),
        }
    }

    /// See [`Control::Locate`].
    pub async fn locate(&mut self, passages: Vec<Blob>, copies: Vec<Blob>) -> Result<Vec<Node>> {
        self.process.send(Control::Locate { passages, copies }).await;
        let mut nodes = Vec::new();
        self.receive_nodes(&mut nodes).await?;
        Ok(nodes)
    }

    /// The next file that was asked for, without its holes. One that is gone is empty.
    pub async fn next_file(&mut self) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        while let Piece::Part(part) = self.next_piece().await? {
            if let Part::Data(bytes) = part {
                content.extend(bytes);
            }
        }
        Ok(content)
    }

    pub async fn ask_to_read(&mut self, paths: Vec<Blob>) {
        self.process.send(Control::Read { paths }).await;
    }

    pub async fn next_piece(&mut self) -> Result<Piece> {
        match self.process.next().await? {
            Reply::Stdout { bytes } => Ok(Piece::Part(Part::Data(bytes.0))),
            Reply::Hole { bytes } => Ok(Piece::Part(Part::Hole(bytes))),
            Reply::Finished => Ok(Piece::EndOfFile),
            Reply::Missing => Ok(Piece::FileIsGone),
            _ => Err(broke_off()),
        }
    }

    async fn ask(&mut self, paths: &[&Bytes], request: fn(Vec<Blob>) -> Control) -> Result<Vec<Node>> {
        let mut all = Vec::new();
        for some in paths.chunks(PATHS_IN_A_REQUEST) {
            self.process.send(request(some.iter().map(|path| path.blob()).collect())).await;
            self.receive_nodes(&mut all).await?;
        }
        Ok(all)
    }

    async fn receive_nodes(&mut self, all: &mut Vec<Node>) -> Result<()> {
        loop {
            match self.process.next().await? {
                Reply::Nodes { nodes } if all.len() + nodes.len() > MAX_PATHS => return Err(too_many_paths()),
                Reply::Nodes { nodes } => all.extend(nodes),
                Reply::Finished => return Ok(()),
                _ => return Err(broke_off()),
            }
        }
    }
}

pub fn too_many_paths() -> Error {
    Error::rejected(format!("it would hold more than {MAX_PATHS} paths"))
}

fn broke_off() -> Error {
    Error::failed("the warden that read the container's files has ended")
}
