//! Every way in which a network can be unfit, and the race to create one.

use super::*;
use crate::config::Overrides;

const ROUTES: &str = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
eth0 00000000 0100090A 0003 0 0 0 00000000 0 0 0
tun0 00000000 0100090A 0003 0 0 0 00000080 0 0 0
eth0 0000090A 00000000 0001 0 0 0 0000FFFF 0 0 0
br-0123456789ab 0000070A 00000000 0001 0 0 0 00FFFFFF 0 0 0
";

fn bridge(change: impl FnOnce(&mut Network)) -> Network {
    let mut network = Network {
        id: "0123456789abcdef".into(),
        name: "models".into(),
        driver: "bridge".into(),
        internal: true,
        subnet: "10.7.0.0/24".parse().ok(),
        gateway: "10.7.0.1".parse().ok(),
        options: Default::default(),
    };
    change(&mut network);
    network
}

fn judge(subnet: &str, gateway: &str, named: &[Network]) -> Result<ModelNetwork> {
    Wanted { name: "models", subnet: subnet.parse().ok(), gateway: gateway.parse().ok() }
        .judge(named, &routes::parse(ROUTES))
}

#[test]
fn a_fitting_network_passes_despite_its_own_and_the_default_routes() {
    for (subnet, gateway) in [("", ""), ("10.7.0.0/24", "10.7.0.1")] {
        assert_eq!(judge(subnet, gateway, &[bridge(|_| {})]).unwrap().gateway, Ipv4Addr::new(10, 7, 0, 1));
    }
}

#[test]
fn each_fault_names_the_network_and_a_fix() {
    let good = || bridge(|_| {});
    for (subnet, gateway, named, fault) in [
        ("", "", vec![], "does not exist"),
        ("", "", vec![good(), good()], "2 networks"),
        ("", "", vec![bridge(|it| it.internal = false)], "not internal"),
        ("", "", vec![bridge(|it| it.driver = "macvlan".into())], "macvlan"),
        ("", "", vec![bridge(|it| it.subnet = None)], "no IPv4"),
        ("10.6.0.0/24", "", vec![good()], "SUBNET is 10.6.0.0/24"),
        ("10.7.0.0/24", "10.7.0.9", vec![good()], "GATEWAY is 10.7.0.9"),
        ("10.9.3.0/24", "", vec![], "10.9.0.0/16 on eth0"),
        ("10.8.0.0/15", "", vec![], "10.9.0.0/16 on eth0"),
        ("10.9.3.0/24", "", vec![bridge(|it| it.subnet = "10.9.3.0/24".parse().ok())], "on eth0"),
    ] {
        let error = judge(subnet, gateway, &named).unwrap_err();
        assert!(error.message.contains(fault) && error.message.contains("models") && error.hint.is_some(), "{error}");
    }
}

#[test]
fn the_online_network_must_lead_out_and_keep_trials_apart() {
    let apart = shared::new("").options;
    assert!(judge_online(&[bridge(|it| (it.internal, it.options) = (false, apart.clone()))]).is_ok());
    assert!(judge_online(&[bridge(|it| it.options = apart.clone())]).is_err());
    assert!(judge_online(&[bridge(|it| it.internal = false)]).is_err());
}

#[tokio::test]
async fn racing_runners_end_with_one_network_on_which_they_can_listen() {
    let engine = Engine::connect().await.unwrap();
    let empty = tempfile::NamedTempFile::new().unwrap();
    let mut host = Host {
        network_name: format!("lhtb-test-{}", uuid::Uuid::new_v4().simple()),
        network_subnet: None,
        network_gateway: None,
        gateway_port: None,
        ..Overrides { env_file: Some(empty.path().into()), ..Overrides::default() }.host().unwrap()
    };
    let outcomes = futures::future::join_all((0..4).map(|_| ensure(&engine, &host))).await;
    host.network_subnet = outcomes[0].as_ref().ok().map(|network| network.subnet);
    let with_its_subnet_configured = check(&engine, &host).await;
    let made = shared::named(&engine, &host.network_name).await.unwrap();
    for network in &made {
        engine.remove_network(&network.id).await.unwrap();
    }

    assert_eq!(made.len(), 1);
    assert!(made[0].internal && shared::separates_neighbours(&made[0]));
    for outcome in outcomes.into_iter().chain([with_its_subnet_configured]) {
        assert_eq!(outcome.unwrap().id, made[0].id);
    }
}
