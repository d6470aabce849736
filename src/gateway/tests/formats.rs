//! What holds in each of the three formats, and what Chat Completions and Messages add.

use super::*;
use crate::gateway::formats::wire_format;
use crate::gateway::reader::Reader;
use crate::gateway::seen::Seen;
use ApiFormat::{ChatCompletions, Messages, Responses};

const REMOTE: &str = "https://site.test/answer";

fn any_format() -> Terms {
    Terms { formats: &ApiFormat::ALL, ..terms() }
}

/// With a tool for shell commands, and with `fields` on top.
fn request(format: ApiFormat, fields: &Value) -> Value {
    let said = json!([{"role": "user", "content": "Go."}]);
    let mut body = match format {
        Responses => json!({"input": said, "tools": [{"type": "function", "name": "bash"}]}),
        ChatCompletions => json!({"messages": said, "tools": [{"type": "function", "function": {"name": "bash"}}]}),
        Messages => json!({"messages": said, "max_tokens": 99, "tools": [{"name": "Bash"}]}),
    };
    body["model"] = MODEL.into();
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

async fn ask_in(format: ApiFormat, gateway: &OneWay, lease: &Lease, fields: &Value) -> (u16, String) {
    let path = format!("/v1{}", wire_format(format).paths()[0]);
    let response = post(gateway, lease.token(), &path).json(&request(format, fields)).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap_or_else(|_| BROKEN.to_owned()))
}

fn streamed_and_not() -> impl Iterator<Item = (ApiFormat, Value)> {
    ApiFormat::ALL.into_iter().flat_map(|format| [true, false].map(|streams| (format, json!({"stream": streams}))))
}

fn reader(format: ApiFormat, streams: bool) -> Reader {
    Reader::new(wire_format(format).answer(), streams)
}

pub(super) fn read(format: ApiFormat, streams: bool, body: &str, chunk_size: usize) -> Vec<Seen> {
    let mut reader = reader(format, streams);
    let mut seen = Vec::from_iter(body.as_bytes().chunks(chunk_size).flat_map(|chunk| reader.push(chunk).unwrap()));
    seen.extend(reader.finish());
    seen
}

#[tokio::test]
async fn every_format_counts_the_same_answer_alike_streamed_or_not() {
    let (_model, upstream) = scripted(&format!("key: {KEY}")).await;
    let gateway = gateway(&upstream).await;
    for (format, stream) in streamed_and_not() {
        let lease = gateway.leases.issue(any_format());
        assert_eq!(ask_in(format, &gateway, &lease, &stream).await.0, 200, "{format:?} {stream}");
        let Facts { answered, tool_calls, spend, .. } = lease.close();
        let counts =
            (answered, tool_calls, spend.usage.input_tokens, spend.usage.cached_tokens, spend.usage.output_tokens);
        assert_eq!((counts, spend.unmetered.requests), ((1, 1, 100, 40, 20), 0), "{format:?} {stream}");
    }
}

#[tokio::test]
async fn every_format_classes_each_fault_alike() {
    for (play, class) in [
        ("rate-limit", ProviderFailure::RateLimited),
        ("server-error", ProviderFailure::Outage),
        ("dropped-stream", ProviderFailure::Outage),
        ("web-page", ProviderFailure::Outage),
        ("bad-key", ProviderFailure::Auth),
        ("spent-quota", ProviderFailure::Quota),
        ("full-context", ProviderFailure::ContextWindow),
    ] {
        let (_model, upstream) = scripted(&format!("faults: [{{play: {play}, forever: true}}]")).await;
        let gateway = gateway(&upstream).await;
        for (format, stream) in streamed_and_not() {
            let lease = gateway.leases.issue(any_format());
            let (_, body) = ask_in(format, &gateway, &lease, &stream).await;
            assert_eq!(body == BROKEN, play == "dropped-stream" && stream["stream"] == true, "{play} {format:?}");
            let facts = lease.close();
            assert_eq!(
                (facts.answered, facts.failure.map(|it| it.class)),
                (0, Some(class)),
                "{play} {format:?} {stream}"
            );
        }
    }
}

