//! Loads an nftables output chain over netlink, so that no `nft` program is needed.
//! The numbers are those of the kernel's `nf_tables.h`.

use std::io::{self, Read, Write};
use std::net::Ipv4Addr;

use crate::protocol::{Blob, FenceRule};
use crate::sys;

const NAME: &[u8] = b"lhtb\0";
const QUESTIONS: &[u8] = b"questions\0";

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
const REGISTER_BYTES: usize = 16;
const IPV4: u8 = 2;
const UDP: u8 = 17;

const EXCLUSIVE: u16 = 0x200;
const CREATE_AND_APPEND: u16 = 0xc00;

/// The engine's, in every container on a network other than its default one.
const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);
/// Where a DNS query's question is, from the start of the UDP header.
const QUESTION_OFFSET: u32 = 20;
/// Well within a socket's default buffer, which a batch must fit.
const BATCH_BYTES: usize = 128 << 10;

struct Request {
    kind: u16,
    flags: u16,
    body: Vec<u8>,
}

impl Request {
    fn create(kind: u16, body: Vec<u8>) -> Self {
        Self { kind, flags: CREATE_AND_APPEND, body }
    }

    fn append_rule(chain: &[u8], rule: Vec<u8>) -> Self {
        Self::create(NEW_RULE, [attribute(1, NAME), attribute(2, chain), nested(4, &[rule])].concat())
    }
}

/// Loopback passes. What no rule matches passes if the fence is `open`, and is rejected at once otherwise.
pub fn load(
    rules: &[FenceRule],
    open: bool,
    proxy_port: Option<u64>,
    dns_questions: Option<Vec<Blob>>,
) -> io::Result<()> {
    // Creating, deleting and creating again replaces an earlier fence in one transaction, and works without one.
    let mut requests = vec![
        Request::create(NEW_TABLE, attribute(1, NAME)),
        Request { kind: DELETE_TABLE, flags: 0, body: attribute(1, NAME) },
        Request::create(NEW_TABLE, attribute(1, NAME)),
    ];
    requests.extend(filter_chains(rules, open, dns_questions.is_some()));
    if let Some((gateway, port)) = rules.first().zip(proxy_port) {
        const BEFORE_FILTERS: i32 = -100;
        requests.extend(output_chain(b"proxy\0", b"nat\0", BEFORE_FILTERS, true, vec![redirect(port, gateway)]));
    }
    // These come last, because they may spill into further batches, and the fence is tight without them.
    for question in dns_questions.unwrap_or_default() {
        requests.extend(question_rules(&question.0).map(|rule| Request::append_rule(QUESTIONS, rule)));
    }
    commit_in_batches(&requests)
        .map_err(|error| io::Error::other(format!("the kernel refused the nftables rules: {error}")))
}

/// Keeps a namespace alive, and closes it until a runner fences it, because a person may start its services too.
pub fn hold() -> ! {
    let mut requests =
        vec![Request { kind: NEW_TABLE, flags: CREATE_AND_APPEND | EXCLUSIVE, body: attribute(1, NAME) }];
    requests.extend(filter_chains(&[], false, true));
    // Either the runner's fence came first, or the kernel will refuse that one too, and the runner will say so.
    let _ = commit(&requests);
    loop {
        std::thread::park();
    }
}

/// With `guards_resolver`, the engine's resolver gets only what the chain `QUESTIONS` accepts.
fn filter_chains(rules: &[FenceRule], open: bool, guards_resolver: bool) -> Vec<Request> {
    const LOOPBACK_INDEX: u32 = 1;
    let mut chain = if guards_resolver { resolver_rules() } else { Vec::new() };
    chain.push([meta_is(META_OUTPUT_INTERFACE, &LOOPBACK_INDEX.to_ne_bytes()), accept()].concat());
    for rule in rules {
        let matched = destination(rule);
        chain.extend(if rule.accept { vec![[matched, accept()].concat()] } else { reject(&matched) });
    }
    if !open {
        chain.extend(reject(&[]));
    }
    let mut requests = vec![Request::create(NEW_CHAIN, [attribute(1, NAME), attribute(3, QUESTIONS)].concat())];
    requests.extend(output_chain(NAME, b"filter\0", 0, open, chain));
    requests
}

/// They hold for every port, because the engine redirects 53 to another, which can be asked directly.
fn resolver_rules() -> Vec<Vec<u8>> {
    const QUESTION_COUNT_OFFSET: u32 = 12;
    let to_resolver = [meta_is(META_FAMILY, &[IPV4]), payload(1, 16, 4), compare(EQUAL, &RESOLVER.octets())].concat();
    let has_one_question = [payload(2, QUESTION_COUNT_OFFSET, 2), compare(EQUAL, &[0, 1])].concat();
    let is_udp = meta_is(META_TRANSPORT, &[UDP]);
    let mut rules = vec![[to_resolver.clone(), is_udp, has_one_question, jump(QUESTIONS)].concat()];
    rules.extend(reject(&to_resolver));
    rules
}

