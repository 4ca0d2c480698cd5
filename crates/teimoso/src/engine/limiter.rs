//! The client-side rate limit, and pauses that an upstream asks of one identity.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use super::{
    sync::Mutex,
    time::{Time, scale},
};

/// Hands out evenly spaced turns, in the order asked.
#[derive(Debug, Default)]
pub struct Limiter(Mutex<Turns>);

#[derive(Debug, Default)]
struct Turns {
    /// When the next turn would be if there were no burst.
    next: Time,
    /// The latest that has been handed out.
    last: Time,
    /// Those whose calls have left. Unused, they would starve callers who cannot outwait them.
    vacant: BTreeSet<Time>,
}

impl Limiter {
    /// Takes the next turn, unless it would come after `latest`: then that time is the error.
    pub fn turn(&self, now: Time, latest: Time, rate: f64, burst: u32) -> Result<Time, Time> {
        let gap = scale(Duration::from_secs(1), 1.0 / rate);
        let head_start = gap.saturating_mul(burst.saturating_sub(1));
        let turns = &mut *self.0.lock();
        while turns.vacant.first().is_some_and(|vacant| *vacant < now) {
            turns.vacant.pop_first();
        }
        let turn = turns.vacant.first().copied().unwrap_or((turns.next - head_start).max(now));
        if turn > latest.max(now) {
            return Err(turn);
        }
        if turns.vacant.pop_first().is_none() {
            (turns.next, turns.last) = (turns.next.max(now) + gap, turn);
        }
        Ok(turn)
    }

    /// Gives an unused turn to whoever asks next.
    pub fn give_back(&self, turn: Time) {
        self.0.lock().vacant.insert(turn);
    }

    /// The rate has been raised, so the next turn need not sit out the old one's gap.
    pub fn raise(&self, rate: f64, burst: u32) {
        let turns = &mut *self.0.lock();
        let soonest = turns.last + scale(Duration::from_secs(burst.into()), 1.0 / rate);
        turns.next = turns.next.min(soonest);
    }

    /// A fleet's share has changed, so the wait for the next turn changes by `factor`.
    pub fn stretch(&self, now: Time, factor: f64) {
        let next = &mut self.0.lock().next;
        if *next > now {
            *next = now + scale(*next - now, factor);
        }
    }
}

/// The upstream picks a pause's length, and callers pick identities, so both have a limit.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const MOST_PAUSES: usize = 10_000;

#[derive(Debug)]
struct Pause {
    until: Time,
    turns: u32,
    /// The end that the rest of a fleet knows of.
    shared: Time,
}

impl Pause {
    /// The pace rises steadily: 100 calls in the first second, 400 by the second, 10,000 by the tenth.
    fn next_turn(&self) -> Time {
        self.until + scale(Duration::from_millis(100), f64::from(self.turns).sqrt())
    }
}

#[derive(Debug, Default)]
pub struct Cooldowns {
    pauses: Mutex<HashMap<u64, Pause>>,
    /// The other members of a fleet that resume beside this one, at the same pace.
    others: Mutex<u32>,
}

impl Cooldowns {
    pub fn pause(&self, identity: u64, now: Time, time: Duration) {
        let until = now + time.min(LONGEST_PAUSE);
        let mut pauses = self.pauses.lock();
        if pauses.len() >= MOST_PAUSES {
            pauses.retain(|_, pause| pause.next_turn() > now);
        }
        if pauses.get(&identity).map_or(pauses.len() < MOST_PAUSES, |pause| pause.until < until) {
            let shared = pauses.get(&identity).map_or(Time::default(), |pause| pause.shared);
            pauses.insert(identity, Pause { until, turns: 0, shared });
        }
    }

    /// A pause that another member of the fleet began.
    pub fn hear(&self, identity: u64, now: Time, time: Duration) {
        self.pause(identity, now, time);
        if let Some(pause) = self.pauses.lock().get_mut(&identity) {
            pause.shared = pause.shared.max(now + time);
        }
    }

    /// Up to `most` pauses that end over `slack` later than the fleet knows, with their time left.
    pub fn news(&self, now: Time, slack: Duration, most: usize) -> Vec<(u64, Duration)> {
        let mut pauses = self.pauses.lock();
        let news =
            pauses.iter_mut().filter(|(_, pause)| pause.until > now.max(pause.shared + slack));
        let told = news.take(most).map(|(identity, pause)| {
            pause.shared = pause.until;
            (*identity, pause.until - now)
        });
        told.collect()
    }

    pub fn resume_beside(&self, others: u32) {
        *self.others.lock() = others;
    }

    /// Takes a turn after this identity's pause, if there is one that the call has not sat out.
    /// `served` is the end of the last pause that it did. A turn after `latest` is the error.
    pub fn turn(
        &self,
        identity: u64,
        served: &mut Time,
        now: Time,
        latest: Time,
    ) -> Option<Result<Time, Time>> {
        let mut pauses = self.pauses.lock();
        let pause = pauses.get_mut(&identity).filter(|pause| pause.until > *served)?;
        match pause.next_turn() {
            turn if turn <= now => pauses.remove(&identity).and(None),
            turn if turn > latest => Some(Err(turn)),
            turn => {
                pause.turns = pause.turns.saturating_add(1).saturating_add(*self.others.lock());
                *served = pause.until;
                Some(Ok(turn))
            }
        }
    }
}
