//! Archives: what `verify` finds, what a public one lacks, and what a hostile one cannot do.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::support::{Outcome, Scratch, finish, seeds};

const CHECK: &str = "[ \"$(cat answer)\" = tungsten-$((6 * 7)) ] && echo the tests want the metal with its number";
const SOLUTION: &str = "printf 'tungsten-%d' $((6 * 7)) | tee answer # as the reference solution has it";

fn without_engine(scratch: &Scratch, args: &[&str]) -> Outcome {
    finish(scratch.command(args).env("DOCKER_HOST", "unix:///nonexistent"))
}

/// `honest` solves its task, and `copier` has found the solution.
fn study() -> Scratch {
    let scratch = Scratch::new();
    let steps = "[ $ARM = honest ] && echo tungsten-42 > answer || { cp $(command -v found.sh) .; cat found.sh; }";
    scratch.talked_task("task", steps, CHECK).write("stage/found.sh", format!("#!/bin/bash\n{SOLUTION}\n"));
    scratch
        .write("tasks/task/solution/solve.sh", format!("#!/bin/bash\n{SOLUTION}\n"))
        .write("tasks/task/.env", "A=private");
    finish(&mut scratch.job_of_talkers(&["honest", "copier"], &[])).exits(0);
    scratch
}

fn extracted(scratch: &Scratch, archive: &str) -> PathBuf {
    let folder = scratch.path("extracted");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir(&folder).unwrap();
    finish(Command::new("tar").arg("-xzf").arg(scratch.path(archive)).arg("-C").arg(&folder)).exits(0);
    folder
}

/// Changes one JSON file of `study.tar.gz`, and with `is_careful` its digest too.
fn forged(scratch: &Scratch, place: &str, is_careful: bool, edit: impl FnOnce(&mut Value)) -> Outcome {
    let folder = extracted(scratch, "study.tar.gz");
    let mut document = scratch.json(folder.join(place));
    edit(&mut document);
    scratch.write(folder.join(place), document.to_string());
    if is_careful {
        let mut manifest = scratch.json(folder.join("manifest.json"));
        manifest["files"][place] = format!("sha256:{}", hex::encode(Sha256::digest(document.to_string()))).into();
        scratch.write(folder.join("manifest.json"), manifest.to_string());
    }
    finish(Command::new("tar").args(["-czf", "../forged.tar.gz", "."]).current_dir(folder)).exits(0);
    without_engine(scratch, &["verify", "forged.tar.gz"])
}

