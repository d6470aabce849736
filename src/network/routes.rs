//! The host's IPv4 routes.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::engine::EngineInfo;
use crate::error::Result;

/// Wider routes are default routes, or the halves of one that VPNs install. Every subnet lies in one of them.
const WIDEST_PREFIX: u8 = 8;

pub struct Route {
    pub interface: String,
    pub destination: Ipv4Net,
}

impl Route {
    pub fn overlaps(&self, subnet: Ipv4Net) -> bool {
        self.destination.prefix_len() >= WIDEST_PREFIX
            && (self.destination.contains(&subnet) || subnet.contains(&self.destination))
    }
}

/// Empty if the engine's networks do not lie among them.
pub fn read(engine: &EngineInfo) -> Result<Vec<Route>> {
    if !engine.is_local || engine.is_rootless {
        return Ok(Vec::new());
    }
    Ok(parse(&fs_err::read_to_string("/proc/net/route")?))
}

pub fn parse(table: &str) -> Vec<Route> {
    let address = |hex: &str| Some(Ipv4Addr::from(u32::from_str_radix(hex, 16).ok()?.to_ne_bytes()));
    let route = |line: &str| {
        let [interface, destination, _, _, _, _, _, mask, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let destination = Ipv4Net::with_netmask(address(destination)?, address(mask)?).ok()?;
        Some(Route { interface: interface.to_owned(), destination })
    };
    table.lines().filter_map(route).collect()
}
