//! Puts the main container's files back as a restore point has them.

use std::collections::BTreeMap;
use std::path::Path;

use super::browser::{Browser, PATHS_IN_A_REQUEST, Piece};
use super::hosts;
use super::listing::ImageListing;
use super::manifest::{Bytes, ServiceFiles, Stamp};
use super::put_back::{Saved, node};
use super::scan::{Reach, Scan};
use super::undo_plan::{KeptWrites, Planner};
use crate::error::Result;
use crate::sandbox::Sandbox;
use crate::task::MAIN_SERVICE;
use crate::warden::Node;

pub struct Undo<'a> {
    pub sandbox: &'a dyn Sandbox,
    pub image: &'a ImageListing,
    pub saved: Saved<'a>,
    pub before: &'a ServiceFiles,
    pub unsaved: &'a BTreeMap<Bytes, Stamp>,
    pub kept: &'a KeptWrites,
}

#[derive(Default)]
pub struct Undone {
    pub lost: Vec<Bytes>,
    /// The image's files that were written again, as they are now.
    pub rewritten: Vec<(Bytes, Stamp)>,
}

impl Undo<'_> {
    /// Those in `replaced` get new inodes, so that no process which has one mapped sees it change.
    /// The caller closes the sandbox's images afterwards.
    pub async fn run(&self, reach: Reach, replaced: &[String]) -> Result<Undone> {
        let services = self.sandbox.areas().services;
        let Some((_, volumes)) = services.iter().find(|(name, _)| name == MAIN_SERVICE) else {
            return Ok(Undone::default());
        };
        let Some(process) = self.sandbox.browse(MAIN_SERVICE).await? else { return Ok(Undone::default()) };
        let mut container = Browser::open(process).await?;
        let replaced = Vec::from_iter(replaced.iter().map(|path| Bytes::of(Path::new(path))));
        container.delete(&Vec::from_iter(&replaced)).await?;
        // Any other folder is new, and goes or stays whole.
        let enters = |folder: &Bytes| self.before.entry(folder).is_some() || self.kept.knows_of_any_in(folder);
        let scan = Scan::new(self.sandbox, MAIN_SERVICE, &mut container, self.image, reach);
        let now = scan.entering(&enters).run(volumes).await?;
        let planner = Planner { before: self.before, unsaved: self.unsaved, now: &now, kept: self.kept };
        let plan = planner.plan();

        container.delete(&plan.deletions).await?;
        let mut attributes = self.put_back_originals(&mut container, &planner, &plan.from_image).await?;
        let originals = Vec::from_iter(attributes.iter().map(Bytes::path_of));
        attributes.extend(self.saved.write(&mut container, self.before, &plan.from_store).await?);
        attributes.extend(plan.folders.iter().map(|(path, stamp)| node(path, stamp)));
        container.set_attributes(&attributes).await?;
        if reach == Reach::Portable {
            hosts::put_back(&mut container, self.before, self.saved).await?;
        }

        let rewritten = container.describe(&Vec::from_iter(&originals)).await?;
        let rewritten = rewritten.iter().map(|node| (Bytes::path_of(node), Stamp::of(node))).collect();
        Ok(Undone { lost: plan.lost.into_iter().cloned().collect(), rewritten })
    }

    /// Copies `roots`, and what is below them, from the image. Returns what it has made.
    async fn put_back_originals(
        &self,
        container: &mut Browser,
        planner: &Planner<'_>,
        roots: &[&Bytes],
    ) -> Result<Vec<Node>> {
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let mut image = Browser::open(self.sandbox.browse_image(MAIN_SERVICE).await?).await?;
        let mut made = Vec::new();
        let mut level = Vec::from_iter(roots.iter().map(|&path| path.clone()));
        while !level.is_empty() {
            let mut nodes = image.describe(&Vec::from_iter(&level)).await?;
            nodes.retain(|node| !node.is_mount && Stamp::of(node).can_be_held());
            let folders =
                Vec::from_iter(nodes.iter().filter(|node| Stamp::of(node).kind().is_dir()).map(Bytes::path_of));
            for some in nodes.chunks(PATHS_IN_A_REQUEST) {
                copy(some, &mut image, container).await?;
            }
            made.extend(nodes);
            let below = image.list(&Vec::from_iter(&folders)).await?.into_iter().map(|node| Bytes(node.path.0));
            level = below.filter(|path| planner.had_original(path) && !planner.is_kept(path)).collect();
        }
        Ok(made)
    }
}

async fn copy(nodes: &[Node], image: &mut Browser, container: &mut Browser) -> Result<()> {
    let is_file = |node: &Node| Stamp::of(node).kind().is_file();
    image.ask_to_read(nodes.iter().filter(|node| is_file(node)).map(|node| node.path.clone()).collect()).await;
    for node in nodes {
        container.make(node.clone()).await;
        while is_file(node)
            && let Piece::Part(part) = image.next_piece().await?
        {
            container.append(part).await;
        }
    }
    Ok(())
}
