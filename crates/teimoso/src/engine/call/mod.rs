//! One call: the state machine that a driver turns.
//!
//! `gate` decides when an attempt may go, `retry` what follows a result, and `finish` how it ends.
//! `light` sends a first attempt before there is a call.

mod finish;
mod gate;
mod light;
mod line;
mod retry;

pub(super) use light::FirstPolicy;
pub use light::{Light, Start};

use std::{
    ops::Deref,
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};

use arc_swap::Guard;

use super::{
    Engine,
    backoff::Waits,
    breaker::Ticket,
    event::Labels,
    evidence::Health,
    fate::Fate,
    hold::Place,
    report::{Detail, Stop, Summary},
    time::Time,
    verdict::{Fault, Safety, Verdict},
};
use crate::policy::Policy;

/// What a call is, as far as the rules care.
#[derive(Clone, Copy, Debug)]
pub struct Intent<'a> {
    pub safety: Safety,
    /// The caller's own limit, which can only shorten `timeout.total`.
    pub timeout: Option<Duration>,
    /// Whose cooldown it shares.
    pub identity: u64,
    /// In place of the upstream's policy, such as a route's. It shares the breaker and the budget.
    pub policy: Option<&'a Policy>,
    pub labels: &'a Labels<'a>,
}

impl From<Safety> for Intent<'_> {
    #[inline]
    fn from(safety: Safety) -> Self {
        Self { safety, timeout: None, identity: 0, policy: None, labels: &Labels::NONE }
    }
}

/// What the driver must do next.
#[derive(Debug)]
#[must_use]
pub enum Step {
    /// Make an attempt, then [`record`](Call::record) it.
    Send(Permit),
    /// Sleep until this time, or until [`Call::poll_woken`] is ready. Waking early does no harm.
    Wait(Time),
    /// The call is over.
    Finish(Summary),
}

/// Leave to make one attempt. To go on without recording it is to cancel the call.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    /// Counted from 1.
    pub attempt: u32,
    pub deadline: Time,
}

#[derive(Debug)]
enum Rules<'a> {
    Current(Guard<Arc<Policy>>),
    Given(&'a Policy),
}

impl Deref for Rules<'_> {
    type Target = Policy;

    #[inline]
    fn deref(&self) -> &Policy {
        match self {
            Self::Current(policy) => policy,
            Self::Given(policy) => policy,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The next attempt may go when the gate says so.
    Ready,
    InFlight {
        ticket: Ticket,
        sent: Time,
        deadline: Time,
        /// Whether it has less than an attempt's time, for a reason that is not the upstream's.
        cut_short: bool,
    },
    /// Its only attempt succeeded, and has been counted.
    Succeeded,
    Over(Option<Stop>),
    Finished,
}

/// All that a call needs only once it has waited or failed, apart so that a success allocates nothing.
#[derive(Debug)]
struct Trouble {
    detail: Detail,
    fate: Fate,
    waits: Waits,
    needed_retry: bool,
    backed_off: Duration,
    /// Time in this attempt that does not make it slow.
    excused: Duration,
    waiting_since: Option<Time>,
    not_before: Time,
    /// The breaker's leave, while the call waits for its turn under the rate limit.
    ticket: Option<Ticket>,
    held: Option<Place>,
    behind_others: bool,
    /// Its place in the line for a fleet's rate, and since when.
    in_line: Option<(Place, Time)>,
    /// The turn that it has booked under the rate limit.
    turn: Option<Time>,
    pause_served: Time,
    /// No more attempts, with the reason if the caller is still there to hear one.
    halted: Option<Option<Stop>>,
    /// With `counts = "calls"`: the first attempt's ticket and time, and the result so far.
    whole: Option<(Ticket, Time, Health)>,
}

/// A call in progress. Dropping it at any point cancels it, frees all it holds, and reports it.
#[derive(Debug)]
pub struct Call<'a> {
    engine: &'a Engine,
    policy: Rules<'a>,
    labels: &'a Labels<'a>,
    identity: u64,
    began: Time,
    deadline: Time,
    /// The latest time that the driver gave.
    now: Time,
    phase: Phase,
    attempts: u32,
    safety: Safety,
    replayable: bool,
    shortened: bool,
    /// See [`Start::weight`].
    weight: u8,
    trouble: Option<Box<Trouble>>,
}

