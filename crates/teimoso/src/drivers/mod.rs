//! Drivers send and sleep, and nothing more: every decision is the engine's.

pub(crate) mod blocking;
#[cfg(all(feature = "http", feature = "tokio"))]
pub mod body;
#[cfg(all(feature = "http", feature = "tokio"))]
pub mod exchange;
#[cfg(feature = "journal")]
pub(crate) mod journal;
mod light;
pub(crate) mod operation;
#[cfg(all(feature = "http", feature = "tokio"))]
#[cfg_attr(not(feature = "journal"), path = "no_recording.rs")]
mod recording;
#[cfg(feature = "tokio")]
pub(crate) mod timers;
#[cfg(feature = "tower")]
pub mod tower;

use crate::{
    Upstream,
    clock::Clock,
    engine::{Call, Intent, Permit, Step, Time, Verdict},
};

/// An engine's call, with the clock that times it.
#[derive(Debug)]
pub(crate) struct Run<'a> {
    pub(crate) call: Call<'a>,
    pub(crate) clock: &'a Clock,
    /// The last reading. The clock is the dearest part of a call that succeeds, so it is read only
    /// after something that takes time.
    now: Time,
    #[cfg(feature = "opentelemetry")]
    pub(crate) spans: Option<Box<crate::observe::Spans>>,
}

impl<'a> Run<'a> {
    pub(crate) fn begin(upstream: &'a Upstream, intent: Intent<'a>) -> Self {
        Self::of(upstream, upstream.0.engine.begin(upstream.0.clock.now(), intent))
    }

    fn of(upstream: &'a Upstream, call: Call<'a>) -> Self {
        Self {
            now: call.now(),
            call,
            clock: &upstream.0.clock,
            #[cfg(feature = "opentelemetry")]
            spans: upstream
                .0
                .parts
                .observe
                .spans
                .then(|| crate::observe::Spans::new(upstream.name())),
        }
    }

    pub(crate) fn next(&mut self) -> Step {
        let step = self.call.next(self.now);
        #[cfg(feature = "opentelemetry")]
        if let (Step::Send(permit), Some(spans)) = (&step, &mut self.spans) {
            spans.begin(permit.attempt);
        }
        step
    }

    /// Runs a piece of the attempt, within its span if it has one.
    #[inline]
    pub(crate) fn in_attempt<T>(&self, work: impl FnOnce() -> T) -> T {
        #[cfg(feature = "opentelemetry")]
        let _current = self.spans.as_ref().map(|spans| spans.enter());
        work()
    }

    /// Records an attempt, and leaves in `kept` whichever result the caller should get.
    #[inline(always)]
    pub(crate) fn record<R>(
        &mut self,
        permit: Permit,
        verdict: Verdict,
        result: Option<R>,
        kept: &mut Option<R>,
    ) {
        self.now = self.clock.now();
        #[cfg(feature = "opentelemetry")]
        if let Some(spans) = &mut self.spans {
            spans.end(&verdict);
        }
        if self.call.record(self.now, permit, verdict) {
            *kept = result;
        }
    }

    /// Jumps over a wait if a test asked for that, unless only another call can end it.
    fn skip(&self, until: Time) {
        if !self.call.waits_for_others() {
            self.clock.skip_to(until);
        }
    }

    fn woke(&mut self) {
        self.now = self.clock.now();
    }
}

impl Drop for Run<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.call.is_finished() {
            self.call.cancel(self.clock.now());
        }
    }
}
