//! What the engine reported of one container after its start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceReadBack {
    pub service: String,
    pub container_id: String,
    /// In the engine's words. A restart changes it.
    pub started_at: String,
    /// Whether it is a sidecar that had done its work and ended by then.
    pub finished: bool,
    pub image_id: String,
    /// See [`super::ImageRecord::content`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_content: Option<String>,
    /// Network IDs by name.
    pub networks: BTreeMap<String, String>,
    pub mounts: Vec<String>,
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub dropped_capabilities: Vec<String>,
}

impl ServiceReadBack {
    /// The ID of one image differs between image stores, and its content does not.
    pub fn has_image(&self, id: &str, content: Option<&String>) -> bool {
        self.image_id == id || (content.is_some() && self.image_content.as_ref() == content)
    }
}
