//! A cost is what was billed: by the provider's figure, the job's price or the built-in one, and it can be corrected.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::job_folder::{JobFolder, time, trial};
use crate::support::{Scratch, finish};

/// What the provider answers for each model, at which path.
fn answer(model: &str) -> (&'static str, Value) {
    let chat = |usage: Value| {
        let choices = json!([{"message": {"content": "Done."}, "finish_reason": "stop"}]);
        ("/chat/completions", json!({"choices": choices, "usage": usage, "service_tier": "default"}))
    };
    match model {
        "gpt-5.6-sol" => {
            let usage = json!({"input_tokens": 400_000, "output_tokens": 1000});
            let limit = json!({"reason": "max_output_tokens"});
            ("/responses", json!({"status": "incomplete", "incomplete_details": limit, "usage": usage}))
        }
        "claude-opus-5" => {
            let usage = json!({
                "input_tokens": 1000, "cache_creation_input_tokens": 100_000, "output_tokens": 1000,
                "cache_creation": {"ephemeral_1h_input_tokens": 100_000},
                "output_tokens_details": {"thinking_tokens": 600},
            });
            ("/messages", json!({"content": [], "stop_reason": "end_turn", "usage": usage}))
        }
        "grok-4.5" => chat(json!({"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 10_100})),
        "routed" => chat(json!({"prompt_tokens": 1000, "completion_tokens": 100, "cost": 0.5})),
        _ => chat(json!({"prompt_tokens": 300_000, "completion_tokens": 100_000})),
    }
}

fn respond(mut client: TcpStream) {
    let mut reader = BufReader::new(&client);
    let head = Vec::from_iter((&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let request: Value = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
    let (status, body) = match request["model"].as_str() {
        Some(model) => (200, answer(model).1.to_string()),
        None => (400, String::new()),
    };
    let _ = write!(client, "HTTP/1.1 {status} \r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len());
}

/// Gives `command` a provider, which lasts as long as the tests do.
fn served(mut command: Command) -> Command {
    static URL: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        std::thread::spawn(move || listener.incoming().flatten().for_each(respond));
        url
    });
    command.env("OPENAI_BASE_URL", &*URL).env("OPENAI_API_KEY", "sk-test-4f1c9a7be02d4c55a1d3");
    command
}

/// A task, and `job.json` with an arm for each model that asks so many times, or until it is refused.
fn study(models: &[&str], requests: usize, prices: Value) -> Scratch {
    let scratch = Scratch::new();
    let arm = |model: &&str| {
        let ask = format!(
            r#"curl -sS --fail -H "Authorization: Bearer $OPENAI_API_KEY" "$OPENAI_BASE_URL{}" -d '{}'"#,
            answer(model).0,
            json!({"model": model, "messages": [], "input": []})
        );
        let command = json!(["bash", "-c", vec![ask; requests].join(" && ")]);
        json!({"name": "command", "model_name": format!("openai/{model}"), "kwargs": {"arm": model, "command": command}})
    };
    let job = json!({"agents": Vec::from_iter(models.iter().map(arm)), "lhtb_docker": {"prices": prices}});
    scratch.task("task", "agent.timeout_sec = 300", "true", "true").write("job.json", job.to_string());
    scratch
}

/// Each arm's dollars, to the hundredth of a cent, and their sources.
fn costs(scratch: &Scratch, job: &str) -> Value {
    let report = scratch.run(&["report", job, "--json"]).exits(0).json();
    let cost = |arm: &Value| {
        let usd = arm["score"]["cost_usd"].as_f64().map(|usd| (usd * 1e4).round() / 1e4);
        (arm["name"].as_str().unwrap().to_owned(), json!([usd, arm["score"]["cost_sources"]]))
    };
    report["arms"].as_array().unwrap().iter().map(cost).collect()
}

fn flat(usd: f64) -> Value {
    json!({"input": usd, "cached_input": usd, "output": usd})
}

#[test]
fn each_request_is_priced_by_its_best_source_and_a_price_can_be_corrected_afterwards() {
    let models = ["gpt-5.6-sol", "claude-opus-5", "grok-4.5", "routed", "typed", "unknown"];
    let scratch = study(&models, 2, json!({"routed": flat(9.0), "openai/typed": flat(1.0)}));
    let run = finish(&mut served(scratch.job(&["-c", "job.json", "-n", "3", "--checkpoints", "final"]))).exits(0);
    run.says("Cost of routed: $1.00, from the provider's own figures").says("800.0k tokens have no price");
    let mut wanted = json!({
        "gpt-5.6-sol": [8.09, ["table"]], "claude-opus-5": [2.06, ["table"]], "grok-4.5": [0.1132, ["table"]],
        "routed": [1.0, ["provider"]], "typed": [0.8, ["job"]], "unknown": [null, []],
    });
    assert_eq!(costs(&scratch, "jobs/job"), wanted);
    let total = || scratch.json("jobs/job/result.json")["stats"]["cost_usd"].as_f64().unwrap();
    assert!((total() - 12.0632).abs() < 1e-9, "{}", total());
    let arms = scratch.run(&["report", "jobs/job", "--json"]).json()["arms"].take();
    assert_eq!([&arms[0]["trials"][0]["wakes"], &arms[1]["score"]["usage"]["reasoning_tokens"]], [1, 1200]);
    assert_eq!(arms[0]["trials"][0]["exception"], Value::Null);
    for command in ["report", "compare"] {
        for form in [&[][..], &["--html"], &["--markdown"], &["--latex"], &["--svg"]] {
            let output = scratch.run(&[&[command, "jobs/job"], form].concat()).exits(0);
            output.says("the price of xai/grok-4.5 in LiteLLM").says("have no price");
        }
    }
    scratch.run(&["report", "jobs/job", "--csv"]).says(",cost_sources,tests_sec\n").says(",provider,");
    scratch.run(&["status", "jobs/job"]).says("Cost: from the provider's own figures");
    let typed = arms[4]["trials"][0]["trial"].as_str().unwrap();
    scratch.run(&["show", "jobs/job", typed]).says("800.0k tokens and $0.80; from the job's prices");

    // Each request is above the first threshold, and only their sum is above the second.
    let mut tiered = flat(1.0);
    tiered["tiers"] = json!([flat(2.0), flat(50.0)]);
    tiered["tiers"][0]["above_input_tokens"] = json!(200_000);
    tiered["tiers"][1]["above_input_tokens"] = json!(300_000);
    scratch
        .write("prices.json", json!({"lhtb_docker": {"prices": {"typed": tiered, "unknown": flat(5.0)}}}).to_string());
    let amend = |job: &str| finish(&mut served(scratch.command(&["amend", job, "-c", "prices.json", "-y"]))).exits(0);
    let regrade = ["regrade", "jobs/job", "--job-name", "again", "--trial", typed, "-y"];
    finish(&mut served(scratch.command(&regrade))).exits(0);
    amend("jobs/job").says("set the price of openai/typed").says("For its costs");
    amend("jobs/job").says("nothing to amend");
    wanted["typed"] = json!([1.6, ["job"]]);
    wanted["unknown"] = json!([4.0, ["job"]]);
    assert_eq!(costs(&scratch, "jobs/job"), wanted);
    assert!((total() - 16.8632).abs() < 1e-9, "{}", total());
    scratch.run(&["report", "jobs/job"]).says("Repriced");
    assert_eq!(costs(&scratch, "jobs/again")["typed"], json!([0.8, ["job"]]));
    amend("jobs/again");
    assert_eq!(costs(&scratch, "jobs/again")["typed"], wanted["typed"]);

    // The attempt that is put aside counts at the new price too.
    finish(&mut served(scratch.command(&["amend", "jobs/job", "--rerun", typed, "-y"]))).exits(0);
    finish(&mut served(scratch.command(&["resume", "jobs/job"]))).exits(0);
    assert_eq!(costs(&scratch, "jobs/job")["typed"], json!([3.2, ["job"]]));
    let booked = scratch.json(format!("jobs/job/{typed}/result.json"))["agent_result"]["cost_usd"].as_f64().unwrap();
    assert!((booked - 3.2).abs() < 1e-9, "{booked}");
}

#[test]
fn a_cap_in_dollars_holds_with_no_price_typed_and_is_refused_where_none_is_known() {
    let scratch = study(&["gpt-5.6-sol"], 9, json!({}));
    finish(&mut served(scratch.job(&["-c", "job.json", "--max-trial-usd", "10"]))).exits(0);
    assert_eq!(costs(&scratch, "jobs/job")["gpt-5.6-sol"], json!([12.135, ["table"]]));
    assert_eq!(scratch.result("task")["lhtb_docker"]["steps"][0]["agent_end"]["cause"], "cap_reached");

    let dry_run = |model: &str| {
        scratch.run(&["run", "-p", "tasks", "-a", "codex", "-m", model, "--max-job-usd", "5", "--dry-run"])
    };
    dry_run("openai/unknown").exits(2).says("needs the price of openai/unknown").says("lhtb_docker.prices");
    dry_run("hosted_vllm/gpt-5.6-sol").exits(2);
    dry_run("openrouter/any/model").exits(0).says("from the provider's own figures");
    dry_run("azure/gpt-5.6-sol").exits(0).says("from the price of azure/gpt-5.6-sol in LiteLLM");
}

#[test]
fn a_price_is_checked_and_a_flat_one_for_a_model_with_tiers_gets_a_note() {
    let scratch = Scratch::new();
    scratch.task("task", "", "true", "true");
    let dry_run = |more: &str| {
        let price = format!("{{input: 5, cached_input: 1, output: 30, {more}}}");
        scratch.write("job.yaml", format!("lhtb_docker: {{prices: {{gpt-5.6-sol: {price}}}}}"));
        scratch.run(&["run", "-p", "tasks", "-c", "job.yaml", "-a", "codex", "-m", "openai/gpt-5.6-sol", "--dry-run"])
    };
    let rates = "input: 10, cached_input: 1, output: 45";
    dry_run("").exits(0).says("costs more with a long context");
    let tiered = dry_run(&format!("tiers: [{{above_input_tokens: 272000, {rates}}}], multipliers: {{fast: 2}}"));
    assert!(!tiered.exits(0).stderr.contains("long context"));
    dry_run(&format!("tiers: [{{{rates}}}]")).exits(2).says("job.yaml").says("has no condition");
    dry_run("tiers: [{service_tier: flex, input: 1}]").exits(2).says("cached_input");
    dry_run("long_cache_write: -1").exits(2).says("long_cache_write");
}

#[test]
fn a_job_that_kept_only_totals_keeps_its_cost_until_its_price_changes() {
    let scratch = Scratch::new();
    let mut job = JobFolder::new(scratch.path("job"), &["codex"]);
    let mut result = trial(&[1.0]);
    let usage = json!({"input_tokens": 3_000_000, "cache_write_tokens": 2_000_000});
    result["lhtb_docker"]["spend"] = json!({"usage": usage, "cost_usd": 3.0});
    let folder = job.finished("codex", "task", &result);
    for (usd, wanted) in [(1.0, 3.0), (2.0, 7.0)] {
        job.edit_plan(|plan| plan["experiment"]["prices"] = json!({"model": flat(usd)}));
        assert_eq!(costs(&scratch, "job")["codex"], json!([wanted, ["job"]]));
    }

    // It had no price, and the built-in one has tiers that a total cannot show.
    result["lhtb_docker"]["spend"]["cost_usd"] = Value::Null;
    scratch.write(folder.join("result.json"), result.to_string());
    job.edit_plan(|plan| plan["experiment"]["arms"][0]["model_name"] = json!("openai/gpt-5.6-sol"));
    scratch.run(&["report", "job"]).says("at least $17.50").says("only totals were recorded");

    // A line that a crash cut short leaves its tokens to the total.
    let line = json!({"at": time(0.0), "usage": {"input_tokens": 1_000_000}});
    scratch.write(folder.join("requests.jsonl"), format!("{line}\n{{\"at\":"));
    assert_eq!(costs(&scratch, "job")["codex"], json!([22.5, ["table"]]));
}
