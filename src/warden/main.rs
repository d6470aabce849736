//! The warden: a static program that runs inside containers, where no tool of the image can be trusted.
//! It runs commands under a deadline, stills the agent, watches the tests, keeps house and loads the fence. It decides nothing.

mod activity;
mod attribution;
mod authors;
mod browse;
mod cgroup;
mod descriptors;
mod desk;
mod evidence;
mod fence;
mod files;
mod holes;
mod inotify;
mod link;
mod measure;
mod nohup;
mod passages;
mod pressure;
mod process;
mod protocol;
mod put_back;
mod quick_copy;
mod receipt;
mod relay;
mod resident;
mod run;
mod search;
mod sentinel;
mod services;
mod sightings;
mod still;
mod strain;
mod survey;
mod sys;
mod syscalls;
mod trace;
mod watch;
mod wire;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::ExitCode;
use std::time::Duration;

use link::{Event, Link};
use protocol::{Control, IDLE, Op, RESIDENT, Reply, SILENCE_SEC, Spare};

/// With no other warden in it after so long, a container that a killed runner has left stops by itself.
const IDLE_SEC: u64 = 3600;

fn main() -> ExitCode {
    if nohup::is_called() {
        return nohup::run();
    }
    if desk::is_called() {
        return desk::run();
    }
    sys::shield();
    match std::env::args().nth(1).as_deref() {
        Some(IDLE) => idle(),
        Some(protocol::HOLD) => fence::hold(),
        Some(protocol::FREEZE) => return u8::from(still::still(false, &Spare::default()).is_err()).into(),
        Some(protocol::THAW) => return u8::from(still::thaw().is_err()).into(),
        Some(RESIDENT) => return resident::serve(serve),
        _ => match link::receive() {
            Some(ops) => drop(serve(ops)),
            None => return ExitCode::FAILURE,
        },
    }
    ExitCode::SUCCESS
}

fn serve(ops: Vec<Op>) -> Link {
    sys::adopt_orphans();
    let link = Link::listen();
    let last_reply = match ops.into_iter().try_for_each(|op| perform(op, &link)) {
        Ok(()) => Reply::Done,
        Err(error) => Reply::Failed { message: error.to_string() },
    };
    link::send(&last_reply);
    link
}

fn idle() {
    loop {
        std::thread::sleep(Duration::from_secs(IDLE_SEC));
        let Ok(table) = process::Table::read() else { return };
        if !table.processes.iter().any(|it| it.is_warden() && !it.is_this()) {
            return;
        }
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
        Op::Link { path } => at(&path, files::link_to_warden(path.as_ref()))?,
        Op::Desk => desk::serve(link)?,
        Op::Run { command } => link::send(&Reply::Ended { report: run::run(&command, link)? }),
        Op::Still { kill, spare } => link::send(&Reply::Stilled { census: still::still(kill, &spare)? }),
        Op::CheckBare { path, except } if files::is_bare(path.as_ref(), &except) => link::send(&Reply::Bare { path }),
        Op::CheckExists { path } if std::fs::metadata(&path).is_err() => link::send(&Reply::Missing),
        Op::CheckBare { .. } | Op::CheckExists { .. } => {}
        Op::Outlast => still::outlast_other_wardens(link)?,
        Op::Put { quick_copy } => quick_copy::put(&quick_copy)?,
        Op::Pack { folder } => link::send(&Reply::Packed { quick_copy: quick_copy::pack(folder.as_ref())? }),
        Op::Browse => browse::serve(link)?,
        Op::Watch { plan, spare } => watch::serve(&plan, &spare, link)?,
        Op::WarmUp { helpers } => services::warm_up(&helpers)?,
        Op::Substitute { path, from, to } => at(&path, files::substitute(path.as_ref(), &from.0, &to.0))?,
        Op::Thaw => still::thaw()?,
        Op::Guard { spare, has_pulse } => {
            let patience = if has_pulse { Duration::from_secs(SILENCE_SEC) } else { Duration::MAX };
            while let Ok(Event::Control(Control::Pulse)) = link.events.recv_timeout(patience) {}
            still::still(false, &spare)?;
        }
        Op::Sentinel { spare } => sentinel::serve(&spare, link),
        Op::Reach { address, path } => at(&address, reach(&address, &path))?,
        Op::Fence { rules, open, proxy_port, dns_questions } => fence::load(&rules, open, proxy_port, dns_questions)?,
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
