//! Chooses what the scripted model says next to Codex, from a request's history alone, so it survives restarts and resumes.
//!
//! A prompt starts one shell command. The model polls it to its end, makes the tool call that its output asks for,
//! if any, and answers with its last line.

use serde_json::{Value, json};

use super::command::command;
use super::script::Script;
use crate::gateway::json::items;
use crate::gateway::wire::text_of;

/// Starts an output line of the form `@tool NAME JSON`.
const TOOL_LINE: &str = "@tool ";
const FURTHER_CALL: &str = "further_";
/// Codex puts these into the conversation as if the user had written them.
const NOT_PROMPTS: [&str; 4] = ["<environment_context>", "<skill>", "<turn_aborted>", "# AGENTS.md instructions"];
const GOAL_TURN: &str = r#"<codex_internal_context source="goal">"#;
const YIELD_MS: u32 = 30_000;
/// Low enough that code mode never cuts the JSON around the output.
const MAX_OUTPUT_TOKENS: u32 = 2000;

pub fn next_item(request: &Value, script: &Script) -> Value {
    let history = items(&request["input"]);
    let last_prompt = if script.idle { None } else { history.iter().rposition(is_prompt) };
    let Some(start) = last_prompt else {
        return message("Nothing to do.");
    };
    let call = |prefix: &str, name: &str, arguments: Value| {
        let id = format!("{prefix}{}", history.len());
        if history.iter().any(|item| item["type"] == "additional_tools") {
            // The pragma keeps the script from yielding before the command does.
            let pragma = json!({"yield_time_ms": 4 * YIELD_MS});
            let input = format!("// @exec: {pragma}\ntext(JSON.stringify(await tools.{name}({arguments})));");
            json!({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": input})
        } else {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()})
        }
    };
    let shell = |name: &str, mut arguments: Value| {
        arguments["yield_time_ms"] = YIELD_MS.into();
        arguments["max_output_tokens"] = MAX_OUTPUT_TOKENS.into();
        call("shell_", name, arguments)
    };

    let (further, polls): (Vec<_>, Vec<_>) = history[start..]
        .iter()
        .filter(|item| item["type"].as_str().is_some_and(|kind| kind.ends_with("_call_output")))
        .partition(|item| item["call_id"].as_str().is_some_and(|id| id.starts_with(FURTHER_CALL)));
    let polls: Vec<_> = polls.iter().map(|item| Poll::read(&item["output"])).collect();
    match polls.last() {
        None => return shell("exec_command", json!({"cmd": command(script, &prompt(&history[..=start]))})),
        Some(Poll { session: Some(session), .. }) => {
            return shell("write_stdin", json!({"session_id": session, "chars": ""}));
        }
        Some(_) => {}
    }
    let output: String = polls.iter().map(|poll| poll.output.as_str()).collect();
    match output.lines().filter_map(tool_line).nth(further.len()) {
        Some((name, arguments)) => call(FURTHER_CALL, name, arguments),
        None => message(
            output.lines().rfind(|line| !line.trim().is_empty() && tool_line(line).is_none()).unwrap_or("Done."),
        ),
    }
}

fn is_prompt(item: &Value) -> bool {
    let text = text_of(&item["content"]);
    item["role"] == "user" && !NOT_PROMPTS.iter().any(|start| text.starts_with(start))
}

/// The last item's text. A turn of a native Goal only points at the objective, which is then added.
fn prompt(history: &[Value]) -> String {
    let text = history.last().map(|item| text_of(&item["content"])).unwrap_or_default();
    match history.iter().rfind(|item| item["name"] == "goal_objective") {
        Some(objective) if text.starts_with(GOAL_TURN) => format!("{GOAL_TURN}\n{}", text_of(&objective["output"])),
        _ => text,
    }
}

fn tool_line(line: &str) -> Option<(&str, Value)> {
    let (name, arguments) = line.strip_prefix(TOOL_LINE)?.split_once(' ')?;
    Some((name, serde_json::from_str(arguments).ok()?))
}

fn message(text: &str) -> Value {
    json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
}

/// What one look at the command showed.
struct Poll {
    /// Present while the command still runs.
    session: Option<u64>,
    output: String,
}

impl Poll {
    /// Both of Codex's forms are a header, then `Output:`. In code mode the rest is the tool's result as JSON.
    fn read(result: &Value) -> Self {
        let text = text_of(result);
        let (header, output) = text.split_once("Output:\n").unwrap_or(("", &text));
        match serde_json::from_str::<Value>(output) {
            Ok(json) if header.starts_with("Script") => {
                Self { session: json["session_id"].as_u64(), output: text_of(&json["output"]) }
            }
            _ => Self {
                session: header
                    .lines()
                    .find_map(|line| line.strip_prefix("Process running with session ID ")?.parse().ok()),
                output: output.to_owned(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD as BASE64;

    use super::*;

    fn user(text: &str) -> Value {
        json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]})
    }

    /// Appends the model's next item and, if given, the tool's reply to it.
    fn step(history: &mut Vec<Value>, reply: Option<Value>) -> String {
        let item = next_item(&json!({"input": history}), &Script::default());
        history.push(item.clone());
        history.extend(
            reply.map(|text| json!({"type": "function_call_output", "call_id": item["call_id"], "output": text})),
        );
        item.to_string()
    }

    #[test]
    fn a_prompt_is_run_polled_followed_up_and_answered_in_both_tool_forms() {
        let tail = "ne\n@tool update_goal {\"status\":\"complete\"}\n";
        let code = |json: Value| json!([{"text": "Script completed\nOutput:\n"}, {"text": json.to_string()}]);
        for (mut history, kind, running, ended) in [
            (
                vec![],
                "function_call",
                json!("Process running with session ID 77\nOutput:\nfirst\ndo"),
                json!(format!("Process exited with code 0\nOutput:\n{tail}")),
            ),
            (
                vec![json!({"type": "additional_tools"})],
                "custom_tool_call",
                code(json!({"session_id": 77, "output": "first\ndo"})),
                code(json!({"exit_code": 0, "output": tail})),
            ),
        ] {
            for prompt in ["first prompt", "resumed prompt"] {
                history.extend([user(prompt), user("<skill>\nloopx")]);
                let run = step(&mut history, Some(running.clone()));
                assert!(run.contains(kind) && run.contains(&BASE64.encode(prompt)));
                let poll = step(&mut history, Some(ended.clone()));
                assert!(poll.contains("write_stdin") && poll.contains("77"), "{poll}");
                assert!(step(&mut history, Some(json!("{}"))).contains("update_goal"));
                assert_eq!(step(&mut history, None), message("done").to_string());
            }
        }
    }

    #[test]
    fn a_goal_turn_carries_the_objective() {
        let objective = json!({"type": "function_call_output", "name": "goal_objective", "output": "Do it."});
        let mut history = vec![objective, user(&format!("{GOAL_TURN}\nContinue."))];
        assert!(step(&mut history, None).contains(&BASE64.encode(format!("{GOAL_TURN}\nDo it."))));
    }
}
