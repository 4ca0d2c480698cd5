//! One value for each thread, so that a call that succeeds writes no memory that another shares.

use std::{
    fmt,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use super::sync::Mutex;

/// Threads beyond this many share one value under a lock.
const SEATS: usize = 256;

static TAKEN: [AtomicBool; SEATS] = [const { AtomicBool::new(false) }; SEATS];
static HIGHEST: AtomicUsize = AtomicUsize::new(0);

/// A thread's index among the living. It passes to a later thread, values and all.
struct Seat(usize);

impl Seat {
    fn take() -> Self {
        let seat = TAKEN.iter().position(|taken| !taken.swap(true, Ordering::Acquire));
        HIGHEST.fetch_max(seat.unwrap_or(0), Ordering::Release);
        Self(seat.unwrap_or(SEATS))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(taken) = TAKEN.get(self.0) {
            taken.store(false, Ordering::Release);
        }
    }
}

thread_local!(static SEAT: Seat = Seat::take());

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// Each value has one writer at a time and any number of readers.
pub struct PerThread<T> {
    seats: Box<[OnceLock<Box<Apart<T>>>; SEATS]>,
    /// Also for a thread that is exiting, whose seat is gone.
    standing: OnceLock<Box<T>>,
    writer: Mutex<()>,
}

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        let seats = Box::new([const { OnceLock::new() }; SEATS]);
        Self { seats, standing: OnceLock::new(), writer: Mutex::default() }
    }
}

impl<T> fmt::Debug for PerThread<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerThread").finish_non_exhaustive()
    }
}

impl<T: Default> PerThread<T> {
    /// Runs `change` as the only writer of some value.
    #[inline(always)]
    pub fn write(&self, change: impl FnOnce(&T)) {
        match self.seats.get(SEAT.try_with(|seat| seat.0).unwrap_or(SEATS)) {
            Some(seat) => change(&seat.get_or_init(Box::default).0),
            None => self.write_standing(change),
        }
    }

    #[cold]
    fn write_standing(&self, change: impl FnOnce(&T)) {
        let _alone = self.writer.lock();
        change(self.standing.get_or_init(Box::default));
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let seated = self.seats.iter().take(HIGHEST.load(Ordering::Acquire) + 1);
        let seated = seated.filter_map(|seat| seat.get().map(|value| &value.0));
        seated.chain(self.standing.get().map(|value| &**value))
    }
}

#[cfg(test)]
mod tests {
    use super::{SEATS, Seat};

    #[test]
    fn seat_has_one_holder_at_a_time_and_then_passes_on() {
        for _ in 0..SEATS {
            let seats = [(); 3].map(|()| Seat::take());
            let [a, b, c] = seats.each_ref().map(|seat| seat.0);
            assert!(a != b && b != c && a != c && a.max(b).max(c) < SEATS);
        }
    }
}
