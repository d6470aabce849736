//! A `command` agent that tells its model what its task's commands print, and the study that the tests of evidence read.

use std::process::Command;

use super::Scratch;

/// It runs each line of the task's `steps`, and adds what that prints to one conversation.
const AGENT: &str = r#"#!/bin/bash
chat=
tell() {
  local text=${1//\\/\\\\}
  text=${text//\"/\\\"}
  text=${text//$'\t'/\\t}
  chat+="{\"role\": \"user\", \"content\": \"${text//$'\n'/\\n}\"}"
  curl -sSf "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" --data-binary @- \
    <<< "{\"model\": \"$OPENAI_MODEL\", \"messages\": [$chat]}" > /dev/null
  chat+=', {"role": "assistant", "content": "Nothing to do."}, '
}
tell "$(cat)"
while read -r step; do tell "$(bash -c "$step" 2>&1 < /dev/null)"; done < steps
"#;

impl Scratch {
    /// The agent runs each line of `steps`. The reward is 1 if the shell condition `check` holds.
    pub fn talked_task(&self, name: &str, steps: &str, check: &str) -> &Self {
        self.task(name, "", "true", check).write(format!("tasks/{name}/instruction.md"), "Do the steps.");
        self.write(format!("tasks/{name}/environment/steps"), format!("{steps}\n"))
    }

    /// `Scratch::job` with one arm for each name. Each gets its name in `ARM`.
    pub fn job_of_talkers(&self, arms: &[&str], args: &[&str]) -> Command {
        let agent = |arm| {
            let kwargs = format!("{{arm: '{arm}', command: [talk.sh], stage: stage}}");
            format!("- {{name: command, model_name: m, env: {{ARM: '{arm}'}}, kwargs: {kwargs}}}\n")
        };
        self.write("talkers.yaml", format!("agents:\n{}", String::from_iter(arms.iter().map(agent))));
        self.write("stage/talk.sh", AGENT).write("idle.yaml", "idle: true");
        self.job(&[&["-c", "talkers.yaml", "--scripted-model", "idle.yaml"], args].concat())
    }
}
