#!/bin/bash
# Builds the program as one static file, and packs it into dist/ as a wheel and as an archive with its checksum.
# Needs Linux with Rust, a C compiler, the static glibc (libc6-dev or glibc-static) and uv.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

field() { sed -n "s/^$1 = \"\(.*\)\"$/\1/p" Cargo.toml; }
version=$(field version)
machine=$(uname -m)

build_program() {
  local target=${CARGO_TARGET_DIR:-$PWD/target}
  mkdir -p "$target"
  cc -Wall -Wextra -Werror -fPIE -c packaging/own-resolver.c -o "$target/own-resolver.o"
  cargo rustc --locked --release --bin lhtb-docker -- -C target-feature=+crt-static -C "link-arg=$target/own-resolver.o"
  cp "$target/release/lhtb-docker" "$work"
}

pack_archive() {
  local archive=lhtb-docker-$version-$machine-linux.tar.gz
  tar --create --gzip --owner=0 --group=0 --file "dist/$archive" README.md LICENSE --directory "$work" lhtb-docker
  (cd dist && sha256sum "$archive" >"$archive.sha256")
}

pack_wheel() {
  local stem=$work/wheel/lhtb_docker-$version
  mkdir -p "$stem.data/scripts" "$stem.dist-info"
  cp "$work/lhtb-docker" "$stem.data/scripts"
  cp LICENSE "$stem.dist-info"
  printf '%s\n' 'Metadata-Version: 2.1' 'Name: lhtb-docker' "Version: $version" "Summary: $(field description)" \
    "License: $(field license)" >"$stem.dist-info/METADATA"
  printf '%s\n' 'Wheel-Version: 1.0' 'Generator: lhtb-docker' 'Root-Is-Purelib: false' \
    "Tag: py3-none-"{manylinux_2_17,manylinux2014,musllinux_1_1}"_$machine" >"$stem.dist-info/WHEEL"
  uv tool run --quiet wheel==0.45.1 pack --dest-dir dist "$work/wheel"
}

mkdir -p dist
build_program
pack_archive
pack_wheel
