//! Starts a bridge and has it make the arm's class: beside a trial, or by itself to try the class out.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::json;

use super::link::{CommandTarget, Link};
use super::options::{CLAUDE_CODE, HarborOptions};
use super::protocol::{About, Build, Order, Report, TrialFacts};
use crate::agent::Workplace;
use crate::agent::shell::{Shell, write_file};
use crate::agent::variables::{KEY_VARIABLES, gateway_addresses, past_the_proxy, path_in};
use crate::config::{ApiFormat, Arm, Host, Templates};
use crate::engine::{Archive, Engine, Labels, SHARED_LABEL, ToolContainer};
use crate::error::{Context, Error, Result};
use crate::fetch::{Cache, Progress, short_hash};
use crate::gateway::new_token;
use crate::image::demo;
use crate::record::{read_json, tail, write_json};
use crate::runtime::{Part, Runtime};
use crate::syntax::Vars;
use crate::warden::{Command, Op};

const FOLDER: &str = "/bridge";
const PACKAGE: &str = "/bridge/lhtb_bridge";
const SOURCES: [(&str, &str); 8] = [
    ("/bridge/__main__.py", include_str!("bridge/__main__.py")),
    ("/bridge/lhtb_bridge/__init__.py", include_str!("bridge/lhtb_bridge/__init__.py")),
    ("/bridge/lhtb_bridge/channel.py", include_str!("bridge/lhtb_bridge/channel.py")),
    ("/bridge/lhtb_bridge/conversation.py", include_str!("bridge/lhtb_bridge/conversation.py")),
    ("/bridge/lhtb_bridge/driver.py", include_str!("bridge/lhtb_bridge/driver.py")),
    ("/bridge/lhtb_bridge/drivers.py", include_str!("bridge/lhtb_bridge/drivers.py")),
    ("/bridge/lhtb_bridge/environment.py", include_str!("bridge/lhtb_bridge/environment.py")),
    ("/bridge/lhtb_bridge/terminus.py", include_str!("bridge/lhtb_bridge/terminus.py")),
];
const ORDER_FILE: &str = "/bridge/order.json";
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
const TRY_OUT_LIMIT: Duration = Duration::from_secs(360);
const TRY_OUT_LINES: u32 = 200;

