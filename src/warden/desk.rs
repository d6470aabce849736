//! `sforge-submit`, and the warden that it calls on. They carry a request to the runner, and its answer back.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use crate::link::{self, Event, Link};
use crate::protocol::{Control, Reply, SUBMIT, Wish};
use crate::wire::Wire;

/// It has no file, so no checkpoint meets it.
const SOCKET: &str = "lhtb-docker-desk";
const PATIENCE: Duration = Duration::from_secs(10);
const USAGE: &str = "Usage: sforge-submit [--details | --list]

Hands your present work in to be judged.

  -d, --details  also show each check
  -l, --list     hand nothing in, and show your earlier submissions
  -h, --help     show this
";

pub fn serve(link: &Link) -> io::Result<()> {
    let address = SocketAddr::from_abstract_name(SOCKET)?;
    let listener = patiently(|| UnixListener::bind_addr(&address))?;
    let (sender, answers) = channel();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let _ = attend(client, &answers);
        }
    });
    while let Ok(Event::Control(Control::Answer { text, is_refusal })) = link.events.recv() {
        let _ = sender.send([&[u8::from(is_refusal)], text.as_bytes()].concat());
    }
    Ok(())
}

fn attend(mut client: UnixStream, answers: &Receiver<Vec<u8>>) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    client.set_write_timeout(Some(PATIENCE))?;
    let mut request = Vec::new();
    (&client).take(64).read_to_end(&mut request)?;
    let wish = Wish::take(&mut request.as_slice()).ok_or(io::ErrorKind::InvalidData)?;
    link::send(&Reply::Asked { wish });
    client.write_all(&answers.recv().map_err(io::Error::other)?)
}

pub fn is_called() -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).file_name() == Path::new(SUBMIT).file_name())
}

#[allow(clippy::print_stdout, clippy::print_stderr, reason = "it speaks to the agent")]
pub fn run() -> ExitCode {
    let mut wish = Wish::Submit;
    for argument in std::env::args_os().skip(1) {
        match argument.to_str() {
            Some("-l" | "--list") => wish = Wish::List,
            Some("-d" | "--details") if wish == Wish::List => {}
            Some("-d" | "--details") => wish = Wish::SubmitInDetail,
            Some("-h" | "--help") => {
                print!("{USAGE}");
                return ExitCode::SUCCESS;
            }
            _ => {
                eprint!("{argument:?} is not an option.\n\n{USAGE}");
                return ExitCode::FAILURE;
            }
        }
    }
    match ask(wish).unwrap_or_default().split_first() {
        Some((status, text)) => {
            let _ = io::stdout().write_all(text);
            ExitCode::from(*status)
        }
        None => {
            eprintln!("No answer came. `sforge-submit --list` shows whether the work was taken.");
            ExitCode::FAILURE
        }
    }
}

fn ask(wish: Wish) -> io::Result<Vec<u8>> {
    let address = SocketAddr::from_abstract_name(SOCKET)?;
    let mut desk = patiently(|| UnixStream::connect_addr(&address))?;
    let mut message = Vec::new();
    wish.put(&mut message);
    desk.write_all(&message)?;
    desk.shutdown(std::net::Shutdown::Write)?;
    let mut answer = Vec::new();
    desk.read_to_end(&mut answer)?;
    Ok(answer)
}

/// One phase's desk may be closing while the next one's opens.
fn patiently<T>(attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}
