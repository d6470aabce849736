//! What the user's `.condarc` files say about reaching conda-forge: a mirror, proxies and certificates.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_yaml::Value;

use super::{http_client, http_client_trusting};
use crate::config::user_path;
use crate::error::{Context, Error, Result};
use crate::syntax::{Vars, interpolate, yaml};

pub const CHANNEL: &str = "conda-forge";
const FILE_NAMES: [&str; 4] = [".condarc", "condarc", "condarc.d", ".mambarc"];

/// It has no `Debug`, because an address may hold a token.
#[derive(Default)]
pub struct Condarc {
    /// Of all the files. A later one replaces an earlier one's values, key by key.
    settings: BTreeMap<String, Value>,
    variables: Vars,
}

impl Condarc {
    pub fn read(variables: Vars) -> Result<Self> {
        let mut condarc = Self { settings: BTreeMap::new(), variables };
        for path in search_path(&condarc.variables).iter().flat_map(|place| files_at(place)) {
            condarc.add(yaml::load(&path).map_err(|error| error.hint("mend it, as conda cannot read it either"))?);
        }
        Ok(condarc)
    }

    fn add(&mut self, file: Value) {
        let Value::Mapping(entries) = file else { return };
        for (key, value) in entries {
            let Value::String(key) = key else { continue };
            match (self.settings.entry(key).or_default(), value) {
                (Value::Mapping(earlier), Value::Mapping(later)) => earlier.extend(later),
                (Value::Sequence(earlier), Value::Sequence(later)) => drop(earlier.splice(..0, later)),
                (_, Value::Null) => {}
                (earlier, later) => *earlier = later,
            }
        }
    }

    fn get(&self, key: &str) -> &Value {
        self.settings.get(key).unwrap_or(&Value::Null)
    }

    /// Conda lets an address take its token from a variable.
    fn address(&self, value: &Value) -> Option<String> {
        let address = interpolate(value.as_str()?, &mut |name, _| self.variables.get(name).cloned()).ok()?;
        Some(address.trim().trim_end_matches('/').to_owned()).filter(|address| address.starts_with("http"))
    }

    /// The address of a mirror of the channel, with no slash at its end.
    pub fn mirror(&self) -> Option<String> {
        let first_of = |key| self.address(&self.get(key)[CHANNEL][0]);
        let below = |value| self.address(value).map(|address| format!("{address}/{CHANNEL}"));
        let listed = self.get("channels").as_sequence().into_iter().flatten().filter_map(|it| self.address(it));
        let mut listed = listed.filter(|address| address.rsplit('/').next().is_some_and(|it| it.starts_with(CHANNEL)));
        first_of("mirrored_channels")
            .or_else(|| first_of("custom_multichannels"))
            .or_else(|| below(&self.get("custom_channels")[CHANNEL]))
            .or_else(|| listed.next())
            .or_else(|| below(self.get("channel_alias")))
    }

    /// For downloads from `url`.
    pub fn client(&self, url: &reqwest::Url) -> Result<reqwest::ClientBuilder> {
        let verify = self.get("ssl_verify");
        let word = verify.as_str().map(str::to_lowercase).or(verify.as_bool().map(|flag| flag.to_string()));
        let client = match word.as_deref() {
            None | Some("true" | "yes" | "on" | "truststore") => http_client(),
            // Every download is still held to its checksum.
            Some("false" | "no" | "off") => http_client().tls_backend_rustls().tls_danger_accept_invalid_certs(true),
            Some(_) => http_client_trusting(Some(user_path(verify.as_str().unwrap_or_default(), &self.variables)?)),
        };
        let of_host = format!("{}://{}", url.scheme(), url.host_str().unwrap_or_default());
        let mut keys = [of_host.as_str(), url.scheme(), "all"].into_iter();
        let Some(proxy) = keys.find_map(|key| self.get("proxy_servers").get(key)) else { return Ok(client) };
        let Some(proxy) = proxy.as_str().filter(|proxy| !proxy.is_empty()) else { return Ok(client.no_proxy()) };
        let proxy = reqwest::Proxy::all(proxy).map_err(|_| Error::input("write it as http://HOST:PORT"));
        let proxy = proxy.context(|| "`proxy_servers` in .condarc has a value that is no address")?;
        Ok(client.proxy(proxy.no_proxy(reqwest::NoProxy::from_env())))
    }
}

/// Conda's and mamba's, from the weakest.
fn search_path(variables: &Vars) -> Vec<PathBuf> {
    let path = |name: &str| variables.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = path("HOME");
    let folders = [
        Some("/etc/conda".into()),
        Some("/var/lib/conda".into()),
        path("CONDA_EXE").and_then(|program| Some(program.parent()?.parent()?.to_owned())),
        path("CONDA_ROOT"),
        path("MAMBA_ROOT_PREFIX"),
        path("XDG_CONFIG_HOME").map(|folder| folder.join("conda")),
        home.as_ref().map(|home| home.join(".config/conda")),
        home.as_ref().map(|home| home.join(".conda")),
        home,
        path("CONDA_PREFIX"),
    ];
    let files = folders.into_iter().flatten().flat_map(|folder: PathBuf| FILE_NAMES.map(|name| folder.join(name)));
    files.chain(path("CONDARC")).chain(path("MAMBARC")).collect()
}

/// The file itself, or the YAML files in a folder.
fn files_at(place: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(place).max_depth(1).sort_by_file_name().into_iter().flatten();
    let is_yaml = |path: &Path| path.extension().is_some_and(|end| end == "yml" || end == "yaml");
    let paths = entries.map(walkdir::DirEntry::into_path);
    paths.filter(|path| path.is_file() && (path == place || is_yaml(path))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mirror_of(files: &[&str]) -> Option<String> {
        let mut condarc = Condarc { variables: [("TOKEN".to_owned(), "t0".to_owned())].into(), ..Condarc::default() };
        files.iter().for_each(|file| condarc.add(yaml::parse(file).unwrap()));
        condarc.mirror()
    }

    #[test]
    fn each_way_to_name_a_mirror_gives_the_channels_address() {
        for file in [
            "channel_alias: https://a.test/t0/",
            "channel_alias: https://a.test/${TOKEN}",
            "custom_channels: {other: 'https://b.test', conda-forge: 'https://a.test/t0'}\nchannel_alias: https://b.test",
            "channels: [defaults, 'https://b.test/main', 'https://a.test/$TOKEN/conda-forge/']",
            "mirrored_channels: {conda-forge: ['https://a.test/t0/conda-forge', 'https://b.test']}",
            "custom_multichannels: {conda-forge: ['https://a.test/t0/conda-forge']}",
        ] {
            assert_eq!(mirror_of(&[file]).as_deref(), Some("https://a.test/t0/conda-forge"), "{file}");
        }
        for file in ["", "channels: [conda-forge]", "channel_alias: file:///mirror", "custom_channels: 3", "- a"] {
            assert_eq!(mirror_of(&[file]), None, "{file}");
        }
    }

    #[test]
    fn a_later_file_replaces_only_what_it_names() {
        let site = "custom_channels: {conda-forge: 'https://site.test'}";
        let expected = |host| Some(format!("https://{host}.test/conda-forge"));
        assert_eq!(mirror_of(&[site, "custom_channels: {other: 'https://own.test'}"]), expected("site"));
        assert_eq!(mirror_of(&[site, "custom_channels: {conda-forge: 'https://own.test'}"]), expected("own"));
        let lists = ["channels: ['https://site.test/conda-forge']", "channels: ['https://own.test/conda-forge']"];
        assert_eq!(mirror_of(&lists), expected("own"));
    }
}
