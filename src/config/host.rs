//! This machine's settings: the provider, the network and where programs come from. They are never stored.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ipnet::Ipv4Net;
use reqwest::Url;

use super::{Secret, var};
use crate::error::{Error, Result};
use crate::syntax::{Vars, dotenv, keys};

const ENV_FILE: &str = ".env";
/// Unlike `CUDA_VISIBLE_DEVICES`, it has the node's own numbers, which are those that Docker knows.
const SLURM_GPUS: &str = "SLURM_JOB_GPUS";

/// It has no `Debug`, because `vars` holds secrets.
#[derive(Clone)]
pub struct Host {
    /// The environment over `.env`, as tasks are to see it: a job puts in the values that it holds.
    pub vars: Vars,
    /// The same as this machine has it, for the providers' addresses and keys.
    pub provider_vars: Vars,
    /// Without a trailing slash.
    pub base_url: Option<String>,
    pub anthropic_base_url: Option<String>,
    pub network_name: String,
    pub network_subnet: Option<Ipv4Net>,
    pub network_gateway: Option<Ipv4Addr>,
    pub gateway_port: Option<u16>,
    /// `None` is the first that works.
    pub gateway_route: Option<GatewayRoute>,
    /// The GPUs that Slurm has given this process.
    pub gpu_ids: Vec<String>,
    pub platform: String,
    pub codex_bin: Option<PathBuf>,
    pub portable_python: Option<PathBuf>,
    pub node_dir: Option<PathBuf>,
    pub loopx_src_dir: Option<PathBuf>,
    pub loopx_expected_commit: Option<String>,
    pub langchain_verifier_image: Option<String>,
    pub nbody_verifier_image: Option<String>,
    pub lhtb_root: Option<PathBuf>,
    pub hub_url: Option<String>,
    pub hub_key: Option<String>,
    pub sforge_registry: Option<String>,
    pub warnings: Vec<String>,
}

/// Who listens for the gateway on the model-only network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GatewayRoute {
    /// The runner itself.
    Bind,
    Relay,
}

impl Host {
    /// Reads the environment over `env_file`, or else over the working folder's `.env` if there is one.
    /// `known` are the variables that are settings.
    pub(super) fn load(env_file: Option<&Path>, known: &[&str], ignored: &[&str]) -> Result<Self> {
        let text_only = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        // A blank variable hides the file's, and counts as unset.
        let blanks = ignored.iter().map(|name| ((*name).to_owned(), String::new()));
        let environment = std::env::vars_os().filter_map(text_only).chain(blanks).collect();
        // A Python environment is often a folder named `.env`.
        Self::read(environment, env_file.or(Some(Path::new(ENV_FILE)).filter(|path| path.is_file())), known)
    }

    pub(super) fn read(environment: Vars, env_file: Option<&Path>, known: &[&str]) -> Result<Self> {
        let mut warnings = Vec::new();
        let mut vars = Vars::new();
        if let Some(path) = env_file {
            vars = dotenv::load(path, &environment)?;
            warnings = check_names(path, &vars, known)?;
        }
        vars.extend(environment);
        refuse_unknown_switches(&vars, known)?;
        Ok(Self { warnings, ..Self::from_vars(vars)? })
    }

    fn from_vars(vars: Vars) -> Result<Self> {
        let text = |name| setting(&vars, name).map(str::to_owned);
        let path = |name| setting(&vars, name).map(|path| user_path(path, &vars)).transpose();
        if setting(&vars, var::CODEX_WIRE_API).is_some_and(|api| !api.eq_ignore_ascii_case("responses")) {
            return Err(Error::input("CODEX_WIRE_API must be `responses`, the only protocol that Codex speaks"));
        }
        key(&vars, var::OPENAI_API_KEY)?;
        let network_name = text(var::LHTB_MODELONLY_NETWORK).unwrap_or_else(|| "lhtb-modelonly".to_owned());
        if !network_name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !network_name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        {
            return Err(Error::input(format!("LHTB_MODELONLY_NETWORK is {network_name:?}, which is no network name"))
                .hint("start with a letter or digit, and go on with those or `_`, `.` and `-`"));
        }
        let network_subnet: Option<Ipv4Net> = parsed(&vars, var::LHTB_MODELONLY_SUBNET, "a subnet like 10.77.0.0/24")?;
        let network_gateway = parsed(&vars, var::LHTB_MODELONLY_GATEWAY, "an IPv4 address")?;
        if let (Some(subnet), Some::<Ipv4Addr>(gateway)) = (network_subnet, network_gateway)
            && !subnet.contains(&gateway)
        {
            return Err(Error::input(format!(
                "LHTB_MODELONLY_GATEWAY ({gateway}) is outside LHTB_MODELONLY_SUBNET ({subnet})"
            )));
        }
        let base_url = setting(&vars, var::OPENAI_BASE_URL).map(|url| base_url(var::OPENAI_BASE_URL, url));
        Ok(Self {
            base_url: base_url.transpose()?,
            // Other programs read it too, so it is checked only by an arm that uses it.
            anthropic_base_url: text(var::ANTHROPIC_BASE_URL),
            network_name,
            network_subnet: network_subnet.map(|subnet| subnet.trunc()),
            network_gateway,
            gateway_port: parsed(&vars, var::LHTB_GATEWAY_PORT, "a port number")?.filter(|port| *port != 0),
            gateway_route: gateway_route(&vars)?,
            gpu_ids: setting(&vars, SLURM_GPUS).into_iter().flat_map(|ids| ids.split(',')).map(str::to_owned).collect(),
            platform: text(var::DOCKER_DEFAULT_PLATFORM).unwrap_or_else(|| "linux/amd64".to_owned()),
            codex_bin: path(var::CODEX_BIN)?,
            portable_python: path(var::LOOPX_PORTABLE_PYTHON)?,
            node_dir: path(var::LOOPX_NODE_DIR)?,
            loopx_src_dir: path(var::LOOPX_SRC_DIR)?,
            loopx_expected_commit: text(var::LOOPX_EXPECTED_COMMIT),
            langchain_verifier_image: text(var::LHTB_LANGCHAIN_VERIFIER_IMAGE),
            nbody_verifier_image: text(var::LHTB_NBODY_VERIFIER_IMAGE),
            lhtb_root: path(var::LHTB_ROOT)?,
            hub_url: text(var::HARBOR_SUPABASE_URL)
                .map(|url| self::base_url(var::HARBOR_SUPABASE_URL, &url))
                .transpose()?,
            sforge_registry: text(var::SFORGE_REGISTRY),
            hub_key: text(var::HARBOR_SUPABASE_PUBLISHABLE_KEY),
            warnings: Vec::new(),
            provider_vars: vars.clone(),
            vars,
        })
    }

