//! Puts what the scripted model says into each wire format. Every answer has 100 input and 20 output tokens.

use serde_json::{Value, json};

use super::codex;
use super::history::History;
use super::others::{self, Reply};
use super::script::Script;
use crate::config::ApiFormat;

/// The same answer in both forms.
pub struct Answer {
    pub document: Value,
    pub events: Vec<Value>,
}

pub fn answer(api: ApiFormat, request: &Value, script: &Script, has_usage: bool) -> Answer {
    let history = History::of(request);
    // Claude Code loses the result of a call whose ID it has seen before.
    let id = uuid::Uuid::new_v4().simple().to_string();
    let reply = || others::next_reply(&history, script);
    let is_codex = request["stream"] == true && history.shell_tool.is_none() && !others::is_terminus(&history);
    match api {
        ApiFormat::Responses if is_codex => response(&id, request, codex::next_item(request, script), has_usage),
        ApiFormat::Responses => {
            let reply = reply();
            let full_id = reply.memo().map_or(id.clone(), |memo| format!("{id}.{memo}"));
            response(&full_id, request, item(&id, reply), has_usage)
        }
        ApiFormat::ChatCompletions => completion(&id, request, reply(), has_usage),
        ApiFormat::Messages => message(&id, request, reply(), has_usage),
    }
}

fn item(id: &str, reply: Reply) -> Value {
    let mut item = match reply {
        Reply::Text(text) => json!({
            "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text, "annotations": []}],
        }),
        Reply::Call { name, arguments } => json!({
            "type": "function_call", "call_id": format!("call_{id}"), "name": name, "arguments": arguments.to_string(),
        }),
    };
    item["id"] = format!("item_{id}").into();
    item["status"] = "completed".into();
    item
}

fn response(id: &str, request: &Value, item: Value, has_usage: bool) -> Answer {
    let usage = json!({
        "input_tokens": 100, "input_tokens_details": {"cached_tokens": 40},
        "output_tokens": 20, "output_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": 120,
    });
    let document = json!({
        "id": format!("resp_{id}"), "object": "response", "created_at": 0, "status": "completed",
        "model": request["model"], "output": [item], "usage": has_usage.then_some(usage),
    });
    let events = vec![
        json!({"type": "response.created", "response": {"id": document["id"]}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": document}),
    ];
    Answer { document, events }
}

fn completion(id: &str, request: &Value, reply: Reply, has_usage: bool) -> Answer {
    let (message, reason) = match reply {
        Reply::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Reply::Call { name, arguments } => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": format!("call_{id}"), "type": "function", "function": function});
            (json!({"role": "assistant", "content": null, "tool_calls": [call]}), "tool_calls")
        }
    };
    let usage = has_usage.then(|| {
        json!({
            "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 40},
            "completion_tokens": 20, "completion_tokens_details": {"reasoning_tokens": 5},
            "total_tokens": 120,
        })
    });
    let whole = |object: &str, choices: Value, usage: Option<&Value>| {
        let id = format!("chatcmpl-{id}");
        let model = &request["model"];
        json!({"id": id, "object": object, "created": 0, "model": model, "choices": choices, "usage": usage})
    };
    let chunk = |delta: &Value, reason: Option<&str>| {
        whole("chat.completion.chunk", json!([{"index": 0, "delta": delta, "finish_reason": reason}]), None)
    };
    let mut events =
        vec![chunk(&json!({"role": "assistant"}), None), chunk(&message, None), chunk(&json!({}), Some(reason))];
    if has_usage && request["stream_options"]["include_usage"] == true {
        events.push(whole("chat.completion.chunk", json!([]), usage.as_ref()));
    }
    events.push("[DONE]".into());
    let choices = json!([{"index": 0, "message": message, "finish_reason": reason}]);
    Answer { document: whole("chat.completion", choices, usage.as_ref()), events }
}

fn message(id: &str, request: &Value, reply: Reply, has_usage: bool) -> Answer {
    let (block, empty_block, delta, reason) = match reply {
        Reply::Text(text) => {
            let block = |text: &str| json!({"type": "text", "text": text});
            (block(&text), block(""), json!({"type": "text_delta", "text": text}), "end_turn")
        }
        Reply::Call { name, arguments } => {
            let block = |input| json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": input});
            let delta = json!({"type": "input_json_delta", "partial_json": arguments.to_string()});
            (block(arguments), block(json!({})), delta, "tool_use")
        }
    };
    let usage = |output_tokens: u32| match has_usage {
        true => json!({
            "input_tokens": 50, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 10,
            "output_tokens": output_tokens,
        }),
        false => json!({"input_tokens": 0, "output_tokens": 0}),
    };
    let whole = |content: Value, reason: Option<&str>, usage: Value| {
        json!({
            "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": request["model"],
            "content": content, "stop_reason": reason, "stop_sequence": null, "usage": usage,
        })
    };
    let events = vec![
        json!({"type": "message_start", "message": whole(json!([]), None, usage(1))}),
        json!({"type": "content_block_start", "index": 0, "content_block": empty_block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage(20)}),
        json!({"type": "message_stop"}),
    ];
    Answer { document: whole(json!([block]), Some(reason), usage(20)), events }
}
