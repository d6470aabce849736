#!/bin/bash
# with-engine.sh KIND COMMAND...: runs COMMAND against a newer Docker, from Debian unstable, with the containerd store.
# KIND is `containerd` (a local socket), `rootless` (COMMAND runs as that user) or `ssh`.
#
# The engine has folders and namespaces of its own and no route out, so the machine's engine is not touched. The images
# in LHTB_TEST_IMAGES are copied into it. Needs root on Debian 12, with dnsmasq-base, liblxc-common, openssh-server,
# rootlesskit and uidmap.
set -euo pipefail
kind=$1
shift
cache=${XDG_CACHE_HOME:-$HOME/.cache}
programs=$cache/lhtb-docker-engine

fetch_docker() {
  local mirror options
  # shellcheck disable=SC2016 # The fields are apt's.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
  mkdir -p "$programs/lists/partial"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror unstable main" >"$programs/list"
  options=(-qq -o "Dir::Etc::SourceList=$programs/list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$programs/lists"
    -o "Dir::Cache=$programs" -o APT::Sandbox::User=root)
  apt-get "${options[@]}" update
  (cd "$programs" && apt-get "${options[@]}" download containerd docker.io)
  find "$programs" -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} "$programs/unpacked" ';'
  mkdir -p "$programs/bin"
  find "$programs"/unpacked/usr/{bin,sbin} -type f -exec cp {} "$programs/bin" ';'
}

make_certificates() {
  local request=(openssl req -newkey rsa:2048 -nodes -x509 -days 2) signed=(-CA ca.pem -CAkey ca-key.pem)
  mkdir "$folder/tls" && cd "$folder/tls"
  "${request[@]}" -subj /CN=authority -keyout ca-key.pem -out ca.pem
  signed+=(-addext basicConstraints=CA:FALSE)
  "${request[@]}" "${signed[@]}" -subj /CN=engine -addext subjectAltName=IP:127.0.0.1 -keyout server-key.pem -out server.pem
  "${request[@]}" "${signed[@]}" -subj /CN=client -keyout key.pem -out cert.pem
}

# The `ssh` on the PATH then reaches the host `engine`: a real sshd, started in the engine's namespaces.
offer_ssh() {
  local first_process
  first_process=$(pgrep --parent "$namespaces")
  ssh-keygen -q -t ed25519 -N '' -f "$folder/host-key"
  ssh-keygen -q -t ed25519 -N '' -f "$folder/user-key"
  printf '%s\n' "HostKey $folder/host-key" "AuthorizedKeysFile $folder/user-key.pub" 'StrictModes no' 'UsePAM yes' \
    'LogLevel ERROR' >"$folder/sshd.conf"
  echo "engine $(cat "$folder/host-key.pub")" >"$folder/known-hosts"
  printf '%s\n' 'Host engine' "IdentityFile $folder/user-key" "UserKnownHostsFile $folder/known-hosts" \
    "ProxyCommand nsenter --target $first_process --net --mount --uts /usr/sbin/sshd -i -f $folder/sshd.conf" >"$folder/ssh.conf"
  mkdir "$folder/client"
  printf '#!/bin/sh\nexec %q -F %q "$@"\n' "$(command -v ssh)" "$folder/ssh.conf" >"$folder/client/ssh"
  chmod +x "$folder/client/ssh"
}

# These run as the first process of the new namespaces.
enter() {
  mount -t tmpfs none /run
  mount -t tmpfs none "$folder/unshared"
  mount --bind "$programs/bin" "$folder/bin"
  mkdir /run/sshd
  ln -s "$folder/docker.sock" /run/docker.sock
  ip link set lo up
  [ "$kind" != ssh ] || hostname elsewhere
  PATH=$folder/bin:$PATH
  if [ "$kind" = rootless ]; then start_rootless; else start_as_root; fi &
  wait
}

