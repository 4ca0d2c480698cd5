//! One value for each thread, so that a call that succeeds writes no memory that another shares.

use std::{
    cell::Cell,
    fmt,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use once_cell::race::OnceBox;

use super::sync::{Mutex, MutexGuard};

/// Threads beyond this many share one value under a lock.
const SEATS: u8 = u8::MAX;

static TAKEN: [AtomicBool; SEATS as usize] = [const { AtomicBool::new(false) }; _];
static HIGHEST: AtomicUsize = AtomicUsize::new(0);

/// A thread's index among the living. It passes to a later thread, values and all.
struct Seat(u8);

impl Seat {
    fn take() -> Self {
        let seat = TAKEN.iter().position(|taken| !taken.swap(true, Ordering::Acquire));
        HIGHEST.fetch_max(seat.unwrap_or(0), Ordering::Release);
        Self(seat.map_or(SEATS, |seat| seat as u8))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        INDEX.set(SEATS);
        if let Some(taken) = TAKEN.get(usize::from(self.0)) {
            taken.store(false, Ordering::Release);
        }
    }
}

thread_local! {
    static SEAT: Seat = Seat::take();
    /// A copy of its index, which is cheaper to read as it needs neither making nor dropping.
    static INDEX: Cell<u8> = const { Cell::new(SEATS) };
}

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// Each value has one writer at a time and any number of readers.
pub struct PerThread<T> {
    /// The last stays empty, so that any index is in range and a thread with no seat finds nothing.
    seats: [OnceBox<Apart<T>>; SEATS as usize + 1],
    /// Also for a thread that is exiting, whose seat is gone.
    standing: OnceBox<T>,
    writer: Mutex<()>,
}

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        let seats = [const { OnceBox::new() }; _];
        Self { seats, standing: OnceBox::new(), writer: Mutex::default() }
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
    pub fn write<R>(&self, change: impl FnOnce(&T) -> R) -> R {
        match self.seats[usize::from(INDEX.get())].get() {
            Some(value) => change(&value.0),
            None => {
                let (value, _alone) = self.find();
                change(value)
            }
        }
    }

    #[cold]
    fn find(&self) -> (&T, Option<MutexGuard<'_, ()>>) {
        INDEX.set(SEAT.try_with(|seat| seat.0).unwrap_or(SEATS));
        match INDEX.get() {
            SEATS => (self.standing.get_or_init(Box::default), Some(self.writer.lock())),
            seat => (&self.seats[usize::from(seat)].get_or_init(Box::default).0, None),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let seated = self.seats.iter().take(HIGHEST.load(Ordering::Acquire) + 1);
        let seated = seated.filter_map(|seat| seat.get().map(|value| &value.0));
        seated.chain(self.standing.get())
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
