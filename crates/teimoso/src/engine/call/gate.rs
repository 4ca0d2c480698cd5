//! When an attempt may go: after its backoff, with the breaker's leave, in its turn.

use std::{ops::ControlFlow, time::Duration};

use super::{Call, Permit, Phase, Step};
use crate::{
    engine::{
        Engine,
        breaker::{Refusal, Ticket},
        evidence::Health,
        hold::Place,
        report::Stop,
        time::Time,
        verdict::Safety,
    },
    policy::{Policy, values::WhenOpen},
};

/// A store that had less time than this is not to blame for needing more.
const HEALTHY_SYNC: Duration = Duration::from_millis(50);

/// Whether only the breaker can hold up a first attempt.
#[inline(always)]
pub(super) fn is_unpaced(policy: &Policy) -> bool {
    policy.rate_limit.rate.0.is_none() && !policy.rate_limit.cooldown
}

/// An attempt timeout exists to make room for a retry, so a write that can have none gets all of the
/// call's time.
#[inline(always)]
pub(super) fn attempt_deadline(safety: Safety, replayable: bool, own: Time, calls: Time) -> Time {
    let single = safety == Safety::Write || (safety == Safety::Keyed && !replayable);
    if single { calls } else { own.min(calls) }
}

impl Engine {
    #[inline(always)]
    pub(super) fn count_sent(&self, ticket: Ticket, now: Time, first: bool, policy: &Policy) {
        if first {
            self.budget.first_attempt(now, &policy.budget);
        }
        self.breaker.sent(ticket, now, first, &policy.breaker);
    }
}

