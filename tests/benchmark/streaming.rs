//! 24 Codex trials at once, and what the gateway adds while each of them holds a slow stream open.

use std::time::{Duration, Instant};

use reqwest::Client;
use serde_json::Value;

use crate::support::provider::{KEY, PLAIN, Provider};
use crate::support::trial::{GATE, open_gate, shell};
use crate::support::{Background, Scratch};
use crate::{Goal, Usage, median, row};

const TRIALS: usize = 24;
const PROBES: usize = 200;
/// Codex keeps the token from its tools, so it is read from Codex's own environment.
const TOKEN: &str = "cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | sed -n 's/^LHTB_WAKE_TOKEN=//p' | head -1";

pub fn measure() {
    let (memory, added) = through("bind");
    row("24 Codex trials at once: the runner's peak memory", memory, "MiB", Some(Goal::Under(60.0)));
    row("  what the gateway adds to the first byte", added, "ms", Some(Goal::Under(5.0)));
}

pub fn measure_relay() {
    row(
        "24 Codex trials through the relay: added to the first byte",
        through("relay").1,
        "ms",
        Some(Goal::Under(10.0)),
    );
}

/// The runner's peak memory in MiB, and the milliseconds that are added.
fn through(route: &str) -> (f64, f64) {
    let scratch = Scratch::new();
    let provider = Provider::start("pace_ms: 100");
    let tasks = Vec::from_iter((0..TRIALS).map(|number| format!("task{number:02}")));
    tasks.iter().for_each(|task| _ = scratch.task(task, "", GATE.replace("0.2", "2").as_str(), "true"));
    let mut runner = Background::start(
        provider.job(&scratch, &[&PLAIN[..], &["-n", "24"]].concat()).env("LHTB_GATEWAY_ROUTE", route),
    );
    let containers = Vec::from_iter(tasks.iter().map(|task| scratch.at_gate(task, &mut runner)));

    let config = shell(&containers[0], "cat /lhtb/codex-home/config.toml").stdout.parse::<toml::Table>().unwrap();
    let gateway = config["model_providers"]["lhtb"]["base_url"].as_str().unwrap();
    let tokens = Vec::from_iter(containers.iter().map(|id| shell(id, TOKEN).stdout.trim().to_owned()));
    let request = &provider.requests()[0]["body"];
    let client = Client::builder().no_proxy().build().unwrap();
    let added = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let streams = tokens.iter().map(|token| async {
            loop {
                ask(&client, gateway, token, request).await.1.bytes().await.unwrap();
            }
        });
        let probes = async {
            let mut added = Vec::new();
            for _ in 0..PROBES {
                let (direct, _) = ask(&client, &provider.url, KEY, request).await;
                let (relayed, _) = ask(&client, gateway, &tokens[0], request).await;
                added.push((relayed.as_secs_f64() - direct.as_secs_f64()) * 1000.0);
            }
            added
        };
        tokio::select! { added = probes => added, _ = futures::future::join_all(streams) => unreachable!() }
    });
    containers.iter().for_each(|container| open_gate(container));
    (Usage::of(runner).peak_mib, median(added))
}

/// The time to the first byte of the body, and the rest of the response.
async fn ask(client: &Client, base_url: &str, key: &str, body: &Value) -> (Duration, reqwest::Response) {
    let request = client.post(format!("{base_url}/responses")).bearer_auth(key).json(body);
    let start = Instant::now();
    let mut response = request.send().await.unwrap().error_for_status().unwrap();
    response.chunk().await.unwrap().unwrap();
    (start.elapsed(), response)
}
