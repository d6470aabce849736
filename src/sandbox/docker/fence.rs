//! What a running project may reach: its fence, and its permit for the gateway's proxy.

use std::sync::{Arc, Mutex};

use super::containers::Containers;
use super::firewall::{Fenced, Firewall, PROXY_PORT};
use crate::error::{Error, Result};
use crate::gateway::{HostLog, Permit, Proxy};
use crate::network::Route;
use crate::syntax::Vars;
use crate::task::Network;

/// The way from a container to the gateway.
#[derive(Clone)]
pub struct GatewayAccess {
    pub route: Arc<Route>,
    pub proxy: Arc<Proxy>,
}

pub struct Fence {
    pub containers: Arc<Containers>,
    firewall: Firewall,
    pub access: Option<GatewayAccess>,
    host_log: HostLog,
    /// Present while an allowlist holds.
    permit: Mutex<Option<(Network, Permit)>>,
}

impl Fence {
    pub(super) fn new(
        containers: Containers,
        firewall: Firewall,
        access: Option<GatewayAccess>,
        host_log: HostLog,
    ) -> Self {
        Self { containers: Arc::new(containers), firewall, access, host_log, permit: Mutex::default() }
    }

    pub async fn put_up(&self, policy: &Network) -> Result<Vec<String>> {
        self.set_permit(policy)?;
        self.firewall.apply(&self.containers.project.namespaces(), Fenced::under(policy)).await
    }

    fn set_permit(&self, policy: &Network) -> Result<()> {
        let mut permit = self.permit.lock().unwrap();
        if permit.as_ref().is_some_and(|(present, _)| present == policy) {
            return Ok(());
        }
        *permit = None;
        if policy.is_allowlist() {
            let way_out = self.access.as_ref().zip(self.containers.project.address_on_model_network());
            let (access, address) = way_out.ok_or_else(|| Error::failed("its allowlist has no way to the gateway"))?;
            *permit =
                Some((policy.clone(), access.proxy.permit(address.into(), policy.hosts(), self.host_log.clone())));
        }
        Ok(())
    }

    pub fn has_allowlist(&self) -> bool {
        self.permit.lock().unwrap().is_some()
    }

    /// In both letter cases, because programs differ.
    pub fn proxy_variables(&self) -> Vars {
        let Some(gateway) = self.access.as_ref().map(|access| access.route.address.ip().to_string()) else {
            return Vars::new();
        };
        let proxy = format!("http://{gateway}:{PROXY_PORT}");
        let near = ["localhost", "127.0.0.1", "::1", &gateway].map(str::to_owned);
        let direct = [&near[..], &self.containers.project.names_and_addresses()].concat().join(",");
        let mut variables = Vars::new();
        for (name, value) in [("http_proxy", &proxy), ("https_proxy", &proxy), ("no_proxy", &direct)] {
            variables.insert(name.to_owned(), value.clone());
            variables.insert(name.to_uppercase(), value.clone());
        }
        variables
    }

    pub async fn put_around_bridge(&self, container: &str) -> Result<()> {
        self.firewall.apply_to_bridge(container).await
    }

    pub fn helpers(&self) -> Vec<String> {
        self.firewall.helpers()
    }
}
