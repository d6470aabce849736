//! The DNS questions that the engine's resolver answers by itself, and so never forwards.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

const TYPE_A: u16 = 1;
const TYPE_PTR: u16 = 12;
const TYPE_AAAA: u16 = 28;
const CLASS_INTERNET: u16 = 1;

const MAX_LABEL_BYTES: usize = 63;
/// A rule of nftables sees only 255 bytes into a packet, and the fence also looks at what follows the name.
const MAX_NAME_BYTES: usize = 210;

/// The names and addresses of the containers on a container's networks.
#[derive(Clone, Debug, Default)]
pub struct LocalNames {
    pub names: BTreeSet<String>,
    pub addresses: BTreeSet<Ipv4Addr>,
}

impl LocalNames {
    /// Each as it stands in a query. The resolver forwards other types, such as TXT, even for a name that it knows.
    pub fn questions(&self) -> Vec<Vec<u8>> {
        let forward = self.names.iter().flat_map(|name| [question(name, TYPE_A), question(name, TYPE_AAAA)]);
        let reverse = self.addresses.iter().map(|address| {
            let [a, b, c, d] = address.octets();
            question(&format!("{d}.{c}.{b}.{a}.in-addr.arpa"), TYPE_PTR)
        });
        forward.chain(reverse).flatten().collect()
    }
}

/// `None` for what cannot be a name in DNS.
fn question(name: &str, record_type: u16) -> Option<Vec<u8>> {
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    let mut bytes = Vec::new();
    for label in name.trim_end_matches('.').split('.') {
        if !(1..=MAX_LABEL_BYTES).contains(&label.len()) {
            return None;
        }
        bytes.push(label.len() as u8);
        bytes.extend(label.bytes());
    }
    bytes.push(0);
    bytes.extend(record_type.to_be_bytes());
    bytes.extend(CLASS_INTERNET.to_be_bytes());
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_two_questions_an_address_one_and_what_is_no_name_none() {
        let names = ["db.test.", "", "a..b", &"x".repeat(64), &"x.".repeat(120)].map(str::to_owned);
        let local = LocalNames { names: names.into(), addresses: [Ipv4Addr::new(10, 0, 0, 12)].into() };
        let expected: [&[u8]; 3] = [
            b"\x02db\x04test\0\0\x01\0\x01",
            b"\x02db\x04test\0\0\x1c\0\x01",
            b"\x0212\x010\x010\x0210\x07in-addr\x04arpa\0\0\x0c\0\x01",
        ];
        assert_eq!(local.questions(), expected);
    }
}
