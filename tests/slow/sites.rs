//! What a site puts between a user and the world: proxies, its own certificates, and mirrors. Needs `openssl`.

use std::process::Command;
use std::sync::Once;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::engine::socket;
use crate::support::images::{Images, ensure_base, task_with};
use crate::support::provider::Provider;
use crate::support::site::{ANSWER, Server, make_certificate};
use crate::support::trial::ASK;
use crate::support::{BASE_IMAGE, Background, Scratch, finish, unique};

const PASSWORD: &str = "sesame";
/// Of the address that only the proxy serves.
const FETCH: &str = "curl -fsS --max-time 5 http://outside.test";

fn proxy_for_docker(scratch: &Scratch) -> Server {
    let proxy = Server::http_for_containers();
    let address = format!("http://me:{PASSWORD}@{}", proxy.address);
    let proxies = json!({"httpProxy": address, "httpsProxy": address, "allProxy": address, "noProxy": ".lab.test"});
    scratch.write("docker/config.json", json!({"proxies": {"default": proxies}}).to_string());
    proxy
}

#[test]
fn dockers_proxies_serve_builds_and_whatever_is_online_and_nothing_else() {
    ensure_base();
    let scratch = Scratch::new();
    let proxy = proxy_for_docker(&scratch);
    let served = |path: &str| format!("[ $({FETCH}/{path}) = {ANSWER} ]");
    let shut_out = format!("! {FETCH}/closed --proxy {} --max-time 2", proxy.address);

    let show = format!("env; {FETCH}/agent --verbose; env > /logs/artifacts/env");
    task_with(
        &scratch,
        "built",
        "",
        &format!("{} && [ $(cat /built) = {ANSWER} ] && env > /logs/verifier/env", served("tests")),
    );
    let dockerfile = format!("FROM {BASE_IMAGE}\nRUN env; {FETCH}/{} > /built", unique("build"));
    scratch.write("tasks/built/environment/Dockerfile", dockerfile);
    scratch.write("tasks/built/solution/solve.sh", format!("#!/bin/bash\n{show}"));

    // Status 7 is a refused connection. The proxy would have answered.
    let direct = "for host in localhost db database main $(getent hosts db main | cut -d' ' -f1); do curl $host:9; [ $? = 7 ] || exit; done";
    scratch.task("services", "", &format!("{direct}; touch done"), "[ -e done ]");
    let probe = format!("{FETCH}/sidecar && ! curl main:9");
    let check = json!({"test": ["CMD", "bash", "-c", probe], "interval": "300ms", "retries": 100});
    let db = json!({"image": BASE_IMAGE, "command": "sleep infinity", "init": true, "container_name": "database", "healthcheck": check});
    scratch.write("tasks/services/environment/docker-compose.yaml", json!({"services": {"db": db}}).to_string());

    let offline = "network_mode = 'no-network'";
    scratch.task(
        "offline",
        &format!("[environment]\n{offline}"),
        "true",
        &format!("{shut_out} && ! env | grep -i _proxy"),
    );
    let allowlist = "[environment]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['allowed.test']";
    scratch.task("allowlist", allowlist, "true", &format!("{shut_out} && ! {FETCH}/closed && ! env | grep me:"));
    let work = format!("{shut_out} && ! {FETCH}/closed --max-time 2 && touch done");
    scratch.task("mixed", &format!("[agent]\n{offline}"), &work, &format!("[ -e done ] && {}", served("late")));

    finish(scratch.job(&["-n", "5"]).env("DOCKER_CONFIG", scratch.path("docker"))).exits(0);
    let images = Images::default();
    images.adopt(scratch.json("jobs/job/plan.json")["images"]["built"]["main"]["reference"].as_str().unwrap());
    for task in ["built", "services", "offline", "allowlist", "mixed"] {
        scratch.assert_reward(task, 1.0);
    }
    let login = BASE64_STANDARD.encode(format!("me:{PASSWORD}"));
    assert!(proxy.requests().iter().all(|it| it.starts_with("GET http://outside.test/") && it.contains(&login)));
    assert!(proxy.was_asked("/agent") && !proxy.was_asked("/closed"));
    scratch.assert_job_lacks(&format!(":{PASSWORD}"));
    scratch.assert_job_lacks(&login);

    let ours = scratch.read(scratch.trial("built").join("verifier/env"));
    let mut plain = Command::new("docker");
    plain.args(["run", "--rm", "--network", "none", BASE_IMAGE, "env"]).env("DOCKER_CONFIG", scratch.path("docker"));
    let names = |env: &str| {
        let names = env.lines().filter_map(|line| Some(line.split_once('=')?.0.to_owned()));
        std::collections::BTreeSet::from_iter(names.filter(|name| name.to_lowercase().ends_with("_proxy")))
    };
    assert_eq!(names(&ours), names(&finish(&mut plain).exits(0).stdout));
    assert!(ours.contains("no_proxy=.lab.test,"), "{ours}");
    let without_proxies = scratch.run(&["images", "list", "--json", "-p", "tasks", "-i", "built"]).exits(0).json();
    assert_eq!(without_proxies["images"][0]["status"], "present");
}

