//! The rules of a fence, and the short-lived container that loads them into a network namespace.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use futures::future::try_join_all;

use crate::engine::{Engine, Labels, ROLE_LABEL, ToolContainer};
use crate::error::{Context, Kind, Result};
use crate::network::{LocalNames, Route};
use crate::runtime::Warden;
use crate::task::Network;
use crate::warden::{Blob, FenceRule, Op};

/// Where a container finds the proxy, on the gateway's address. The gateway's own port changes with each runner, and
/// the agent's processes outlast runners.
pub const PROXY_PORT: u16 = 3128;

#[derive(Clone, Copy, PartialEq)]
pub enum Fenced {
    Never,
    /// An earlier runner may have left either fence, and one that leads to its own gateway.
    Unknown,
    Open,
    Closed,
    /// Closed, with a way to the proxy.
    Proxied,
}

impl Fenced {
    pub fn under(policy: &Network) -> Self {
        match policy {
            Network::Public => Self::Open,
            Network::Offline => Self::Closed,
            Network::Allowlist(_) => Self::Proxied,
        }
    }
}

/// The network namespace of one service.
pub struct Namespace {
    /// The container that owns it.
    pub container: String,
    pub is_main: bool,
    /// On networks other than the model-only one.
    pub addresses: Vec<Ipv4Addr>,
    /// Present where the engine's resolver may forward from the host, which no fence covers.
    pub local_names: Option<LocalNames>,
}

/// Loads the fences of one project.
pub struct Firewall {
    engine: Engine,
    warden: Warden,
    labels: Labels,
    route: Option<Arc<Route>>,
    fenced: Mutex<Fenced>,
    helpers: Mutex<Vec<String>>,
}

impl Firewall {
    /// `labels` are the project's.
    pub fn new(engine: &Engine, warden: &Warden, labels: &Labels, route: Option<Arc<Route>>) -> Self {
        let mut labels = labels.clone();
        labels.insert(ROLE_LABEL.to_owned(), "fence".to_owned());
        Self {
            engine: engine.clone(),
            warden: warden.clone(),
            labels,
            route,
            fenced: Mutex::new(Fenced::Never),
            helpers: Mutex::default(),
        }
    }

    /// For namespaces that may have rules already.
    pub fn forget(&self) {
        *self.fenced.lock().unwrap() = Fenced::Unknown;
    }

    /// Fences all of a project's namespaces, unless they are fenced so already. Returns main's rules, in words.
    pub async fn apply(&self, namespaces: &[Namespace], wanted: Fenced) -> Result<Vec<String>> {
        let present = *self.fenced.lock().unwrap();
        let open = wanted == Fenced::Open;
        let peers = Vec::from_iter(namespaces.iter().flat_map(|it| &it.addresses).copied());
        // An online container has nothing to be kept from, unless it is on the model-only network.
        let was_closed = !matches!(present, Fenced::Never | Fenced::Open);
        let needs_rules = |namespace: &&Namespace| {
            let is_on_model_network = namespace.is_main && self.route.is_some();
            is_on_model_network || (!namespace.addresses.is_empty() && (!open || was_closed))
        };
        let targets = Vec::from_iter(namespaces.iter().filter(needs_rules));
        if present != wanted {
            // Some loads may fail while others take hold.
            self.forget();
            try_join_all(targets.iter().map(|namespace| self.apply_to(namespace, &peers, wanted))).await?;
            *self.fenced.lock().unwrap() = wanted;
        }
        if !targets.iter().any(|namespace| namespace.is_main) {
            return Ok(Vec::new());
        }
        Ok(describe(&rules(open, self.route.as_deref(), &peers), open))
    }

    pub async fn apply_to(&self, namespace: &Namespace, peers: &[Ipv4Addr], wanted: Fenced) -> Result<()> {
        let open = wanted == Fenced::Open;
        let route = self.route.as_deref().filter(|_| namespace.is_main);
        let local_names = namespace.local_names.as_ref().filter(|_| !open);
        let fence = Op::Fence {
            rules: rules(open, route, peers),
            open,
            proxy_port: (namespace.is_main && wanted == Fenced::Proxied).then_some(PROXY_PORT.into()),
            dns_questions: local_names.map(|names| names.questions().into_iter().map(Blob).collect()),
        };
        let Err(error) = self.load(&namespace.container, fence).await else { return Ok(()) };
        // A sidecar that has done its work and stopped has no namespace left to fence.
        let state = self.engine.container_state(&namespace.container).await?;
        if !namespace.is_main && state.is_some_and(|it| !it.running) {
            return Ok(());
        }
        Err(error).context(|| "cannot fence the task's network")
    }

    pub async fn apply_to_bridge(&self, container: &str) -> Result<()> {
        let rules = rules(false, self.route.as_deref(), &[]);
        self.load(container, Op::Fence { rules, open: false, proxy_port: None, dns_questions: None }).await
    }

    async fn load(&self, container: &str, fence: Op) -> Result<()> {
        let tool = ToolContainer {
            labels: self.labels.clone(),
            administer_network_of: Some(container.to_owned()),
            ..ToolContainer::default()
        };
        let load = async {
            let mut helper = self.warden.start_helper(&self.engine, fence, tool).await?;
            self.helpers.lock().unwrap().push(helper.container);
            helper.replies.next().await
        };
        load.await.map(drop).map_err(|error| match error.kind {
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

fn rules(open: bool, route: Option<&Route>, peers: &[Ipv4Addr]) -> Vec<FenceRule> {
    let rule = |first: Ipv4Addr, last: Ipv4Addr, port: Option<u16>, accept| FenceRule {
        first: first.to_bits().into(),
        last: last.to_bits().into(),
        port: port.map(u64::from),
        accept,
    };
    let mut rules = Vec::new();
    if let Some(Route { address, network, .. }) = route {
        rules.push(rule(*address.ip(), *address.ip(), Some(address.port()), true));
        if open {
            rules.push(rule(network.subnet.network(), network.subnet.broadcast(), None, false));
        }
    }
    if !open {
        rules.extend(peers.iter().map(|&peer| rule(peer, peer, None, true)));
    }
    rules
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
