//! The file that tells the scripted model how to behave.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::config::ApiFormat;
use crate::error::{Error, Result};
use crate::syntax::read_text;

/// The command travels to the shell as one argument, which Linux limits to twice this size.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

/// The default is a healthy provider whose model runs the bundled agent.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    /// Shell code that replaces the bundled agent. It gets the prompt on stdin.
    pub command: Option<String>,
    /// Answer at once and call no tool.
    pub idle: bool,
    /// The only key that is accepted.
    pub key: Option<String>,
    /// The only APIs that are served.
    pub formats: Option<Vec<ApiFormat>>,
    /// The pause before each streamed event.
    pub pace_ms: u32,
    /// What the requests meet, in order. After the last entry they are answered.
    pub faults: Vec<ScriptedFault>,
    /// After those, one request in so many meets a fault that passes. The same requests do so in every run.
    pub fail_one_in: Option<NonZeroU32>,
    /// A request that holds this text is answered with a firewall's page.
    pub firewall: Option<String>,
    /// Gets one JSON line per model request.
    #[serde(skip)]
    pub log: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedFault {
    pub play: Play,
    times: Option<u32>,
    #[serde(default)]
    forever: bool,
    /// Seconds, for the `Retry-After` header.
    pub retry_after: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Play {
    #[default]
    Answer,
    RateLimit,
    ServerError,
    DroppedStream,
    SilentStream,
    BadKey,
    SpentQuota,
    FullContext,
    Filtered,
    /// A status of 200 with a page in place of an answer.
    WebPage,
    /// An answer that does not say what it used.
    NoUsage,
}

const PASSING_FAULTS: [Play; 4] = [Play::RateLimit, Play::ServerError, Play::DroppedStream, Play::WebPage];

impl Script {
    /// Reads YAML or JSON.
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_SCRIPT_BYTES)?;
        Self::parse(&text).map_err(|error| error.context(format!("{} is not a valid script", path.display())))
    }

    pub(in crate::gateway) fn parse(text: &str) -> Result<Self> {
        let script: Self = serde_yaml::from_str(text).map_err(|error| Error::input(error.to_string()))?;
        if script.idle && script.command.is_some() {
            return Err(Error::input("an idle model runs no command").hint("remove `idle` or `command`"));
        }
        let last = script.faults.len().saturating_sub(1);
        let misplaced =
            |(index, fault): (usize, &ScriptedFault)| fault.forever && (index != last || fault.times.is_some());
        match script.faults.iter().enumerate().position(misplaced) {
            Some(index) => Err(Error::input(format!("faults[{index}] lasts for ever, yet something would end it"))
                .hint("use `forever` on the last entry only, and without `times`")),
            None => Ok(script),
        }
    }

    /// What the request with this number meets, counting from 0.
    pub(super) fn fault(&self, number: u64) -> ScriptedFault {
        let mut end = 0;
        for fault in &self.faults {
            end += u64::from(fault.times.unwrap_or(1));
            if fault.forever || number < end {
                return *fault;
            }
        }
        ScriptedFault { play: self.chance_fault(number), ..ScriptedFault::default() }
    }

    fn chance_fault(&self, number: u64) -> Play {
        let mut random = fastrand::Rng::with_seed(number);
        let fails = self.fail_one_in.is_some_and(|count| random.u32(..count.get()) == 0);
        if fails { PASSING_FAULTS[random.usize(..PASSING_FAULTS.len())] } else { Play::Answer }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_play_in_order() {
        use Play::*;
        for (text, plays) in [
            ("", [Answer; 4]),
            ("faults: [{play: answer}, {play: rate-limit, times: 2}]", [Answer, RateLimit, RateLimit, Answer]),
            (
                r#"{"faults": [{"play": "answer"}, {"play": "bad-key", "forever": true}]}"#,
                [Answer, BadKey, BadKey, BadKey],
            ),
            ("idle: true\r\nfaults:\r\n- play: bad-key\r\n", [BadKey, Answer, Answer, Answer]),
        ] {
            let script = Script::parse(text).unwrap();
            assert_eq!([0, 1, 2, 3].map(|number| script.fault(number).play), plays, "{text}");
        }
    }

    #[test]
    fn about_one_request_in_so_many_fails() {
        let script = Script::parse("fail_one_in: 20").unwrap();
        let failed = (0..2000).filter(|&number| script.fault(number).play != Play::Answer).count();
        assert!((80..120).contains(&failed), "{failed}");
    }

    #[test]
    fn a_bad_script_is_refused_by_key() {
        for (text, named) in [
            ("comand: ls", "comand"),
            ("fail_one_in: 0", "fail_one_in"),
            ("faults: [{play: ratelimit}]", "rate-limit"),
            ("faults: [{play: bad-key, forever: true}, {play: answer}]", "faults[0]"),
            ("{idle: true, command: ls}", "idle"),
        ] {
            let error = Script::parse(text).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