#[test]
fn dockers_proxies_do_not_come_between_an_agent_and_the_gateway() {
    let scratch = Scratch::new();
    let proxy = proxy_for_docker(&scratch);
    let provider = Provider::start("");
    scratch.task("task", "", "", "[ -e done ]");
    let command = format!("command={}", json!(["bash", "-c", format!("{ASK} && {FETCH} && touch done")]));
    let job = scratch.job(&["-a", "command", "-m", "test-model", "--ak", &command, "--ae", "no_proxy=own.test"]);
    finish(provider.serve(job).env("DOCKER_CONFIG", scratch.path("docker"))).exits(0);
    scratch.assert_reward("task", 1.0);
    assert_eq!(proxy.requests().len(), 1, "{:?}", proxy.requests());
}

/// With none of the caller's settings for downloads.
fn at_a_site(scratch: &Scratch, args: &[&str]) -> Command {
    let mut command = scratch.command(args);
    for (name, _) in std::env::vars() {
        let is_of_tools = ["CONDA", "MAMBA", "PIP_"].iter().any(|start| name.starts_with(start));
        if is_of_tools || name.to_uppercase().ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
}

/// No engine has this package, so Python is fetched, and then its pip is run.
fn prepare_a_package(scratch: &Scratch) -> Command {
    scratch.task("task", "", "", "true");
    at_a_site(scratch, &["prepare", "-p", "tasks", "-a", "terminus-2", "-m", "openai/test-model", "--with", "absent"])
}

/// In a home of its own, with an empty cache.
fn download_at_home(scratch: &Scratch) -> Command {
    let mut command = prepare_a_package(scratch);
    // The locks on what all tests share in the engine are in the usual cache.
    static SHARED: Once = Once::new();
    let shared = ["prepare", "-p", "tasks", "-a", "command", "-m", "test-model", "--ak", r#"command=["true"]"#];
    SHARED.call_once(|| drop(scratch.run(&shared).exits(0)));
    command.env("XDG_CACHE_HOME", scratch.path("cache")).env("HOME", scratch.path("home"));
    command.env("DOCKER_HOST", format!("unix://{}", socket()));
    command
}

#[test]
fn a_self_signed_certificate_is_trusted_only_if_it_is_in_the_file_and_names_the_host() {
    let certificates = Scratch::new();
    let named = "-subj /CN=site -addext subjectAltName=DNS:localhost";
    for (name, flags) in [
        ("named", named),
        ("twin", named),
        ("common-name", "-subj /O=lab/CN=LocalHost"),
        ("other-host", "-subj /CN=localhost -addext subjectAltName=DNS:other.test"),
        ("other-common-name", "-subj /O=localhost/CN=other.test"),
        ("authority", "-subj /CN=authority"),
        ("signed", &format!("{named} -CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE")),
        ("signed-authority", &format!("{named} -CA authority.pem -CAkey authority.key")),
    ] {
        make_certificate(&certificates, name, flags);
    }
    let listed = ["named", "common-name", "other-host", "other-common-name", "authority"];
    let bundle = String::from_iter(listed.map(|name| certificates.read(format!("{name}.pem"))));
    certificates.write("bundle", format!("\u{feff}{}", bundle.replace('\n', "\r\n")));
    let cases = [
        ("named", "not the pinned"),
        ("common-name", "not the pinned"),
        ("signed", "not the pinned"),
        ("twin", "is not in SSL_CERT_FILE"),
        ("signed-authority", "is not in SSL_CERT_FILE"),
        ("other-host", "not valid for name"),
        ("other-common-name", "not valid for name"),
    ];
    let runs = cases.map(|(name, outcome)| {
        let scratch = Scratch::new();
        let mirror = Server::https(&certificates, name, 200);
        let mut command = download_at_home(&scratch);
        command.env("CONDA_CHANNEL_ALIAS", format!("https://localhost:{}", mirror.port));
        (Background::start(command.env("SSL_CERT_FILE", certificates.path("bundle"))), mirror, outcome, scratch)
    });
    for (run, mirror, outcome, _scratch) in runs {
        run.wait().exits(1).says(outcome);
        assert_eq!(mirror.was_asked("GET /conda-forge/"), outcome == "not the pinned");
    }
}

#[test]
fn the_provider_and_a_mirror_are_reached_through_socks() {
    let scratch = Scratch::new();
    make_certificate(&scratch, "site", "-subj /CN=site.test");
    let site = Server::https(&scratch, "site", 401);
    let socks = Server::socks(&site);
    let download = download_at_home(&scratch);
    let check = at_a_site(&scratch, &["preflight", "-p", "tasks", "-a", "codex", "-m", "openai/test-model"]);
    for (mut command, variable, outcome) in [(download, "ALL_PROXY", "401"), (check, "https_proxy", "refuses the key")]
    {
        command.env(variable, format!("socks5h://{}", socks.address)).env("SSL_CERT_FILE", scratch.path("site.pem"));
        command.env("OPENAI_BASE_URL", "https://site.test/v1").env("OPENAI_API_KEY", "sk-wrong");
        finish(command.env("CONDA_CHANNEL_ALIAS", "https://site.test")).exits(1).says(outcome);
    }
    assert!(site.was_asked("GET /conda-forge/") && site.was_asked("POST /v1/responses"));
    assert!(socks.requests().iter().all(|name| name == "site.test"));
}

#[test]
fn condarc_gives_the_mirror_its_proxy_and_its_certificate() {
    let scratch = Scratch::new();
    make_certificate(&scratch, "site", "-subj /CN=site.test");
    let site = Server::https(&scratch, "site", 200);
    let socks = Server::socks(&site);
    scratch
        .write("home/.conda/condarc.d/proxy.yml", format!("proxy_servers: {{https: 'socks5h://{}'}}", socks.address));
    let mirror = "custom_channels:\r\n  conda-forge: https://site.test/cloud\r\n";
    for (verify, outcome) in
        [("~/../site.pem", "not the pinned"), ("False", "not the pinned"), ("true", "SSL_CERT_FILE")]
    {
        scratch.write("home/.condarc", format!("\u{feff}{mirror}ssl_verify: {verify}\r\n"));
        finish(&mut download_at_home(&scratch)).exits(1).says("from site.test").says(outcome);
    }
    assert!(site.requests().iter().all(|request| request.starts_with("GET /cloud/conda-forge/")));

    let named = Server::http("127.0.0.1", 200);
    finish(download_at_home(&scratch).env("CONDA_CHANNEL_ALIAS", format!("http://{}", named.address))).exits(1);
    assert!(named.was_asked("GET /conda-forge/"));
    scratch.write("home/.condarc", "channels: [");
    finish(&mut download_at_home(&scratch)).exits(2).says("home/.condarc");
}

#[test]
fn pip_takes_the_users_index_and_proxy_and_none_of_the_settings_that_would_stop_it() {
    let scratch = Scratch::new();
    make_certificate(&scratch, "site", "-subj /CN=site.test -addext subjectAltName=DNS:site.test");
    let index = Server::https(&scratch, "site", 404);
    let socks = Server::socks(&index);
    let settings = format!(
        "[global]\nrequire-virtualenv = true\nquiet = 1\nproxy = socks5h://{}\nconstraint = /absent\n\
         [install]\nuser = true\nprefix = /absent\nindex-url = https://site.test/simple\n",
        socks.address
    );
    scratch.write("pip.conf", settings);
    let mut command = prepare_a_package(&scratch);
    // Python itself comes from wherever the caller gets it.
    command.envs(
        std::env::vars().filter(|(name, _)| name.starts_with("CONDA") || name.to_uppercase().ends_with("_PROXY")),
    );
    command.env("PIP_CONFIG_FILE", scratch.path("pip.conf")).env("PIP_CERT", scratch.path("site.pem"));
    finish(command.env("PIP_REQUIRE_VIRTUALENV", "1").env("PIP_REQUIREMENT", "/absent"))
        .exits(1)
        .says("No matching distribution");
    assert!(index.was_asked("GET /simple/") && socks.was_asked("site.test"));
}
