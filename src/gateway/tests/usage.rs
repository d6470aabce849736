//! What is read from an answer of each format: its tokens by kind, its tier, its cost and how it ended.

use super::formats::read;
use super::*;
use crate::gateway::seen::Seen;
use crate::record::Metering;
use ApiFormat::{ChatCompletions, Messages, Responses};

/// What is seen of an answer with no text, as one document and as a stream. `heading` is at its top level.
fn seen(format: ApiFormat, heading: &Value, usage: &Value, reason: &str) -> [Vec<Seen>; 2] {
    let with = |mut fields: Value| {
        fields.as_object_mut().unwrap().extend(heading.as_object().unwrap().clone());
        fields
    };
    let (document, events) = match format {
        ChatCompletions => {
            let choices = json!([{"finish_reason": reason}]);
            let events = vec![with(json!({"choices": choices})), json!({"choices": [], "usage": usage})];
            (with(json!({"choices": choices, "usage": usage})), events)
        }
        Responses => {
            let status = if reason == "stop" { "completed" } else { "incomplete" };
            let response = with(json!({"status": status, "incomplete_details": {"reason": reason}, "usage": usage}));
            let events = vec![json!({"type": format!("response.{status}"), "response": response})];
            (response, events)
        }
        Messages => {
            let events = vec![
                json!({"type": "message_start", "message": with(json!({"usage": usage}))}),
                json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {}}),
                json!({"type": "message_stop"}),
            ];
            (with(json!({"stop_reason": reason, "usage": usage})), events)
        }
    };
    let stream = String::from_iter(events.iter().map(|event| format!("data: {event}\n\n")));
    [read(format, false, &document.to_string(), 50), read(format, true, &stream, 50)]
}

fn metering(format: ApiFormat, heading: &Value, usage: &Value) -> Metering {
    let [whole, streamed] = seen(format, heading, usage, "stop").map(|seen| {
        seen.into_iter().find_map(|seen| if let Seen::Usage(metering) = seen { Some(metering) } else { None })
    });
    assert_eq!(whole, streamed);
    whole.unwrap_or_else(|| panic!("{format:?} {usage}"))
}

#[test]
fn every_way_of_counting_gives_the_same_tokens() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..100 {
        let [plain, cached, short, long, text, reasoning] = [(); 6].map(|()| random.u64(1..100_000));
        let written = short + long;
        let input = plain + cached + written;
        let output = text + reasoning;
        let usage = Usage {
            input_tokens: input,
            cached_tokens: cached,
            cache_write_tokens: written,
            output_tokens: output,
            reasoning_tokens: reasoning,
        };
        let wanted = Metering { long_cache_write_tokens: long, ..usage.into() };
        let of_cache = json!({
            "cached_tokens": cached, "cache_write_tokens": written,
            "cache_write_tokens_details": {"ttl_30m_tokens": short, "ttl_12h_tokens": long},
        });
        let thought = json!({"reasoning_tokens": reasoning});
        // OpenAI's way, xAI's, Gemini's, and that of a proxy which leaves the cache out of the input.
        for (stated_input, stated_output, details) in [
            (input, output, &thought),
            (input, text, &thought),
            (input, text, &Value::Null),
            (plain, output, &thought),
            (plain, text, &thought),
        ] {
            let chat = json!({
                "prompt_tokens": stated_input, "prompt_tokens_details": of_cache, "total_tokens": input + output,
                "completion_tokens": stated_output, "completion_tokens_details": details,
            });
            let responses = json!({
                "input_tokens": stated_input, "input_tokens_details": of_cache, "total_tokens": input + output,
                "output_tokens": stated_output, "output_tokens_details": details,
            });
            assert_eq!(metering(ChatCompletions, &json!({}), &chat), wanted, "{chat}");
            assert_eq!(metering(Responses, &json!({}), &responses), wanted, "{responses}");
        }
        let messages = json!({
            "input_tokens": plain, "cache_read_input_tokens": cached, "cache_creation_input_tokens": written,
            "cache_creation": {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long},
            "output_tokens": output, "output_tokens_details": {"thinking_tokens": reasoning},
        });
        assert_eq!(metering(Messages, &json!({}), &messages), wanted);
    }
}

