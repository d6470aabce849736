#!/bin/bash
# Fetches llama.cpp's server and SmolLM2-135M-Instruct, about 1.5 GB in all, and tests the gateway against them.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=${XDG_CACHE_HOME:-$HOME/.cache}/lhtb-docker-llama

if [ ! -e "$tools/model.gguf" ]; then
  micromamba create -y -q -p "$tools" -c conda-forge 'llama.cpp=*=cpu*' python=3.12 uv
  "$tools/bin/uv" pip install -q --python "$tools/bin/python" gguf huggingface_hub
  "$tools/bin/python" tests/llama/make_gguf.py "$tools/model.part"
  mv "$tools/model.part" "$tools/model.gguf"
fi
LHTB_TEST_LLAMA_SERVER=$tools/bin/llama-server LHTB_TEST_GGUF=$tools/model.gguf cargo test --locked --test llama "$@"
