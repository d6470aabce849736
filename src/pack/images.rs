//! The job's images in an archive. They have no names there, so that loading them replaces none of the user's.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::record::JobPlan;
use crate::sandbox::docker::is_image_of_verifier;

const REPOSITORY: &str = "lhtb-docker/unpacked";
const MAX_LIST_BYTES: u64 = 16 << 20;

/// A separate verifier's images hold tests, so a public archive has none of those.
pub async fn save(plan: &JobPlan, is_public: bool, tar: &Path) -> Result<()> {
    let engine = Engine::connect().await?;
    let mut ids = BTreeSet::new();
    for (task, images) in &plan.images {
        for (_, image) in images.iter().filter(|(key, _)| !(is_public && is_image_of_verifier(key))) {
            if engine.image(&image.id).await?.is_none() {
                return Err(Error::input(format!("the image {} of {task} is not in this engine", image.reference))
                    .hint("pack where the job ran, or leave out --images"));
            }
            ids.insert(image.id.as_str());
        }
    }
    if ids.is_empty() {
        return Ok(());
    }
    engine.save_images(&Vec::from_iter(ids), fs_err::File::create(tar)?).await
}

/// Gives `plan` the IDs that its images have in this engine.
pub async fn load(tar: &Path, plan: &mut JobPlan) -> Result<()> {
    refuse_names(tar)?;
    let engine = Engine::connect().await?;
    let mut by_content = BTreeMap::new();
    for id in engine.load_images(tar).await? {
        let image = engine.new_image(&id).await?;
        // Without a name, `docker image prune` would take it.
        engine
            .tag_image(&image.id, &format!("{REPOSITORY}:{:.12}", image.content.trim_start_matches("sha256:")))
            .await?;
        by_content.insert(image.content, image.id);
    }
    for image in plan.images.values_mut().flat_map(BTreeMap::values_mut) {
        if let Some(id) = image.content.as_ref().and_then(|content| by_content.get(content)) {
            image.id.clone_from(id);
        }
    }
    Ok(())
}

fn refuse_names(tar: &Path) -> Result<()> {
    let refusal = || Error::input("the archive gives its images names, which could replace yours");
    for entry in tar::Archive::new(fs_err::File::open(tar)?).entries()? {
        let entry = entry?;
        let name = entry.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if !["manifest.json", "index.json", "repositories"].contains(&name.as_str()) {
            continue;
        }
        let is_plain = entry.header().entry_type().is_file();
        let list: Value = serde_json::from_reader(entry.take(MAX_LIST_BYTES)).map_err(|_| refusal())?;
        let is_empty = list.as_object().is_some_and(serde_json::Map::is_empty) || list.is_null();
        if !is_plain || has_name(&list) || (name == "repositories" && !is_empty) {
            return Err(refusal());
        }
    }
    Ok(())
}

/// The engine reads these keys in any case.
fn has_name(list: &Value) -> bool {
    let names = |(key, value): (&String, &Value)| {
        let key = key.to_uppercase().to_lowercase();
        let is_set = !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
        (is_set && (key == "repotags" || key.ends_with(".name"))) || has_name(value)
    };
    match list {
        Value::Array(items) => items.iter().any(has_name),
        Value::Object(fields) => fields.iter().any(names),
        _ => false,
    }
}
