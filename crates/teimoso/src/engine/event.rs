//! The one stream of events from which logs, hooks and the dashboard learn what happened.

use std::{fmt, time::Duration};

use super::{
    breaker::{BreakerState, OpenReason},
    report::Summary,
    time::Time,
    verdict::Cause,
};

/// What a driver knows of a call that a person would want in a log. Empty is unknown. No query,
/// credential or body belongs here.
#[derive(Clone, Copy, Debug, Default)]
pub struct Labels<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub key: &'a str,
    pub reference: &'a str,
}

impl Labels<'_> {
    pub const NONE: Self = Self { method: "", path: "", key: "", reference: "" };
}

/// What happened. A call that succeeds at once makes no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A retry was granted, and will be made after a wait.
    #[non_exhaustive]
    RetryAttempt {
        /// The attempt about to be made, counted from 1.
        attempt: u32,
        /// The most that the policy allows.
        max_attempts: u32,
        /// What ended the attempt before.
        cause: Cause,
        /// The wait.
        wait: Duration,
        /// The breaker's state.
        breaker: BreakerState,
    },
    /// A call succeeded after a retry.
    CallRecovered,
    /// A call ended without success, or was refused, and no write is in doubt.
    CallFailed,
    /// A call ended with a write that may or may not have been applied.
    OutcomeUnknown,
    /// The breaker opened, or opened again after a failed probe.
    #[non_exhaustive]
    BreakerOpened {
        /// Why.
        reason: OpenReason,
        /// For how long, unless a person holds it open.
        open_for: Option<Duration>,
    },
    /// The breaker began to let probes through.
    BreakerHalfOpen,
    /// The breaker closed.
    BreakerClosed,
    /// A fallback stood in for a call's result.
    FallbackUsed,
}

impl EventKind {
    /// Its name in logs, such as `retry_attempt`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::RetryAttempt { .. } => "retry_attempt",
            Self::CallRecovered => "call_recovered",
            Self::CallFailed => "call_failed",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::BreakerOpened { .. } => "breaker_opened",
            Self::BreakerHalfOpen => "breaker_half_open",
            Self::BreakerClosed => "breaker_closed",
            Self::FallbackUsed => "fallback_used",
        }
    }
}

/// An event with all that is known about it.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub upstream: &'a str,
    pub at: Time,
    pub kind: EventKind,
    /// The call's id, of 40 bits, and its labels. None for the breaker's events.
    pub call: Option<(u64, &'a Labels<'a>)>,
    /// For a call that has ended.
    pub summary: Option<&'a Summary>,
}

/// Hears every event, on the thread that caused it, with no lock held.
pub struct Listener(pub(super) Box<dyn Fn(&Record<'_>) + Send + Sync>);

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}
