//! The wire format of each API.

use super::chat::ChatCompletions;
use super::messages::Messages;
use super::responses::Responses;
use super::wire::WireFormat;
use crate::config::ApiFormat;

pub fn wire_format(api: ApiFormat) -> &'static dyn WireFormat {
    match api {
        ApiFormat::ChatCompletions => &ChatCompletions,
        ApiFormat::Responses => &Responses,
        ApiFormat::Messages => &Messages,
    }
}

/// The format that a request to `path` is in, and that path below the base URL.
pub fn at_path(path: &str) -> Option<(&'static dyn WireFormat, &'static str)> {
    let below_base = path.strip_prefix("/v1")?;
    let mut formats = ApiFormat::ALL.into_iter().map(wire_format);
    formats.find_map(|format| Some((format, *format.paths().iter().find(|path| **path == below_base)?)))
}
