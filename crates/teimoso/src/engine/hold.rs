//! The calls that wait for an open breaker, oldest first.
//!
//! Only the oldest watches the breaker. The others sleep until they become the oldest, so that ten
//! thousand held calls cost no more than one.

use std::{
    collections::BTreeMap,
    task::{Poll, Waker},
    time::Duration,
};

use super::{sync::Mutex, time::Time};

/// At least ten a second.
const SLOWEST_PACE: Duration = Duration::from_millis(100);
/// Timers fire late, and a pace finer than their tick is kept by making up this much.
pub const CATCH_UP: Duration = Duration::from_millis(20);

/// A held call's place: when it began, then when it joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(Time, u64);

#[derive(Debug, Default)]
struct Sleeper {
    woken: bool,
    waker: Option<Waker>,
}

#[derive(Debug, Default)]
struct Line {
    sleepers: BTreeMap<Place, Sleeper>,
    joined: u64,
    /// The closing for which `gap` was worked out.
    paced: Option<u32>,
    gap: Duration,
    next_release: Time,
}

#[derive(Debug, Default)]
pub struct Hold(Mutex<Line>);

impl Hold {
    pub fn join(&self, began: Time, limit: u32) -> Option<Place> {
        let mut line = self.0.lock();
        if line.sleepers.len() >= limit as usize {
            return None;
        }
        line.joined += 1;
        let place = Place(began, line.joined);
        line.sleepers.insert(place, Sleeper::default());
        Some(place)
    }

    /// The earliest that this call may leave, if it is the oldest.
    pub fn turn(&self, place: Place) -> Option<Time> {
        let line = &mut *self.0.lock();
        line.sleepers.insert(place, Sleeper::default());
        (line.sleepers.keys().next() == Some(&place)).then_some(line.next_release)
    }

    /// Books a release through a breaker that closed at `epoch`, at a pace that would empty the line
    /// as it then was `within` this time.
    pub fn pace(&self, epoch: u32, now: Time, within: Duration) {
        let line = &mut *self.0.lock();
        if line.paced.replace(epoch) != Some(epoch) {
            let held = u32::try_from(line.sleepers.len()).unwrap_or(u32::MAX).max(1);
            line.gap = (within / held).min(SLOWEST_PACE);
            line.next_release = now;
        }
        line.next_release = line.next_release.max(now - CATCH_UP) + line.gap;
    }

    pub fn leave(&self, place: Place) {
        let mut line = self.0.lock();
        line.sleepers.remove(&place);
        let was_oldest = line.sleepers.keys().next().is_some_and(|next| place < *next);
        drop(line);
        if was_oldest {
            self.wake_oldest();
        }
    }

    pub fn wake_oldest(&self) {
        let waker = self.0.lock().sleepers.values_mut().next().and_then(|oldest| {
            oldest.woken = true;
            oldest.waker.take()
        });
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Ready if the call was woken since it last asked for its turn.
    pub fn poll(&self, place: Place, waker: &Waker) -> Poll<()> {
        match self.0.lock().sleepers.get_mut(&place) {
            Some(sleeper) if !sleeper.woken => {
                sleeper.waker = Some(waker.clone());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        }
    }

    pub fn count(&self) -> usize {
        self.0.lock().sleepers.len()
    }
}
