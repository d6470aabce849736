//! An engine's socket on another machine, forwarded by the user's own `ssh`.
//!
//! The Docker CLI opens a session for each connection. A job holds hundreds of connections, and sshd allows ten sessions.
//! So there is one login, or none if the user has a master connection, and the forwarding is added to that.

use std::io::stdin;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use crate::error::{Error, Result};

const OPTIONS: [&str; 6] = [
    // The user's own forwardings are for the user's own sessions, which may have taken their ports.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "ConnectTimeout=20",
    "ControlPersist=no",
    // So that a link which is cut ends within half a minute.
    "ServerAliveInterval=5",
    "ServerAliveCountMax=5",
];
/// The one that the Docker CLI uses there, which for a rootless engine is not the usual one.
const FIND_SOCKET: &str = "docker context inspect --format '{{.Endpoints.docker.Host}}'";
/// It follows whatever the user's start-up files print.
const LOGGED_IN: &str = "lhtb-docker-is-logged-in";
/// Our end of the forwarding, in the tunnel's folder.
const SOCKET: &str = "docker.sock";
const WITHOUT_SIGNALS: &str = "trap '' INT TERM; exec ssh \"$@\"";
const PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_WITH_QUESTIONS: Duration = Duration::from_secs(300);

/// A process has one engine, and a login may cost the user an answer.
static OPEN: Mutex<Weak<Tunnel>> = Mutex::const_new(Weak::new());

pub struct Tunnel {
    /// `LOCAL:FAR`, as `-L` takes it.
    forwarding: String,
    /// The socket of the master connection.
    control_path: String,
    is_users_master: bool,
    folder: tempfile::TempDir,
    /// It ends with its stdin, and so with the runner, however that ends.
    _session: Child,
}

impl Tunnel {
    /// `address` is `ssh://[USER@]HOST[:PORT][/SOCKET]`.
    pub async fn open(address: &str) -> Result<Arc<Self>> {
        let url = Url::parse(address).ok().filter(|url| url.has_host() && url.password().is_none());
        let url = url.ok_or_else(|| Error::input("its address must be ssh://[USER@]HOST[:PORT]"))?;
        let mut open = OPEN.lock().await;
        if let Some(tunnel) = open.upgrade() {
            return Ok(tunnel);
        }
        let patience = if has_terminal() || has_askpass() { PATIENCE_WITH_QUESTIONS } else { PATIENCE };
        let silent = |_| Error::failed(format!("ssh did not answer within {} s", patience.as_secs()));
        let tunnel = Arc::new(tokio::time::timeout(patience, Self::forward(&url)).await.map_err(silent)??);
        *open = Arc::downgrade(&tunnel);
        Ok(tunnel)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join(SOCKET)
    }

    async fn forward(url: &Url) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let users_master = users_master(url).await?;
        let is_users_master = users_master.is_some();
        let control_path = users_master.unwrap_or_else(|| folder.path().join("master").display().to_string());
        let named_socket = Some(url.path()).filter(|path| path.len() > 1).map(decoded);
        let first_command = if named_socket.is_some() { "true" } else { FIND_SOCKET };
        // A pipe that nobody reads would fill up with its remarks on connections.
        let log = folder.path().join("log");