#[tokio::test]
async fn every_cut_and_line_ending_of_a_stream_reads_the_same() {
    let (model, _) = scripted("command: echo é").await;
    for format in ApiFormat::ALL {
        let url = model.base_url() + wire_format(format).paths()[0];
        let body = request(format, &json!({"stream": true, "stream_options": {"include_usage": true}}));
        let stream = client().post(url).json(&body).send().await.unwrap().text().await.unwrap();
        let whole = read(format, true, &stream, stream.len());
        assert!(whole.contains(&Seen::ToolCall) && whole.last() == Some(&Seen::Answered), "{whole:?}");
        for stream in
            [format!(": comment\n\n{stream}"), stream.replace('\n', "\r\n"), stream.replace("data: ", "data:")]
        {
            let without_sizes =
                |seen: Vec<Seen>| Vec::from_iter(seen.into_iter().filter(|it| !matches!(it, Seen::Output(_))));
            for size in 1..200 {
                let cut = without_sizes(read(format, true, &stream, size));
                assert_eq!(cut, without_sizes(read(format, true, &stream, stream.len())), "{format:?} {size}");
                assert_eq!(cut.last(), Some(&Seen::Answered));
            }
        }
    }
}

#[test]
fn an_endless_event_is_cut_off() {
    let line = [b"data: ".as_slice(), &[b'x'; 1 << 20], b"\n"].concat();
    for (format, streams) in [(Responses, true), (ChatCompletions, true), (Messages, false)] {
        let mut reader = reader(format, streams);
        assert!((0..=32).any(|_| reader.push(&line).is_err()));
    }
}

#[test]
fn a_messages_input_includes_its_cache_and_later_counts_replace_earlier_ones() {
    let opening = json!({"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25, "output_tokens": 1});
    let events = [
        json!({"type": "message_start", "message": {"usage": opening}}),
        json!({"type": "message_delta", "delta": {}, "usage": {"output_tokens": 7}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": 5, "output_tokens": 9}}),
        json!({"type": "message_stop"}),
    ];
    let stream = String::from_iter(events.map(|event| format!("data: {event}\n\n")));
    let usage =
        Usage { input_tokens: 100, cached_tokens: 70, cache_write_tokens: 25, output_tokens: 9, reasoning_tokens: 0 };
    assert!(read(Messages, true, &stream, 64).contains(&Seen::Usage(usage.into())));
}

#[tokio::test]
async fn a_chat_stream_is_metered_though_its_client_did_not_ask_and_does_not_see_it() {
    let (_model, upstream) = scripted("").await;
    let gateway = gateway(&upstream).await;
    for asks in [false, true] {
        let lease = gateway.leases.issue(any_format());
        let fields = json!({"stream": true, "stream_options": {"include_usage": asks}});
        let (_, stream) = ask_in(ChatCompletions, &gateway, &lease, &fields).await;
        assert_eq!((stream.contains("prompt_tokens"), lease.close().spend.usage.input_tokens), (asks, 100));
    }
}

#[tokio::test]
async fn hosted_tools_remote_content_and_other_models_are_refused_and_their_look_alikes_pass() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let saying = |part: Value| json!({"messages": [{"role": "user", "content": [part]}]});
    let image = |source: Value| json!({"type": "image", "source": source});
    let in_result = |block: Value| saying(json!({"type": "tool_result", "tool_use_id": "1", "content": [block]}));
    for (format, fields, leases) in [
        (ChatCompletions, json!({"model": "other"}), false),
        (ChatCompletions, json!({"models": ["other"]}), false),
        (ChatCompletions, json!({"web_search_options": {}}), false),
        (ChatCompletions, json!({"plugins": [{"id": "web"}]}), false),
        (ChatCompletions, json!({"tools": [{"type": "web_search"}]}), false),
        (ChatCompletions, saying(json!({"type": "image_url", "image_url": {"url": REMOTE}})), false),
        (ChatCompletions, saying(json!({"type": "image_url", "image_url": REMOTE})), false),
        (ChatCompletions, saying(json!({"type": "file", "file": {"file_id": "f"}})), false),
        (ChatCompletions, saying(json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}})), true),
        (ChatCompletions, saying(json!({"type": "text", "text": REMOTE})), true),
        (ChatCompletions, json!({"tools": [{"type": "function", "function": {"name": "web_search"}}]}), true),
        (Messages, json!({"model": "other"}), false),
        (Messages, json!({"fallbacks": [{"model": "other"}]}), false),
        (Messages, json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}), false),
        (Messages, json!({"tools": [{"type": "bash_code_execution", "name": "x"}]}), false),
        (Messages, json!({"mcp_servers": [{"url": REMOTE}]}), false),
        (Messages, json!({"container": "c"}), false),
        (Messages, saying(image(json!({"type": "url", "url": REMOTE}))), false),
        (Messages, in_result(image(json!({"type": "file", "file_id": "f"}))), false),
        (Messages, in_result(image(json!({"type": "base64", "data": "AA"}))), true),
        (Messages, saying(json!({"type": "tool_use", "input": {"source": {"type": "url", "url": REMOTE}}})), true),
        (Messages, json!({"tools": [{"type": "custom", "name": "web_search"}, {"name": "WebFetch"}]}), true),
    ] {
        let lease = gateway.leases.issue(any_format());
        let before = mock.requests();
        ask_in(format, &gateway, &lease, &fields).await;
        assert_eq!(
            (mock.requests() > before, lease.facts().refusal.is_none()),
            (leases, leases),
            "{format:?} {fields}"
        );
    }
}

