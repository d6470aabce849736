//! What exactly ran, in words: versions, images, limits, networks and the proof that the agent was still.

use super::Facts;
use crate::record::{ServiceReadBack, TrialRecord};
use crate::report::job::Origin;
use crate::report::trial::Trial;
use crate::report::{Job, format, rules};
use crate::task::MAIN_SERVICE;

pub fn of_job(job: &Job) -> Facts {
    let mut facts = Facts::default();
    facts.add("Runner", [job.writer()]);
    match &job.origin {
        Origin::Ours(provenance) => {
            let api = Some(&provenance.engine_api).filter(|api| !api.is_empty());
            let api = api.map(|api| format!(", API {api}")).unwrap_or_default();
            facts.add("Engine", [provenance.engine.clone() + &api]);
            facts.add("Kernel", [&provenance.kernel]);
            facts.add("Runtime", provenance.runtime.iter().map(|(program, version)| format!("{program} {version}")));
            facts.add("Runtime volume", &provenance.runtime_volume);
        }
        Origin::Harbor { .. } => facts.add("Not recorded", ["images, engine, limits, networks, the agent's processes"]),
    }
    facts.add("Variables", job.variables.iter().map(|(name, value)| format!("{name}: {}", value.words())));
    for arm in &job.arms {
        facts.add(format!("Arm {}", arm.name), [arm.description(), format!("budget: {}", job.budget(arm))]);
        facts.add(format!("Provider of {}", arm.name), arm.describe_providers());
    }
    facts
}

pub fn of_trial(job: &Job, trial: &Trial) -> Facts {
    let mut facts = Facts::default();
    facts.add("Folder", &trial.name);
    facts.add("Task's files", &trial.task_digest);
    let Some(record) = &trial.record else { return facts };
    let images = job.images.get(trial.task_label());
    let verifiers = record.steps.iter().flat_map(|step| &step.verifier_services).map(|it| ("Verifier's service", it));
    for (role, service) in record.services.iter().map(|it| ("Service", it)).chain(verifiers) {
        let image =
            images.into_iter().flat_map(|all| all.values()).find(|it| service.has_image(&it.id, it.content.as_ref()));
        let mut lines = Vec::from_iter(image.map(|image| format!("image {}", image.reference)));
        lines.extend(image.and_then(|image| image.digest.as_ref()).map(|digest| format!("digest {digest}")));
        lines.extend([format!("image ID {}", service.image_id), limits(service)]);
        lines.extend(service.networks.iter().map(|(name, id)| format!("network {name} {id}")));
        lines.extend(service.mounts.iter().map(|mount| format!("mount {mount}")));
        lines.extend(service.dropped_capabilities.iter().map(|capability| format!("without {capability}")));
        facts.add(format!("{role} {}", service.service), lines);
    }
    facts.add("Engine", record.conditions.iter().map(format::conditions));
    facts.add("Fence", &record.fence);
    facts.add("Hosts", format::hosts(&record.hosts));
    facts.add("Time limits", time_limits(record));
    let peak = record.peak_memory_bytes.map(|bytes| format!("{} MiB of memory at the peak", bytes >> 20));
    let cpu = record.cpu_sec.map(|seconds| format!("{} of CPU time", format::duration(Some(seconds))));
    facts.add("Used", peak.into_iter().chain(cpu));
    let finals = record.steps.iter().flat_map(|step| &step.still).map(|proof| {
        let at = proof.confirmed_at.format("%Y-%m-%d %H:%M:%S UTC");
        format!("final grading: confirmed {at}, {} killed, {} frozen", proof.killed, proof.frozen)
    });
    let mut spared: Vec<_> = rules::proofs(record).flat_map(|proof| &proof.spared).collect();
    spared.sort();
    spared.dedup();
    let spared = spared.into_iter().map(|command| format!("spared: {command}"));
    facts.add("Agent still", stillness(record).into_iter().chain(finals).chain(spared));
    facts
}

/// The cells of a trial's row: limits, time limits, networks and stillness.
pub fn read_back(record: &TrialRecord) -> [String; 4] {
    let main = record.services.iter().find(|service| service.service == MAIN_SERVICE);
    let networks = main.map(|main| {
        let names = Vec::from_iter(main.networks.keys().map(String::as_str)).join(", ");
        let fenced = if record.fence.is_empty() { "" } else { ", fenced" };
        format!("{}{fenced}", if names.is_empty() { "none" } else { &names })
    });
    [main.map(limits), time_limits(record).next(), networks, stillness(record)].map(format::or_none)
}

fn limits(service: &ServiceReadBack) -> String {
    let cpus = service.cpus.map_or("no CPU limit".into(), |cpus| format!("{cpus} CPU"));
    let memory = service.memory_bytes.map_or("no memory limit".into(), |bytes| format!("{} MiB", bytes >> 20));
    format!("{cpus}, {memory}")
}

fn time_limits(record: &TrialRecord) -> impl Iterator<Item = String> {
    record.steps.iter().map(|step| {
        let name = step.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        let agent = step.budget_sec.map_or("unlimited".into(), |seconds| format!("{seconds} s"));
        format!("{name}agent {agent}, verifier {} s", step.verifier_timeout_sec)
    })
}

/// `None` before the first grading.
fn stillness(record: &TrialRecord) -> Option<String> {
    let interim = record.interim_gradings().count();
    let gradings = interim + record.steps.iter().filter(|step| step.verifier.is_some() || step.still.is_some()).count();
    let confirmed = rules::proofs(record).filter(|proof| proof.spared.is_empty()).count();
    (gradings > 0).then(|| format!("confirmed for {confirmed} of {}", format::count(gradings, "grading")))
}
