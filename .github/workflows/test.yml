name: Test

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings
      - name: Lint the test targets that cargo test does not run
        run: cargo clippy --locked --test '*' -- -D warnings
      - name: Lint the scripts
        run: |
          git ls-files -z '*.sh' | xargs -0 shellcheck
          git ls-files -z '*.py' | xargs -0 pipx run ruff check --line-length 120
          git ls-files -z '*.py' | xargs -0 pipx run --python python3.12 mypy --strict --ignore-missing-imports --allow-subclassing-any
      - run: cargo test --locked
