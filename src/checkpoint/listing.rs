//! What a job's images hold, as far as any of its trials has listed them.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::manifest::{Bytes, Stamp};

/// Of those that no trial uses, so many are kept for later ones.
const MAX_IDLE: usize = 4;

pub type Name = Box<[u8]>;

/// The folders of an image that have been listed so far, each with the names in it.
#[derive(Default)]
pub struct ImageListing(Mutex<HashMap<Bytes, Vec<(Name, Stamp)>>>);

/// By the image's ID, the one that was last asked for first.
#[derive(Default)]
pub struct ImageListings(Mutex<VecDeque<(String, Arc<ImageListing>)>>);

impl ImageListing {
    pub(super) fn has(&self, folder: &Bytes) -> bool {
        self.0.lock().unwrap().contains_key(folder)
    }

    pub(super) fn add(&self, folder: Bytes, names: Vec<(Name, Stamp)>) {
        self.0.lock().unwrap().insert(folder, names);
    }

    pub(super) fn names_in(&self, folder: &Bytes) -> HashMap<Name, Stamp> {
        self.0.lock().unwrap().get(folder).into_iter().flatten().cloned().collect()
    }
}

impl ImageListings {
    /// It is kept at least as long as the caller holds it.
    pub fn of(&self, image_id: &str) -> Arc<ImageListing> {
        let mut all = self.0.lock().unwrap();
        let known = all.iter().position(|(id, _)| id == image_id).and_then(|index| all.remove(index));
        let listing = known.map(|(_, listing)| listing).unwrap_or_default();
        all.push_front((image_id.to_owned(), listing.clone()));
        let mut idle = 0;
        all.retain(|(_, listing)| {
            let is_used = Arc::strong_count(listing) > 1;
            idle += usize::from(!is_used);
            is_used || idle <= MAX_IDLE
        });
        listing
    }
}
