//! The least that a trial asks of the engine: create, start, two uploads, two execs, one download, a forced remove.

use std::path::Path;

use futures::StreamExt;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::BASE_IMAGE;
use crate::support::engine::{Owned, socket};
use crate::throughput::TRIALS;
use crate::{median, timed};

/// For all trials, four at once on one shared network.
pub fn seconds(task: &Path) -> f64 {
    let network = Owned::network(&[]);
    let client = Client::builder().unix_socket(socket()).build().unwrap();
    let trials = futures::stream::iter(0..TRIALS).for_each_concurrent(4, |_| trial(&client, &network.id, task));
    timed(|| tokio::runtime::Runtime::new().unwrap().block_on(trials)).0
}

async fn trial(client: &Client, network: &str, task: &Path) {
    let call = |method, path: String| client.request(method, format!("http://engine{path}"));
    let config = json!({"Image": BASE_IMAGE, "Cmd": ["sleep", "600"], "HostConfig": {"NetworkMode": network}});
    let container = format!("/containers/{}", id(call(Method::POST, "/containers/create".into()).json(&config)).await);
    send(call(Method::POST, format!("{container}/start"))).await;
    for (folder, script) in [("solution", "/solution/solve.sh"), ("tests", "mkdir -p /logs/verifier; /tests/test.sh")] {
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_dir_all(folder, task.join(folder)).unwrap();
        send(call(Method::PUT, format!("{container}/archive?path=/")).body(archive.into_inner().unwrap())).await;
        exec(client, &container, script).await;
    }
    let reward = send(call(Method::GET, format!("{container}/archive?path=/logs/verifier/reward.txt"))).await;
    send(call(Method::DELETE, format!("{container}?force=true"))).await;
    assert!(reward[512..].starts_with(b"1\n"));
}

/// The median time of one exec in a running container.
pub fn exec_seconds(container: &str) -> f64 {
    let client = Client::builder().unix_socket(socket()).build().unwrap();
    let path = format!("/containers/{container}");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    median((0..200).map(|_| timed(|| runtime.block_on(exec(&client, &path, "true"))).0))
}

/// `container` is its path in the engine's API.
async fn exec(client: &Client, container: &str, script: &str) {
    let exec = json!({"Cmd": ["bash", "-c", script], "AttachStdout": true, "AttachStderr": true});
    let exec = id(client.post(format!("http://engine{container}/exec")).json(&exec)).await;
    send(client.post(format!("http://engine/exec/{exec}/start")).json(&json!({}))).await;
}

async fn send(request: RequestBuilder) -> Vec<u8> {
    request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap().into()
}

async fn id(request: RequestBuilder) -> String {
    serde_json::from_slice::<Value>(&send(request).await).unwrap()["Id"].as_str().unwrap().to_owned()
}
