//! Joins a command in a container to this program's own streams.

use std::io::{Read, Write};
use std::pin::Pin;
use std::time::Duration;

use futures::StreamExt;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

use crate::engine::{Engine, Exec, ExecOutput, UsersCommand};
use crate::error::Result;

const STATUS_PAUSE: Duration = Duration::from_millis(20);
/// What a shell reports of a program whose reader has left.
const BROKEN_PIPE: u8 = 141;

/// Returns the command's status.
pub async fn attach(engine: &Engine, container: &str, command: &UsersCommand<'_>) -> Result<u8> {
    let Exec { id, stdin, mut output } = engine.exec_for_user(container, command).await?;
    let _raw = command.has_terminal.then(RawMode::enter).transpose()?;
    tokio::spawn(pass_stdin(stdin));
    let mut resizes = signal(SignalKind::window_change())?;
    let mut is_resized = command.has_terminal;
    loop {
        if is_resized && let Some((rows, columns)) = console::Term::stdout().size_checked() {
            is_resized = false;
            // The command may have ended already.
            let _ = engine.resize_terminal(&id, rows, columns).await;
        }
        tokio::select! {
            _ = resizes.recv() => is_resized = command.has_terminal,
            piece = output.next() => match piece.transpose()?.map(print) {
                Some(Ok(())) => {}
                Some(Err(_)) => return Ok(BROKEN_PIPE),
                None => break,
            },
        }
    }
    loop {
        match engine.exec_status(&id).await? {
            Some(status) => return Ok(status as u8),
            None => tokio::time::sleep(STATUS_PAUSE).await,
        }
    }
}

fn print(piece: ExecOutput) -> std::io::Result<()> {
    match piece {
        ExecOutput::Stdout(bytes) => std::io::stdout().write_all(&bytes).and_then(|()| std::io::stdout().flush()),
        ExecOutput::Stderr(bytes) => std::io::stderr().write_all(&bytes),
    }
}

async fn pass_stdin(mut to_command: Pin<Box<dyn AsyncWrite + Send>>) -> std::io::Result<()> {
    loop {
        let read = tokio::task::spawn_blocking(|| {
            let mut bytes = vec![0; 64 << 10];
            std::io::stdin().read(&mut bytes).map(|length| bytes[..length].to_vec())
        });
        match read.await?.unwrap_or_default() {
            bytes if bytes.is_empty() => return to_command.shutdown().await,
            bytes => to_command.write_all(&bytes).await?,
        }
    }
}

/// While it lives, every key goes to the container, Ctrl-C too.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let usual = termios::tcgetattr(std::io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &self.0);
    }
}
