//! A member's share of the rate limit and of the retry budget.

use std::time::Duration;

use super::Sums;
use crate::{
    engine::{
        Engine,
        budget::{Part, allowance},
        time::{Time, scale},
    },
    policy::tables::{Budget, RateLimit},
};

/// Demand is summed as a whole number of these parts of the rate limit.
const PARTS: f64 = 1e6;
/// Far beyond any real demand, and small enough that no sum over members overflows.
const MOST_DEMAND: f64 = 1e6;
/// The part of a full rate that is split evenly, so that no member's share is ever nothing.
const RESERVE: f64 = 0.02;
/// How long arrivals are remembered, in seconds.
const MEMORY: f64 = 0.5;

/// What a member's calls need to know of its share of the rate.
#[derive(Debug)]
pub(in crate::engine) struct Pace {
    share: f64,
    /// The other members' figures, while the share is free to follow demand.
    others: Option<Sums>,
    /// Calls that asked for a turn since the last tick.
    arrivals: u64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { share: 1.0, others: None, arrivals: 0 }
    }
}

/// Demand, in whole rate limits. Callers that each wait for an answer arrive no faster than they are
/// served, so a line counts too, and doubles the whole for as long as it lasts.
fn demand(per_second: f64, waiting: usize, rate: f64) -> f64 {
    let urgency = if waiting > 0 { 2.0 } else { 1.0 };
    (urgency * (per_second + waiting as f64) / rate).min(MOST_DEMAND)
}

/// Each member gets its demand and an even part of what is left. If nothing is, all get the same
/// fraction of theirs, as they would in one queue.
fn fair_share(own: f64, others: &Sums) -> f64 {
    let all = own + others.demand as f64 / PARTS;
    let spare = (1.0 - all).max(RESERVE * all);
    (own + spare / (others.members as f64 + 1.0)) / (all + spare)
}

impl Engine {
    /// Counts a call that wants a turn. False if there is no fleet to share the rate with.
    pub(in crate::engine) fn arrive_in_fleet(&self) -> bool {
        self.fleet.pace.lock().as_mut().map(|pace| pace.arrivals += 1).is_some()
    }

    /// Takes a turn under this member's share, if one came between `since` and `now`. If not, the
    /// error is when the next will.
    pub(in crate::engine) fn fleet_turn(
        &self,
        since: Time,
        now: Time,
        rate: f64,
        burst: u32,
    ) -> Result<Time, Time> {
        let pace = self.fleet.pace.lock();
        let share = pace.as_ref().map_or(1.0, |pace| pace.share);
        self.limiter.turn(since, now, rate * share, (f64::from(burst) * share).round() as u32)
    }

    /// When a call with `ahead` others before it can hope for a turn, once the share has followed
    /// the line. `next` is when the share as it is gives the next one, if that is known.
    pub(in crate::engine) fn hoped_turn(
        &self,
        now: Time,
        next: Option<Time>,
        ahead: usize,
        rate: f64,
    ) -> Time {
        let pace = self.fleet.pace.lock();
        let (share, others) = pace.as_ref().map_or((1.0, None), |pace| (pace.share, pace.others));
        let hoped =
            others.map_or(share, |others| fair_share(demand(0.0, ahead + 1, rate), &others));
        let wait = match next {
            Some(next) => next - now,
            None => scale(Duration::from_secs(1), (ahead + 1) as f64 / (rate * share)),
        };
        now + scale(wait, share / hoped.max(share))
    }

    pub(super) fn set_rate_share(&self, now: Time, share: f64) {
        if let Some(pace) = self.fleet.pace.lock().as_mut() {
            self.limiter.stretch(now, pace.share / share);
            pace.share = share;
        }
        self.fleet.line.wake_oldest();
    }
}

/// What a member remembers from tick to tick to work out its shares.
#[derive(Debug, Default)]
pub(super) struct Shares {
    measured: Option<Time>,
    per_second: f64,
    /// The demand that it posted at the last tick.
    posted: Option<i64>,
    budget: Part,
}

impl Shares {
    /// This member's figures for the budget and the rate.
    pub fn figures(
        &mut self,
        engine: &Engine,
        now: Time,
        budget: &Budget,
        limit: &RateLimit,
    ) -> Sums {
        let seconds = (now - self.measured.unwrap_or(now)).as_secs_f64();
        self.measured = Some(now);
        let waiting = engine.fleet.line.count();
        if seconds > 0.0 {
            let arrivals = engine
                .fleet
                .pace
                .lock()
                .as_mut()
                .map_or(0, |pace| std::mem::take(&mut pace.arrivals));
            let weight = -(-seconds / MEMORY).exp_m1();
            let rise = arrivals as f64 / seconds - self.per_second;
            // Smoothing would only hold back a member whose calls are already waiting.
            self.per_second += if waiting > 1 && rise > 0.0 { rise } else { weight * rise };
        }
        let demand = limit.rate.0.map_or(0.0, |rate| demand(self.per_second, waiting, rate.0));
        let (firsts, retries) = engine.budget.counts(now, budget);
        Sums {
            firsts: firsts.cast_signed(),
            retries: retries.cast_signed(),
            demand: (demand * PARTS) as i64,
            ..Sums::default()
        }
    }

    /// Sets the share of the rate, and returns it. Unless `others` is `complete`, it can only fall.
    pub fn share_rate(
        &mut self,
        engine: &Engine,
        now: Time,
        own: Sums,
        others: Sums,
        complete: bool,
    ) -> f64 {
        // Its own demand counts a tick late, by when the members that must make room have heard of it.
        let known = self.posted.replace(own.demand).unwrap_or(own.demand);
        let mut share = fair_share(known as f64 / PARTS, &others);
        if let Some(pace) = engine.fleet.pace.lock().as_mut() {
            pace.others = complete.then_some(others);
            share = if complete { share } else { share.min(pace.share) };
        }
        engine.set_rate_share(now, share);
        share
    }

    /// Lets this member spend a part of what the whole fleet has left, until the next tick.
    pub fn share_budget(&mut self, engine: &Engine, own: Sums, others: Sums, rules: &Budget) {
        let all = own.plus(others);
        let left = allowance(all.firsts.cast_unsigned(), 1.0, rules) - all.retries as f64;
        let traffic = (own.firsts as f64 + 1.0) / (all.firsts as f64 + all.members as f64);
        // What the others spend is seen a tick late, so the more theirs could be, the less is taken.
        let portion = traffic * (1.0 + traffic) / 2.0;
        let floor = 1.0 / all.members as f64;
        let alone = allowance(own.firsts.cast_unsigned(), floor, rules);
        self.budget = Part { floor, credit: own.retries as f64 + portion * left - alone };
        engine.budget.set_part(self.budget);
    }

    /// With no news of the others: the last share of the rate, and an even part of the budget's floor.
    pub fn freeze(&mut self, engine: &Engine) {
        if let Some(pace) = engine.fleet.pace.lock().as_mut() {
            pace.others = None;
        }
        self.budget.credit = 0.0;
        engine.budget.set_part(self.budget);
    }
}
