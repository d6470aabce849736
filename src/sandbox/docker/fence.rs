//! What each container may reach, and the short-lived container that loads those rules into its namespace.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use futures::future::try_join_all;

use super::containers::Containers;
use crate::engine::ToolContainer;
use crate::error::{Context, Error, Kind, Result};
use crate::gateway::{HostLog, Permit, Proxy};
use crate::network::Way;
use crate::runtime::Warden;
use crate::syntax::Vars;
use crate::task::Network;
use crate::warden::{FenceRule, Op};

/// Where a container finds the proxy, on the gateway's address. The gateway's own port changes with each runner, and
/// the agent's processes outlast runners.
const PROXY_PORT: u16 = 3128;

/// The way from a container to the gateway.
#[derive(Clone)]
pub struct GatewayAccess {
    pub way: Arc<Way>,
    pub proxy: Arc<Proxy>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fenced {
    Never,
    /// An earlier runner may have left either fence, and one that leads to its own gateway.
    Unknown,
    Open,
    Closed,
    /// Closed, with a way to the proxy.
    Proxied,
}

pub struct Fence {
    pub containers: Arc<Containers>,
    warden: Warden,
    pub route: Option<GatewayAccess>,
    host_log: HostLog,
    fenced: Mutex<Fenced>,
    /// Present while an allowlist holds.
    permit: Mutex<Option<(Network, Permit)>>,
    helpers: Mutex<Vec<String>>,
}

impl Fence {
    pub(super) fn new(
        containers: Containers,
        warden: Warden,
        (route, host_log): (Option<GatewayAccess>, HostLog),
        fenced: Fenced,
    ) -> Self {
        Self {
            containers: Arc::new(containers),
            warden,
            route,
            host_log,
            fenced: Mutex::new(fenced),
            permit: Mutex::default(),
            helpers: Mutex::default(),
        }
    }

    pub async fn put_up(&self, policy: &Network) -> Result<Vec<String>> {
        self.set_permit(policy)?;
        let present = *self.fenced.lock().unwrap();
        let wanted = match policy {
            Network::Public => Fenced::Open,
            Network::Offline => Fenced::Closed,
            Network::Allowlist(_) => Fenced::Proxied,
        };
        let services = self.containers.project.addresses();
        let peers: Vec<_> = services.iter().flat_map(|(_, addresses)| addresses).copied().collect();
        let open = wanted == Fenced::Open;
        let main_rules = rules(open, self.route.as_ref(), &peers);
        // An online container has nothing to be kept from, unless it is on the model-only network.
        let was_closed = !matches!(present, Fenced::Never | Fenced::Open);
        let is_main = |container: &str| container == self.containers.project.main();
        let needs_rules = |container: &str| !open || was_closed || (is_main(container) && self.route.is_some());
        let targets = services.iter().filter(|(container, addresses)| {
            let has_network = !addresses.is_empty() || (is_main(container) && self.route.is_some());
            has_network && needs_rules(container)
        });
        let targets: Vec<_> = targets.map(|(container, _)| container).collect();
        if present != wanted {
            let loads = targets.iter().map(|container| {
                let rules = if is_main(container) { main_rules.clone() } else { rules(open, None, &peers) };
                let proxy_port = (is_main(container) && wanted == Fenced::Proxied).then_some(PROXY_PORT.into());
                self.load(container, Op::Fence { rules, open, proxy_port })
            });
            try_join_all(loads).await.context(|| "cannot fence the task's network")?;
            *self.fenced.lock().unwrap() = wanted;
        }
        Ok(if targets.iter().any(|container| is_main(container)) { describe(&main_rules, open) } else { Vec::new() })
    }

    fn set_permit(&self, policy: &Network) -> Result<()> {
        let mut permit = self.permit.lock().unwrap();
        if permit.as_ref().is_some_and(|(present, _)| present == policy) {
            return Ok(());
        }
        *permit = None;
        if policy.is_allowlist() {
            let way_out = self.route.as_ref().zip(self.containers.project.address_on_model_network());
            let (route, address) = way_out.ok_or_else(|| Error::failed("its allowlist has no way to the gateway"))?;
            *permit = Some((policy.clone(), route.proxy.permit(address.into(), policy.hosts(), self.host_log.clone())));
        }
        Ok(())
    }

