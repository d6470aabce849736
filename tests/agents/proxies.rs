//! Every agent at a site whose Docker has proxies.

use serde_json::json;

use crate::six::{Six, assert_full_reward};
use crate::support::finish;
use crate::support::site::{ANSWER, Server};

#[test]
fn its_commands_use_dockers_proxy_and_its_requests_for_the_model_do_not() {
    let six = Six::new("");
    let proxy = Server::http_for_containers();
    let address = format!("http://me:sesame@{}", proxy.address);
    let config = json!({"proxies": {"default": {"httpProxy": address, "allProxy": address}}});
    six.scratch.write("docker/config.json", config.to_string());
    let work = "env; curl -fsS http://outside.test > got";
    six.scratch.task("task", "[agent]\ntimeout_sec = 3000", work, &format!("[ $(cat got) = {ANSWER} ]"));
    finish(six.job(&[]).env("DOCKER_CONFIG", six.scratch.path("docker"))).exits(0);
    for (arm, result) in six.results() {
        assert_full_reward(arm, &result);
    }
    assert!(!proxy.was_asked("/v1/"), "{:?}", proxy.requests());
    six.scratch.assert_job_lacks(":sesame");
}
