//! Starts a bridge beside a trial, and has it make the arm's class.

use std::net::SocketAddr;

use serde_json::json;

use super::facts::TrialFacts;
use super::link::{CommandTarget, Link};
use super::options::{CLAUDE_CODE, HarborOptions};
use super::protocol::{Build, Model, Order};
use crate::agent::Workplace;
use crate::agent::shell::{Shell, write_file};
use crate::agent::variables::{KEY_VARIABLES, common_variables, gateway_addresses, on_top_of, path_in};
use crate::config::{Arm, Templates};
use crate::error::{Context, Result};
use crate::gateway::new_token;
use crate::record::LogFile;
use crate::runtime::Part;
use crate::sandbox::paths::AGENT_LOGS;
use crate::syntax::Vars;
use crate::warden::{Command, Op};

const FOLDER: &str = "/bridge";
const PACKAGE: &str = "/bridge/lhtb_bridge";
pub const SOURCES: [(&str, &str); 11] = [
    ("/bridge/__main__.py", include_str!("bridge/__main__.py")),
    ("/bridge/lhtb_bridge/__init__.py", include_str!("bridge/lhtb_bridge/__init__.py")),
    ("/bridge/lhtb_bridge/channel.py", include_str!("bridge/lhtb_bridge/channel.py")),
    ("/bridge/lhtb_bridge/conversation.py", include_str!("bridge/lhtb_bridge/conversation.py")),
    ("/bridge/lhtb_bridge/driver.py", include_str!("bridge/lhtb_bridge/driver.py")),
    ("/bridge/lhtb_bridge/drivers.py", include_str!("bridge/lhtb_bridge/drivers.py")),
    ("/bridge/lhtb_bridge/environment.py", include_str!("bridge/lhtb_bridge/environment.py")),
    ("/bridge/lhtb_bridge/routes.py", include_str!("bridge/lhtb_bridge/routes.py")),
    ("/bridge/lhtb_bridge/signals.py", include_str!("bridge/lhtb_bridge/signals.py")),
    ("/bridge/lhtb_bridge/terminus.py", include_str!("bridge/lhtb_bridge/terminus.py")),
    ("/bridge/lhtb_bridge/timing.py", include_str!("bridge/lhtb_bridge/timing.py")),
];
/// In the trial's folder.
pub const SETUP_LOG: &str = "agent-setup.log";
const MAX_SETUP_LOG_BYTES: u64 = 16 << 20;
/// Without them LiteLLM tries to fetch its tables.
const OFFLINE: [&str; 2] = ["LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"];
/// They keep Claude Code from calling home, and from waiting after its result.
const CLAUDE_CODE_SWITCHES: [&str; 5] = [
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
    "CLAUDE_CODE_DISABLE_CRON",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_AUTOUPDATER",
];

impl HarborOptions {
    pub(super) fn parts_of_bridge(&self) -> Vec<Part> {
        let mut parts = vec![Part::Harbor];
        if let Some(files) = &self.files {
            parts.push(Part::Files(files.clone()));
        }
        if !self.with.is_empty() {
            parts.push(Part::Packages(self.with.clone()));
        }
        parts
    }

    pub(super) fn parts_of_task(&self) -> Vec<Part> {
        match self.staged_program() {
            Some(Part::MiniSweAgent) => vec![Part::Harbor, Part::MiniSweAgent],
            Some(program) => vec![program],
            // A class of the user's may well be made from Terminus-2.
            None => vec![Part::Tmux],
        }
    }
}

/// If the class cannot be made, the error is of the kind `Rejected`.
pub async fn start(options: &HarborOptions, work: Workplace<'_>) -> Result<Link> {
    let Workplace { sandbox, arm, templates, .. } = work;
    let model = work.model_access()?;
    let token = new_token();
    let variables = variables_of_commands(options, work)?;
    let trial = TrialFacts::of(work, &variables)?;
    let build =
        Build { trial, ..build(options, arm, templates, &model.provider.request_model, model.gateway, &token)? };

    let mut files =
        Vec::from([FOLDER, PACKAGE, AGENT_LOGS].map(|path| Op::Directory { path: path.to_owned(), mode: 0o755 }));
    files.extend(SOURCES.map(|(path, source)| write_file(path, source)));
    let command = Command { argv: python(&[]), cwd: FOLDER.to_owned(), ..Command::default() };
    let bridge = sandbox.start_bridge(&options.parts_of_bridge(), files, command).await;
    let place = CommandTarget {
        sandbox: sandbox.clone(),
        shell: Shell::new(work, variables).leaving_everything(),
        spare: work.spare.clone(),
        ends_with_result: options.name == CLAUDE_CODE,
    };
    let mut link =
        Link::new(bridge.map_err(super::link::of_machine).context(|| "cannot start the bridge")?, place, token);
    link.fetch_logs().await?;
    link.carry_out(Order::Build(&build), &mut setup_log(work)?).await.context(|| "cannot make the agent's class")?;
    Ok(link)
}

/// For what the class prints outside its wakes.
pub fn setup_log(work: Workplace) -> Result<LogFile> {
    LogFile::go_on(&work.journal.dir.0.join(SETUP_LOG), MAX_SETUP_LOG_BYTES, &work.journal.secrets)
}

pub fn python(arguments: &[&str]) -> Vec<String> {
    let program = format!("{}/bin/python3", Part::Harbor.path());
    [program.as_str(), "-s", FOLDER].iter().chain(arguments).map(|&word| word.to_owned()).collect()
}

/// For no trial in particular.
pub fn build(
    options: &HarborOptions,
    arm: &Arm,
    templates: Templates,
    request_model: &str,
    gateway: SocketAddr,
    token: &str,
) -> Result<Build> {
    let mut variables = gateway_addresses(gateway);
    variables.extend(KEY_VARIABLES.iter().map(|&name| (name.to_owned(), token.to_owned())));
    variables.extend(OFFLINE.map(|name| (name.to_owned(), "True".to_owned())));
    let parts = options.parts_of_bridge();
    Ok(Build {
        class: match &options.import_path {
            Some(import_path) => json!({"name": null, "import_path": import_path}),
            None => json!({"name": options.name}),
        },
        kwargs: options.kwargs_of_class(),
        model: arm.model_name.clone().map(|given| Model {
            given,
            requested: request_model.to_owned(),
            api_format: arm.api_format(),
            is_format_named: arm.model_api_format.is_some(),
        }),
        env: templates.resolve(&[&arm.env])?,
        variables,
        own_modules: parts.iter().filter(|part| matches!(part, Part::Files(_))).map(Part::path).collect(),
        own_packages: parts.iter().filter(|part| matches!(part, Part::Packages(_))).map(Part::path).collect(),
        trial: TrialFacts::default(),
    })
}

/// What each of the class's commands gets, on top of the container's variables.
fn variables_of_commands(options: &HarborOptions, work: Workplace) -> Result<Vars> {
    let mut variables = common_variables(work)?;
    let own = on_top_of(work.sandbox.env(), &variables);
    let path = match options.staged_program() {
        // Its folder holds nothing else, and the record must name the version that runs.
        Some(program) => format!("{}/bin:{}", program.path(), path_in(&own)),
        None => format!("{}:{}/bin", path_in(&own), Part::Tmux.path()),
    };
    variables.insert("PATH".to_owned(), path);
    if options.name == CLAUDE_CODE {
        variables.extend(CLAUDE_CODE_SWITCHES.map(|name| (name.to_owned(), "1".to_owned())));
    }
    Ok(variables)
}