        let mut command = login();
        command.arg("-T").args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.args(["-o", if is_users_master { "ControlMaster=no" } else { "ControlMaster=yes" }]);
        command.args(control_flag(&control_path)).args(destination(url));
        command.arg(format!("{first_command}; echo {LOGGED_IN}; cat"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(std::fs::File::create(&log)?);
        let mut session = command.kill_on_drop(true).spawn().map_err(not_started)?;
        let Some(printed) = printed_at_login(&mut session).await? else {
            session.wait().await?;
            return Err(failure(&fs_err::read(log)?));
        };
        let found_socket = printed.lines().rev().find_map(|line| line.strip_prefix("unix://"));
        let Some(far_socket) = named_socket.as_deref().or(found_socket) else {
            let said = format!("{printed}{}", String::from_utf8_lossy(&fs_err::read(log)?));
            return Err(Error::failed(format!("{:.500}", said.trim()))
                .context("the Docker CLI there names no socket")
                .hint("add the path of the engine's socket to the address"));
        };

        let forwarding = format!("{}:{far_socket}", folder.path().join(SOCKET).display());
        let tunnel = Self { forwarding, control_path, is_users_master, folder, _session: session };
        let output = run(&mut tunnel.ask_master("forward").into()).await?;
        if output.status.success() { Ok(tunnel) } else { Err(failure(&output.stderr)) }
    }

    /// Without the user's configuration, whose forwardings would be added or cancelled with ours.
    fn ask_master(&self, request: &str) -> std::process::Command {
        let mut command = std::process::Command::new("ssh");
        command.args(["-F", "/dev/null", "-O", request, "-L", &self.forwarding]);
        command.args(control_flag(&self.control_path)).arg("engine");
        command
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        // It outlives us. A forwarding that stays leads nowhere, since its folder goes.
        if self.is_users_master {
            let _ = self.ask_master("cancel").output();
        }
    }
}

/// The socket of a connection that the user has open, and shares with later sessions.
async fn users_master(url: &Url) -> Result<Option<String>> {
    let settings = run(Command::new("ssh").arg("-G").args(destination(url))).await?.stdout;
    let settings = String::from_utf8_lossy(&settings);
    let Some(path) = settings.lines().find_map(|line| line.strip_prefix("controlpath ")) else { return Ok(None) };
    let check = run(Command::new("ssh").args(["-O", "check"]).args(control_flag(path)).args(destination(url))).await?;
    Ok(check.status.success().then(|| path.to_owned()))
}

/// An `ssh` that Ctrl-C does not reach, since parking a job takes the engine.
fn login() -> Command {
    if has_terminal() {
        // Only the terminal's own process group may ask for a password or a code.
        let mut command = Command::new("sh");
        command.args(["-c", WITHOUT_SIGNALS, "sh"]);
        return command;
    }
    let mut command = Command::new("ssh");
    command.process_group(0);
    if !has_askpass() {
        command.args(["-o", "BatchMode=yes"]);
    }
    command
}

fn has_terminal() -> bool {
    rustix::termios::tcgetpgrp(stdin()) == Ok(rustix::process::getpgrp())
}

fn has_askpass() -> bool {
    std::env::var("SSH_ASKPASS_REQUIRE").is_ok_and(|wish| wish == "force" || wish == "prefer")
}

/// `None` if the session ends first.
async fn printed_at_login(session: &mut Child) -> Result<Option<String>> {
    let mut lines = BufReader::new(session.stdout.as_mut().expect("it is piped")).split(b'\n');
    let mut printed = String::new();
    while let Some(line) = lines.next_segment().await? {
        if line.ends_with(LOGGED_IN.as_bytes()) {
            return Ok(Some(printed));
        }
        printed += &format!("{}\n", String::from_utf8_lossy(&line));
    }
    Ok(None)
}

fn control_flag(path: &str) -> [String; 2] {
    ["-S".to_owned(), path.replace('%', "%%")]
}

fn destination(url: &Url) -> Vec<String> {
    let mut args = Vec::new();
    if let Some(port) = url.port() {
        args.extend(["-p".to_owned(), port.to_string()]);
    }
    if !url.username().is_empty() {
        args.extend(["-l".to_owned(), decoded(url.username())]);
    }
    args.extend(["--", url.host_str().unwrap_or_default().trim_matches(['[', ']'])].map(str::to_owned));
    args
}

async fn run(ssh: &mut Command) -> Result<std::process::Output> {
    ssh.stdin(Stdio::null()).kill_on_drop(true).output().await.map_err(not_started)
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
        .hint("`ssh HOST docker version` must work; without a terminal, that takes a key or an open ControlMaster")
}
