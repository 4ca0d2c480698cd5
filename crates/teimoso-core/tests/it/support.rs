//! A call together with its engine, so that a test need not hand that to every step.

use std::{
    ops::Deref,
    task::{Poll, Waker},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use teimoso_core::{
    Attempt, Conditions, Context, Engine, Intent, Labels, Step, Stop, Summary, Time, Verdict,
    journal::{StoreReply, StoreRequest},
};

/// The first moment of 2026.
pub fn wall_clock() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_767_225_600)
}

pub trait Begin {
    fn begin(&self, now: Time, intent: impl Into<Intent>) -> Call<'_>;
}

impl Begin for Engine {
    fn begin(&self, now: Time, intent: impl Into<Intent>) -> Call<'_> {
        let context = Context { engine: self, labels: &Labels::NONE };
        let call = teimoso_core::Call::new(self, now, intent.into());
        Call { call, context, now, conditions: Conditions::USUAL }
    }
}

/// Dropping it cancels the call, as a driver would.
#[derive(Debug)]
pub struct Call<'a> {
    call: teimoso_core::Call,
    context: Context<'a>,
    now: Time,
    pub conditions: Conditions,
}

impl Call<'_> {
    pub fn next(&mut self, now: Time) -> Step {
        self.at(now);
        self.call.next(self.context, now)
    }

    pub fn record(&mut self, now: Time, attempt: Attempt, verdict: Verdict) -> bool {
        self.at(now);
        self.call.record(self.context, now, attempt.id, verdict)
    }

    pub fn withdraw(&mut self, now: Time, attempt: Attempt, stop: Stop) {
        self.call.refuse_unstarted(self.context.engine, now, attempt.id, stop);
    }

    pub fn stored(&mut self, now: Time, reply: StoreReply) {
        self.call.stored(self.context.engine, now, reply);
    }

    pub fn cancel(&mut self, now: Time) -> Summary {
        self.cancel_with_request(now).0
    }

    pub fn cancel_with_request(&mut self, now: Time) -> (Summary, Option<StoreRequest>) {
        self.call.cancel(self.context, now)
    }

    pub fn turn_away(&mut self) {
        self.call.turn_away();
    }

    pub fn answer_dropped(&mut self) {
        self.call.answer_dropped();
    }

    pub fn take_in_flight_permit(&mut self) -> Option<teimoso_core::InFlightPermit> {
        self.call.take_in_flight_permit()
    }

    pub fn poll_woken(&self, waker: &Waker) -> Poll<()> {
        self.call.poll_woken(self.context.engine, waker)
    }

    pub fn waits_for_others(&self) -> bool {
        self.is_held() && !self.waits_only_for_time()
    }

    fn at(&mut self, now: Time) {
        self.now = now;
        self.call.set_conditions(self.conditions);
    }
}

impl Deref for Call<'_> {
    type Target = teimoso_core::Call;

    fn deref(&self) -> &Self::Target {
        &self.call
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.cancel(self.now);
    }
}
