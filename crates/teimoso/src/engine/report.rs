//! The story of a call that has ended.

use std::{fmt, time::Duration};

use super::verdict::{Cause, Class};

named! {
    /// Why a call was refused, or was not tried again although its result was worth a retry.
    /// Where several apply, it is the first listed.
    Stop {
        /// It is a write that could be applied twice.
        UnsafeWrite = "unsafe_write",
        /// Its body could not be kept for sending again.
        BodyTooLarge = "body_too_large",
        /// The upstream said not to.
        Upstream = "upstream",
        /// It made all its attempts.
        Attempts = "attempts",
        /// The upstream asked for a wait over the cap.
        RetryAfter = "retry_after",
        /// Its time, or its time for waiting, ran out.
        Deadline = "deadline",
        /// The breaker is open.
        BreakerOpen = "breaker_open",
        /// The retry budget is spent.
        Budget = "budget",
        /// Its turn under the rate limit would have come too late.
        RateLimit = "rate_limit",
        /// Too many calls are in flight.
        Overloaded = "overloaded",
        /// The journal could not be written.
        StoreUnavailable = "store_unavailable",
        /// The process is shutting down.
        Shutdown = "shutdown",
    }
    /// What became of a write, where its result does not say.
    Outcome {
        /// No attempt can have reached the upstream. It is safe to make the call again.
        NotSent = "not-sent",
        /// It may or may not have been applied. Check before making the call again.
        Unknown = "unknown",
    }
}

/// One attempt of a call that did not succeed at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptLog {
    pub number: u32,
    /// From the call's start.
    pub sent: Duration,
    pub took: Duration,
    pub cause: Cause,
}

/// What only a call that met trouble has to tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    pub id: u64,
    pub waited: Duration,
    /// When it is worth coming back, after a refusal that knows.
    pub retry_after: Option<Duration>,
    /// The result that the call ends as.
    pub cause: Option<(Cause, Class)>,
    /// Whether any attempt can have reached the upstream.
    pub may_have_arrived: bool,
    /// The first attempts, and the last.
    pub attempts: Vec<AttemptLog>,
}

/// How a call went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub attempts: u32,
    /// Not to be relied on for a call that was [left out of a sample](super::Start::weight).
    pub elapsed: Duration,
    pub succeeded: bool,
    pub stop: Option<Stop>,
    pub outcome: Option<Outcome>,
    /// Whether it ended in a transient failure or a refusal, with no write in doubt.
    pub may_fall_back: bool,
    /// None for a call that succeeded at once.
    pub detail: Option<Box<Detail>>,
}

impl Summary {
    /// For a request that was answered without becoming a call.
    #[inline]
    pub fn uncalled(outcome: Option<Outcome>) -> Self {
        Self {
            attempts: 0,
            elapsed: Duration::ZERO,
            succeeded: false,
            stop: None,
            outcome,
            may_fall_back: false,
            detail: None,
        }
    }

    pub fn waited(&self) -> Duration {
        self.detail.as_ref().map_or(Duration::ZERO, |detail| detail.waited)
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.detail.as_ref()?.retry_after
    }

    /// Unlike `outcome`, this also speaks of a call that is safe to repeat, such as a PUT.
    pub fn may_have_arrived(&self) -> bool {
        self.detail.as_ref().map_or(self.attempts > 0, |detail| detail.may_have_arrived)
    }

    pub fn cause(&self) -> Option<Cause> {
        Some(self.detail.as_ref()?.cause?.0)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.attempts {
            0 => f.write_str("nothing was sent")?,
            1 => f.write_str("1 attempt")?,
            attempts => write!(f, "{attempts} attempts")?,
        }
        if let Some(stop) = self.stop {
            write!(f, "; {}", stop.explanation())?;
        }
        match self.outcome {
            Some(Outcome::Unknown) => f.write_str("; the write may or may not have been applied"),
            Some(Outcome::NotSent) if self.attempts > 0 => f.write_str("; the write never arrived"),
            _ => Ok(()),
        }
    }
}

impl Stop {
    fn explanation(self) -> &'static str {
        match self {
            Self::UnsafeWrite => "a write without an honoured idempotency key is not sent twice",
            Self::BodyTooLarge => "the body could not be kept for sending again",
            Self::Upstream => "the upstream said not to retry",
            Self::Attempts => "no attempts are left",
            Self::RetryAfter => "the upstream asked for a wait over the cap",
            Self::Deadline => "no time is left",
            Self::BreakerOpen => "the circuit breaker is open",
            Self::Budget => "the retry budget is spent",
            Self::RateLimit => "its turn under the rate limit would come too late",
            Self::Overloaded => "too many calls are in flight",
            Self::StoreUnavailable => "the journal cannot be written",
            Self::Shutdown => "shutting down",
        }
    }
}
