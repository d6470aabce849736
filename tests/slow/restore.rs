//! A restored container equals the original, path by path, after seeded changes.

use std::collections::BTreeSet;

use crate::support::provider::Provider;
use crate::support::{BASE_IMAGE, Scratch, finish, seeds};

const PYTHON: &str = "/opt/lhtb/env/bin/python3";
const CHANGES_IN_A_WAKE: usize = 80;
/// As bash writes them. The first three are in the image.
const NAMES: [&str; 8] =
    ["a", "b", "c", "'with space'", "$'new\\nline'", "$'\\xff\\xfe%41'", "'é\"*'", "$(printf %0150d 7)"];

const IMAGE: &str = "RUN for folder in /tree /data; do mkdir -p $folder/{a,b}/{a,b} && \
                     for file in $folder/{,a/,b/,a/a/,b/b/}c; do echo image > $file; done; done\n\
                     VOLUME /data";
/// The sidecar runs each script that is put into the queue.
const COMPOSE: &str = "
services:
  main: {volumes: ['shared:/shared', 'queue:/queue']}
  side:
    build: .
    volumes: ['shared:/shared', 'queue:/queue']
    command: [bash, -c, 'while sleep 0.1; do [ -e /queue/job ] && { bash /queue/job > /queue/out; rm /queue/job; }; done']
volumes: {shared: {}, queue: {}}
";
const IN_SIDECAR: &str = "in_sidecar() { cat > /queue/new; mv /queue/new /queue/job; \
                          while [ -e /queue/job ]; do sleep 0.1; done; cat /queue/out; }";
/// A line for each path, with all that a restore must keep.
const LIST: &str = r#"shopt -s globstar dotglob nullglob
for path in /tree/** /data/** /shared/**; do
  [ -f "$path" -a ! -L "$path" ] && content="$(stat -c '%h %s' "$path") $(sha256sum < "$path")" || content=$(readlink "$path")
  printf '%q %s %q\n' "$path" "$(stat -c '%F %a %u:%g %.9Y' "$path")" "$content"
done"#;
const LIST_ATTRIBUTES: &str = "import os, pathlib
for path in sorted(p for top in ('/tree', '/data', '/shared') for p in pathlib.Path(top).rglob('*') if not p.is_symlink()):
    for name in sorted(name for name in os.listxattr(path) if name.startswith('user.test')):
        print('attribute', ascii(path), name, os.getxattr(path, name))";

fn path(random: &mut fastrand::Rng, top: &str) -> String {
    let name =
        |random: &mut fastrand::Rng| NAMES[if random.bool() { random.usize(..3) } else { random.usize(..NAMES.len()) }];
    let names = Vec::from_iter((0..random.usize(1..=3)).map(|_| name(random)));
    format!("{top}/{}", names.join("/"))
}

/// Some of them fail, as they would for an agent.
fn changes(random: &mut fastrand::Rng, has_python: bool) -> String {
    let change = |_| {
        let top = ["/tree", "/tree", "/data", "/shared"][random.usize(..4)];
        let one = path(random, top);
        let other = path(random, top);
        let number = random.u32(1000..9999);
        let any_file = format!("for f in {top}/**; do [ -f \"$f\" -a ! -L \"$f\" ] && (( ++n % 3 == 0 )) || continue;");
        let to_file = |code: &str| format!("{any_file} {code}; break; done");
        match random.u8(..14) {
            0 | 1 => format!("mkdir -p \"$(dirname {one})\"; [ -p {one} ] || echo {number} > {one}"),
            2 => to_file(&format!("seq {number}0 >> \"$f\"")),
            3 => to_file(&format!("touch -r \"$f\" /tmp/t; printf {number} 1<> \"$f\"; touch -r /tmp/t \"$f\"")),
            4 => format!("rm -rf {one}"),
            5 => format!("rm -rf {one}; echo {number} > {one}"),
            6 => format!("rm -rf {one}; mkdir -p {one}/inner"),
            7 => format!("chown -h {number}:{} {one}", number % 7),
            8 => format!("chmod {:o} {one}", number % 0o10000),
            9 => to_file(&format!("ln \"$f\" {one}")),
            10 => format!("ln -sT ../nowhere/{number} {one}"),
            11 => format!("mv -T {one} {other}"),
            12 if has_python => to_file(&format!(
                "{PYTHON} -IS -c 'import os, sys; os.setxattr(sys.argv[1], \"user.test{}\", b\"\\0\\xff{number}\")' \"$f\"",
                number % 2
            )),
            12 => format!("touch -hc -d @{number}.{number} {one}"),
            _ => format!("mkfifo {one}"),
        }
    };
    format!("shopt -s globstar\n{{\n{}\n}} 2> /dev/null", Vec::from_iter((0..CHANGES_IN_A_WAKE).map(change)).join("\n"))
}

fn write_task(scratch: &Scratch, seed: u64) {
    let name = format!("seed{seed}");
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut wake =
        || format!("{IN_SIDECAR}\n{}\nin_sidecar <<'END'\n{}\nEND", changes(random, true), changes(random, false));
    let test = format!(
        "#!/bin/bash\n{IN_SIDECAR}\n{{\n{LIST}\n{PYTHON} -I <<'END'\n{LIST_ATTRIBUTES}\nEND\n\
         in_sidecar <<'END' | while read -r line; do echo \"side $line\"; done\n{LIST}\nEND\n}} > /logs/verifier/paths.txt\n\
         echo 1 > /logs/verifier/reward.txt"
    );
    scratch
        .instruct(&name, &[("step", &wake()), ("submit", &wake())])
        .write(format!("tasks/{name}/task.toml"), "")
        .write(format!("tasks/{name}/tests/test.sh"), test)
        .write(format!("tasks/{name}/environment/Dockerfile"), format!("FROM {BASE_IMAGE}\n{IMAGE}"))
        .write(format!("tasks/{name}/environment/docker-compose.yaml"), COMPOSE);
}

#[test]
fn a_restored_container_its_volumes_and_its_sidecar_equal_the_originals() {
    let scratch = Scratch::new();
    let provider = Provider::start("");
    let seeds = seeds(2);
    seeds.clone().for_each(|seed| write_task(&scratch, seed));
    // The second wake's checkpoint and the final one are built on the first.
    finish(&mut provider.job(&scratch, &["--checkpoints", "wake"])).exits(0);
    scratch.run(&["regrade", "jobs/job", "--job-name", "again"]).exits(0);

    let mut seen = String::new();
    for seed in seeds {
        let trial = scratch.trial(&format!("seed{seed}"));
        let again = scratch.path("jobs/again").join(trial.file_name().unwrap());
        let [original, restored] = [trial, again].map(|trial| scratch.read(trial.join("verifier/paths.txt")));
        let [before, after] = [&original, &restored].map(|listing| BTreeSet::from_iter(listing.lines()));
        let lost = Vec::from_iter(before.difference(&after));
        let new = Vec::from_iter(after.difference(&before));
        assert!(lost.is_empty() && new.is_empty(), "seed {seed}\noriginal: {lost:#?}\nrestored: {new:#?}");
        seen += &original;
    }
    for kind in
        ["attribute", "symbolic link", "fifo", " 2\\ ", "side /tree/", "side /data/", "/shared/", "\\377", "line"]
    {
        assert!(seen.contains(kind), "the seeds have left no {kind:?}:\n{seen}");
    }
    scratch.assert_nothing_left();
}