impl Engine {
    /// Starts a call, which keeps the policy that it starts with.
    #[inline(always)]
    pub fn begin<'a>(&'a self, now: Time, intent: impl Into<Intent<'a>>) -> Call<'a> {
        let Intent { safety, timeout, identity, policy, labels } = intent.into();
        let policy = match policy {
            Some(policy) => Rules::Given(policy),
            None => Rules::Current(self.policy.load()),
        };
        let time = policy.time_for_call(timeout);
        Call {
            engine: self,
            labels,
            identity,
            began: now,
            deadline: now + time,
            now,
            phase: Phase::Ready,
            attempts: 0,
            safety,
            replayable: true,
            shortened: time < policy.timeout.total,
            weight: 1,
            trouble: None,
            policy,
        }
    }
}

impl Call<'_> {
    /// What to do now. Do not ask again after [`Step::Finish`].
    #[inline]
    pub fn next(&mut self, now: Time) -> Step {
        self.now = self.now.max(now);
        match self.phase {
            Phase::Ready => self.send_at_once().map_or_else(|| self.gate(), Step::Send),
            _ => Step::Finish(self.cancel(now)),
        }
    }

    /// Ends the call where it is. An attempt in flight may have arrived.
    pub fn cancel(&mut self, now: Time) -> Summary {
        self.now = self.now.max(now);
        if let Phase::InFlight { .. } = self.phase {
            self.land(Verdict::fault(Fault::Cancelled, true));
        }
        match self.phase {
            Phase::Succeeded => {
                self.phase = Phase::Finished;
                self.engine.succeeded_at_once(self.now - self.began, self.weight)
            }
            Phase::Over(stop) => self.finish(stop),
            _ => self.finish(None),
        }
    }

    /// Allows no further attempt: for `stop`, or with no reason if the caller has gone. An attempt
    /// in flight is still recorded. On a call that has sent nothing, this is a refusal.
    pub fn halt(&mut self, stop: Option<Stop>) {
        self.trouble().halted.get_or_insert(stop);
    }

    /// Whether the request could be sent again. One that cannot gets all of the call's time.
    pub fn set_replayable(&mut self, replayable: bool) {
        self.replayable = replayable;
    }

    /// Moves the deadline by time that does not count, such as that of an upload which is moving.
    pub fn extend(&mut self, by: Duration) {
        self.deadline += by;
        if self.policy.breaker.slow_call.0.is_some() {
            self.trouble().excused += by;
        }
    }

    /// The driver let go of the answer that it was told to keep, and has only an error in its place.
    pub fn answer_dropped(&mut self) {
        self.trouble().fate.answer_dropped();
    }

    /// Ready once a call that is held, or in line for a fleet's rate, should ask for its next step
    /// before its time. Others never are.
    pub fn poll_woken(&self, waker: &Waker) -> Poll<()> {
        match self.trouble.as_ref().map(|trouble| (trouble.held, trouble.in_line)) {
            Some((Some(place), _)) => self.engine.hold.poll(place, waker),
            Some((_, Some((place, _)))) => self.engine.fleet.line.poll(place, waker),
            _ => Poll::Pending,
        }
    }

    /// Whether it is waiting for an open breaker.
    pub fn is_held(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.held.is_some())
    }

    /// Whether it is held with nothing to wait for but another call, or a person.
    pub fn waits_for_others(&self) -> bool {
        self.is_held() && self.trouble.as_ref().is_some_and(|trouble| trouble.behind_others)
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Finished)
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The latest time that the driver gave.
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn deadline(&self) -> Time {
        self.deadline
    }

    fn trouble(&mut self) -> &mut Trouble {
        Self::trouble_in(&mut self.trouble, self.engine)
    }

    fn trouble_in<'t>(slot: &'t mut Option<Box<Trouble>>, engine: &Engine) -> &'t mut Trouble {
        slot.get_or_insert_with(|| {
            let mut rng = engine.rng();
            Box::new(Trouble {
                detail: Detail { id: rng.u64(..1 << 40), ..Detail::default() },
                fate: Fate::default(),
                waits: Waits::new(rng.u64(..)),
                needed_retry: false,
                backed_off: Duration::ZERO,
                excused: Duration::ZERO,
                waiting_since: None,
                not_before: Time::default(),
                ticket: None,
                held: None,
                behind_others: false,
                in_line: None,
                turn: None,
                pause_served: Time::default(),
                halted: None,
                whole: None,
            })
        })
    }
}

impl Drop for Call<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_finished() {
            self.cancel(self.now);
        }
    }
}