impl Call<'_> {
    /// [`next`](Self::next)'s short cut for a first attempt that nothing can hold up.
    #[inline(always)]
    pub(super) fn send_at_once(&mut self) -> Option<Permit> {
        if self.trouble.is_none()
            && is_unpaced(&self.policy)
            && self.now < self.deadline
            && let Some(ticket) = self.engine.breaker.admit_if_closed()
        {
            return Some(self.send(ticket));
        }
        None
    }

    #[cold]
    pub(super) fn gate(&mut self) -> Step {
        match self.clearance() {
            ControlFlow::Continue(ticket) => {
                if let Some(trouble) = &mut self.trouble {
                    (trouble.ticket, trouble.turn) = (None, None);
                    trouble.stop_waiting(self.now);
                }
                Step::Send(self.send(ticket))
            }
            ControlFlow::Break(step) => step,
        }
    }

    fn clearance(&mut self) -> ControlFlow<Step, Ticket> {
        if let Some(stop) = self.trouble.as_ref().and_then(|trouble| trouble.halted) {
            return ControlFlow::Break(Step::Finish(self.finish(stop)));
        }
        if self.now >= self.deadline {
            return self.refuse(Stop::Deadline, None);
        }
        if let Some(until) = self.trouble.as_ref().map(|trouble| trouble.not_before) {
            self.wait_until(until)?;
        }
        let ticket = self.breaker_leave()?;
        if let Err(step) = self.turn() {
            // The leave is kept through the wait, or every held call would leave for one probe's place.
            self.trouble().ticket = Some(ticket);
            return match step {
                Turn::At(until) => {
                    self.trouble().not_before = until;
                    self.wait_until(until).map_continue(|()| ticket)
                }
                Turn::InLine(until) => ControlFlow::Break(self.wait(until)),
                Turn::TooLate(at) => self.refuse(Stop::RateLimit, Some(at)),
            };
        }
        ControlFlow::Continue(ticket)
    }

    fn breaker_leave(&mut self) -> ControlFlow<Step, Ticket> {
        if let Some(ticket) = self.trouble.as_mut().and_then(|trouble| trouble.ticket.take()) {
            if self.engine.breaker.honours(ticket, self.now) {
                return ControlFlow::Continue(ticket);
            }
            self.tell_breaker(ticket, Health::Neutral, None);
        }
        if let Some(place) = self.trouble.as_ref().and_then(|trouble| trouble.held) {
            return self.leave_hold(place);
        }
        let refusal = match self.ask_breaker() {
            Ok(ticket) => return ControlFlow::Continue(ticket),
            Err(refusal) => refusal,
        };
        let place = self
            .may_be_held(refusal)
            .then(|| self.engine.hold.join(self.began, self.policy.breaker.max_waiting));
        let Some(place) = place.flatten() else {
            return self.refuse(Stop::BreakerOpen, refusal.come_back(self.now));
        };
        self.leave_line();
        let trouble = self.trouble();
        (trouble.held, trouble.turn) = (Some(place), None);
        self.leave_hold(place)
    }

    pub(super) fn may_be_held(&self, refusal: Refusal) -> bool {
        let earliest = refusal.until.filter(|_| !refusal.probing).unwrap_or(self.now);
        self.policy.breaker.when_open == WhenOpen::Wait && earliest < self.last_useful_moment()
    }

    fn leave_hold(&mut self, place: Place) -> ControlFlow<Step, Ticket> {
        let (hold, last) = (&self.engine.hold, self.last_useful_moment());
        if self.now >= last {
            return self.refuse(Stop::Deadline, None);
        }
        let turn = hold.turn(place);
        self.trouble().behind_others = turn.is_none();
        self.wait_until(turn.unwrap_or(last).min(last))?;
        match self.ask_breaker() {
            Ok(ticket) => {
                if !ticket.is_probe() {
                    hold.pace(ticket.epoch(), self.now, self.policy.timeout.total / 2);
                }
                self.trouble().held = None;
                hold.leave(place);
                ControlFlow::Continue(ticket)
            }
            Err(refusal) => {
                self.trouble().behind_others = refusal.probing || refusal.until.is_none();
                ControlFlow::Break(self.wait(refusal.until.unwrap_or(last).min(last)))
            }
        }
    }

    fn ask_breaker(&self) -> Result<Ticket, Refusal> {
        let (leave, change) = self.engine.breaker.admit(self.now, &self.policy.breaker);
        self.engine.announce(change, self.now);
        leave
    }

    /// Takes a turn after any cooldown, then under the rate limit. Fine if the call may go now.
    fn turn(&mut self) -> Result<(), Turn> {
        let (now, last) = (self.now, self.last_useful_moment());
        let limits = &self.policy.rate_limit;
        let mut served =
            self.trouble.as_ref().map_or(Time::default(), |trouble| trouble.pause_served);
        if limits.cooldown
            && let Some(turn) = self.engine.cooldowns.turn(self.identity, &mut served, now, last)
        {
            self.leave_line();
            let trouble = self.trouble();
            (trouble.pause_served, trouble.turn) = (served, None);
            return Err(turn.map_or_else(Turn::TooLate, Turn::At));
        }
        let has_turn = self.trouble.as_ref().is_some_and(|trouble| trouble.turn.is_some());
        let Some(rate) = limits.rate.0.filter(|_| !has_turn) else { return Ok(()) };
        let burst = limits.burst;
        if let Some(turn) = self.turn_in_fleet(rate.0, last) {
            return turn;
        }
        match self.engine.limiter.turn(now, last, rate.0, burst).map_err(Turn::TooLate)? {
            turn if turn <= now => Ok(()),
            turn => {
                self.trouble().turn = Some(turn);
                Err(Turn::At(turn))
            }
        }
    }

    /// A queued call keeps a tenth of its time for the attempt. One let go at its very deadline could
    /// only time out, which would leave a write in doubt and tell a half-open breaker nothing.
    fn last_useful_moment(&self) -> Time {
        self.deadline - ((self.deadline - self.began) / 10).min(self.policy.timeout.attempt)
    }

    fn wait_until(&mut self, until: Time) -> ControlFlow<Step> {
        if self.now < until {
            ControlFlow::Break(self.wait(until))
        } else {
            ControlFlow::Continue(())
        }
    }

    fn wait(&mut self, until: Time) -> Step {
        let now = self.now;
        self.trouble().waiting_since.get_or_insert(now);
        Step::Wait(until)
    }

    fn refuse<T>(&mut self, stop: Stop, come_back: Option<Time>) -> ControlFlow<Step, T> {
        self.trouble().detail.retry_after = come_back.map(|at| at - self.now);
        ControlFlow::Break(Step::Finish(self.finish(Some(stop))))
    }

    #[inline(always)]
    fn send(&mut self, ticket: Ticket) -> Permit {
        self.engine.count_sent(ticket, self.now, self.attempts == 0, &self.policy);
        self.in_flight(ticket)
    }

    #[inline(always)]
    pub(super) fn in_flight(&mut self, ticket: Ticket) -> Permit {
        let (policy, now) = (&*self.policy, self.now);
        let first = self.attempts == 0;
        self.attempts += 1;
        let full = now + policy.timeout.attempt;
        let waited = self.trouble.as_ref().is_some_and(|trouble| !trouble.detail.waited.is_zero());
        let cut_short = self.deadline < full && (self.shortened || waited || !first);
        let deadline = attempt_deadline(self.safety, self.replayable, full, self.deadline);
        self.phase = Phase::InFlight { ticket, sent: now, deadline, cut_short };
        Permit { attempt: self.attempts, deadline }
    }

    /// Takes back a permit of which nothing was sent, and refuses the call.
    pub fn withdraw(&mut self, now: Time, _permit: Permit, stop: Stop) {
        self.now = self.now.max(now);
        if let Phase::InFlight { ticket, sent, deadline, .. } = self.phase {
            let hurried = self.now >= deadline && self.now - sent < HEALTHY_SYNC;
            self.attempts -= 1;
            self.phase = Phase::Over(Some(if hurried { Stop::Deadline } else { stop }));
            self.engine.breaker.landed();
            self.tell_breaker(ticket, Health::Neutral, (self.attempts == 0).then_some(sent));
        }
    }
}

pub(super) enum Turn {
    At(Time),
    /// No later than this, and sooner if woken.
    InLine(Time),
    TooLate(Time),
}

impl Refusal {
    /// When to tell a caller to come back. A probe's result is usually a moment away.
    pub(super) fn come_back(self, now: Time) -> Option<Time> {
        if self.probing { Some(now + Duration::from_secs(1)) } else { self.until }
    }
}