    pub fn has_allowlist(&self) -> bool {
        self.permit.lock().unwrap().is_some()
    }

    /// In both letter cases, because programs differ.
    pub fn proxy_variables(&self) -> Vars {
        let Some(gateway) = self.route.as_ref().map(|route| route.way.address.ip().to_string()) else {
            return Vars::new();
        };
        let proxy = format!("http://{gateway}:{PROXY_PORT}");
        let near = ["localhost", "127.0.0.1", "::1", &gateway].map(str::to_owned);
        let direct = [&near[..], &self.containers.project.names_and_addresses()].concat().join(",");
        let lower_case = [("http_proxy", &proxy), ("https_proxy", &proxy), ("no_proxy", &direct)];
        let both =
            lower_case.into_iter().flat_map(|(name, value)| [(name.to_owned(), value), (name.to_uppercase(), value)]);
        both.map(|(name, value)| (name, value.clone())).collect()
    }

    pub async fn put_around_bridge(&self, container: &str) -> Result<()> {
        self.load(container, Op::Fence { rules: rules(false, self.route.as_ref(), &[]), open: false, proxy_port: None })
            .await
    }

    async fn load(&self, container: &str, fence: Op) -> Result<()> {
        let engine = &self.containers.engine;
        let tool = ToolContainer {
            labels: self.containers.labels_of_tool("fence"),
            administer_network_of: Some(container.to_owned()),
            ..ToolContainer::default()
        };
        let load = async {
            let mut helper = self.warden.start_helper(engine, fence, tool).await?;
            self.helpers.lock().unwrap().push(helper.container);
            helper.replies.next().await
        };
        let Err(error) = load.await else { return Ok(()) };
        // A sidecar that has done its work and stopped has no namespace left to fence.
        let is_sidecar = container != self.containers.project.main();
        if is_sidecar && engine.container_state(container).await?.is_some_and(|it| !it.running) {
            return Ok(());
        }
        Err(match error.kind {
            Kind::Rejected => error
                .with_kind(Kind::Failed)
                .hint("the kernel needs nf_tables and nft_reject_inet, and for an allowlist nft_nat"),
            _ => error,
        })
    }

    /// They remove themselves, which no trial waits for until its end.
    pub fn helpers(&self) -> Vec<String> {
        self.helpers.lock().unwrap().clone()
    }
}

fn rules(open: bool, route: Option<&GatewayAccess>, peers: &[Ipv4Addr]) -> Vec<FenceRule> {
    let rule = |first: Ipv4Addr, last: Ipv4Addr, port: Option<u16>, accept| FenceRule {
        first: first.to_bits().into(),
        last: last.to_bits().into(),
        port: port.map(u64::from),
        accept,
    };
    let way = route.map(|route| &route.way);
    let gateway = way.map(|way| rule(*way.address.ip(), *way.address.ip(), Some(way.address.port()), true));
    let others: Vec<_> = if open {
        way.iter().map(|way| rule(way.network.subnet.network(), way.network.subnet.broadcast(), None, false)).collect()
    } else {
        peers.iter().map(|&peer| rule(peer, peer, None, true)).collect()
    };
    gateway.into_iter().chain(others).collect()
}

fn describe(rules: &[FenceRule], open: bool) -> Vec<String> {
    let verdict = |accept| if accept { "accept" } else { "reject" };
    let address = |bits: u64| Ipv4Addr::from_bits(bits as u32);
    let describe = |rule: &FenceRule| {
        let range = if rule.first == rule.last { String::new() } else { format!(" to {}", address(rule.last)) };
        let port = rule.port.map(|port| format!(" TCP port {port}")).unwrap_or_default();
        format!("{} {}{range}{port}", verdict(rule.accept), address(rule.first))
    };
    let rest = format!("{} everything else", verdict(open));
    ["accept loopback".to_owned()].into_iter().chain(rules.iter().map(describe)).chain([rest]).collect()
}
