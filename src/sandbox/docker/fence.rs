//! What each container may reach, and the short-lived container that loads those rules into its namespace.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Mutex};

use futures::future::try_join_all;
use ipnet::Ipv4Net;

use super::containers::{Containers, WARDEN};
use crate::engine::ToolContainer;
use crate::error::{Context, Error, Result};
use crate::task::Network;
use crate::warden::{FenceRule, Op, Wire};

/// The way from a container to the model.
#[derive(Clone, Debug)]
pub struct ModelRoute {
    pub network_id: String,
    pub subnet: Ipv4Net,
    pub gateway: SocketAddrV4,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fenced {
    Never,
    /// An earlier runner may have left either fence, and one that leads to its own gateway.
    Unknown,
    For(Network),
}

pub struct Fence {
    pub containers: Arc<Containers>,
    /// An image that holds the warden.
    pub tool_image: String,
    pub route: Option<ModelRoute>,
    pub(super) fenced: Mutex<Fenced>,
}

impl Fence {
    pub async fn put_up(&self, policy: Network) -> Result<Vec<String>> {
        let present = *self.fenced.lock().unwrap();
        let services = self.containers.project.addresses();
        let peers: Vec<_> = services.iter().flat_map(|(_, addresses)| addresses).copied().collect();
        let open = policy == Network::Public;
        let main_rules = rules(open, self.route.as_ref(), &peers);
        // An online container has nothing to be kept from, unless it is on the model-only network.
        let was_closed = matches!(present, Fenced::Unknown | Fenced::For(Network::Offline));
        let is_main = |container: &str| container == self.containers.project.main();
        let needs_rules = |container: &str| !open || was_closed || (is_main(container) && self.route.is_some());
        let targets = services.iter().filter(|(container, addresses)| {
            let has_network = !addresses.is_empty() || (is_main(container) && self.route.is_some());
            has_network && needs_rules(container)
        });
        let targets: Vec<_> = targets.map(|(container, _)| container).collect();
        if present != Fenced::For(policy) {
            let loads = targets.iter().map(|container| {
                let rules = if is_main(container) { main_rules.clone() } else { rules(open, None, &peers) };
                self.load(container, Op::Fence { rules, open })
            });
            try_join_all(loads).await.context(|| "cannot fence the task's network")?;
            *self.fenced.lock().unwrap() = Fenced::For(policy);
        }
        Ok(if targets.iter().any(|container| is_main(container)) { describe(&main_rules, open) } else { Vec::new() })
    }

    pub async fn put_around_bridge(&self, container: &str) -> Result<()> {
        self.load(container, Op::Fence { rules: rules(false, self.route.as_ref(), &[]), open: false }).await
    }

    async fn load(&self, container: &str, fence: Op) -> Result<()> {
        let engine = &self.containers.engine;
        let mut request = Vec::new();
        fence.put(&mut request);
        let tool = ToolContainer {
            image: self.tool_image.clone(),
            command: vec![WARDEN.to_owned(), hex::encode(request)],
            labels: self.containers.labels_of_tool("fence"),
            administer_network_of: Some(container.to_owned()),
            ..ToolContainer::default()
        };
        let id = engine.create_tool_container(&tool).await?;
        let loaded = async {
            engine.start_container(&id).await?;
            if engine.wait_container(&id).await? == 0 {
                return Ok(());
            }
            Err(Error::failed(engine.log_tail(&id, 5).await?.trim())
                .hint("the kernel needs nf_tables and nft_reject_inet"))
        };
        let loaded = loaded.await;
        let removed = engine.remove_container(&id).await;
        // A sidecar that has done its work and stopped has no namespace left to fence.
        if loaded.is_err()
            && container != self.containers.project.main()
            && engine.container_state(container).await?.is_some_and(|it| !it.running)
        {
            return removed;
        }
        loaded.and(removed)
    }
}

fn rules(open: bool, route: Option<&ModelRoute>, peers: &[Ipv4Addr]) -> Vec<FenceRule> {
    let rule = |first: Ipv4Addr, last: Ipv4Addr, port: Option<u16>, accept| FenceRule {
        first: first.to_bits().into(),
        last: last.to_bits().into(),
        port: port.map(u64::from),
        accept,
    };
    let gateway = route.map(|route| rule(*route.gateway.ip(), *route.gateway.ip(), Some(route.gateway.port()), true));
    let others: Vec<_> = if open {
        route.iter().map(|route| rule(route.subnet.network(), route.subnet.broadcast(), None, false)).collect()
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