#[test]
fn the_model_the_tier_and_a_reported_cost_are_kept_in_every_format() {
    let heading = json!({"model": "m-1", "service_tier": "Flex"});
    for format in ApiFormat::ALL {
        for (mut usage, usd) in [
            (json!({}), None),
            (json!({"cost": -1}), None),
            (json!({"cost": 0.25, "cost_details": {"upstream_inference_cost": 2}}), Some(0.25)),
            (json!({"cost": 0.25, "is_byok": true, "cost_details": {"upstream_inference_cost": 2}}), Some(2.25)),
            (json!({"cost": {"total_cost": 0.5}}), Some(0.5)),
            (json!({"cost_in_usd_ticks": 2_500_000_000u64}), Some(0.25)),
        ] {
            for name in ["prompt_tokens", "completion_tokens", "input_tokens", "output_tokens"] {
                usage[name] = json!(5);
            }
            usage["speed"] = json!("fast");
            usage["inference_geo"] = json!("us");
            let Metering { model, service_tier, speed, region, reported_cost_usd, .. } =
                metering(format, &heading, &usage);
            assert_eq!([model, service_tier, speed, region].map(Option::unwrap), ["m-1", "flex", "fast", "us"]);
            assert_eq!(reported_cost_usd, usd, "{format:?} {usage}");
        }
    }
}

#[test]
fn a_length_limit_is_an_answer_and_a_filter_a_full_context_or_a_timeout_is_not() {
    use ProviderFailure::{ContextWindow, Outage, Refused};
    for (format, reason, class) in [
        (ChatCompletions, "length", None),
        (ChatCompletions, "content_filter", Some(Refused)),
        (ChatCompletions, "insufficient_system_resource", Some(Outage)),
        (Responses, "max_output_tokens", None),
        (Responses, "max_messages", None),
        (Responses, "reasoning_deadline_exceeded", None),
        (Responses, "content_filter", Some(Refused)),
        (Messages, "max_tokens", None),
        (Messages, "refusal", Some(Refused)),
        (Messages, "model_context_window_exceeded", Some(ContextWindow)),
        (Messages, "server_timeout", Some(Outage)),
    ] {
        for seen in seen(format, &json!({}), &Value::Null, reason) {
            match seen.last() {
                Some(Seen::Failed(failure)) => assert_eq!(Some(failure.class), class, "{format:?} {reason}"),
                end => assert_eq!((end, class), (Some(&Seen::Answered), None), "{format:?} {reason}"),
            }
        }
    }
}

#[test]
fn a_zero_at_the_end_of_a_message_counts_only_where_the_input_has_moved_to_the_cache() {
    let counts = |fresh: u64, cached: u64| json!({"input_tokens": fresh, "cache_read_input_tokens": cached});
    for (at_start, at_end, wanted) in [
        (counts(900, 0), counts(0, 900), [900, 900]),
        (counts(900, 0), counts(100, 800), [900, 800]),
        (counts(900, 0), counts(0, 0), [900, 0]),
        (counts(100, 800), counts(0, 0), [900, 800]),
        (counts(100, 800), counts(0, 800), [900, 800]),
        (counts(0, 0), counts(100, 800), [900, 800]),
    ] {
        let events = [
            json!({"type": "message_start", "message": {"usage": at_start}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": at_end}),
            json!({"type": "message_stop"}),
        ];
        let stream = String::from_iter(events.iter().map(|event| format!("data: {event}\n\n")));
        let seen = read(Messages, true, &stream, 50);
        let usage = seen.into_iter().find_map(|seen| if let Seen::Usage(it) = seen { Some(it.usage) } else { None });
        assert_eq!(usage.map(|it| [it.input_tokens, it.cached_tokens]), Some(wanted), "{at_start} and {at_end}");
    }
}
