//! Compiles the warden as a static program, for the runner to embed.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/warden");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    // A nested Cargo would ignore these flags under `cargo install`, so rustc is called directly.
    let status = Command::new(variable("RUSTC"))
        .args(["src/warden/main.rs", "--crate-name=warden", "--edition=2024", "--target", &variable("TARGET")])
        .args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=+crt-static", "-o"])
        .arg(Path::new(&variable("OUT_DIR")).join("warden"))
        .status()
        .expect("rustc can be started");
    assert!(status.success(), "cannot build the warden: is the static C library installed (libc6-dev, glibc-static)?");
}
