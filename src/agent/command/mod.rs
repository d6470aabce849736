//! Any program of the user's, run in the task's container with the prompt on its stdin.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::dialogue::Dialogue;
use super::events::{Event, Transcriber, read_event};
use super::opaque::{MAX_DEAD_ENDS, correct_clean_exit, note_lost_conversation};
use super::pacing::{IDLE_LIMIT, IDLE_LIMITS, IDLE_OPTION, end_of_program, idle_end};
use super::shell::Shell;
use super::transcript::LogFormat;
use super::variables::{KEY_VARIABLES, common_variables, gateway_addresses, on_top_of, path_in};
use super::wake::{Stop, WakeRules, WakeSpec, Wakes};
use super::{Agent, Clock, Profile, Workplace};
use crate::config::{AgentOptions, ApiFormat, Host, OwnFiles, Secret, Setting, user_path};
use crate::error::{Error, Result};
use crate::gateway::Said;
use crate::record::{End, LogFile, Phase, Wake};
use crate::runtime::Part;
use crate::sandbox::Halt;
use crate::syntax::{Field, Vars};
use crate::warden::Control;

const OPTIONS: &[Setting] = &[
    Setting::new("command", "The program and its arguments, as a list"),
    Setting::new("stage", "A folder that holds the program"),
    IDLE_OPTION,
];
const MODEL_VARIABLES: [&str; 2] = ["OPENAI_MODEL", "ANTHROPIC_MODEL"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnCommand {
    command: Vec<String>,
    /// The folder as it was written, until it has been found.
    #[serde(skip)]
    stage: Option<String>,
    files: Option<OwnFiles>,
    idle_wake_limit: u32,
}

impl Default for OwnCommand {
    fn default() -> Self {
        Self { command: Vec::new(), stage: None, files: None, idle_wake_limit: IDLE_LIMIT }
    }
}

impl AgentOptions for OwnCommand {
    fn name(&self) -> &str {
        "command"
    }

    fn api_formats(&self) -> &'static [ApiFormat] {
        &ApiFormat::ALL
    }

    fn chooses_api_format(&self) -> bool {
        true
    }

    fn options(&self) -> &'static [Setting] {
        OPTIONS
    }

    fn set(&mut self, key: &str, field: &Field) -> Result<()> {
        match key {
            "command" => self.command = field.argv()?,
            "stage" => self.stage = Some(field.word()?),
            "idle_wake_limit" => self.idle_wake_limit = field.whole(IDLE_LIMITS)?,
            _ => {
                let hint = format!("use {}", self.keys().join(", "));
                return Err(field.error("is not an option of the command agent").hint(hint));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if self.command.first().is_none_or(String::is_empty) {
            return Err(Error::input("the command agent needs a `command`")
                .hint(r#"give it as a list, such as --ak command='["python3", "agent.py"]'"#));
        }
        Ok(())
    }

    fn find_files(&mut self, host: &Host, keys: &[Secret]) -> Result<()> {
        let Some(written) = self.stage.take() else { return Ok(()) };
        let folder = user_path(&written, &host.vars)?;
        if !folder.is_dir() {
            return Err(Error::input(format!("`stage` names {}, which is no folder", folder.display()))
                .hint("name the folder that holds the program"));
        }
        self.files = Some(OwnFiles::read(BTreeMap::from([(String::new(), folder)]), keys)?);
        Ok(())
    }

    fn own_files(&self) -> Option<&OwnFiles> {
        self.files.as_ref()
    }

    fn own_files_mut(&mut self) -> Option<&mut OwnFiles> {
        self.files.as_mut()
    }

    fn forget_own_files(&mut self) {
        self.stage = self.staged_folder().map(|folder| folder.to_string_lossy().into_owned());
    }

    fn kwargs(&self) -> Value {
        let mut kwargs = json!({"command": self.command, "idle_wake_limit": self.idle_wake_limit});
        if let Some(folder) = self.staged_folder() {
            kwargs["stage"] = json!(folder);
        }
        kwargs
    }
}

#[async_trait]
impl Agent for OwnCommand {
    fn staged(&self) -> Vec<Part> {
        self.files.iter().cloned().map(Part::Files).collect()
    }

    fn profile(&self) -> Profile {
        Profile::default()
    }

    fn saves_its_conversation(&self) -> bool {
        false
    }

    async fn run_phase(&self, work: Workplace<'_>, clock: Clock, instruction: &str) -> Result<End, Halt> {
        let rules = WakeRules {
            program: self.command[0].clone(),
            log_format: read_event,
            token_variables: KEY_VARIABLES,
            max_dead_ends: Some(MAX_DEAD_ENDS),
            reserve: Duration::ZERO,
            cap: None,
            idle_limit: self.idle_wake_limit,
        };
        let wakes = Wakes::new(work, Shell::new(work, self.variables(work)?).leaving_everything(), clock, rules)?;
        let prepare = || {
            note_lost_conversation(work.journal);
            let spec = WakeSpec { argv: self.command.clone(), prompt: instruction.to_owned(), ..WakeSpec::default() };
            Ok((spec, Printed::default()))
        };
        wakes.run_as_phase(prepare, |_, wake| end_of_program(wake)).await.or_else(Stop::into_end)
    }

    fn idle_end(&self, phases: &[Phase]) -> Option<End> {
        idle_end(phases, self.idle_wake_limit, Wake::was_answered)
    }

    fn log_format(&self) -> LogFormat {
        read_event
    }
}

impl OwnCommand {
    fn staged_folder(&self) -> Option<&PathBuf> {
        self.files.as_ref()?.sources.values().next()
    }

    fn variables(&self, work: Workplace) -> Result<Vars> {
        let model = work.model_access()?;
        let mut variables = common_variables(work)?;
        let own = on_top_of(work.sandbox.env(), &variables);
        variables.extend(gateway_addresses(model.gateway));
        variables.extend(MODEL_VARIABLES.map(|name| (name.to_owned(), model.provider.request_model.clone())));
        for part in self.staged() {
            variables.insert("PATH".to_owned(), format!("{}:{}", path_in(&own), part.path()));
        }
        Ok(variables)
    }
}

/// What the program prints is a message, beside what the gateway sees of its conversation.
#[derive(Default)]
struct Printed {
    transcriber: Transcriber,
    /// The start of a character whose end has not come yet.
    unfinished: Vec<u8>,
}

impl Dialogue for Printed {
    fn hear(&mut self, stdout: &[u8], events: &mut LogFile) -> Result<Vec<Control>> {
        let mut bytes = [&self.unfinished, stdout].concat();
        let cut_short = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        self.unfinished = bytes.split_off(bytes.len() - cut_short);
        events.append(&Event::Message { text: String::from_utf8_lossy(&bytes).into() }.line()).map(|()| Vec::new())
    }

    fn overhears(&self) -> bool {
        true
    }

    fn overhear(&mut self, said: Said, events: &mut LogFile) -> Result<()> {
        self.transcriber.write(said, events)
    }

    /// The gateway cannot tell what such a program does with an answer.
    fn has_worked(&self, wake: &Wake) -> bool {
        wake.was_answered()
    }

    fn insists_on_answers(&self) -> bool {
        false
    }

    fn amend(&self, wake: &mut Wake) {
        correct_clean_exit(wake);
    }
}
