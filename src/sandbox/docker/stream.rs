//! The messages to and from one exec of the warden.

use bytes::{Buf, BytesMut};
use futures::{FutureExt, StreamExt};
use tokio::io::AsyncWriteExt;

use crate::engine::{Exec, ExecOutput};
use crate::error::{Error, Result};
use crate::warden::{Control, Op, Reply, Wire};

const MAX_MESSAGE_BYTES: usize = 8 << 20;

pub struct WardenStream {
    pub exec: Exec,
    received: BytesMut,
    /// Whether a message was given up half way, so that the warden could not understand another.
    is_torn: bool,
}

impl WardenStream {
    pub fn new(exec: Exec) -> Self {
        Self { exec, received: BytesMut::new(), is_torn: false }
    }

    /// Says whether all of it, and of every earlier message, was sent.
    pub async fn write(&mut self, message: &[u8]) -> bool {
        let was_torn = std::mem::replace(&mut self.is_torn, true);
        let stdin = &mut self.exec.stdin;
        self.is_torn = stdin.write_all(message).await.and(stdin.flush().await).is_err() || was_torn;
        !self.is_torn
    }

    /// Waits for more bytes. Returns false if the stream has ended. Cancel safe.
    pub async fn receive(&mut self) -> bool {
        loop {
            match self.exec.output.next().await {
                Some(Ok(ExecOutput::Stdout(bytes))) => {
                    self.received.extend_from_slice(&bytes);
                    return true;
                }
                Some(Ok(ExecOutput::Stderr(bytes))) => tracing::debug!(warden = %String::from_utf8_lossy(&bytes)),
                _ => return false,
            }
        }
    }

    /// The next reply, if all of it has been received.
    pub fn take_reply(&mut self) -> Result<Option<Reply>> {
        let Some((length, rest)) = self.received.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(failure_to_start(&self.received));
        }
        let Some(mut body) = rest.get(..length) else { return Ok(None) };
        let reply = Reply::take(&mut body).ok_or_else(|| failure_to_start(&self.received))?;
        self.received.advance(4 + length);
        Ok(Some(reply))
    }

    /// Whether anything but pulses has been received. The pulses are dropped.
    pub fn has_news(&mut self) -> bool {
        let pulse = Reply::Alive.message();
        while self.received.starts_with(&pulse) {
            self.received.advance(pulse.len());
        }
        self.received.len() >= pulse.len()
    }

    /// Ends a resident warden's request, if that can be said without waiting.
    pub fn release(&mut self) -> bool {
        // A long reply has made the buffer large, and the stream may now lie idle for hours.
        self.received = BytesMut::from(&self.received[..]);
        self.write(&Control::Release.message()).now_or_never() == Some(true)
    }

    /// Whether a resident warden is ready for a request. What is left of its last one is dropped.
    pub async fn call(&mut self) -> bool {
        let mut is_open = self.write(&Vec::<Op>::new().message()).await;
        while is_open {
            match self.take_reply() {
                Ok(Some(Reply::Ready)) => return true,
                Ok(Some(_)) => {}
                Ok(None) => is_open = self.receive().await,
                Err(_) => break,
            }
        }
        false
    }
}

/// When the engine cannot start the warden, it says why on stdout.
fn failure_to_start(stdout: &[u8]) -> Error {
    let message = format!("{:.500}", String::from_utf8_lossy(stdout).trim());
    let lacks_user = message.contains("unable to find user") || message.contains("unable to find group");
    if lacks_user { Error::rejected(message) } else { Error::failed(message) }
}