impl HarborOptions {
    pub(super) fn parts_of_bridge(&self) -> Vec<Part> {
        let packages = Some(self.with.clone()).filter(|with| !with.is_empty()).map(Part::Packages);
        [Part::Harbor].into_iter().chain(self.files.clone().map(Part::Files)).chain(packages).collect()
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
    let Workplace { sandbox, experiment, arm, task, templates, .. } = work;
    let model = work.model_access()?;
    let token = new_token();
    let variables = variables_of_commands(options, work)?;
    let has_allowlist = experiment.agent_network(arm, task, work.step).is_allowlist();
    let trial = TrialFacts {
        name: work.journal.dir.0.file_name().unwrap_or_default().to_string_lossy().into(),
        task: task.dir_name.clone(),
        workdir: Some(sandbox.workdir().to_owned()),
        path: path_in(&variables).to_owned(),
        shell_variables: if has_allowlist { sandbox.proxy_variables() } else { Vars::new() },
        skills_dir: task.environment.skills_dir.clone(),
        mcp_servers: experiment.mcp_servers(arm, task, templates)?,
    };
    let build =
        Build { trial, ..build(options, arm, templates, &model.provider.request_model, model.gateway, &token)? };

    let mut files = Vec::from([FOLDER, PACKAGE].map(|path| Op::Directory { path: path.to_owned(), mode: 0o755 }));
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
    link.carry_out(Order::Build(&build)).await.context(|| "cannot make the agent's class")?;
    Ok(link)
}

/// Makes the class in a container with no network. That takes seconds, so a success is kept.
pub async fn try_out(
    options: &HarborOptions,
    engine: &Engine,
    runtime: &Runtime,
    arm: &Arm,
    host: &Host,
    progress: Progress<'_>,
) -> Result<About> {
    let nowhere = SocketAddr::from(([127, 0, 0, 1], 9));
    let model = arm.usual_request_model().unwrap_or_default();
    let order = Order::Build(&build(options, arm, Templates::Strict(&host.vars), model, nowhere, "no-token")?).line();
    let volumes = runtime.read_only_mounts(&options.parts_of_bridge());
    let inputs = short_hash([&order, json!([volumes, SOURCES]).to_string().as_bytes()]);
    let kept = Cache::open()?.logs().join(format!("class-{inputs}.json"));
    if let Ok(Some(about)) = read_json(&kept) {
        return Ok(about);
    }

    progress(&format!("trying out the class of the arm `{}`", arm.name));
    let container = ToolContainer {
        image: demo::ensure(engine, progress).await?.id,
        command: python(&[ORDER_FILE]),
        labels: Labels::from([(SHARED_LABEL.to_owned(), "class".to_owned())]),
        volumes,
        ..ToolContainer::default()
    };
    let id = engine.create_tool_container(&container).await?;
    let fill = move |archive: &mut Archive| {
        SOURCES.iter().try_for_each(|(path, source)| archive.file(&path[1..], 0o644, source.as_bytes()))?;
        archive.file(&ORDER_FILE[1..], 0o600, &order)
    };
    if let Err(error) = engine.upload(&id, "/", fill).await {
        return engine.remove_container(&id).await.and(Err(error));
    }
    let about = about_in(&engine.run_tool_container(&id, TRY_OUT_LIMIT, TRY_OUT_LINES).await?.1)?;
    kept.parent().map_or(Ok(()), fs_err::create_dir_all)?;
    write_json(&kept, &about)?;
    Ok(about)
}

fn about_in(output: &str) -> Result<About> {
    match output.lines().rev().find_map(|line| serde_json::from_str(line).ok()) {
        Some(Report::Done { about: Some(about), .. }) => Ok(about),
        Some(Report::Done { error: Some(error), .. }) if error.contains("No module named") => {
            Err(Error::input(error).hint("name each package that the class needs with --with"))
        }
        Some(Report::Done { error: Some(error), .. }) => {
            Err(Error::input(error).hint("check the class and its `kwargs`"))
        }
        _ => Err(Error::failed(format!("the class ended its process: {}", tail(output.trim())))),
    }
}

fn python(arguments: &[&str]) -> Vec<String> {
    let program = format!("{}/bin/python3", Part::Harbor.path());
    [program.as_str(), "-s", FOLDER].iter().chain(arguments).map(|&word| word.to_owned()).collect()
}

/// For no trial in particular.
fn build(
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
    let route = if arm.api_format() == Some(ApiFormat::Messages) { "anthropic" } else { "openai" };
    let parts = options.parts_of_bridge();
    Ok(Build {
        class: match &options.import_path {
            Some(import_path) => json!({"name": null, "import_path": import_path}),
            None => json!({"name": options.name}),
        },
        kwargs: options.kwargs_of_class(),
        model: format!("{route}/{request_model}"),
        given_model: arm.model_name.clone(),
        api_format: arm.api_format(),
        env: templates.resolve(&[&arm.env])?,
        variables,
        own_modules: parts.iter().filter(|part| matches!(part, Part::Files(_))).map(Part::path).collect(),
        own_packages: parts.iter().filter(|part| matches!(part, Part::Packages(_))).map(Part::path).collect(),
        trial: TrialFacts::default(),
    })
}

/// What each of the class's commands gets, on top of the container's variables.
fn variables_of_commands(options: &HarborOptions, work: Workplace) -> Result<Vars> {
    let mut variables = work.agent_env()?;
    let own = Vars::from_iter(work.sandbox.env().clone().into_iter().chain(variables.clone()));
    let path = match options.staged_program() {
        // Its folder holds nothing else, and the record must name the version that runs.
        Some(program) => format!("{}/bin:{}", program.path(), path_in(&own)),
        None => format!("{}:{}/bin", path_in(&own), Part::Tmux.path()),
    };
    variables.insert("PATH".to_owned(), path);
    variables.extend(past_the_proxy(&own, work.model_access()?.gateway.ip()));
    if options.name == CLAUDE_CODE {
        variables.extend(CLAUDE_CODE_SWITCHES.map(|name| (name.to_owned(), "1".to_owned())));
    }
    Ok(variables)
}
