//! The base image of the demo, assembled from conda-forge packages so that it needs no container registry.

use std::path::Path;

use crate::engine::{Engine, ImageFacts, SHARED_LABEL, Tree};
use crate::error::Result;
use crate::fetch::{Cache, Progress, blocking, conda, short_hash};

pub const DEMO_BASE: &str = "lhtb-docker/base:1";

/// Raise this when the same packages are laid out differently, so that the image is made again.
const LAYOUT: &str = "1";
const CONTENT_LABEL: &str = "lhtb-docker.content";
const AGENT_UID: u64 = 1000;
const SYSROOT: &str = "x86_64-conda-linux-gnu/sysroot";

const SETTINGS: &[&str] =
    &["ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "WORKDIR /app", r#"CMD ["/bin/bash"]"#];
const ETC: &[(&str, &str)] = &[
    ("etc/passwd", "root:x:0:0::/root:/bin/bash\nagent:x:1000:1000::/home/agent:/bin/bash\n"),
    ("etc/group", "root:x:0:\nagent:x:1000:\n"),
    ("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
];

pub(super) fn content_hash() -> String {
    let sums = conda::packages("base").into_iter().map(|package| package.sha256);
    short_hash(sums.chain([LAYOUT]).chain(SETTINGS.iter().copied()).chain(ETC.iter().map(|(_, text)| *text)))
}

pub async fn find(engine: &Engine) -> Result<Option<ImageFacts>> {
    Ok(engine.image(DEMO_BASE).await?.filter(|image| image.labels.get(CONTENT_LABEL) == Some(&content_hash())))
}

pub async fn ensure(engine: &Engine, progress: Progress<'_>) -> Result<ImageFacts> {
    if let Some(image) = find(engine).await? {
        return Ok(image);
    }
    let cache = Cache::open()?;
    let workshop = cache.workshop("base-image", progress).await?;
    if let Some(image) = find(engine).await? {
        return Ok(image);
    }
    progress(&format!("assembling {DEMO_BASE}"));
    let root = workshop.folder().to_owned();
    let target = conda::Target { folder: root.join("usr"), prefix: "/usr".to_owned(), keep: is_needed };
    conda::install(&cache, &conda::packages("base"), target, progress).await?;
    let files = blocking(move || lay_out(&root)).await?;
    let labels = format!("LABEL {SHARED_LABEL}=base {CONTENT_LABEL}={}", content_hash());
    engine
        .import_image(DEMO_BASE, files, SETTINGS.iter().map(|line| (*line).to_owned()).chain([labels]).collect())
        .await
}

fn is_needed(path: &str) -> bool {
    match path.strip_prefix(SYSROOT) {
        Some(path) => ["/lib64/", "/usr/lib64/locale/C.utf8/", "/usr/bin/getent"].iter().any(|it| path.starts_with(it)),
        None => {
            let is_library = path.strip_prefix("lib/").is_some_and(|name| name.contains(".so") && !name.contains('/'));
            is_library || path.starts_with("bin/") || path.starts_with("ssl/")
        }
    }
}

fn lay_out(root: &Path) -> Result<Tree> {
    let sysroot = root.join("usr").join(SYSROOT);
    for (from, to) in [("lib64", "lib64"), ("usr/lib64/locale", "usr/lib/locale"), ("usr/bin/getent", "usr/bin/getent")]
    {
        fs_err::rename(sysroot.join(from), root.join(to))?;
    }
    fs_err::remove_dir_all(sysroot.parent().expect("the sysroot is in a folder"))?;

    let mut files = Tree::default();
    files.contents("", root)?;
    files.open_to_all();
    files.link("bin", "usr/bin");
    files.link("usr/bin/sh", "bash");
    for (path, text) in ETC {
        files.bytes(path, 0o644, *text);
    }
    let folders = [("app", 0o755), ("home/agent", 0o755), ("usr/local/bin", 0o755), ("opt", 0o755), ("root", 0o700)];
    for (path, mode) in folders.into_iter().chain([("tmp", 0o1777), ("var/tmp", 0o1777)]) {
        files.folder(path, mode);
    }
    files.give("home/agent", AGENT_UID);
    files.give("app", AGENT_UID);
    Ok(files)
}