    /// The address that this variable gives, or `--base-url` in its place.
    pub(super) fn provider_url(&self, variable: &str) -> Option<&str> {
        if variable == var::ANTHROPIC_BASE_URL { self.anthropic_base_url.as_deref() } else { self.base_url.as_deref() }
    }

    /// The clone of LHTB, which may lie in LoopX's wrapper.
    pub fn lhtb_checkout(&self) -> Result<PathBuf> {
        let hint =
            "set LHTB_ROOT, in the environment or in .env, to your clone of LHTB; `--edition lhtb-2.0` needs none";
        let root = self.lhtb_root.as_ref().ok_or_else(|| Error::input("LHTB_ROOT is not set").hint(hint))?;
        [root.join("upstream"), root.clone()].into_iter().find(|path| path.join("tasks").is_dir()).ok_or_else(|| {
            Error::input(format!("LHTB_ROOT ({}) has neither tasks/ nor upstream/tasks/", root.display())).hint(hint)
        })
    }
}

/// A blank variable counts as unset, as in LoopX's scripts.
pub(super) fn setting<'a>(vars: &'a Vars, name: &str) -> Option<&'a str> {
    vars.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

pub(super) fn key(vars: &Vars, name: &str) -> Result<Option<Secret>> {
    match setting(vars, name) {
        Some(key) if !key.chars().all(|c| c.is_ascii_graphic()) => {
            Err(Error::input(format!("{name} holds a space or a character that is not ASCII"))
                .hint("copy the key again, with straight quotes or none"))
        }
        key => Ok(key.map(Secret::new)),
    }
}

fn gateway_route(vars: &Vars) -> Result<Option<GatewayRoute>> {
    match setting(vars, var::LHTB_GATEWAY_ROUTE).map(str::to_lowercase).as_deref() {
        None | Some("auto") => Ok(None),
        Some("bind") => Ok(Some(GatewayRoute::Bind)),
        Some("relay") => Ok(Some(GatewayRoute::Relay)),
        Some(other) => Err(Error::input(format!("LHTB_GATEWAY_ROUTE must be auto, bind or relay, not {other:?}"))),
    }
}

fn parsed<T: FromStr>(vars: &Vars, name: &str, what: &str) -> Result<Option<T>> {
    let parse = |text: &str| text.parse().map_err(|_| Error::input(format!("{name} must be {what}, not {text:?}")));
    setting(vars, name).map(parse).transpose()
}

/// Absolute, with a leading `~` expanded: no shell has seen a path that was written in a file.
pub fn user_path(path: &str, vars: &Vars) -> Result<PathBuf> {
    let expanded = match (Path::new(path).strip_prefix("~"), vars.get("HOME")) {
        (Ok(rest), Some(home)) => Path::new(home).join(rest),
        _ => PathBuf::from(path),
    };
    Ok(std::path::absolute(expanded)?.components().collect())
}

/// The error does not repeat the address, which may hold a password.
pub(super) fn base_url(origin: &str, text: &str) -> Result<String> {
    if !Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Err(Error::input(format!("{origin} must be an address that starts with http:// or https://")));
    }
    Ok(text.trim().trim_end_matches('/').to_owned())
}

/// Tasks may want any variable, so only a slip of one of our own is worth a word.
fn check_names(path: &Path, vars: &Vars, known: &[&str]) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for name in vars.keys().filter(|name| !known.contains(&name.as_str())) {
        let Some(real) = keys::near_miss(name, known).filter(|real| !vars.contains_key(*real)) else { continue };
        let message = format!("{}: {name} is not a setting", path.display());
        if name.eq_ignore_ascii_case(real) {
            return Err(Error::input(message).hint(format!("did you mean {real}?")));
        }
        warnings.push(format!("{message}; did you mean {real}?"));
    }
    Ok(warnings)
}

/// LHTB's Harbor takes its switches from such variables, so the user counts on each to be obeyed.
fn refuse_unknown_switches(vars: &Vars, known: &[&str]) -> Result<()> {
    let is_switch = |name: &&String| name.to_uppercase().starts_with("HB_") && setting(vars, name).is_some();
    for name in vars.keys().filter(is_switch).filter(|name| !known.contains(&name.as_str())) {
        if let Some(real) = keys::near_miss(name, known) {
            return Err(Error::input(format!("{name} is not a setting")).hint(format!("did you mean {real}?")));
        }
        if let Some(what) = keys::governs(name) {
            return Err(Error::input(format!("{name} is not a setting, and looks as if it governs {what}"))
                .hint("ignoring it could change a score: unset it, in the environment and in .env"));
        }
    }
    Ok(())
}
