//! Which calls are timed, when a thread makes so many that the clock would be most of their cost.

use crate::engine::{PerThread, Start, Tally, Time};

/// A thread's first calls are all timed, so that no one sample weighs much in a short job's mean.
const AT_FIRST: u64 = 100_000;
/// After those, the calls in each tick that are all timed.
const IN_FULL: u64 = 16;
/// Of the others, one in this many is. A prime, so that calls which take turns are all sampled.
const STRIDE: u8 = 251;

#[derive(Debug, Default)]
struct Recent {
    /// The latest tick to have had its calls in full, and a reading of the clock from within it.
    busy: Tally,
    reading: Tally,
    /// Calls left out since the last sample. It carries on across ticks, or a slow call, which ends a
    /// tick, would be sampled less often.
    skipped: Tally,
    /// The latest tick, and the calls that were timed in it.
    tick: Tally,
    timed: Tally,
    ever_timed: Tally,
}

#[derive(Debug, Default)]
pub(crate) struct Sampler(PerThread<Recent>);

impl Sampler {
    /// `tick` is [`clock::tick`](crate::clock::tick). A call that is left out gets a time from within it.
    #[inline(always)]
    pub(crate) fn start(&self, tick: u64, now: impl FnOnce() -> Time) -> Start {
        self.0.write(
            #[inline(always)]
            move |recent| {
                if recent.busy.get() == tick && recent.skipped.get() < u64::from(STRIDE - 1) {
                    recent.skipped.add(1);
                    return Start { at: Time(recent.reading.get()), weight: 0 };
                }
                recent.time(tick, now())
            },
        )
    }
}

impl Recent {
    #[cold]
    fn time(&self, tick: u64, at: Time) -> Start {
        self.ever_timed.add(1);
        if self.ever_timed.get() <= AT_FIRST {
            return at.into();
        }
        let timed = if self.tick.get() == tick { self.timed.get() + 1 } else { 1 };
        self.reading.set(at.0);
        self.tick.set(tick);
        self.timed.set(timed);
        if timed == IN_FULL {
            self.busy.set(tick);
        }
        if timed <= IN_FULL {
            return at.into();
        }
        self.skipped.set(0);
        Start { at, weight: STRIDE }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: u64 = 4_000_000;

    /// Calls that follow a thread's first, on simulated time, each with its true start and its length.
    fn sample(lengths: impl Iterator<Item = u64>) -> Vec<(Start, u64, u64)> {
        let (sampler, mut now) = (Sampler::default(), TICK);
        assert!((0..100_000).all(|_| sampler.start(1, || Time(7)) == Time(7).into()));
        let one = |length| {
            let began = now;
            now += length;
            (sampler.start(began / TICK, || Time(began)), began, length)
        };
        lengths.map(one).collect()
    }

    #[test]
    fn thread_with_no_more_than_sixteen_calls_in_a_tick_has_each_timed() {
        for (start, began, _) in sample([TICK / 16; 1000].into_iter()) {
            assert_eq!(start, Start { at: Time(began), weight: 1 });
        }
    }

    #[test]
    fn sample_stands_for_the_calls_before_it_and_none_starts_outside_its_tick() {
        let mut rng = fastrand::Rng::with_seed(1);
        let length = |_| if rng.u32(..2000) == 0 { rng.u64(..3 * TICK) } else { rng.u64(..900) };
        let calls = sample((0..200_000).map(length));
        let mut owed = 0;
        for &(Start { at, weight }, began, _) in &calls {
            assert!(at.0 <= began && at.0 / TICK == began / TICK);
            assert!(weight == 0 || at.0 == began);
            owed += 1 - i32::from(weight);
            assert!((0..251).contains(&owed));
        }
        assert!(calls.iter().filter(|call| call.0.weight > 0).count() < calls.len() / 50);
    }

    #[test]
    fn mean_is_fair_to_slow_calls_that_end_ticks_and_to_calls_that_take_turns() {
        for turns in [2, 17, 20, 100, 256] {
            // Each round of turns fills one tick.
            let length = |n| if n % turns == turns - 1 { TICK - (turns - 1) } else { 1 };
            let calls = sample((0..turns * 251).map(length));
            let truth: u64 = calls.iter().map(|call| call.2).sum();
            let told: u64 = calls.iter().map(|call| u64::from(call.0.weight) * call.2).sum();
            assert_eq!(told, truth, "one in {turns}");
        }
    }

    #[test]
    fn clock_that_a_test_can_move_is_read_for_every_call() {
        // These tests have tokio's `test-util`.
        assert!(!crate::clock::Clock::default().has_ticks());
    }
}
