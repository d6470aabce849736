//! What a container may reach in one phase.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::syntax::{Field, Table};

const MAX_HOSTS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    Public,
    Offline,
    /// Never empty.
    Allowlist(Vec<AllowedHost>),
}

/// A name, `*.suffix`, an address or a range of addresses. It is in lower case, and has no trailing dot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AllowedHost(String);

impl Network {
    /// The policy that a table states, if any.
    pub(super) fn read(table: &Table) -> Result<Option<Self>> {
        let of_mode = Self::read_mode(table)?;
        let Some(switch) = table.field("network") else { return Ok(of_mode) };
        match of_mode {
            // `true` asks for nothing that is not the default, and must not open what another key has closed.
            _ if switch.boolean()? => Ok(of_mode),
            None | Some(Self::Offline) => Ok(Some(Self::Offline)),
            Some(_) => Err(switch.error("is false, and `network_mode` says otherwise").hint("keep one of the two")),
        }
    }

    fn read_mode(table: &Table) -> Result<Option<Self>> {
        let hosts = table.get("allowed_hosts", AllowedHost::read_list)?.unwrap_or_default();
        let modes = [("public", Some(true)), ("no-network", Some(false)), ("allowlist", None)];
        match (table.get("network_mode", |field| field.choice(&modes))?, table.field("allowed_hosts")) {
            (Some(None), _) => Ok(Some(Self::Offline.with(&hosts))),
            (_, Some(field)) if !hosts.is_empty() => Err(field
                .error("would be ignored, because `network_mode` is not allowlist")
                .hint("add `network_mode = \"allowlist\"` to the same table")),
            (Some(Some(is_public)), _) => Ok(Some(if is_public { Self::Public } else { Self::Offline })),
            (None, _) => Ok(None),
        }
    }

    /// Also allows `more`. That changes nothing where everything is allowed.
    pub fn with(&self, more: &[AllowedHost]) -> Self {
        let hosts = [self.hosts(), more].concat();
        if *self == Self::Public || hosts.is_empty() { self.clone() } else { Self::Allowlist(hosts) }
    }

    /// Empty unless it is an allowlist.
    pub fn hosts(&self) -> &[AllowedHost] {
        if let Self::Allowlist(hosts) = self { hosts } else { &[] }
    }

    pub fn is_allowlist(&self) -> bool {
        !self.hosts().is_empty()
    }
}

impl AllowedHost {
    pub fn read_list(field: &Field) -> Result<Vec<Self>> {
        let hosts = field.list(|field| {
            Self::parse(&field.word()?).ok_or_else(|| {
                field
                    .expected("a host such as example.org, *.example.org or 10.0.0.0/8")
                    .hint("write no scheme, port or path")
            })
        })?;
        if hosts.len() > MAX_HOSTS { Err(field.error(format!("has more than {MAX_HOSTS} hosts"))) } else { Ok(hosts) }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let host = Self(text.trim().trim_end_matches('.').to_ascii_lowercase());
        let is_label =
            |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let is_name = host.0.len() <= 253 && host.0.strip_prefix("*.").unwrap_or(&host.0).split('.').all(is_label);
        (is_name || host.addresses().is_some()).then_some(host)
    }

    /// `None` for a name.
    pub fn addresses(&self) -> Option<IpNet> {
        self.0.parse().ok().or_else(|| self.0.parse::<IpAddr>().ok().map(IpNet::from))
    }

    /// `name` is in lower case. As in Harbor, `*.example.org` does not cover `example.org`.
    pub fn covers_name(&self, name: &str) -> bool {
        match self.0.strip_prefix('*') {
            Some(suffix) => name.len() > suffix.len() && name.ends_with(suffix),
            None => self.0 == name,
        }
    }
}
