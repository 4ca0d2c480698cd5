//! The story that every result carries.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    time::Duration,
};

use crate::{
    engine::{Cause, Outcome, Stop, Summary},
    key::Key,
};

/// How a call went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub(crate) summary: Summary,
    pub(super) key: Key,
    #[cfg(feature = "journal")]
    pub(super) note: Option<std::sync::Arc<super::journal::Note>>,
}

impl Report {
    #[inline]
    pub(crate) fn new(summary: Summary, key: Key) -> Self {
        Self {
            summary,
            key,
            #[cfg(feature = "journal")]
            note: None,
        }
    }

    /// The attempts made: 0 if the call was refused.
    pub fn attempts(&self) -> u32 {
        self.summary.attempts
    }

    /// The time spent waiting: between attempts, for a turn, or for the breaker.
    pub fn waited(&self) -> Duration {
        self.summary.waited()
    }

    /// Why the call was refused, or not tried again although its result was worth a retry.
    pub fn stop(&self) -> Option<Stop> {
        self.summary.stop
    }

    /// For a write, whether it was not sent or its outcome is unknown. None if its result tells.
    pub fn outcome(&self) -> Option<Outcome> {
        self.summary.outcome
    }

    /// The idempotency key that every attempt had.
    pub fn key(&self) -> Option<&str> {
        self.key.as_str()
    }

    /// What a call that did not succeed ended as. None if nothing was sent.
    pub fn cause(&self) -> Option<Cause> {
        self.summary.cause().filter(|_| !self.summary.succeeded)
    }

    /// When it is worth calling again, if the breaker or the rate limit stopped the call and knows.
    pub fn retry_after(&self) -> Option<Duration> {
        self.summary.retry_after()
    }

    /// Whether something else may stand in for the result: the call ended in a transient failure or
    /// was refused, and no write is in doubt.
    pub fn allows_fallback(&self) -> bool {
        self.summary.may_fall_back
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "journal")]
        if let Some(why) = self.duplicate() {
            return f.write_str(why.explanation());
        }
        self.summary.fmt(f)
    }
}

/// The value of a call that succeeded or fell back, with its [`Report`]. It dereferences to the value.
#[derive(Clone, Debug)]
pub struct Done<T> {
    pub(crate) value: T,
    pub(crate) report: Report,
    pub(crate) fallback: bool,
}

impl<T> Done<T> {
    /// The value alone.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// How the call went. For a fallback, that is the call which failed.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Whether the value is a [`Fallback`](crate::Fallback)'s, or the fixed answer of a teimoso gateway
    /// on the way, and not the upstream's.
    pub fn is_fallback(&self) -> bool {
        self.fallback
    }

    /// Changes the value and keeps the story.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Done<U> {
        Done { value: change(self.value), report: self.report, fallback: self.fallback }
    }
}

impl<T> Deref for Done<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Done<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
