//! Loads an nftables output chain over netlink, so that no `nft` program is needed.
//! The numbers are those of the kernel's `nf_tables.h`.

use std::io::{self, Read, Write};

use crate::protocol::FenceRule;
use crate::sys;

const NAME: &[u8] = b"lhtb\0";

const NEW_TABLE: u16 = 0;
const DELETE_TABLE: u16 = 2;
const NEW_CHAIN: u16 = 3;
const NEW_RULE: u16 = 6;

const META_OUTPUT_INTERFACE: u32 = 5;
const META_FAMILY: u32 = 15;
const META_TRANSPORT: u32 = 16;

const EQUAL: u32 = 0;
const AT_MOST: u32 = 3;
const AT_LEAST: u32 = 5;

const REGISTER: u32 = 1;
const IPV4: u8 = 2;

/// Loopback always passes. What no rule matches passes if the fence is `open`, and is rejected at once otherwise.
pub fn load(rules: &[FenceRule], open: bool, proxy_port: Option<u64>) -> io::Result<()> {
    const LOOPBACK_INDEX: u32 = 1;
    let mut chain = vec![[meta_is(META_OUTPUT_INTERFACE, &LOOPBACK_INDEX.to_ne_bytes()), accept()].concat()];
    for rule in rules {
        let matched = destination(rule);
        chain.extend(if rule.accept { vec![[matched, accept()].concat()] } else { reject(&matched) });
    }
    if !open {
        chain.extend(reject(&[]));
    }

    // Creating, deleting and creating again replaces an earlier fence in one transaction, and works without one.
    let table = attribute(1, NAME);
    let mut requests = vec![(NEW_TABLE, table.clone()), (DELETE_TABLE, table.clone()), (NEW_TABLE, table)];
    requests.extend(output_chain(NAME, b"filter\0", 0, open, chain));
    if let Some((gateway, port)) = rules.first().zip(proxy_port) {
        const BEFORE_FILTERS: i32 = -100;
        requests.extend(output_chain(b"proxy\0", b"nat\0", BEFORE_FILTERS, true, vec![redirect(port, gateway)]));
    }
    commit(&requests).map_err(|error| io::Error::other(format!("the kernel refused the nftables rules: {error}")))
}

/// The requests that make a chain on the way out.
fn output_chain(name: &[u8], kind: &[u8], priority: i32, accepts: bool, rules: Vec<Vec<u8>>) -> Vec<(u16, Vec<u8>)> {
    const OUTPUT: u32 = 3;
    let (table, hook) = (attribute(1, NAME), nested(4, &[number(1, OUTPUT), number(2, priority.cast_unsigned())]));
    let chain = [table.clone(), attribute(3, name), hook, number(5, u32::from(accepts)), attribute(7, kind)].concat();
    let rules =
        rules.into_iter().map(|rule| (NEW_RULE, [table.clone(), attribute(2, name), nested(4, &[rule])].concat()));
    [(NEW_CHAIN, chain)].into_iter().chain(rules).collect()
}

/// Sends what goes to `port` of the gateway's address to the gateway's own port.
fn redirect(port: u64, gateway: &FenceRule) -> Vec<u8> {
    const DESTINATION_NAT: u32 = 1;
    let own_port = (gateway.port.unwrap_or_default() as u16).to_be_bytes();
    let load_port = expression("immediate", &[number(1, REGISTER), nested(2, &[attribute(1, &own_port)])]);
    let translate = expression("nat", &[number(1, DESTINATION_NAT), number(2, IPV4.into()), number(5, REGISTER)]);
    [destination(&FenceRule { port: Some(port), ..gateway.clone() }), load_port, translate].concat()
}

fn destination(rule: &FenceRule) -> Vec<u8> {
    let mut matched = [meta_is(META_FAMILY, &[IPV4]), payload(1, 16, 4)].concat();
    matched.extend(compare(AT_LEAST, &(rule.first as u32).to_be_bytes()));
    matched.extend(compare(AT_MOST, &(rule.last as u32).to_be_bytes()));
    if let Some(port) = rule.port {
        matched.extend([is_tcp(), payload(2, 2, 2), compare(EQUAL, &(port as u16).to_be_bytes())].concat());
    }
    matched
}

fn accept() -> Vec<u8> {
    expression("immediate", &[number(1, 0), nested(2, &[nested(2, &[number(1, 1)])])])
}

/// Two rules: a reset for TCP, and "port unreachable" for the rest.
fn reject(matched: &[u8]) -> Vec<Vec<u8>> {
    let reset = expression("reject", &[number(1, 1)]);
    let unreachable = expression("reject", &[number(1, 2), attribute(2, &[1])]);
    vec![[matched, &is_tcp(), &reset].concat(), [matched, &unreachable].concat()]
}

fn is_tcp() -> Vec<u8> {
    meta_is(META_TRANSPORT, &[6])
}

fn meta_is(key: u32, value: &[u8]) -> Vec<u8> {
    [expression("meta", &[number(1, REGISTER), number(2, key)]), compare(EQUAL, value)].concat()
}

/// Loads bytes of the network header (1) or the transport header (2).
fn payload(header: u32, offset: u32, length: u32) -> Vec<u8> {
    expression("payload", &[number(1, REGISTER), number(2, header), number(3, offset), number(4, length)])
}

fn compare(operator: u32, value: &[u8]) -> Vec<u8> {
    expression("cmp", &[number(1, REGISTER), number(2, operator), nested(3, &[attribute(1, value)])])
}

fn expression(name: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, format!("{name}\0").as_bytes()), nested(2, fields)])
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn nested(kind: u16, fields: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | 0x8000, &fields.concat())
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn message(kind: u16, flags: u16, family: u8, resource: u16, body: &[u8]) -> Vec<u8> {
    const REQUEST: u16 = 1;
    let length = (body.len() as u32 + 20).to_ne_bytes();
    let header = [&length[..], &kind.to_ne_bytes(), &(flags | REQUEST).to_ne_bytes(), &[0; 8]].concat();
    [&header[..], &[family, 0], &resource.to_be_bytes(), body].concat()
}

/// Sends the requests as one batch, and reads the kernel's answer to each.
fn commit(requests: &[(u16, Vec<u8>)]) -> io::Result<()> {
    const NFTABLES: u16 = 10;
    const INET: u8 = 1;
    const ACKNOWLEDGE: u16 = 0x4;
    const CREATE_AND_APPEND: u16 = 0xc00;
    let mut batch = message(16, 0, 0, NFTABLES, &[]);
    for (kind, body) in requests {
        let flags = if *kind == DELETE_TABLE { ACKNOWLEDGE } else { ACKNOWLEDGE | CREATE_AND_APPEND };
        batch.extend(message(NFTABLES << 8 | kind, flags, INET, 0, body));
    }
    batch.extend(message(17, 0, 0, NFTABLES, &[]));
    let mut socket = sys::netfilter_socket()?;
    socket.write_all(&batch)?;
    for _ in requests {
        let mut answer = [0; 20];
        socket.read_exact(&mut answer)?;
        match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
            0 => {}
            code => return Err(io::Error::from_raw_os_error(-code)),
        }
    }
    Ok(())
}
