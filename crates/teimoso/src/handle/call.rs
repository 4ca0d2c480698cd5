//! A call on any operation, before it runs, and what the operation sees of each attempt.

use std::{
    fmt,
    ops::ControlFlow::{Break, Continue},
    time::Duration,
};

use super::{Done, Error, Failure, Report, Upstream};
use crate::{
    clock::Clock,
    drivers::{Run, blocking},
    engine::{Fault, Intent, Labels, Permit, Safety, Summary, Time, Verdict},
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
    #[inline]
    pub fn run_blocking<T, E>(
        self,
        mut operation: impl FnMut(Attempt<'a>) -> Result<T, Failure<E>>,
    ) -> Result<Done<T>, Error<E>> {
        #[cfg(feature = "journal")]
        if let Some(journal) = self.journal() {
            return crate::drivers::journal::run_blocking(self, journal, None, operation);
        }
        let labels = self.labels();
        let mut run = Run::begin(self.upstream, self.intent(&labels));
        let mut kept = None;
        loop {
            let permit = match run.send_at_once() {
                Some(permit) => permit,
                None => match blocking::turn(&mut run) {
                    Continue(permit) => permit,
                    Break(summary) => return self.conclude(kept, summary, &labels),
                },
            };
            let result = run.in_attempt(|| operation(self.attempt(&permit)));
            if let Some(done) = self.record(&mut run, permit, Some(result), &mut kept) {
                return Ok(done);
            }
        }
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
    #[inline]
    #[allow(clippy::manual_async_fn, reason = "an async fn would copy the call as it starts")]
    pub fn run<T, E, F>(
        self,
        mut operation: impl FnMut(Attempt<'a>) -> F,
    ) -> impl Future<Output = Result<Done<T>, Error<E>>>
    where
        F: Future<Output = Result<T, Failure<E>>>,
    {
        use crate::drivers::timers;

        async move {
            #[cfg(feature = "journal")]
            if let Some(journal) = self.journal() {
                return Box::pin(crate::drivers::journal::run(self, journal, None, operation))
                    .await;
            }
            let labels = self.labels();
            let mut run = Run::begin(self.upstream, self.intent(&labels));
            let mut kept = None;
            loop {
                let permit = match run.send_at_once() {
                    Some(permit) => permit,
                    None => match timers::turn(&mut run).await {
                        Continue(permit) => permit,
                        Break(summary) => return self.conclude(kept, summary, &labels),
                    },
                };
                let attempt = run.in_attempt(|| operation(self.attempt(&permit)));
                let result = timers::within(&run, &permit, attempt).await;
                if let Some(done) = self.record(&mut run, permit, result, &mut kept) {
                    return Ok(done);
                }
            }
        }
    }

    /// Records an attempt, which has no result if it timed out. Ends a call that succeeded at once.
    #[inline(always)]
    fn record<T, E>(
        &self,
        run: &mut Run<'_>,
        permit: Permit,
        result: Option<Result<T, Failure<E>>>,
        kept: &mut Option<Result<T, E>>,
    ) -> Option<Done<T>> {
        let Some(Ok(value)) = result else {
            let (result, verdict) = judged(result);
            run.record(permit, verdict, result, kept);
            return None;
        };
        run.record(permit, Verdict::SUCCESS, Some(()), &mut None);
        let Some(summary) = run.call.finish_if_succeeded_at_once() else {
            *kept = Some(Ok(value));
            return None;
        };
        Some(Done { value, report: Report::new(summary, self.key.clone()), fallback: false })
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

    #[inline]
    fn conclude<T, E>(
        &self,
        kept: Option<Result<T, E>>,
        summary: Summary,
        labels: &Labels<'_>,
    ) -> Result<Done<T>, Error<E>> {
        self.upstream.conclude(kept, Report::new(summary, self.key.clone()), labels)
    }
}

/// What the caller may get of an attempt, and what the engine hears. It has no result if it timed out.
#[inline]
pub(crate) fn judged<T, E>(
    result: Option<Result<T, Failure<E>>>,
) -> (Option<Result<T, E>>, Verdict) {
    match result {
        Some(Ok(value)) => (Some(Ok(value)), Verdict::SUCCESS),
        Some(Err(failure)) => (Some(Err(failure.error)), *failure.verdict),
        None => (None, Verdict::fault(Fault::Timeout, true)),
    }
}
