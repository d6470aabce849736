//! The warden's line to the runner: messages in on stdin and out on stdout.

use std::io::{self, Read, Write};
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::protocol::{Control, Reply};
use crate::wire::Wire;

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
}

impl Link {
    pub fn listen() -> Self {
        let (sender, events) = channel();
        let from_runner = sender.clone();
        std::thread::spawn(move || {
            while let Some(control) = receive() {
                let _ = from_runner.send(Event::Control(control));
            }
            let _ = from_runner.send(Event::RunnerGone);
        });
        Self { events, sender }
    }
}

pub fn receive<T: Wire>() -> Option<T> {
    let mut length = [0; 4];
    io::stdin().read_exact(&mut length).ok()?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    io::stdin().read_exact(&mut body).ok()?;
    T::take(&mut body.as_slice())
}

/// A failure is left to the closing of stdin, which follows it.
pub fn send(reply: &Reply) {
    let mut stdout = io::stdout().lock();
    let _ = stdout.write_all(&reply.message()).and_then(|()| stdout.flush());
}
