//! An operation's first attempt, made with no [`Run`] unless it turns out to need one.

use std::hint::cold_path;

use super::Run;
use crate::{
    Attempt, Call, Failure, clock,
    engine::{Engine, Labels, Light, Permit, Summary, Time},
};

/// An attempt that did not succeed, for [`take_up`]. It has no failure if it timed out.
pub(super) type Failed<E> = (Light, Option<Failure<E>>);

#[inline(always)]
pub(super) fn send(call: &Call<'_>, engine: &Engine) -> Option<Light> {
    let upstream = &*call.upstream.0;
    #[cfg(feature = "opentelemetry")]
    if upstream.parts.observe.spans {
        return None;
    }
    engine.send_light(
        call.timeout,
        #[inline(always)]
        |may_be_early| match &upstream.sampler {
            Some(sampler) if may_be_early => sampler.start(clock::tick(), clock::now),
            _ => {
                cold_path();
                upstream.clock.now().into()
            }
        },
    )
}

/// The attempt while it runs. Dropping it then cancels the call, as dropping a [`Run`] does.
///
/// It ends through a reference: a move would copy it, and stall on what was only just written.
pub(super) struct Flight<'c, 'a> {
    call: &'c Call<'a>,
    engine: &'a Engine,
    light: Light,
    ended: bool,
}

impl<'c, 'a> Flight<'c, 'a> {
    #[inline(always)]
    pub(super) fn new(call: &'c Call<'a>, engine: &'a Engine, light: Light) -> Self {
        Self { call, engine, light, ended: false }
    }

    #[inline(always)]
    fn deadline(&self) -> Time {
        self.engine.light_deadline(self.light, self.call.safety, self.call.timeout)
    }

    #[cfg(feature = "tokio")]
    pub(super) fn timer(&self) -> (&'a clock::Clock, Time) {
        (&self.call.upstream.0.clock, self.deadline())
    }

    #[inline(always)]
    pub(super) fn attempt(&self) -> Attempt<'a> {
        self.call.attempt(&Permit { attempt: 1, deadline: self.deadline() })
    }

    /// Ends the call with a success, or else hands the attempt on. It has no result if it timed out.
    #[inline(always)]
    pub(super) fn land<T, E>(
        &mut self,
        result: Option<Result<T, Failure<E>>>,
    ) -> Result<(T, Summary), Failed<E>> {
        self.ended = true;
        let now = || self.call.upstream.0.clock.now();
        match result {
            Some(Ok(value)) => Ok((value, self.engine.light_succeeded(self.light, now))),
            failure => {
                cold_path();
                Err((self.light, failure.and_then(Result::err)))
            }
        }
    }
}

impl Drop for Flight<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.ended {
            drop(take_up(self.call, &self.call.labels(), self.light));
        }
    }
}

/// The run that the attempt would have had, with the attempt still in flight.
#[cold]
pub(super) fn take_up<'a>(
    call: &Call<'a>,
    labels: &'a Labels<'a>,
    light: Light,
) -> (Run<'a>, Permit) {
    let upstream = call.upstream;
    let (call, permit) = upstream.0.engine.take_up(light, call.intent(labels));
    (Run::of(upstream, call), permit)
}