#[tokio::test]
async fn a_lease_serves_only_its_agents_formats() {
    let mock = Mock::healthy().await;
    let gateway = gateway(&mock.upstream).await;
    let lease = gateway.leases.issue(terms());
    for format in [ChatCompletions, Messages] {
        assert_eq!(ask_in(format, &gateway, &lease, &json!({})).await.0, 400);
    }
    assert_eq!(mock.requests(), 0);
}

#[tokio::test]
async fn a_token_leads_to_its_own_provider_with_that_ones_key_in_the_formats_header() {
    let one = Mock::healthy().await;
    let other = Mock::healthy().await;
    let of_other = Upstream { key: Secret::new("sk-other-0123456789"), ..other.upstream.clone() };
    let gateway = gateway_among(&of_other, &[&one.upstream, &of_other]).await;
    let lease = gateway.leases.issue(any_format());
    let message = client().post(format!("http://{}/v1/messages?beta=true", gateway.address()));
    let message = message.header("x-api-key", lease.token()).header("anthropic-beta", "a,b");
    let message = message.header("anthropic-beta", "c").header("x-own-key", lease.token());
    message.json(&request(Messages, &json!({}))).send().await.unwrap();

    let (head, _) = other.received.lock().unwrap().remove(0);
    assert_eq!(head.uri, "/v1/messages?beta=true");
    assert_eq!(Vec::from_iter(head.headers.get_all("anthropic-beta")), ["a,b", "c"]);
    assert_eq!(head.headers["x-api-key"], "sk-other-0123456789");
    assert!(!format!("{:?}", head.headers).contains(lease.token()) && one.requests() == 0);
}

#[tokio::test]
async fn an_agent_that_keeps_overflowing_is_stuck_and_one_that_gets_over_it_is_not() {
    let overflow_and_summary = "{play: full-context}, {play: answer, times: 3}, ".repeat(4);
    let (_model, upstream) =
        scripted(&format!("faults: [{overflow_and_summary}{{play: full-context, forever: true}}]")).await;
    let gateway = gateway(&upstream).await;
    let lease = gateway.leases.issue(Terms { max_dead_ends: Some(3), ..any_format() });
    for _ in 0..30 {
        ask_in(ChatCompletions, &gateway, &lease, &json!({})).await;
    }
    let facts = lease.close();
    assert_eq!((facts.is_stuck(), facts.answered, facts.requests), (true, 12, 19));
    assert_eq!(facts.failure.unwrap().class, ProviderFailure::ContextWindow);
}
