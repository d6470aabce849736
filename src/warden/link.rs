//! The warden's line to the runner: messages in on stdin and out on stdout.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use crate::protocol::{Control, PULSE_SEC, Reply};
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
    is_closed: Arc<AtomicBool>,
}

impl Link {
    pub fn listen() -> Self {
        let (sender, events) = channel();
        let is_closed = Arc::<AtomicBool>::default();
        let (from_runner, closed) = (sender.clone(), is_closed.clone());
        std::thread::spawn(move || {
            while let Some(control) = receive() {
                let _ = from_runner.send(Event::Control(control));
            }
            closed.store(true, Ordering::SeqCst);
            let _ = from_runner.send(Event::RunnerGone);
        });
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(Duration::from_secs(PULSE_SEC));
                send(&Reply::Alive);
            }
        });
        Self { events, sender, is_closed }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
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
