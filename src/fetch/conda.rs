//! Downloads pinned conda-forge packages and unpacks them for use at another path.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use rattler_conda_types::ChannelConfig;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::condarc::{CHANNEL, Condarc};
use super::{Cache, Progress, blocking, environment, prefix};
use crate::error::{Context, Error, Kind, Result};

const ALIAS_VARIABLE: &str = "CONDA_CHANNEL_ALIAS";
const PARALLEL_DOWNLOADS: usize = 4;
const ATTEMPTS: u32 = 3;

#[derive(Clone, Copy)]
pub struct Package {
    pub name: &'static str,
    pub version: &'static str,
    build: &'static str,
    subdir: &'static str,
    pub sha256: &'static str,
}

impl Package {
    fn stem(&self) -> String {
        format!("{}-{}-{}", self.name, self.version, self.build)
    }
}

/// The packages of `packages.txt` that belong to `set`.
pub fn packages(set: &str) -> Vec<Package> {
    let rows = include_str!("packages.txt").lines().filter(|line| !line.starts_with('#'));
    rows.filter_map(|row| {
        let [name, version, build, subdir, sha256, member_of] = row.split(' ').collect::<Vec<_>>()[..] else {
            panic!("a row of packages.txt has six fields: {row}")
        };
        member_of.split(',').any(|it| it == set).then_some(Package { name, version, build, subdir, sha256 })
    })
    .collect()
}

/// Where unpacked packages go.
#[derive(Clone)]
pub struct Target {
    pub folder: PathBuf,
    /// The path that `folder` will have in a container.
    pub prefix: String,
    /// Says, by its path in the package, whether a file is wanted.
    pub keep: fn(&str) -> bool,
}

pub async fn install(cache: &Cache, packages: &[Package], target: Target, progress: Progress<'_>) -> Result<()> {
    let fetches: Vec<_> = packages.iter().map(|package| fetch(cache, *package, progress)).collect();
    let archives: Vec<_> = futures::stream::iter(fetches).buffered(PARALLEL_DOWNLOADS).try_collect().await?;
    let packages = packages.to_vec();
    blocking(move || {
        fs_err::create_dir_all(&target.folder)?;
        packages.iter().zip(&archives).try_for_each(|(package, archive)| {
            unpack(package, archive, &target).context(|| format!("cannot unpack {}", package.stem()))
        })
    })
    .await
}

async fn fetch(cache: &Cache, package: Package, progress: Progress<'_>) -> Result<PathBuf> {
    let file_name = format!("{}.conda", package.stem());
    if let Some(path) = cache.verified(&file_name, package.sha256).await? {
        return Ok(path);
    }
    progress(&format!("downloading {} {}", package.name, package.version));
    let alias = std::env::var(ALIAS_VARIABLE).ok().filter(|alias| !alias.is_empty());
    let condarc = Condarc::read(environment())?;
    let mirror = condarc.mirror().filter(|_| alias.is_none());
    let setting = if mirror.is_some() { "the mirror in .condarc" } else { ALIAS_VARIABLE };
    let alias = alias.unwrap_or_else(|| ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias.into());
    let channel = mirror.unwrap_or_else(|| format!("{}/{CHANNEL}", alias.trim_end_matches('/')));
    let url = format!("{channel}/{}/{file_name}", package.subdir);
    let url =
        reqwest::Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            Error::input(format!("{setting} is not an http or https address"))
                .hint("give the address under which your mirror serves conda-forge/")
        })?;
    let client = condarc.client(&url)?.connect_timeout(Duration::from_secs(20));
    let client = client.read_timeout(Duration::from_secs(120)).build()?;
    let path = cache.downloads().join(&file_name);
    let mut attempt = 1;
    loop {
        match download(&client, url.clone(), &path, package.sha256).await {
            Ok(()) => return Ok(path),
            Err(error) if error.kind == Kind::Failed && attempt < ATTEMPTS => tracing::debug!("{file_name}: {error}"),
            Err(error) => {
                let host = url.host_str().unwrap_or_default();
                let hint =
                    format!("set {ALIAS_VARIABLE} to a mirror, or put the file in {}", cache.downloads().display());
                return Err(error.context(format!("cannot download {file_name} from {host}")).hint(hint));
            }
        }
        tokio::time::sleep(Duration::from_millis(500) * attempt).await;
        attempt += 1;
    }
}

async fn download(client: &reqwest::Client, url: reqwest::Url, path: &Path, sha256: &str) -> Result<()> {
    // A mirror's address may hold a token, so errors leave it out.
    let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
    let mut response = response.map_err(reqwest::Error::without_url)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().expect("downloads are in a folder"))?;
    let mut hasher = Sha256::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        hasher.update(&chunk);
        file.write_all(&chunk)?;
    }
    let received = hex::encode(hasher.finalize());
    if received != sha256 {
        return Err(Error::failed(format!("its SHA-256 is {received}, not the pinned {sha256}")));
    }
    file.persist(path)?;
    Ok(())
}

/// `info/paths.json` of a package.
#[derive(Deserialize)]
struct Listing {
    paths: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "_path")]
    path: String,
    prefix_placeholder: Option<String>,
    file_mode: Option<String>,
}

fn unpack(package: &Package, archive: &Path, target: &Target) -> Result<()> {
    let mut zip = zip::ZipArchive::new(fs_err::File::open(archive)?)?;
    let listing = read_listing(zip.by_name(&format!("info-{}.tar.zst", package.stem()))?)?;
    let payload = zip.by_name(&format!("pkg-{}.tar.zst", package.stem()))?;
    for entry in tar::Archive::new(zstd::Decoder::new(payload)?).entries()? {
        let mut entry = entry?;
        if (target.keep)(&entry.path()?.to_string_lossy()) {
            entry.unpack_in(&target.folder)?;
        }
    }
    for listed in listing.paths.iter().filter(|listed| (target.keep)(&listed.path)) {
        let Some(placeholder) = &listed.prefix_placeholder else { continue };
        let path = target.folder.join(&listed.path);
        let mut content = fs_err::read(&path)?;
        if listed.file_mode.as_deref() == Some("binary") {
            prefix::in_binary(&mut content, placeholder.as_bytes(), target.prefix.as_bytes());
        } else {
            content = prefix::in_text(&content, placeholder.as_bytes(), target.prefix.as_bytes());
        }
        // Some files are shipped read-only, so they are replaced and not rewritten.
        let permissions = fs_err::metadata(&path)?.permissions();
        fs_err::remove_file(&path)?;
        fs_err::write(&path, content)?;
        fs_err::set_permissions(&path, permissions)?;
    }
    Ok(())
}

fn read_listing(info: impl std::io::Read) -> Result<Listing> {
    for entry in tar::Archive::new(zstd::Decoder::new(info)?).entries()? {
        let entry = entry?;
        if entry.path()? == Path::new("info/paths.json") {
            return Ok(serde_json::from_reader(std::io::BufReader::new(entry))?);
        }
    }
    Err(Error::failed("the package has no info/paths.json"))
}
