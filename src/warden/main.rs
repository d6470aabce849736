//! The warden: a static program that runs inside containers, where no tool of the image can be trusted.
//! It runs commands under a deadline, stills the agent, keeps house and loads the fence. It decides nothing.

mod browse;
mod cgroup;
mod descriptors;
mod fence;
mod files;
mod link;
mod measure;
mod process;
mod protocol;
mod receipt;
mod relay;
mod run;
mod still;
mod survey;
mod sys;
mod temp;
mod wire;
mod writes;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::ExitCode;
use std::time::Duration;

use link::{Event, Link};
use protocol::{Control, IDLE, LASTING, Op, Reply, SILENCE_SEC};
use wire::Wire;

/// With no other warden in it after so long, a container that a killed runner has left stops by itself.
const IDLE_SEC: u64 = 3600;

fn main() -> ExitCode {
    sys::shield();
    if std::env::args().nth(1).is_some_and(|argument| argument == IDLE) {
        idle();
        return ExitCode::SUCCESS;
    }
    // A container that does one chore has no stdin, so its request is one hexadecimal argument, and so is any answer.
    if let Some(argument) = std::env::args().nth(1).filter(|argument| argument != LASTING) {
        let Err(error) = perform_argument(&argument) else { return ExitCode::SUCCESS };
        let _ = writeln!(io::stderr(), "{error}");
        return ExitCode::FAILURE;
    }
    let Some(ops) = link::receive::<Vec<Op>>() else { return ExitCode::FAILURE };
    let link = Link::listen();
    link::send(&match ops.into_iter().try_for_each(|op| perform(op, &link)) {
        Ok(()) => Reply::Done,
        Err(error) => Reply::Failed { message: error.to_string() },
    });
    ExitCode::SUCCESS
}

fn idle() {
    loop {
        std::thread::sleep(Duration::from_secs(IDLE_SEC));
        if !process::Table::read().is_ok_and(|table| table.processes.iter().any(|it| it.is_warden() && !it.is_this())) {
            return;
        }
    }
}

fn perform_argument(hex: &str) -> io::Result<()> {
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let bytes: Option<Vec<u8>> = hex.as_bytes().chunks(2).map(byte).collect();
    match bytes.and_then(|bytes| Op::take(&mut bytes.as_slice())) {
        Some(Op::Fence { rules, open, proxy_port }) => fence::load(&rules, open, proxy_port),
        Some(Op::Reach { address, path }) => reach(&address, &path),
        Some(Op::Measure { folders }) => {
            let mut answer = Vec::new();
            measure::take(&folders).put(&mut answer);
            answer.iter().try_for_each(|byte| write!(io::stdout(), "{byte:02x}"))?;
            writeln!(io::stdout())
        }
        _ => Err(io::Error::other("the warden takes its orders from lhtb-docker")),
    }
}

fn perform(op: Op, link: &Link) -> io::Result<()> {
    let at =
        |path: &str, outcome: io::Result<()>| outcome.map_err(|error| io::Error::other(format!("{path}: {error}")));
    match op {
        Op::Directory { path, mode } => at(&path, files::directory(path.as_ref(), mode as u32))?,
        Op::Workdir { path } => at(&path, std::fs::create_dir_all(&path))?,
        Op::OpenUp { path } => at(&path, files::open_up(path.as_ref()))?,
        Op::Remove { path } => at(&path, files::remove(path.as_ref()))?,
        Op::Write { path, content } => {
            at(&path, files::create(path.as_ref()).and_then(|mut it| it.write_all(&content.0)))?
        }
        Op::MakeExecutable { path } => match files::make_executable(path.as_ref()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => link::send(&Reply::Missing),
            outcome => at(&path, outcome)?,
        },
        Op::Run { command } => link::send(&Reply::Ended { report: run::run(&command, link)? }),
        Op::Still { kill, spare } => link::send(&Reply::Stilled { census: still::still(kill, &spare)? }),
        Op::CheckBare { path, except } if files::is_bare(path.as_ref(), &except) => link::send(&Reply::Bare { path }),
        Op::CheckExists { path } if std::fs::metadata(&path).is_err() => link::send(&Reply::Missing),
        Op::CheckBare { .. } | Op::CheckExists { .. } => {}
        Op::Outlast => still::outlast_other_wardens(link)?,
        Op::Browse => browse::serve(link)?,
        Op::Thaw => still::thaw()?,
        Op::Guard { spare, has_pulse } => {
            let patience = if has_pulse { Duration::from_secs(SILENCE_SEC) } else { Duration::MAX };
            while let Ok(Event::Control(Control::Pulse)) = link.events.recv_timeout(patience) {}
            still::still(false, &spare)?;
        }
        Op::Reach { address, path } => at(&address, reach(&address, &path))?,
        Op::Fence { rules, open, proxy_port } => fence::load(&rules, open, proxy_port)?,
        Op::Measure { folders } => link::send(&Reply::Measured { measures: measure::take(&folders) }),
        Op::Relay { address } => at(&address, relay::serve(&address, link))?,
    }
    Ok(())
}

fn reach(address: &str, path: &str) -> io::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(10);
    let mut stream = TcpStream::connect_timeout(&address.parse().map_err(io::Error::other)?, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: gateway\r\nConnection: close\r\n\r\n").as_bytes())?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    if &status == b"HTTP/1.1 200" {
        Ok(())
    } else {
        Err(io::Error::other("something other than this gateway answered"))
    }
}