/// Accepts a query that has this question, and after it at most an EDNS record, bare or with a cookie. With more room,
/// `UDP_SEGMENT` would let another query ride behind it, because the kernel splits such a packet only after the fence.
fn question_rules(question: &[u8]) -> [Vec<u8>; 2] {
    const EDNS_BYTES: u32 = 11;
    const COOKIE_BYTES: u32 = 12;
    const COOKIE_START: [u8; 4] = [0, 10, 0, 8];
    let udp_length =
        |operator, bytes: u32| [payload(2, 4, 2), compare(operator, &(bytes as u16).to_be_bytes())].concat();
    let edns_end = QUESTION_OFFSET + question.len() as u32 + EDNS_BYTES;
    let has_cookie = [payload(2, edns_end, 4), compare(EQUAL, &COOKIE_START)].concat();
    [
        [udp_length(AT_MOST, edns_end), asks(question), accept()].concat(),
        [udp_length(EQUAL, edns_end + COOKIE_BYTES), has_cookie, asks(question), accept()].concat(),
    ]
}

/// In either letter case.
fn asks(question: &[u8]) -> Vec<u8> {
    const CASE_BIT: u8 = 0x20;
    let significant_bits = |byte: &u8| if byte.is_ascii_alphabetic() { !CASE_BIT } else { u8::MAX };
    let mut matched = Vec::new();
    for (offset, piece) in (QUESTION_OFFSET..).step_by(REGISTER_BYTES).zip(question.chunks(REGISTER_BYTES)) {
        matched.extend(payload(2, offset, piece.len() as u32));
        matched.extend(mask(&Vec::from_iter(piece.iter().map(significant_bits))));
        matched.extend(compare(EQUAL, &piece.to_ascii_uppercase()));
    }
    matched
}

/// The requests that make a chain on the way out.
fn output_chain(name: &[u8], kind: &[u8], priority: i32, accepts: bool, rules: Vec<Vec<u8>>) -> Vec<Request> {
    const OUTPUT: u32 = 3;
    let hook = nested(4, &[number(1, OUTPUT), number(2, priority.cast_unsigned())]);
    let chain = [attribute(1, NAME), attribute(3, name), hook, number(5, u32::from(accepts)), attribute(7, kind)];
    let mut requests = vec![Request::create(NEW_CHAIN, chain.concat())];
    requests.extend(rules.into_iter().map(|rule| Request::append_rule(name, rule)));
    requests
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

fn jump(chain: &[u8]) -> Vec<u8> {
    const JUMP: i32 = -3;
    let verdict = nested(2, &[number(1, JUMP.cast_unsigned()), attribute(2, chain)]);
    expression("immediate", &[number(1, 0), nested(2, &[verdict])])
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

/// Keeps only these bits of what was loaded.
fn mask(bits: &[u8]) -> Vec<u8> {
    let and = nested(4, &[attribute(1, bits)]);
    let xor = nested(5, &[attribute(1, &vec![0; bits.len()])]);
    expression("bitwise", &[number(1, REGISTER), number(2, REGISTER), number(3, bits.len() as u32), and, xor])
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

fn commit_in_batches(requests: &[Request]) -> io::Result<()> {
    let mut start = 0;
    let mut bytes = 0;
    for (index, request) in requests.iter().enumerate() {
        if bytes > BATCH_BYTES {
            commit(&requests[start..index])?;
            start = index;
            bytes = 0;
        }
        bytes += request.body.len();
    }
    commit(&requests[start..])
}

/// Sends the requests as one batch. The kernel's first answer is to one that failed, or else to the last.
fn commit(requests: &[Request]) -> io::Result<()> {
    const NFTABLES: u16 = 10;
    const INET: u8 = 1;
    const ACKNOWLEDGE: u16 = 0x4;
    let mut batch = message(16, 0, 0, NFTABLES, &[]);
    for (index, Request { kind, flags, body }) in requests.iter().enumerate() {
        // An answer to each of some hundred rules would overflow the socket.
        let flags = if index + 1 == requests.len() { flags | ACKNOWLEDGE } else { *flags };
        batch.extend(message(NFTABLES << 8 | kind, flags, INET, 0, body));
    }
    batch.extend(message(17, 0, 0, NFTABLES, &[]));
    let mut socket = sys::netfilter_socket()?;
    socket.write_all(&batch)?;
    let mut answer = [0; 20];
    socket.read_exact(&mut answer)?;
    match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(-code)),
    }
}
