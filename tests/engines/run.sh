#!/bin/bash
# run.sh [--short] [COMMAND...]: tests the real binary against a newer Docker in each of its forms, and runs COMMAND
# against each too. --short is the remote form alone, without the tests that take minutes.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ "${1-}" = --inside ]; then
  read -ra filters <<<"$2"
  "$LHTB_TEST_ENGINES" "${filters[@]}"
  [ "$3" = short ] || "$LHTB_TEST_SLOW" isolation:: --skip on_the_engines_own_machine
  "${@:4}"
  exit
fi

# The rootless user cannot run our Cargo, so it is given the programs.
program_of() {
  cargo test --locked --test "$1" --no-run --message-format json | sed -n 's/.*"executable":"\([^"]*\/deps\/[^"]*\)".*/\1/p'
}
LHTB_TEST_ENGINES=$(program_of engines) LHTB_TEST_SLOW=$(program_of slow)
export LHTB_TEST_ENGINES LHTB_TEST_SLOW

run_on() {
  printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
  tests/engines/with-engine.sh "$1" tests/engines/run.sh --inside "${@:2}"
}

if [ "${1-}" = --short ]; then
  run_on ssh 'any:: remote:: two:: --skip slowly' short "${@:2}"
else
  run_on containerd 'any:: podman::' whole "$@"
  run_on rootless 'any:: rootless::' whole "$@"
  run_on ssh 'any:: remote:: two::' whole "$@"
fi