start_as_root() {
  local tls=$folder/tls
  dockerd --config-file "$folder/daemon.json" --cgroup-parent "/${folder##*/}" --host "unix://$folder/docker.sock" \
    --host tcp://127.0.0.1:2376 --tlsverify --tlscacert "$tls/ca.pem" --tlscert "$tls/server.pem" --tlskey "$tls/server-key.pem"
}

# Of RootlessKit's network drivers, lxc-user-nic is the one that needs no access to /dev/net/tun. Its bridge leads nowhere.
start_rootless() {
  mkdir -p "$folder/etc/lxc"
  echo nobody:200000:65536 | tee "$folder/etc/subuid" >"$folder/etc/subgid"
  echo 'nobody veth lxcbr0 1' >"$folder/etc/lxc/lxc-usernet"
  mount -t overlay none -o "lowerdir=$folder/etc:/etc" /etc
  # It looks for the bridge under /sys, which still shows the machine's own network.
  mkdir /run/sys && mount -t sysfs none /run/sys
  for part in class/net devices/virtual/net; do mount --bind "/run/sys/$part" "/sys/$part"; done
  ip link add lxcbr0 type bridge
  ip address add 10.0.3.1/24 dev lxcbr0
  ip link set lxcbr0 up
  dnsmasq --conf-file --no-resolv --no-ping --leasefile-ro --interface lxcbr0 --dhcp-range 10.0.3.2,10.0.3.9
  "${as_user[@]}" rootlesskit --net=lxc-user-nic --copy-up=/etc --copy-up=/run --propagation=rslave \
    dockerd --rootless --config-file "$folder/daemon.json" --host "unix://$folder/docker.sock"
}

remove_engine() {
  kill -KILL "$namespaces" 2>/dev/null || true
  wait "$namespaces" 2>/dev/null || true
  sleep 1
  find /sys/fs/cgroup -depth -type d -path "*/${folder##*/}*" -delete 2>/dev/null || true
  rm -rf --one-file-system "$folder"
}

[ -x "$programs/bin/dockerd" ] || fetch_docker
folder=$(mktemp -d /tmp/lhtb-engine-XXXXXX)
mkdir "$folder"/{bin,home,run,unshared}
echo "{\"data-root\": \"$folder/data\", \"features\": {\"containerd-snapshotter\": true}}" >"$folder/daemon.json"
as_user=()
if [ "$kind" = rootless ]; then
  # So that the user need not download the agents' programs again.
  mkdir -p "$cache/lhtb-docker/downloads" "$folder/home/.cache/lhtb-docker"
  cp -R "$cache/lhtb-docker/downloads" "$folder/home/.cache/lhtb-docker"
  chown -R nobody:nogroup "$folder"
  as_user=(setpriv --reuid nobody --regid nogroup --clear-groups env -u XDG_CACHE_HOME "HOME=$folder/home" USER=nobody
    "XDG_RUNTIME_DIR=$folder/run")
else
  (make_certificates 2>/dev/null)
fi

unshare --net --mount --uts --pid --fork --kill-child --mount-proc \
  bash -ec "$(declare -p kind folder programs as_user; declare -f enter start_as_root start_rootless); enter" >"$folder/log" 2>&1 &
namespaces=$!
trap remove_engine EXIT
export LHTB_TEST_ENGINE_FOLDER=$folder
socket=unix://$folder/docker.sock
until docker --host "$socket" info >/dev/null 2>&1; do
  kill -0 "$namespaces" 2>/dev/null || { tail "$folder/log" >&2; exit 1; }
  sleep 0.5
done
for image in ${LHTB_TEST_IMAGES-}; do
  docker save "$image" | docker --host "$socket" load --quiet
done

if [ "$kind" = ssh ]; then
  offer_ssh
  DOCKER_HOST=ssh://root@engine PATH=$folder/client:$PATH "$@"
else
  DOCKER_HOST=$socket "${as_user[@]}" "$@"
fi
