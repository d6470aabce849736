//! The warden's line to the runner: messages in on stdin and out on stdout.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::protocol::{Control, PULSE_SEC, Reply};
use crate::wire::Wire;

/// Without a buffer, which could swallow the start of the next worker's request.
static STDIN: LazyLock<io::Result<File>> = LazyLock::new(|| io::stdin().as_fd().try_clone_to_owned().map(File::from));

pub enum Event {
    Control(Control),
    /// Stdin has closed: the runner is dead, or its connection is.
    RunnerGone,
    /// The command has ended, with this wait status.
    Exited(i32),
}

pub struct Link {
    pub events: Receiver<Event>,
    pub sender: Sender<Event>,
    /// Says in the end whether it stopped at a `Release`.
    reader: JoinHandle<bool>,
}

impl Link {
    pub fn listen() -> Self {
        let (sender, events) = channel();
        let from_runner = sender.clone();
        let reader = std::thread::spawn(move || {
            let is_released = loop {
                match receive() {
                    Some(Control::Release) => break true,
                    Some(control) => drop(from_runner.send(Event::Control(control))),
                    None => break false,
                }
            };
            let _ = from_runner.send(Event::RunnerGone);
            is_released
        });
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(Duration::from_secs(PULSE_SEC));
                send(&Reply::Alive);
            }
        });
        Self { events, sender, reader }
    }

    pub fn is_closed(&self) -> bool {
        self.reader.is_finished()
    }

    /// Returns false if the runner goes away instead.
    pub fn await_release(self) -> bool {
        self.reader.join().is_ok_and(|is_released| is_released)
    }
}

pub fn receive<T: Wire>() -> Option<T> {
    let mut stdin = STDIN.as_ref().ok()?;
    let mut length = [0; 4];
    stdin.read_exact(&mut length).ok()?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    stdin.read_exact(&mut body).ok()?;
    T::take(&mut body.as_slice())
}

/// A failure is left to the closing of stdin, which follows it.
pub fn send(reply: &Reply) {
    let mut stdout = io::stdout().lock();
    let _ = stdout.write_all(&reply.message()).and_then(|()| stdout.flush());
}
