//! A call's turn under a rate that a fleet shares.
//!
//! A share changes several times a second, so turns cannot be booked ahead as they are in one
//! process. Calls stand in a line instead, and only the first asks the limiter.

use super::{Call, gate::Turn};
use crate::engine::{hold::CATCH_UP, time::Time};

impl Call<'_> {
    /// Fine if the call may go now. None if there is no fleet.
    pub(super) fn turn_in_fleet(&mut self, rate: f64, last: Time) -> Option<Result<(), Turn>> {
        let (engine, now, burst) = (self.engine, self.now, self.policy.rate_limit.burst);
        let line = &engine.fleet.line;
        let (place, joined) = match self.trouble.as_ref().and_then(|trouble| trouble.in_line) {
            Some(standing) => standing,
            None if !engine.arrive_in_fleet() => return None,
            None => {
                let ahead = line.count();
                let next = match (ahead == 0).then(|| engine.fleet_turn(now, now, rate, burst)) {
                    Some(Ok(_)) => return Some(Ok(())),
                    next => next.and_then(Result::err),
                };
                let hoped = engine.hoped_turn(now, next, ahead, rate);
                let Some(place) = (hoped <= last).then(|| line.join(now, u32::MAX)).flatten()
                else {
                    return Some(Err(Turn::TooLate(hoped)));
                };
                *self.trouble().in_line.insert((place, now))
            }
        };
        let since = joined.max(now - CATCH_UP);
        Some(match line.turn(place).map(|_| engine.fleet_turn(since, now, rate, burst)) {
            Some(Ok(_)) => {
                self.leave_line();
                Ok(())
            }
            next if now >= last => {
                let next = next.and_then(Result::err);
                Err(Turn::TooLate(engine.hoped_turn(now, next, line.count() - 1, rate)))
            }
            next => Err(Turn::InLine(next.and_then(Result::err).unwrap_or(last).min(last))),
        })
    }

    pub(super) fn leave_line(&mut self) {
        if let Some((place, _)) = self.trouble.as_mut().and_then(|trouble| trouble.in_line.take()) {
            self.engine.fleet.line.leave(place);
        }
    }
}
