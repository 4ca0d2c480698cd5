//! What follows an attempt: the counts, then whether and when to try again.

use std::time::Duration;

use super::{Call, Permit, Phase};
use crate::{
    engine::{
        breaker::Ticket,
        event::EventKind,
        evidence::Health,
        report::{AttemptLog, Stop},
        time::Time,
        verdict::{Again, Cause, Class, Effect, Fault, Safety, Verdict},
    },
    policy::values::{Counts, OverCap},
};

/// The attempts that a report lists.
const LOGGED_ATTEMPTS: usize = 16;

impl Call<'_> {
    /// Takes an attempt's result. True if the driver must keep this result for the caller in place
    /// of the one it has; false if the earlier one tells the truth better.
    #[inline(always)]
    pub fn record(&mut self, now: Time, _permit: Permit, verdict: Verdict) -> bool {
        self.now = self.now.max(now);
        if let Phase::InFlight { ticket, .. } = self.phase
            && verdict.class == Class::Success
            && !matches!(verdict.effect, Effect::Unknown | Effect::NotSent)
            && verdict.hint.is_none()
            && self.trouble.is_none()
            && self.policy.breaker.slow_call.0.is_none()
        {
            self.phase = Phase::Succeeded;
            self.engine.breaker.landed();
            self.tell_breaker(ticket, Health::Good, None);
            return true;
        }
        self.land(verdict)
    }

    #[cold]
    pub(super) fn land(&mut self, mut verdict: Verdict) -> bool {
        let Phase::InFlight { ticket, sent, deadline, cut_short } = self.phase else {
            return false;
        };
        let (engine, now, number, safety) = (self.engine, self.now, self.attempts, self.safety);
        // An operation that keeps to its time itself reports the end of it as a plain failure.
        let ran_out = verdict.cause == Cause::Fault(Fault::Timeout)
            || (verdict.cause == Cause::Returned(Class::Failure) && now >= deadline);
        if cut_short && ran_out {
            verdict.class = Class::Cancelled;
        }
        verdict.hint = verdict.hint.filter(|hint| !hint.is_zero());
        if let Some(hint) = verdict.hint.filter(|_| self.policy.rate_limit.cooldown) {
            engine.cooldowns.pause(self.identity, now, hint);
        }
        let excused = std::mem::take(&mut self.trouble().excused);
        let health = self.health(&verdict, (now - sent).saturating_sub(excused), ran_out);
        let counts_calls = self.policy.breaker.counts == Counts::Calls && !ticket.is_probe();
        let log =
            AttemptLog { number, sent: sent - self.began, took: now - sent, cause: verdict.cause };

        let trouble = self.trouble();
        let keep = trouble.fate.add(&verdict, safety);
        trouble.needed_retry |= verdict.again != Again::No && verdict.class != Class::Cancelled;
        trouble.detail.attempts.truncate(LOGGED_ATTEMPTS - 1);
        trouble.detail.attempts.push(log);
        if counts_calls && number == 1 {
            trouble.whole = Some((ticket, sent, health));
        } else if let Some(whole) = trouble.whole.as_mut().filter(|_| keep) {
            whole.2 = health;
        }

        self.phase = Phase::Over(None);
        engine.breaker.landed();
        engine.counters.attempt(number > 1, verdict.class);
        if !counts_calls {
            self.tell_breaker(ticket, health, (number == 1).then_some(sent));
        }
        match self.wait_before_retry(&verdict) {
            Ok(wait) => self.back_off(wait, verdict.cause),
            Err(stop) => self.phase = Phase::Over(stop),
        }
        keep
    }

    fn health(&self, verdict: &Verdict, took: Duration, ran_out: bool) -> Health {
        let slow = self.policy.breaker.slow_call.0.is_some_and(|limit| took > limit);
        let timed_out = ran_out || verdict.cause == Cause::Fault(Fault::ConnectTimeout);
        match verdict.class {
            Class::Cancelled => Health::Neutral,
            // A slow attempt is no quick error overtaking successes, so it counts as a timeout does.
            _ if slow => Health::Bad { timed_out: true },
            Class::Failure => Health::Bad { timed_out },
            Class::Throttled => Health::Neutral,
            Class::Success | Class::Permanent => Health::Good,
        }
    }

    #[inline(always)]
    pub(super) fn tell_breaker(&self, ticket: Ticket, health: Health, first_sent: Option<Time>) {
        let change =
            self.engine.breaker.record(ticket, health, first_sent, self.now, &self.policy.breaker);
        self.engine.announce(change, self.now);
    }

    /// The checks come in the order of [`Stop`], and the budget last, as it alone spends something.
    fn wait_before_retry(&mut self, verdict: &Verdict) -> Result<Duration, Option<Stop>> {
        let stop_if = |stops: bool, stop| if stops { Err(Some(stop)) } else { Ok(()) };
        if verdict.again == Again::No {
            return Err(None);
        }
        let may_have_applied = !matches!(verdict.effect, Effect::NotSent | Effect::Harmless);
        let unkeyed = self.safety == Safety::Write
            || (self.safety == Safety::Idempotent && verdict.effect == Effect::Unknown);
        stop_if(unkeyed && may_have_applied, Stop::UnsafeWrite)?;
        stop_if(!self.replayable, Stop::BodyTooLarge)?;
        stop_if(verdict.again == Again::Forbidden, Stop::Upstream)?;
        stop_if(self.attempts >= self.policy.retry.max_attempts, Stop::Attempts)?;
        let wait = self.wait_within_limits(verdict.hint)?;
        if let Some(refusal) = self.engine.breaker.open_until(self.now)
            && !self.may_be_held(refusal)
        {
            self.trouble().detail.retry_after = refusal.come_back(self.now).map(|at| at - self.now);
            return Err(Some(Stop::BreakerOpen));
        }
        if let Some(stop) = self.trouble().halted {
            return Err(stop);
        }
        stop_if(!self.engine.budget.grant(self.now, &self.policy.budget), Stop::Budget)?;
        Ok(wait)
    }

    fn wait_within_limits(&mut self, hint: Option<Duration>) -> Result<Duration, Stop> {
        let (rules, time_left) = (&self.policy.retry, self.deadline - self.now);
        let trouble = Self::trouble_in(&mut self.trouble, self.engine);
        let wait_left =
            rules.max_total_wait.0.unwrap_or(Duration::MAX).saturating_sub(trouble.backed_off);
        let wait = match hint {
            None => trouble.waits.before(self.attempts, rules),
            Some(hint) if hint > rules.cap && rules.retry_after_over_cap == OverCap::GiveUp => {
                return Err(Stop::RetryAfter);
            }
            Some(hint) => {
                let hint = hint.min(rules.cap);
                let room = rules.cap.min(wait_left).saturating_sub(hint);
                trouble.waits.after_hint(hint, room.min(time_left.saturating_sub(hint) / 2))
            }
        };
        if wait > wait_left || wait >= time_left { Err(Stop::Deadline) } else { Ok(wait) }
    }

    fn back_off(&mut self, wait: Duration, cause: Cause) {
        let now = self.now;
        let trouble = self.trouble();
        trouble.backed_off += wait;
        trouble.not_before = now + wait;
        let id = trouble.detail.id;
        self.phase = Phase::Ready;
        let kind = EventKind::RetryAttempt {
            attempt: self.attempts + 1,
            max_attempts: self.policy.retry.max_attempts,
            cause,
            wait,
            breaker: self.engine.breaker_status(now).state,
        };
        self.engine.emit(now, kind, Some((id, self.labels)), None);
    }
}
