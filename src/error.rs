//! The one error that reaches people: what failed, its causes, and one hint.

use std::fmt;
use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller may want to do about an error. It also selects the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The user's flags or files are wrong.
    Input,
    /// A check or an operation failed, and nothing shows whose fault that is.
    Failed,
    /// A working engine, or a command in a container, said no and would say so again. Only this can become a verdict.
    Rejected,
    /// The engine does not answer.
    EngineLost,
    /// The engine has no such object, or the container no such path.
    NotFound,
    DiskFull,
    /// Docker has no subnet left for another network.
    PoolsExhausted,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    /// Outermost first.
    pub causes: Vec<String>,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: with_real_paths(&message.into()), causes: Vec::new(), hint: None }
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(Kind::Input, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message)
    }

    pub fn rejected(message: impl Into<String>) -> Self {
        Self::new(Kind::Rejected, message)
    }

    /// The innermost hint stays, because it was given closest to the fault.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint.get_or_insert_with(|| with_real_paths(&hint.into()));
        self
    }

    pub fn with_kind(mut self, kind: Kind) -> Self {
        self.kind = kind;
        self
    }

    /// Says what was being done, and keeps the present message as its cause.
    pub fn context(mut self, message: impl Into<String>) -> Self {
        let cause = std::mem::replace(&mut self.message, with_real_paths(&message.into()));
        self.causes.insert(0, cause);
        self
    }
}

/// Followed by a descriptor, it is the path of an open folder wherever that goes. The `.` tells ours from a container's.
pub const OPEN_FOLDER: &str = "/proc/self/./fd/";

/// Names each open folder as people know it.
pub fn with_real_paths(text: &str) -> String {
    let mut parts = text.split(OPEN_FOLDER);
    let mut real = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        let link = format!("{OPEN_FOLDER}{}", &part[..part.len() - rest.len()]);
        real += &std::fs::read_link(&link).map_or(link, |folder| folder.display().to_string());
        real += rest;
    }
    real
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.causes.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let mut converted = Self::failed(error.to_string());
        for cause in std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source()) {
            let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
            if matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)) {
                converted.kind = Kind::DiskFull;
            }
            let text = with_real_paths(&cause.to_string());
            if !converted.to_string().contains(&text) {
                converted.causes.push(text);
            }
        }
        converted
    }
}

pub trait Context<T> {
    fn context<M: Into<String>>(self, message: impl FnOnce() -> M) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<M: Into<String>>(self, message: impl FnOnce() -> M) -> Result<T> {
        self.map_err(|error| error.into().context(message()))
    }
}
