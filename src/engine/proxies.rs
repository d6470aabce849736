//! The `proxies` of the Docker CLI's config.json. The CLI gives them to builds and containers, and the engine does not.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::cli_config::config_file;
use crate::config::{Credential, Scope, scope_of_variable};
use crate::error::{Context, Error, Kind, Result};
use crate::syntax::{Vars, read_text};

const MAX_BYTES: u64 = 16 << 20;
/// The entry for every engine that has none of its own.
const DEFAULT: &str = "default";
const HTTP_PROXY: &str = "HTTP_PROXY";
const NO_PROXY: &str = "NO_PROXY";
/// Each key of an entry, and its variable.
const KEYS: [(&str, &str); 5] = [
    ("httpProxy", HTTP_PROXY),
    ("httpsProxy", "HTTPS_PROXY"),
    ("ftpProxy", "FTP_PROXY"),
    ("allProxy", "ALL_PROXY"),
    ("noProxy", NO_PROXY),
];

/// One engine's, by the variable's name in capitals. It has no `Debug`, because an address may hold a password.
#[derive(Clone, Default)]
pub struct Proxies(Vars);

impl Proxies {
    pub(super) fn of_engine(address: &str) -> Result<Self> {
        Ok(choose(read(&config_file())?, address))
    }

    pub fn is_empty(&self) -> bool {
        self.0.keys().all(|name| name == NO_PROXY)
    }

    /// Sets each variable in both letter cases, where `variables` do not have it.
    pub(super) fn add_to(&self, variables: &mut Vars) {
        for (name, value) in &self.0 {
            if own_value(variables, name).is_none() {
                for name in both_cases(name) {
                    variables.entry(name).or_insert_with(|| value.clone());
                }
            }
        }
    }

    /// The same for a container, which must reach the hosts of `direct` without them.
    pub fn add_to_container(&self, variables: &mut Vars, of_image: &Vars, direct: &[String]) {
        // A task with a proxy of its own may mean its services to be reached through that.
        if own_value(variables, HTTP_PROXY).is_some() {
            return self.add_to(variables);
        }
        let own = own_value(variables, NO_PROXY).or(own_value(of_image, NO_PROXY));
        let lists = own.into_iter().chain(self.0.get(NO_PROXY)).chain(direct);
        let mut hosts = Vec::new();
        for host in lists.flat_map(|list| list.split(',')).map(str::trim) {
            if !host.is_empty() && !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        // Most programs know the star only when it stands alone.
        let list = if hosts.contains(&"*") { "*".to_owned() } else { hosts.join(",") };
        variables.extend(both_cases(NO_PROXY).map(|name| (name, list.clone())));
        self.add_to(variables);
    }
}

/// The passwords of every engine's proxies. A file that cannot be used gives no container any.
pub fn proxy_credentials() -> Vec<Credential> {
    let entries = read(&config_file()).unwrap_or_default();
    let addresses = entries.values().flat_map(|proxies| &proxies.0);
    addresses.flat_map(|(variable, address)| credentials(variable, address)).collect()
}

/// The password in the address, in the header that `curl -v` prints, and alone unless it is too short to be told apart.
fn credentials(variable: &str, address: &str) -> Vec<Credential> {
    let authority = address.split_once("://").map_or(address, |(_, authority)| authority);
    let Some((login, place)) = authority.rsplit_once('@') else { return Vec::new() };
    let Some((_, password)) = login.split_once(':') else { return Vec::new() };
    let host = place.split([':', '/']).next().unwrap_or_default();
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let header = format!("Basic {}", BASE64_STANDARD.encode(decoded(login)));
    let mut texts = vec![(format!("{login}@{host}"), Scope::Names), (header, Scope::Names)];
    for password in [password.to_owned(), decoded(password)] {
        texts.extend(scope_of_variable("PASSWORD", &password).map(|scope| (password, scope)));
    }
    texts.iter().flat_map(|(text, scope)| Credential::spellings(variable, text, *scope)).collect()
}

fn both_cases(name: &str) -> [String; 2] {
    [name.to_lowercase(), name.to_owned()]
}

fn own_value<'a>(variables: &'a Vars, name: &str) -> Option<&'a String> {
    both_cases(name).iter().filter_map(|name| variables.get(name)).find(|value| !value.is_empty())
}

fn choose(mut entries: BTreeMap<String, Proxies>, address: &str) -> Proxies {
    entries.remove(address).or_else(|| entries.remove(DEFAULT)).unwrap_or_default()
}

/// The CLI goes on without a file that it cannot read. So do we, unless that would lose proxies.
fn read(path: &Path) -> Result<BTreeMap<String, Proxies>> {
    match read_text(path, MAX_BYTES) {
        Ok(text) if text.to_lowercase().contains("proxies") => {
            let entries = parse(&text).context(|| format!("cannot read the proxies in {}", path.display()));
            let hint = r#"write them as {"proxies": {"default": {"httpsProxy": "http://HOST:PORT"}}}"#;
            entries.map_err(|error| error.with_kind(Kind::Input).hint(hint))
        }
        _ => Ok(BTreeMap::new()),
    }
}