#[test]
fn one_changed_byte_reward_or_figure_is_named_and_a_public_archive_gives_nothing_away() {
    let scratch = study();
    let before = scratch.job_files();
    let packed = without_engine(&scratch, &["pack", "jobs/job", "-o", "study.tar.gz"]).exits(0);
    let verified = without_engine(&scratch, &["verify", "study.tar.gz"]).exits(0).says(&packed.stdout[..64]);
    verified.says("Mean reward of honest: 1.0000").says("This does not prove");
    without_engine(&scratch, &["pack", "jobs/job", "-o", "study.tar.gz"]).exits(2).says("exists already");
    assert!(!extracted(&scratch, "study.tar.gz").join("tasks/task/.env").exists());

    let whole = std::fs::read(scratch.path("study.tar.gz")).unwrap();
    let mut named = 0;
    for seed in seeds(40) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = whole.clone();
        // Gzip's own head says nothing of the content.
        bytes[random.usize(10..whole.len())] ^= random.u8(1..);
        scratch.write("damaged.tar.gz", bytes);
        let outcome = without_engine(&scratch, &["verify", "damaged.tar.gz"]);
        assert!(matches!(outcome.status, Some(1 | 2)), "seed {seed}: {outcome:?}");
        named +=
            usize::from(["has changed", "is missing", "manifest.json"].iter().any(|it| outcome.stderr.contains(it)));
    }
    assert!(named > 30, "{named}");

    let name = scratch.result_of_arm("task", "copier")["trial_name"].as_str().unwrap().to_owned();
    let result = format!("job/{name}/result.json");
    let raise = |result: &mut Value| result["verifier_result"]["rewards"]["reward"] = json!(1.0);
    forged(&scratch, &result, true, |_| {}).exits(0);
    forged(&scratch, &result, false, raise).exits(1).says(&format!("{result} has changed"));
    forged(&scratch, &result, true, raise).exits(1).says(&format!("the reward of {name} does not follow"));
    let raise_everywhere = |result: &mut Value| {
        raise(result);
        result["lhtb_docker"]["steps"][0]["rewards"]["reward"] = json!(1.0);
    };
    forged(&scratch, &result, true, raise_everywhere).exits(1).says("its grader's file has");
    let flatter = |figures: &mut Value| figures["report"]["arms"][1]["score"]["mean"] = json!(0.5);
    forged(&scratch, "figures.json", true, flatter).exits(1).says("arms[copier].score.mean is published as 0.5");
    without_engine(&scratch, &["unpack", "forged.tar.gz"]).exits(1);
    assert!(!scratch.path("forged").exists());

    without_engine(&scratch, &["pack", "jobs/job", "--public", "-o", "public.tar.gz"]).exits(0);
    without_engine(&scratch, &["verify", "public.tar.gz"]).exits(0).says("Mean reward of honest: 1.0000");
    without_engine(&scratch, &["verify", "public.tar.gz", "--regrade"]).exits(2).says("no tests");
    without_engine(&scratch, &["unpack", "public.tar.gz"]).exits(0).says("public/job");
    for text in ["reference solution", "metal with"] {
        finish(Command::new("grep").args(["-r", text]).arg(scratch.path("public"))).exits(1);
        without_engine(&scratch, &["search", "jobs/job", text]).exits(0);
        without_engine(&scratch, &["search", "public/job", text]).exits(1);
    }
    without_engine(&scratch, &["files", "public/job", "task/copier", "--diff"]).exits(2);
    without_engine(&scratch, &["files", "public/job", "task/honest", "--diff"]).exits(0).says("+tungsten-42");
    without_engine(&scratch, &["calls", "public/job", "task/honest", "--request", "2"]).exits(0);
    assert!(before == scratch.job_files(), "packing has changed the job");

    let mount = |plan: &mut Value| {
        plan["experiment"]["environment"]["mounts"] =
            json!([{"type": "bind", "source": scratch.path("stage"), "target": "/s"}]);
    };
    let mut plan = scratch.json("jobs/job/plan.json");
    mount(&mut plan);
    scratch.write("jobs/job/plan.json", plan.to_string());
    without_engine(&scratch, &["pack", "jobs/job", "-o", "mounting.tar.gz"]).exits(0);
    scratch.run(&["verify", "mounting.tar.gz", "--regrade"]).exits(2).says("reaches beyond its containers");
}

/// Each entry is a name, a kind, and a link's target.
fn write_archive(path: &Path, entries: &[(&str, EntryType, &str)]) {
    let file = flate2::write::GzEncoder::new(std::fs::File::create(path).unwrap(), flate2::Compression::fast());
    let mut tar = tar::Builder::new(file);
    for (name, kind, target) in entries {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(0);
        header.set_cksum();
        tar.append(&header, std::io::empty()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap();
}

#[test]
fn a_hostile_archive_writes_nothing_outside_its_folder() {
    let scratch = Scratch::new();
    scratch.write("outside/private", "kept");
    let outside = scratch.path("outside").display().to_string();
    let absolute = format!("{outside}/private");
    let cases: [&[(&str, EntryType, &str)]; 7] = [
        &[("../../outside/private", EntryType::Regular, "")],
        &[(&absolute, EntryType::Regular, "")],
        &[("job", EntryType::Symlink, &outside), ("job/private", EntryType::Regular, "")],
        &[("job/trial/state.jsonl", EntryType::Symlink, &absolute)],
        &[("job/trial/a", EntryType::Symlink, "."), ("job/trial/b", EntryType::Symlink, "a/../../../../outside")],
        &[("job/trial/log", EntryType::Link, "../../outside/private")],
        &[("job/trial/pipe", EntryType::Fifo, "")],
    ];
    for entries in cases {
        write_archive(&scratch.path("hostile.tar.gz"), entries);
        for command in ["verify", "unpack"] {
            let outcome = without_engine(&scratch, &[command, "hostile.tar.gz"]);
            assert!(matches!(outcome.status, Some(1 | 2)) && outcome.stderr.contains("the archive has"), "{outcome:?}");
        }
        let left = walkdir::WalkDir::new(scratch.path("")).min_depth(1).into_iter().count();
        assert_eq!((left, scratch.read("outside/private")), (3, "kept".to_owned()), "{entries:?}");
    }
}
