//! A first attempt that goes out before there is a [`Call`], since most need none: they succeed.

use std::{
    hint::cold_path,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use super::{
    Call, Intent, Permit,
    gate::{attempt_deadline, is_unpaced},
};
use crate::{
    engine::{Engine, breaker::Ticket, report::Summary, time::Time, verdict::Safety},
    policy::Policy,
};

/// A limit so long that a start which is 10 ms early takes no more than 1% of it.
const AMPLE: Duration = Duration::from_secs(1);

/// When a call began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    pub at: Time,
    /// How many calls its duration stands for, if it makes one attempt. For a call that is left out
    /// of a sample this is zero, and `at` may be up to 10 ms early.
    pub weight: u8,
}

impl From<Time> for Start {
    #[inline]
    fn from(at: Time) -> Self {
        Self { at, weight: 1 }
    }
}

/// The policy that an engine was made with. It lives as long as the engine, so unlike a later one it
/// can be borrowed with no atomic write, which would be a quarter of a light attempt's cost.
#[derive(Debug)]
pub struct FirstPolicy {
    policy: Policy,
    /// Whether it is in force, and leaves a first attempt to the breaker and a success to itself.
    allows_light: AtomicBool,
    /// Whether its timeouts and windows are [`AMPLE`].
    ample: bool,
}

impl FirstPolicy {
    pub fn new(policy: Policy) -> Self {
        let allows_light = (is_unpaced(&policy) && policy.breaker.slow_call.0.is_none()).into();
        let Policy { timeout, breaker, budget, .. } = &policy;
        let limits = [timeout.attempt, timeout.total, breaker.window, budget.window];
        let ample = limits.iter().all(|limit| *limit >= AMPLE);
        Self { policy, allows_light, ample }
    }

    pub fn retire(&self) {
        self.allows_light.store(false, Ordering::Release);
    }
}

/// An attempt in flight. It must end in [`Engine::light_succeeded`] or [`Engine::take_up`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Light {
    ticket: Ticket,
    start: Start,
}

impl Engine {
    /// Counts a first attempt as sent, if nothing can hold it up. `timeout` is the caller's own limit,
    /// and `start` is told whether it may give a time that is a little early.
    #[inline(always)]
    pub fn send_light(
        &self,
        timeout: Option<Duration>,
        start: impl FnOnce(bool) -> Start,
    ) -> Option<Light> {
        let FirstPolicy { policy, allows_light, ample } = &self.first_policy;
        if !allows_light.load(Ordering::Acquire) {
            cold_path();
            return None;
        }
        let ticket = self.breaker.admit_if_closed()?;
        let start = start(match timeout {
            None => *ample,
            Some(Duration::ZERO) => return None,
            Some(timeout) => {
                cold_path();
                *ample && timeout >= AMPLE
            }
        });
        self.count_sent(ticket, start.at, true, policy);
        Some(Light { ticket, start })
    }

    /// When its time is up.
    #[inline(always)]
    pub fn light_deadline(&self, light: Light, safety: Safety, timeout: Option<Duration>) -> Time {
        let (policy, at) = (&self.first_policy.policy, light.start.at);
        let (own, calls) = (at + policy.timeout.attempt, at + policy.time_for_call(timeout));
        attempt_deadline(safety, true, own, calls)
    }

    /// Ends it. `now` is asked only for a call that is timed.
    #[inline(always)]
    pub fn light_succeeded(&self, light: Light, now: impl FnOnce() -> Time) -> Summary {
        let Start { at, weight } = light.start;
        self.breaker.landed();
        self.breaker.end_streak(light.ticket.epoch());
        if weight == 0 {
            return self.succeeded_at_once(Duration::ZERO, 0);
        }
        cold_path();
        self.succeeded_at_once(now() - at, weight)
    }

    /// The call that it would have been, with the attempt still in flight.
    pub fn take_up<'a>(&'a self, light: Light, intent: Intent<'a>) -> (Call<'a>, Permit) {
        let policy = Some(&self.first_policy.policy);
        let mut call = self.begin(light.start.at, Intent { policy, ..intent });
        call.weight = light.start.weight;
        let permit = call.in_flight(light.ticket);
        (call, permit)
    }
}
