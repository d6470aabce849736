//! What each phase of a task may reach, once the job has added its hosts.

use super::{Arm, Experiment};
use crate::task::{Network, Step, Task};

impl Experiment {
    /// While the task's containers start and are set up.
    pub fn environment_network(&self, task: &Task) -> Network {
        task.environment.network.with(&self.environment.extra_allowed_hosts)
    }

    pub fn agent_network(&self, arm: &Arm, task: &Task, step: &Step) -> Network {
        step.agent.network.clone().unwrap_or_else(|| self.environment_network(task)).with(&arm.extra_allowed_hosts)
    }

    /// While containers that the agent has worked in are started again or taken over. They may run what it put there,
    /// so an agent that is offline keeps them offline.
    pub fn restart_network(&self, arm: &Arm, task: &Task, step: &Step) -> Network {
        match self.agent_network(arm, task, step) {
            Network::Public => self.environment_network(task),
            closed => closed,
        }
    }

    /// While the containers in which the step's tests run are started.
    pub fn verifier_environment_network(&self, task: &Task, step: &Step) -> Network {
        match step.verifier.separate.as_ref().filter(|separate| separate.declared) {
            Some(separate) => separate.environment.network.clone(),
            None => self.environment_network(task),
        }
    }

    pub fn verifier_network(&self, task: &Task, step: &Step) -> Network {
        let own = step.verifier.network.clone().unwrap_or_else(|| self.verifier_environment_network(task, step));
        own.with(&self.verifier.extra_allowed_hosts)
    }

    /// Every policy that the agent's containers can meet, in any arm.
    pub fn networks_of_agent(&self, task: &Task) -> Vec<Network> {
        let mut networks = vec![self.environment_network(task)];
        for step in &task.steps {
            networks.extend(self.arms.iter().map(|arm| self.agent_network(arm, task, step)));
            if step.verifier.separate.is_none() {
                networks.push(self.verifier_network(task, step));
            }
        }
        networks.extend(self.network_of_audit());
        networks
    }

    pub fn networks_of_verifier(&self, task: &Task, step: &Step) -> Vec<Network> {
        let own = [self.verifier_environment_network(task, step), self.verifier_network(task, step)];
        own.into_iter().chain(self.network_of_audit()).collect()
    }

    /// An audit runs the tests offline once.
    fn network_of_audit(&self) -> Option<Network> {
        self.audit.as_ref().map(|_| Network::Offline)
    }

    /// Whether the task needs the gateway as a proxy.
    pub fn has_allowlist(&self, task: &Task) -> bool {
        let of_verifiers = task.steps.iter().flat_map(|step| self.networks_of_verifier(task, step));
        self.networks_of_agent(task).into_iter().chain(of_verifiers).any(|network| network.is_allowlist())
    }

    pub fn adds_hosts(&self, arm: &Arm) -> bool {
        let added =
            [&arm.extra_allowed_hosts, &self.environment.extra_allowed_hosts, &self.verifier.extra_allowed_hosts];
        added.iter().any(|hosts| !hosts.is_empty())
    }
}
