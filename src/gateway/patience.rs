//! How long a provider may be silent. A dead stream and a model that reasons look the same at first.

use std::time::Duration;

/// An hour, with the default limit. Providers allow a request no more.
const FACTOR: u32 = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Patience {
    #[default]
    Usual,
    /// A stream was given up, so the next may take long.
    AfterSilence,
    /// The model has answered after a silence that would have been given up.
    Earned,
}

impl Patience {
    pub fn longest(idle_limit: Duration) -> Duration {
        idle_limit * FACTOR
    }

    /// An answer that is not streamed says nothing until it is whole.
    pub(super) fn limit(self, idle_limit: Duration, streams: bool) -> Duration {
        if streams && self == Self::Usual { idle_limit } else { Self::longest(idle_limit) }
    }

    pub(super) fn after_silence(self) -> Self {
        if self == Self::Usual { Self::AfterSilence } else { self }
    }

    pub(super) fn after_answer(self, was_slow: bool) -> Self {
        if was_slow || self == Self::Earned { Self::Earned } else { Self::Usual }
    }
}
