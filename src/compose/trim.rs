//! Leaves out, with a note, what would reach the host and what a task works as well without.

use super::{Build, Logging, Request, Service};

/// They write to the engine's own disk, from where the logs are downloaded. The first is Docker's default.
const LOCAL_LOG_DRIVERS: [&str; 2] = ["json-file", "local"];
const ROTATION_OPTIONS: [&str; 3] = ["max-size", "max-file", "compress"];

pub fn service(name: &str, service: &mut Service, request: &Request, warnings: &mut Vec<String>) {
    let notes = [
        ports(service, request),
        logging(&mut service.logging),
        service.build.as_mut().and_then(|build| build_network(build, request)),
    ];
    for (key, what) in notes.into_iter().flatten() {
        warnings.push(format!("`services.{name}.{key}` {what}"));
    }
    // As `${NAME:-}` leaves it.
    service.runtime.take_if(|runtime| runtime.is_empty());
}

/// A key, and what became of it.
type Note = (&'static str, &'static str);

fn ports(service: &mut Service, request: &Request) -> Option<Note> {
    if service.ports.is_empty() || (request.allow_host_access && !request.has_offline_phase()) {
        return None;
    }
    service.ports.clear();
    Some(("ports", "are not published on the host; the task's services still reach each other"))
}

/// The engine itself sends logs to other drivers, from outside the fence.
fn logging(logging: &mut Logging) -> Option<Note> {
    let Logging { driver, mut options } = std::mem::take(logging);
    let driver = driver.filter(|driver| !driver.is_empty());
    if driver.as_deref().is_some_and(|driver| !LOCAL_LOG_DRIVERS.contains(&driver)) {
        return Some(("logging.driver", "is ignored: the log is kept in the trial's folder, and sent nowhere else"));
    }
    let asked = options.len();
    options.retain(|option, _| ROTATION_OPTIONS.contains(&option.as_str()));
    let note = ("logging.options", "are ignored, except max-size, max-file and compress");
    let note = (options.len() < asked).then_some(note);
    if driver.is_some() || !options.is_empty() {
        // The engine's own default could be a driver that refuses these options.
        let driver = driver.unwrap_or_else(|| LOCAL_LOG_DRIVERS[0].to_owned());
        *logging = Logging { driver: Some(driver), options };
    }
    note
}

fn build_network(build: &mut Build, request: &Request) -> Option<Note> {
    build.network.take_if(|network| network == "default" || network == "bridge");
    if build.network.as_deref() != Some("host") || request.allow_host_access {
        return None;
    }
    build.network = None;
    Some(("build.network", "is host, which needs --allow-host-access; the build uses the default network"))
}
