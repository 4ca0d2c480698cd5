//! How a call ends: what it frees, counts and reports.

use std::time::Duration;

use super::{Call, Phase, Trouble};
use crate::engine::{
    Engine,
    event::EventKind,
    evidence::Health,
    report::{Outcome, Stop, Summary},
    time::Time,
    verdict::{Cause, Class, Fault},
};

impl Trouble {
    pub(super) fn stop_waiting(&mut self, now: Time) {
        if let Some(since) = self.waiting_since.take() {
            self.detail.waited += now - since;
        }
    }
}

impl Engine {
    #[inline(always)]
    pub(super) fn succeeded_at_once(&self, elapsed: Duration, weight: u8) -> Summary {
        self.counters.succeeded_at_once(elapsed, weight);
        Summary { attempts: 1, elapsed, succeeded: true, ..Summary::uncalled(None) }
    }
}

impl Call<'_> {
    #[cold]
    pub(super) fn finish(&mut self, stop: Option<Stop>) -> Summary {
        let again = matches!(std::mem::replace(&mut self.phase, Phase::Finished), Phase::Finished);
        let (engine, now, safety) = (self.engine, self.now, self.safety);
        let trouble = self.trouble();
        trouble.stop_waiting(now);
        let (held, ticket, whole) =
            (trouble.held.take(), trouble.ticket.take(), trouble.whole.take());
        let (needed_retry, id, turn) =
            (trouble.needed_retry, trouble.detail.id, trouble.turn.take());
        let (outcome, kept) = (trouble.fate.outcome(safety), trouble.fate.kept().copied());
        trouble.detail.cause = kept.map(|kept| (kept.cause, kept.class));
        trouble.detail.may_have_arrived = trouble.fate.may_have_arrived();
        let detail = Box::new(std::mem::take(&mut trouble.detail));

        self.leave_line();
        if let Some(turn) = turn {
            engine.limiter.give_back(turn);
        }
        if let Some(place) = held {
            engine.hold.leave(place);
        }
        if let Some(ticket) = ticket {
            self.tell_breaker(ticket, Health::Neutral, None);
        }
        if let Some((ticket, sent, health)) = whole {
            self.tell_breaker(ticket, health, Some(sent));
        }

        let transient = kept.is_some_and(|kept| {
            matches!(kept.class, Class::Failure | Class::Throttled)
                && kept.cause != Cause::Fault(Fault::Certificate)
        });
        let in_doubt = outcome == Some(Outcome::Unknown);
        let summary = Summary {
            attempts: self.attempts,
            elapsed: now - self.began,
            succeeded: !in_doubt && kept.is_some_and(|kept| kept.class == Class::Success),
            stop,
            outcome,
            may_fall_back: !in_doubt && (transient || stop.is_some()),
            detail: Some(detail),
        };
        let kind = match (in_doubt, summary.succeeded) {
            (true, _) => Some(EventKind::OutcomeUnknown),
            (_, true) => (summary.attempts > 1).then_some(EventKind::CallRecovered),
            (_, false) => Some(EventKind::CallFailed),
        };
        if !again {
            engine.counters.call(&summary, needed_retry, self.weight);
            if let Some(kind) = kind {
                engine.emit(now, kind, Some((id, self.labels)), Some(&summary));
            }
        }
        summary
    }
}
