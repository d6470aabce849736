//! Compiles the warden as a static Linux program, for the runner to embed. The runner may be built for anything, and
//! drive an engine of another kind, so there is one warden for each architecture that this toolchain can reach.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/warden");
    let built = ["x86_64", "aarch64"].map(|architecture| {
        let output = Path::new(&variable("OUT_DIR")).join(format!("warden-{architecture}"));
        let [gnu, musl] = ["gnu", "musl"].map(|library| format!("{architecture}-unknown-linux-{library}"));
        let targets = if variable("HOST") == gnu { [gnu, musl] } else { [musl, gnu] };
        let is_built = targets.iter().any(|target| is_installed(target) && compile(target, &output));
        if !is_built {
            std::fs::write(output, "").expect("Cargo's folder can be written");
        }
        is_built
    });
    assert!(
        built.contains(&true),
        "cannot build the warden: run `rustup target add x86_64-unknown-linux-musl`, or on Linux install the static C \
         library (libc6-dev, glibc-static)"
    );
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn is_installed(target: &str) -> bool {
    let output = Command::new(variable("RUSTC")).args(["--print=target-libdir", "--target", target]).output();
    PathBuf::from(String::from_utf8_lossy(&output.expect("rustc can be started").stdout).trim()).is_dir()
}

/// A nested Cargo would ignore these flags under `cargo install`, so rustc is called directly.
fn compile(target: &str, output: &Path) -> bool {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/warden/main.rs", "--crate-name=warden", "--edition=2024", "--target", target]);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=+crt-static", "-o"]).arg(output);
    if target.ends_with("musl") {
        // Rust brings all that this needs, on any host.
        rustc.arg("-Clinker=rust-lld");
    } else if target != variable("HOST") {
        rustc.arg(format!("-Clinker={}-gcc", target.replace("-unknown", "")));
    }
    rustc.status().expect("rustc can be started").success()
}
