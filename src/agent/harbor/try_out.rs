//! Makes an arm's class by itself, in a container with no network, before any trial depends on it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::launch::{SOURCES, build, python};
use super::options::HarborOptions;
use super::protocol::{About, Done};
use crate::config::{Arm, Host, Templates};
use crate::engine::{Archive, Engine, Labels, SHARED_LABEL, ToolContainer};
use crate::error::{Error, Result};
use crate::fetch::{Cache, Progress, short_hash};
use crate::image::demo;
use crate::record::{read_json, tail, write_json};
use crate::runtime::Runtime;

const ORDERS_FILE: &str = "/bridge/orders.json";
const LIMIT: Duration = Duration::from_secs(360);
const LINES: u32 = 5000;

struct Candidate {
    /// Stands for all that the outcome depends on.
    key: String,
    order: Value,
    volumes: Vec<(String, String)>,
    /// Where a success is kept.
    kept: PathBuf,
}

#[derive(Deserialize)]
struct Outcome {
    key: String,
    #[serde(flatten)]
    done: Done,
}

/// Loading Harbor takes seconds. So a success is kept, and the `others` that need the same programs are tried with it.
pub async fn try_out(
    engine: &Engine,
    runtime: &Runtime,
    arm: &Arm,
    others: &[Arm],
    host: &Host,
    progress: Progress<'_>,
) -> Result<About> {
    let own = Candidate::of(arm, runtime, host)?;
    if let Some(about) = own.earlier_success() {
        return Ok(about);
    }
    let others = others.iter().filter_map(|other| Candidate::of(other, runtime, host).ok());
    let alike = Vec::from_iter(others.filter(|it| it.volumes == own.volumes && it.earlier_success().is_none()));
    let candidates = Vec::from_iter([&own].into_iter().chain(&alike));

    progress(&format!("trying out the class of the arm `{}`", arm.name));
    let output = run(engine, &candidates, progress).await?;
    let outcomes = Vec::from_iter(output.lines().filter_map(|line| serde_json::from_str::<Outcome>(line).ok()));
    let done_of = |candidate: &Candidate| outcomes.iter().find(|it| it.key == candidate.key).map(|it| &it.done);
    for candidate in candidates {
        if let Some(Done { about: Some(about), .. }) = done_of(candidate) {
            if let Some(folder) = candidate.kept.parent() {
                fs_err::create_dir_all(folder)?;
            }
            write_json(&candidate.kept, about)?;
        }
    }
    let Some(done) = done_of(&own) else {
        return Err(Error::failed(format!("the class ended its process: {}", tail(output.trim()))));
    };
    done.about.clone().ok_or_else(|| {
        let failure = done.failure().unwrap_or_default();
        let hint = if failure.contains("No module named") {
            "name each package that the class needs with --with"
        } else {
            "check the class and its `kwargs`"
        };
        Error::input(failure).hint(hint)
    })
}

impl Candidate {
    fn of(arm: &Arm, runtime: &Runtime, host: &Host) -> Result<Self> {
        let options = arm.agent.downcast::<HarborOptions>().ok_or_else(|| Error::failed("its agent is no class"))?;
        let nowhere = SocketAddr::from(([127, 0, 0, 1], 9));
        let model = arm.usual_request_model().unwrap_or_default();
        let order = json!(build(options, arm, Templates::Strict(&host.vars), model, nowhere, "no-token")?);
        let volumes = runtime.read_only_mounts(&options.parts_of_bridge());
        let key = short_hash([json!([order, volumes, SOURCES]).to_string()]);
        let kept = Cache::open()?.logs().join(format!("class-{key}.json"));
        Ok(Self { key, order, volumes, kept })
    }

    fn earlier_success(&self) -> Option<About> {
        read_json(&self.kept).ok().flatten()
    }
}

/// Returns the end of the output.
async fn run(engine: &Engine, candidates: &[&Candidate], progress: Progress<'_>) -> Result<String> {
    let container = ToolContainer {
        image: demo::ensure(engine, progress).await?.id,
        command: python(&[ORDERS_FILE]),
        labels: Labels::from([(SHARED_LABEL.to_owned(), "class".to_owned())]),
        volumes: candidates[0].volumes.clone(),
        ..ToolContainer::default()
    };
    let id = engine.create_tool_container(&container).await?;
    let orders = Value::from_iter(candidates.iter().map(|it| json!([it.key, it.order]))).to_string();
    let fill = move |archive: &mut Archive| {
        SOURCES.iter().try_for_each(|(path, source)| archive.file(&path[1..], 0o644, source.as_bytes()))?;
        archive.file(&ORDERS_FILE[1..], 0o600, orders.as_bytes())
    };
    if let Err(error) = engine.upload(&id, "/", fill).await {
        return engine.remove_container(&id).await.and(Err(error));
    }
    Ok(engine.run_tool_container(&id, LIMIT, LINES).await?.1)
}
