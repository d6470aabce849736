//! Asks registries what a tag names now: once for each tag, a few at a time, and never for long.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OnceCell, Semaphore};

use super::reference::Reference;
use crate::engine::Engine;
use crate::error::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(10);
const PARALLEL_QUESTIONS: usize = 8;

pub struct Registries {
    engine: Engine,
    /// Registries count these questions against their pull limits.
    answers: Mutex<HashMap<String, Arc<OnceCell<Result<String>>>>>,
    /// A registry that stayed silent once is not waited for again.
    silent: Mutex<HashSet<Option<String>>>,
    slots: Semaphore,
}

impl Registries {
    pub fn new(engine: Engine) -> Self {
        Self { engine, answers: Mutex::default(), silent: Mutex::default(), slots: Semaphore::new(PARALLEL_QUESTIONS) }
    }

    pub async fn digest(&self, reference: &Reference) -> Result<String> {
        let name = reference.digest.as_ref().map_or_else(|| reference.tagged(), |digest| reference.at(digest));
        let answer =
            self.answers.lock().expect("nothing panics under this lock").entry(name.clone()).or_default().clone();
        answer.get_or_init(|| self.ask(&name, reference.registry())).await.clone()
    }

    async fn ask(&self, name: &str, registry: Option<&str>) -> Result<String> {
        let _slot = self.slots.acquire().await?;
        let host = registry.map(str::to_owned);
        let silent = || self.silent.lock().expect("nothing panics under this lock");
        if !silent().contains(&host) {
            if let Ok(answer) = tokio::time::timeout(PATIENCE, self.engine.registry_digest(name, registry)).await {
                return answer;
            }
            silent().insert(host);
        }
        Err(Error::failed(format!("the registry did not answer within {} s", PATIENCE.as_secs())))
    }
}
