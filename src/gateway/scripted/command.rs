//! The one shell command with which the scripted model answers a prompt.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::script::Script;

const AGENT: &str = include_str!("agent.sh");
/// Python is staged only with LoopX.
const LOOPX_AGENT: &str = include_str!("loopx_agent.py");
/// One of these is in each prompt that LoopX writes.
const LOOPX_MARKS: [&str; 4] = ["$loopx\n", "\nTurn request:\n", "LOOPX_TURN=", " --begin-turn"];
const PYTHON: &str = "/opt/lhtb/env/bin/python3";

/// An agent's tool takes shell code and nothing else, so the prompt has to be quoted into it.
pub fn command(script: &Script, prompt: &str) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    // Encoded, so that a task which searches the process list for its own words does not find the agent.
    let encoded = BASE64.encode(prompt);
    match &script.command {
        Some(command) => format!("printf %s {} | {{\n{command}\n}}", quote(prompt)),
        None if LOOPX_MARKS.iter().any(|mark| prompt.contains(mark)) => {
            format!("{PYTHON} -I -c {} {encoded}", quote(LOOPX_AGENT))
        }
        None => format!("bash -c {} agent {encoded}", quote(AGENT)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_gets_the_prompt_as_text() {
        let prompt = "it's $(echo no) `echo no` \\n %s\n\"é\"";
        let script = Script { command: Some("cat # a comment".into()), ..Script::default() };
        let run = std::process::Command::new("sh").args(["-c", &command(&script, prompt)]).output().unwrap();
        assert_eq!(String::from_utf8(run.stdout).unwrap(), prompt);
    }
}
