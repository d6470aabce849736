//! An engine's socket on another machine, forwarded by the user's own `ssh`.
//!
//! The Docker CLI opens a session for each connection. A job holds hundreds of connections, and sshd allows ten sessions.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::error::{Error, Result};

const OPTIONS: [&str; 6] = [
    "BatchMode=yes",
    "ConnectTimeout=20",
    // A master connection of the user's would outlive us, with our forwarding.
    "ControlPath=none",
    "ExitOnForwardFailure=yes",
    // So that a link which is cut ends within half a minute.
    "ServerAliveInterval=5",
    "ServerAliveCountMax=5",
];
const FIND_SOCKET: &str = "docker context inspect --format '{{.Endpoints.docker.Host}}'";
/// It ends with its stdin, and so with the runner, however that ends.
const STAY: &str = "echo && cat";
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Tunnel {
    folder: tempfile::TempDir,
    _ssh: Child,
}

impl Tunnel {
    /// `address` is `ssh://[USER@]HOST[:PORT][/SOCKET]`.
    pub async fn open(address: &str) -> Result<Self> {
        let url = Url::parse(address).ok().filter(|url| url.has_host() && url.password().is_none());
        let url = url.ok_or_else(|| Error::input("its address must be ssh://[USER@]HOST[:PORT]"))?;
        let opened = tokio::time::timeout(PATIENCE, Self::forward(&url)).await;
        opened.unwrap_or_else(|_| Err(Error::failed(format!("ssh did not answer within {} s", PATIENCE.as_secs()))))
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("docker.sock")
    }

    async fn forward(url: &Url) -> Result<Self> {
        let far_socket = match url.path() {
            "" | "/" => find_socket(url).await?,
            path => decoded(path),
        };
        let folder = tempfile::tempdir()?;
        let forwarding = format!("{}:{far_socket}", folder.path().join("docker.sock").display());
        // A pipe that nobody reads would fill up with its remarks on connections.
        let log = folder.path().join("log");
        let mut command = ssh(url, &["-L", &forwarding], STAY);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(std::fs::File::create(&log)?);
        let mut child = command.spawn().map_err(not_started)?;
        if child.stdout.as_mut().expect("it is piped").read_u8().await.is_err() {
            child.wait().await?;
            return Err(failure(&fs_err::read(log)?));
        }
        Ok(Self { folder, _ssh: child })
    }
}

/// The one that the Docker CLI uses there, which for a rootless engine is not the usual one.
async fn find_socket(url: &Url) -> Result<String> {
    let output = ssh(url, &[], FIND_SOCKET).stdin(Stdio::null()).output().await.map_err(not_started)?;
    let printed = String::from_utf8_lossy(&output.stdout);
    match printed.lines().rev().find_map(|line| line.strip_prefix("unix://")) {
        Some(socket) => Ok(socket.to_owned()),
        None if output.status.success() => Err(Error::failed(format!("Docker there is at {:.200}", printed.trim()))
            .hint("add the path of its socket to the address")),
        None => Err(failure(&output.stderr)),
    }
}

fn ssh(url: &Url, flags: &[&str], remote_command: &str) -> Command {
    let mut command = Command::new("ssh");
    command.arg("-T").args(OPTIONS.iter().flat_map(|option| ["-o", option])).args(flags);
    command.args(url.port().into_iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
    command.args(
        Some(url.username()).filter(|user| !user.is_empty()).into_iter().flat_map(|user| ["-l".into(), decoded(user)]),
    );
    command.args(["--", url.host_str().unwrap_or_default().trim_matches(['[', ']']), remote_command]);
    // Ctrl-C must not reach it: parking a job takes the engine.
    command.process_group(0).kill_on_drop(true);
    command
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn not_started(error: std::io::Error) -> Error {
    Error::from(error).context("cannot run ssh").hint("install an OpenSSH client")
}

fn failure(stderr: &[u8]) -> Error {
    Error::failed(format!("{:.500}", String::from_utf8_lossy(stderr).trim()))
        .context("ssh failed")
        .hint("`ssh HOST docker version` must work without a password or a question: use a key, and an agent")
}
