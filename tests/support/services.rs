//! Shell code that leaves processes running, and that finds out during the tests what has become of them.

/// Starts a server with a plain `nohup`, notes `$!`, and waits until it answers. The base image has no other.
pub const SERVER: &str =
    "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout /tmp/pem -out /tmp/pem 2> /dev/null
nohup openssl s_server -www -cert /tmp/pem -accept 127.0.0.1:8000 > /dev/null 2>&1 &
echo $! > /tmp/server
until curl -ksfo /dev/null https://127.0.0.1:8000; do sleep 0.1; done";
/// Holds if the server answers, and `$!` was its PID.
pub const ANSWERS: &str =
    "{ curl -ksfo /dev/null --max-time 20 https://127.0.0.1:8000 && grep -qx openssl /proc/$(cat /tmp/server)/comm; }";

/// Starts a process that has no socket, and counts.
pub const WORKER: &str = "nohup bash -c 'while :; do echo >> /tmp/count; sleep 0.05; done' worker > /dev/null 2>&1 &
until [ -s /tmp/count ]; do sleep 0.1; done";
/// Holds if the worker counts within two seconds.
pub const COUNTS: &str = "{ before=$(wc -l < /tmp/count); sleep 2; [ $before != $(wc -l < /tmp/count) ]; }";
