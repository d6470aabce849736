//! The filter alone, on whole bodies.

use std::collections::HashSet;

use hyper::HeaderMap;

use super::*;
use crate::gateway::filter::Filter;

const REMOTE: &str = "https://site.test/answer";

/// Whether a request with these fields passes in an online task, and in an offline one.
fn passes(fields: &Value) -> [bool; 2] {
    let mut body = json!({"model": "m"});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let own_answers = HashSet::from(["own".to_owned()]);
    [false, true].map(|is_offline| {
        let policy = Policy { is_offline, ..Policy::default() };
        Filter { model: "m[1m]", own_answers: &own_answers, policy: &policy }.check(body.to_string().as_bytes()).is_ok()
    })
}

/// Puts `piece` somewhere in a conversation, inside blocks of any format.
fn bury(piece: Value, random: &mut fastrand::Rng) -> Value {
    let mut value = piece;
    for _ in 0..random.usize(..5) {
        value = match random.u8(..6) {
            0 => json!({"role": "user", "content": [{"type": "text", "text": REMOTE}, value]}),
            1 => json!({"type": "tool_result", "content": value}),
            2 => json!({"type": "function_call_output", "output": [value]}),
            3 => json!({"type": "compaction", "tool_changes": [value]}),
            4 => json!({"type": "document", "source": {"type": "content", "content": [value]}}),
            _ => json!({"role": "assistant", "not_yet_invented": value}),
        };
    }
    json!({random.choice(["messages", "input", "system", "instructions", "Messages"]).unwrap(): [value]})
}

fn declaring(tool: Value, random: &mut fastrand::Rng) -> Value {
    match random.u8(..4) {
        0 => json!({"tools": [tool]}),
        1 => json!({"extra_body": {"google": {"TOOLS": [{"type": "namespace", "tools": [tool]}]}}}),
        2 => bury(json!({"type": "additional_tools", "tools": [tool]}), random),
        _ => bury(json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}), random),
    }
}

#[test]
fn a_tool_passes_by_where_it_runs_wherever_it_is_declared() {
    let tools = [
        (json!({"type": "web_search_20250305", "name": "web_search"}), [false; 2]),
        (json!({"type": "not_yet_invented"}), [false; 2]),
        (json!({"type": ["function"], "name": "a"}), [false; 2]),
        (json!({"googleSearch": {}}), [false; 2]),
        (json!({"type": "shell", "environment": {"type": "container_auto"}}), [false; 2]),
        (json!({"type": "tool_search", "execution": "server"}), [false; 2]),
        (json!({"type": "function", "function": {"name": "a"}, "google_search": {}}), [true, false]),
        (json!({"type": "shell", "environment": {"type": "local"}}), [true; 2]),
        (json!({"type": "computer"}), [true; 2]),
        (json!({"type": "computer_toolset_20260801", "configs": {}}), [true; 2]),
        (json!({"type": "wait_20261101", "name": "wait"}), [true; 2]),
        (json!({"name": "web_search", "input_schema": {"type": "object", "url": REMOTE, "tools": [{}]}}), [true; 2]),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (tool, wanted) in tools.iter().cycle().take(1000) {
        let fields = declaring(tool.clone(), &mut random);
        assert_eq!(passes(&fields), *wanted, "{fields}");
    }
}

#[test]
fn what_the_provider_would_fetch_is_found_at_any_depth_and_text_is_only_text() {
    let pieces = [
        (json!({"type": "image", "source": {"type": "url", "url": REMOTE}}), [false; 2]),
        (json!({"type": "image_url", "image_url": {"url": "//site.test"}}), [false; 2]),
        (json!({"type": "file", "file": {"file_data": REMOTE}}), [false; 2]),
        (json!({"type": "container_upload", "file_id": "f"}), [false; 2]),
        (json!({"type": "input_audio", "input_audio": {"data": REMOTE}}), [true, false]),
        (json!({"type": "text", "text": "", "attach": format!(" {REMOTE}")}), [true, false]),
        (json!({"type": "not_yet_invented"}), [true, false]),
        (json!({"type": "input_image", "image_url": "data:image/png;base64,AA"}), [true; 2]),
        (json!({"type": "tool_use", "input": {"type": "web_search", "url": REMOTE, "file_id": "f"}}), [true; 2]),
        (json!({"type": "thinking", "thinking": REMOTE, "cache_control": {"type": "ephemeral"}}), [true; 2]),
        (json!({"role": "assistant", "reasoning_details": [{"type": "reasoning.text", "text": REMOTE}]}), [true; 2]),
    ];
    let mut random = fastrand::Rng::with_seed(2);
    for (piece, wanted) in pieces.iter().cycle().take(1000) {
        let fields = bury(piece.clone(), &mut random);
        assert_eq!(passes(&fields), *wanted, "{fields}");
    }
}

#[test]
fn an_offline_task_sends_only_known_fields_and_goes_on_only_from_its_own_answers() {
    for (fields, wanted) in [
        (json!({"not_yet_invented": 1}), [true, false]),
        (json!({"extra_body": {"google": {"cached_content": "c"}}}), [true, false]),
        (json!({"extra_body": {"google": {"thinking_config": {"thinking_level": "low"}}}}), [true; 2]),
        (json!({"not_yet_invented": null, "enable_search": false, "mcp_servers": []}), [true; 2]),
        (json!({"thinking": {"type": "enabled"}, "top_k": 3, "metadata": {"url": REMOTE}}), [true; 2]),
        (json!({"models": ["other"]}), [false; 2]),
        (json!({"extra_body": {"model": "other"}}), [false; 2]),
        (json!({"Model": "m"}), [false; 2]),
        (json!({"model": "m[1m]"}), [true; 2]),
        (json!({"model": "m[other]"}), [false; 2]),
        (json!({"thread": {"type": "continue", "previous_message_id": "other"}}), [false; 2]),
        (json!({"thread": {"type": "continue", "previous_message_id": "own"}}), [true; 2]),
        (json!({"previous_response_id": "own"}), [true; 2]),
    ] {
        assert_eq!(passes(&fields), wanted, "{fields}");
    }
}

#[test]
fn a_header_passes_offline_if_it_is_known_or_the_arm_names_it_and_a_credential_never_does() {
    let passes = |name: &'static str| {
        [false, true].map(|is_offline| {
            let policy = Policy { is_offline, words_of_arm: ["x-mine".into(), "cookie".into()].into() };
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), "value".parse().unwrap())]);
            !policy.passing_headers(&headers, &new_token()).is_empty()
        })
    };
    assert_eq!(["anthropic-workspace-id", "x-session-affinity", "x-mine"].map(passes), [[true; 2]; 3]);
    assert_eq!(["authorization", "cookie", "host"].map(passes), [[false; 2]; 3]);
    assert_eq!(passes("x-router-config"), [true, false]);
}
