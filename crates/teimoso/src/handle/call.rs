//! A call on any operation, before it runs, and what the operation sees of each attempt.

use std::{fmt, time::Duration};

use super::{Done, Error, Failure, Upstream};
use crate::{
    clock::Clock,
    drivers::operation,
    engine::{Intent, Labels, Permit, Safety, Time},
    key::Key,
};

/// A call that is about to be made. It comes from [`Upstream::idempotent`], [`Upstream::keyed`] or
/// [`Upstream::write`].
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a> {
    pub(crate) upstream: &'a Upstream,
    pub(crate) safety: Safety,
    pub(crate) key: Key,
    pub(crate) timeout: Option<Duration>,
    reference: &'a str,
    #[cfg(feature = "journal")]
    pub(crate) payload: &'a [u8],
}

/// Without the payload, which must not reach a log.
impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut call = f.debug_struct("Call");
        call.field("upstream", self.upstream).field("safety", &self.safety);
        call.field("key", &self.key).field("reference", &self.reference).finish_non_exhaustive()
    }
}

/// What an operation knows of the attempt that it is making.
#[derive(Clone, Debug)]
pub struct Attempt<'a> {
    number: u32,
    deadline: Time,
    clock: &'a Clock,
    key: Key,
}

impl Attempt<'_> {
    /// Which attempt this is, counted from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The time that this attempt still has.
    pub fn time_left(&self) -> Duration {
        self.deadline - self.clock.now()
    }

    /// A keyed call's idempotency key, the same in every attempt. The operation must send it.
    pub fn key(&self) -> Option<&str> {
        self.key.as_str()
    }
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(upstream: &'a Upstream, safety: Safety, key: Key) -> Self {
        Self {
            upstream,
            safety,
            key,
            timeout: None,
            reference: "",
            #[cfg(feature = "journal")]
            payload: &[],
        }
    }

    /// Gives the whole call less time than the upstream's total timeout. It cannot give more.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Names the call in events and logs, such as by an order's id.
    pub fn reference(mut self, reference: &'a str) -> Self {
        self.reference = reference;
        self
    }

    /// Runs a blocking operation, and sleeps on this thread between attempts.
    ///
    /// **Nothing can interrupt a blocking attempt.** The operation must itself keep to
    /// [`Attempt::time_left`], by setting it as its socket's or its query's timeout.
    #[inline(always)]
    pub fn run_blocking<T, E>(
        self,
        operation: impl FnMut(Attempt<'a>) -> Result<T, Failure<E>>,
    ) -> Result<Done<T>, Error<E>> {
        operation::run_blocking(self, operation)
    }

    /// Runs an async operation on tokio. An attempt whose time runs out is dropped.
    ///
    /// Dropping the future cancels the call. A write that was in flight is then reported to the
    /// upstream's hooks as an unknown outcome.
    ///
    /// ```
    /// # use teimoso::{Failure, Upstream};
    /// # async fn publish(_: &str, _: Option<&str>) -> std::io::Result<u64> { Ok(7) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), teimoso::Error<std::io::Error>> {
    /// let queue = Upstream::new("queue");
    /// let message = "order 42 is paid";
    /// let offset = queue
    ///     .keyed()
    ///     .run(|attempt| async move { publish(message, attempt.key()).await.map_err(Failure::transient) })
    ///     .await?;
    /// # assert_eq!(*offset, 7);
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tokio")]
    #[inline(always)]
    pub fn run<T, E, F>(
        self,
        operation: impl FnMut(Attempt<'a>) -> F,
    ) -> impl Future<Output = Result<Done<T>, Error<E>>>
    where
        F: Future<Output = Result<T, Failure<E>>>,
    {
        operation::run(self, operation)
    }

    #[inline]
    pub(crate) fn labels(&self) -> Labels<'_> {
        Labels {
            key: self.key.as_str().unwrap_or_default(),
            reference: self.reference,
            ..Labels::NONE
        }
    }

    #[inline]
    pub(crate) fn intent<'l>(&self, labels: &'l Labels<'l>) -> Intent<'l> {
        Intent { timeout: self.timeout, labels, ..self.safety.into() }
    }

    #[inline]
    pub(crate) fn attempt(&self, permit: &Permit) -> Attempt<'a> {
        let clock = &self.upstream.0.clock;
        Attempt { number: permit.attempt, deadline: permit.deadline, clock, key: self.key.clone() }
    }
}
