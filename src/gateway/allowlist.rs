//! Which addresses a host may be reached at, under an allowlist. Pure, but for asking whether an address is our own.

use std::net::{IpAddr, UdpSocket};
use std::sync::LazyLock;

use ipnet::IpNet;

use crate::task::AllowedHost;

/// Ranges that lead into a private network, to the host itself or to its cloud's metadata, also by translation.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
                  192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 168.63.129.16/32 \
                  ::/3 2001::/32 2001:db8::/32 2002::/16 4000::/2 8000::/1";
    ranges.split_whitespace().map(|range| range.parse().expect("it is a range")).collect()
});
/// A wider range, such as `0.0.0.0/0`, is a way to say "the internet", and lists no private address.
const WIDEST_PRIVATE_PREFIX: u8 = 7;

pub fn allows_name(list: &[AllowedHost], name: &str) -> bool {
    list.iter().any(|host| host.covers_name(name))
}

/// `is_named` if the address is that of an allowed name.
pub fn allows_address(list: &[AllowedHost], address: IpAddr, is_named: bool) -> bool {
    let address = address.to_canonical();
    let mut listings = list.iter().filter_map(AllowedHost::addresses).filter(|range| range.contains(&address));
    if NOT_PUBLIC.iter().any(|range| range.contains(&address)) || is_our_own(address) {
        return listings.any(|range| range.prefix_len() >= WIDEST_PRIVATE_PREFIX);
    }
    is_named || listings.next().is_some()
}

/// Binding sends nothing.
fn is_our_own(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(hosts: &str) -> Vec<AllowedHost> {
        hosts.split(' ').map(|host| AllowedHost::parse(host).unwrap()).collect()
    }

    #[test]
    fn a_name_is_allowed_exactly_and_a_wildcard_covers_only_what_lies_below_it() {
        let list = list("Example.ORG. *.files.test");
        let allowed = ["example.org", "a.files.test", "a.b.files.test"];
        let refused =
            ["a.example.org", "example.org.evil.test", "xexample.org", "files.test", ".files.test", "evilfiles.test"];
        assert!(
            allowed.iter().all(|name| allows_name(&list, name)) && !refused.iter().any(|name| allows_name(&list, name))
        );
    }

    #[test]
    fn an_address_that_is_not_public_needs_a_listing_of_its_own() {
        let private = "127.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.169.254 100.100.100.200 255.255.255.255 \
                       ::1 :: fe80::1 fd00:ec2::254 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::";
        for address in private.split_whitespace().map(|address| address.parse::<IpAddr>().unwrap()) {
            assert!(!allows_address(&list("a.test 0.0.0.0/0 ::/0"), address, true), "{address}");
            assert!(allows_address(&list(&address.to_canonical().to_string()), address, false), "{address}");
        }
        assert!(allows_address(&list("10.0.0.0/8"), [10, 1, 2, 3].into(), false));
    }

    #[test]
    fn a_public_address_needs_an_allowed_name_or_a_listing() {
        for address in ["93.184.216.34", "2606:2800::1"].map(|address| address.parse().unwrap()) {
            assert!(allows_address(&list("a.test"), address, true) && !allows_address(&list("a.test"), address, false));
            assert!(allows_address(&list("93.184.0.0/16 2606::/16"), address, false));
        }
    }
}
