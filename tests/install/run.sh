#!/bin/bash
# Packs the program and tries both files as a newcomer would: in clean containers, against an engine that holds nothing.
# Needs what tests/engines/with-engine.sh needs, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=${XDG_CACHE_HOME:-$HOME/.cache}/lhtb-docker-uv

if [ "${1-}" != --inside ]; then
  # uv would fetch a Python for the tool's environment by itself.
  [ -x "$tools/bin/uv" ] || micromamba create -y -q -p "$tools" -c conda-forge python=3.12 uv
  PATH=$tools/bin:$PATH packaging/build.sh
  exec tests/engines/with-engine.sh containerd tests/install/run.sh --inside
fi

socket=${DOCKER_HOST#unix://}
unset DOCKER_HOST
work=$(mktemp -d)
bare=lhtb-test/bare:$$
trap 'rm -r "$work"; docker rmi "$bare" >/dev/null' EXIT
run=(docker run --rm --workdir /empty --env HOME=/home --env CONDA_CHANNEL_ALIAS --env PIP_INDEX_URL
  --env SSL_CERT_FILE=/authorities.pem --env PIP_CERT=/authorities.pem --volume "$socket:/var/run/docker.sock"
  --volume "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}:/authorities.pem:ro")

echo '== The archive, on a Linux with no C library'
(cd dist && sha256sum --check ./*.sha256)
tar --extract --file dist/*.tar.gz --directory "$work" lhtb-docker
mkdir "$work/tmp"
cp -R tests/fixtures/format-1/tasks "$work"
tar --create --directory "$work" . | docker import - "$bare"
"${run[@]}" "$bare" /lhtb-docker run -p /tasks -a oracle | grep 'Mean reward: 1.0000'
if "${run[@]}" "$bare" /lhtb-docker demo 2>"$work/refusal"; then exit 1; fi
grep 'need x86-64 Linux with glibc' "$work/refusal"

echo '== The wheel, with uv on glibc 2.28'
"$work/lhtb-docker" images build -p "$work/tasks"
"${run[@]}" --volume "$tools:/uv:ro" --volume "$PWD/dist:/dist:ro" lhtb-docker/base:1 bash -ec \
  'time /uv/bin/uv tool install --python /uv/bin/python /dist/*.whl; /home/.local/bin/lhtb-docker demo'
