//! A shared volume, filled and read through containers that never start.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::{Engine, FILLER, Labels, NEVER_STARTED, READER, ToolContainer, Tree, found, shared_as};
use crate::error::{Context, Result};
use crate::fetch::Cache;

/// Written last. A volume without it was cut short, and is filled again.
const MARKER: &str = ".complete.json";
const MOUNT: &str = "/volume";
const FILLING_LABEL: &str = "lhtb-docker.filling";

pub struct Volume<'a> {
    pub engine: &'a Engine,
    pub name: &'a str,
    /// Any image will do, since nothing is run.
    pub image: &'a str,
}

impl Volume<'_> {
    /// What `fill` recorded, if it ran to its end.
    pub async fn marker<T: DeserializeOwned + Send + 'static>(&self) -> Result<Option<T>> {
        self.read_marker(MARKER).await
    }

    async fn read_marker<T: DeserializeOwned + Send + 'static>(&self, marker: &str) -> Result<Option<T>> {
        if self.engine.volume(self.name).await?.is_none() {
            return Ok(None);
        }
        let container = self.attach(shared_as(READER)).await?;
        let read = |tar: &mut dyn std::io::Read| {
            let mut archive = tar::Archive::new(tar);
            let entry = archive.entries()?.next().transpose()?;
            Ok(entry.and_then(|entry| serde_json::from_reader(entry).ok()))
        };
        let marker = self.engine.download(&container, &format!("{MOUNT}/{marker}"), read).await;
        self.engine.remove_container(&container).await?;
        found(marker).map(Option::flatten).context(|| format!("cannot read the volume {}", self.name))
    }

    /// The caller holds the lock. The name fixes the content, so what an earlier attempt left is simply overwritten.
    pub async fn fill(&self, files: Tree, marker: &impl Serialize) -> Result<()> {
        self.write(files, MARKER.to_owned(), serde_json::to_vec(marker)?).await
    }

    /// Adds to a volume that an earlier release filled. `name` stands for the files, which replace none that is there.
    pub async fn add_once(&self, name: &str, files: Tree) -> Result<()> {
        let _lock = Cache::open()?.workshop(self.name, &|_| {}).await?;
        let marker = format!(".{name}.json");
        if self.read_marker::<()>(&marker).await?.is_none() {
            self.write(files, marker, b"null".to_vec()).await?;
        }
        Ok(())
    }

    async fn write(&self, files: Tree, marker_name: String, marker: Vec<u8>) -> Result<()> {
        let mut filling = shared_as(FILLER);
        filling.insert(FILLING_LABEL.to_owned(), self.name.to_owned());
        self.engine.remove_labelled(&filling).await?;
        self.engine.create_volume(self.name, &shared_as("volume")).await?;
        let container = self.attach(filling).await?;
        let filled = async {
            self.engine.upload(&container, MOUNT, move |archive| files.append_to(archive)).await?;
            self.engine.upload(&container, MOUNT, move |archive| archive.file(&marker_name, 0o644, &marker)).await
        };
        let filled = filled.await.context(|| format!("cannot fill the volume {}", self.name));
        filled.and(self.engine.remove_container(&container).await)
    }

    async fn attach(&self, labels: Labels) -> Result<String> {
        let container = ToolContainer {
            image: self.image.to_owned(),
            command: vec![NEVER_STARTED.to_owned()],
            labels,
            volumes: vec![(self.name.to_owned(), MOUNT.to_owned())],
            ..Default::default()
        };
        self.engine.create_tool_container(&container).await
    }
}