/// Errors quote no value, which may hold a password.
fn parse(text: &str) -> Result<BTreeMap<String, Proxies>> {
    let config = serde_json::from_str(text)?;
    let Some(entries) = field(&config, "proxies") else { return Ok(BTreeMap::new()) };
    let entries = entries.as_object().ok_or_else(|| Error::input("`proxies` is not a table"))?;
    let mut by_engine = BTreeMap::new();
    for (engine, entry) in entries {
        if !entry.is_object() {
            return Err(Error::input(format!("`proxies.{engine}` is not a table")));
        }
        let mut variables = Vars::new();
        for (key, variable) in KEYS {
            match field(entry, key).map(Value::as_str) {
                None | Some(Some("")) => {}
                Some(Some(value)) => drop(variables.insert(variable.to_owned(), value.to_owned())),
                Some(None) => return Err(Error::input(format!("`proxies.{engine}.{key}` is not a string"))),
            }
        }
        by_engine.insert(engine.clone(), Proxies(variables));
    }
    Ok(by_engine)
}

/// The CLI takes a key in any letter case.
fn field<'a>(table: &'a Value, key: &str) -> Option<&'a Value> {
    let (_, value) = table.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
    Some(value).filter(|value| !value.is_null())
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

    use super::*;
    use crate::config::Secrets;

    const SITE: &str = r#"{"proxies": {"default": {"httpProxy": "http://site", "noProxy": ".lab, db"}}}"#;

    fn load(text: &str, engine: &str) -> Result<Proxies> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(&file, text).unwrap();
        Ok(choose(read(file.path())?, engine))
    }

    fn vars(pairs: &str) -> Vars {
        let pairs = pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    #[test]
    fn an_engines_own_entry_replaces_the_default_however_the_file_was_saved() {
        let text = "\u{feff}{\"Proxies\": {\r\n\"default\": {\"HTTPProxy\": \"a\", \"ftpProxy\": \"\", \"noProxy\": null},\r\n\
                    \"tcp://far:2376\": {\"httpsproxy\": \"b\"}}}\r\n";
        assert_eq!(load(text, "unix:///run/docker.sock").unwrap().0, vars("HTTP_PROXY=a"));
        assert_eq!(load(text, "tcp://far:2376").unwrap().0, vars("HTTPS_PROXY=b"));
    }

    #[test]
    fn a_file_is_refused_only_if_proxies_would_be_lost() {
        for harmless in ["", "{", r#"{"auths": {"proxies.test": {}}}"#, r#"{"proxies": null}"#] {
            assert!(load(harmless, "").unwrap().is_empty());
        }
        for (text, complaint) in [
            (r#"{"proxies": {"default": {"httpProxy": "me:hush@a",}}}"#, "line 1"),
            (r#"{"proxies": {"httpProxy": "me:hush@a"}}"#, "`proxies.httpProxy` is not a table"),
            (r#"{"proxies": {"default": {"noProxy": ["a"]}}}"#, "`proxies.default.noProxy` is not a string"),
        ] {
            let error = load(text, "").err().unwrap().to_string();
            assert!(error.contains(complaint) && !error.contains("hush"), "{error}");
        }
    }

    #[test]
    fn a_container_keeps_its_own_values_and_gains_the_direct_hosts() {
        let site = "HTTP_PROXY=http://site http_proxy=http://site";
        let direct = |list: &str| format!("NO_PROXY={list} no_proxy={list}");
        for (own, of_image, expected) in [
            ("", "", format!("{site} {}", direct(".lab,db,main"))),
            ("", "NO_PROXY=image", format!("{site} {}", direct("image,.lab,db,main"))),
            ("no_proxy=own", "NO_PROXY=image", format!("{site} {}", direct("own,.lab,db,main"))),
            ("NO_PROXY=*", "", format!("{site} {}", direct("*"))),
            ("HTTP_PROXY=", "", format!("HTTP_PROXY= http_proxy=http://site {}", direct(".lab,db,main"))),
            ("http_proxy=own no_proxy=none", "", "http_proxy=own no_proxy=none".to_owned()),
        ] {
            let mut variables = vars(own);
            let proxies = load(SITE, "").unwrap();
            proxies.add_to_container(&mut variables, &vars(of_image), &["db".to_owned(), "main".to_owned()]);
            assert_eq!(variables, vars(&expected), "{own}");
        }
    }

    #[test]
    fn any_password_is_masked_in_its_address_and_its_header() {
        let mut random = fastrand::Rng::with_seed(21);
        for _ in 0..300 {
            let password = String::from_iter(
                (0..random.usize(1..20)).map(|_| random.choice("qzXJ79@:/ \"é".chars().collect::<Vec<_>>()).unwrap()),
            );
            let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
            let scheme = random.choice(["", "http://", "socks5h://"]).unwrap();
            let address = format!("{scheme}me:{encoded}@proxy.test:3128");
            let header = BASE64_STANDARD.encode(format!("me:{password}"));
            let secrets = Secrets::new(credentials(HTTP_PROXY, &address));
            for redactor in [secrets.text, secrets.work, secrets.names] {
                let masked = redactor.text(&format!("http_proxy={address}/ Proxy-Authorization: Basic {header}"));
                assert!(!masked.contains(&format!(":{encoded}@")) && !masked.contains(&header), "{masked}");
            }
        }
        assert!(["http://proxy.test:3128", "me@proxy.test:1"].iter().all(|it| credentials(HTTP_PROXY, it).is_empty()));
    }
}
