//! Chooses what the scripted model says next to an agent other than Codex, from a request's history alone.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::command::command;
use super::history::{History, Turn};
use super::script::Script;

/// mini-swe-agent ends when a command prints this.
const SUBMIT: &str = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";
const CLAUDES_TOOL: &str = "Bash";
/// Claude Code's longest. Other agents may refuse an argument that they do not know.
const COMMAND_LIMIT_MS: u32 = 600_000;
/// Terminus-2's first prompt has the task between these two.
const TASK_BEGINS: &str = "Task Description:\n";
const TASK_ENDS: &str = "\n\nCurrent terminal state:\n";
/// The bridge says this to Terminus-2 when what it was waiting for is gone.
const NEW_SHELL: &str = "The terminal is a new one";
/// Starts the word in an answer by which the model knows, next time, how far it has come.
const MEMO: &str = "memo-";
/// A terminal takes no longer line than 4,095 bytes.
const TYPED_LINE_BYTES: usize = 1000;

pub enum Reply {
    Text(String),
    Call { name: String, arguments: Value },
}

impl Reply {
    /// What a later request must be able to tell of this one.
    pub fn memo(&self) -> Option<&str> {
        if let Self::Text(text) = self { memo_in(text) } else { None }
    }
}

pub fn is_terminus(history: &History) -> bool {
    let is_its_prompt = |text: &str| text.contains(TASK_BEGINS) && text.contains("task_complete");
    history.last_answer().and_then(memo_in).is_some() || history.prompts().next().is_some_and(is_its_prompt)
}

pub fn next_reply(history: &History, script: &Script) -> Reply {
    match &history.shell_tool {
        Some(name) => through_tool(history, name, script),
        None if is_terminus(history) => Reply::Text(through_terminal(history, script)),
        // A program with no tools gets shell code for an answer, once.
        None if script.idle || history.last_answer().is_some() => Reply::Text("DONE".to_owned()),
        None => Reply::Text(command(script, &task(history))),
    }
}

/// The latest prompt. One that goes on from the first, and does not repeat its task, gets that put before it.
fn task(history: &History) -> String {
    fn task_in(prompt: &str) -> &str {
        let rest = prompt.split_once(TASK_BEGINS).map_or(prompt, |(_, rest)| rest);
        rest.rsplit_once(TASK_ENDS).map_or(rest, |(task, _)| task)
    }
    let mut tasks = history.prompts().map(task_in);
    match (tasks.next().unwrap_or_default(), tasks.next_back()) {
        (first, None) => first.to_owned(),
        (first, Some(last)) if last.contains(first.lines().next().unwrap_or_default()) => last.to_owned(),
        (first, Some(last)) => format!("{first}\n\n{last}"),
    }
}

fn through_tool(history: &History, name: &str, script: &Script) -> Reply {
    let call = |arguments| Reply::Call { name: name.to_owned(), arguments };
    let result = match history.turns.last() {
        Some(Turn::ToolResult(output)) => Some(output.as_str()),
        _ => script.idle.then_some("Nothing to do."),
    };
    let is_mini = history.prompts().any(|prompt| prompt.contains(SUBMIT));
    match result {
        None if name == CLAUDES_TOOL => {
            call(json!({"command": command(script, &task(history)), "timeout": COMMAND_LIMIT_MS}))
        }
        None => call(json!({"command": command(script, &task(history))})),
        Some(_) if is_mini => call(json!({"command": format!("echo {SUBMIT}")})),
        Some(output) => Reply::Text(output.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("Done.").to_owned()),
    }
}

/// Types the command, watches the screen for its end, and then says twice that the task is complete.
fn through_terminal(history: &History, script: &Script) -> String {
    let screen = history.prompts().next_back().unwrap_or_default();
    let memo = history.last_answer().and_then(memo_in).and_then(|memo| memo.strip_prefix(MEMO));
    let (memo, keys, is_complete) = match memo {
        Some("complete") => ("confirmed".to_owned(), None, true),
        _ if script.idle => ("complete".to_owned(), None, true),
        Some(mark) if mark != "confirmed" && !screen.contains(NEW_SHELL) => {
            let has_ended = screen.contains(&format!("ended-{mark}"));
            if has_ended { ("complete".to_owned(), None, true) } else { (mark.to_owned(), Some(String::new()), false) }
        }
        _ => {
            let mark = format!("{:08x}", fastrand::u32(..));
            let keys = keystrokes(&command(script, &task(history)), &mark);
            (mark, Some(keys), false)
        }
    };
    let plan = format!("{MEMO}{memo}");
    let duration = if keys.as_deref() == Some("") { 1.0 } else { 0.5 };
    if history.prompts().next().is_some_and(|prompt| prompt.contains("<task_complete>")) {
        let commands = keys.map(|keys| format!("<keystrokes duration=\"{duration}\">{keys}</keystrokes>"));
        return format!(
            "<response><analysis>Scripted.</analysis><plan>{plan}</plan><commands>{}</commands>\
             <task_complete>{is_complete}</task_complete></response>",
            commands.unwrap_or_default()
        );
    }
    // Terminus-2 warns of keys in any other order than its own.
    let commands = keys.map(|keys| format!(r#"{{"keystrokes": {}, "duration": {duration}}}"#, json!(keys)));
    format!(
        r#"{{"analysis": "Scripted.", "plan": "{plan}", "commands": [{}], "task_complete": {is_complete}}}"#,
        commands.unwrap_or_default()
    )
}

/// Encoded, because a shell at a terminal gives tabs and other characters a meaning. The mark becomes the shell's
/// prompt, because Terminus-2 may show the model no more than the screen's last line.
fn keystrokes(code: &str, mark: &str) -> String {
    let encoded = BASE64.encode(code);
    let lines = Vec::from_iter(encoded.as_bytes().chunks(TYPED_LINE_BYTES).map(String::from_utf8_lossy)).join("\n");
    format!("bash -c \"$(echo '{lines}' | base64 -d)\"; PS1=ended-'{mark} '\n")
}

fn memo_in(answer: &str) -> Option<&str> {
    let rest = &answer[answer.find(MEMO)?..];
    rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next()
}
