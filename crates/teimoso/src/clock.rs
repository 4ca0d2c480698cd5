//! Where drivers get the time: from the machine, or from a test.

use std::{
    any::type_name_of_val,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use crate::engine::{Mutex, Time};

#[expect(clippy::disallowed_methods, reason = "this is the one clock")]
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The process's monotonic time.
#[inline]
pub fn now() -> Time {
    // Tokio's clock is the machine's unless a test has paused it, and its timers go by it.
    #[cfg(feature = "tokio")]
    let now = tokio::time::Instant::now().into_std();
    #[cfg(not(feature = "tokio"))]
    #[expect(clippy::disallowed_methods, reason = "this is the one clock")]
    let now = Instant::now();
    Time(0) + now.saturating_duration_since(*ORIGIN)
}

/// The same moment as `time`, for a timer.
pub fn instant(time: Time) -> Instant {
    *ORIGIN + (time - Time(0))
}

/// A number that changes with each of the kernel's timer ticks, which last 1 to 10 ms. It costs a
/// quarter of [`now`]. Only Linux has it.
#[inline(always)]
pub(crate) fn tick() -> u64 {
    #[cfg(target_os = "linux")]
    {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
        (time.tv_sec as u64) << 30 | time.tv_nsec as u64
    }
    #[cfg(not(target_os = "linux"))]
    0
}

/// Whether tokio was built with its `test-util` feature, with which a test can move its clock. No
/// `cfg` sees another crate's features, but its `pause` hides ours if it has one.
fn tokio_can_pause() -> bool {
    fn pause() {}
    let ours = type_name_of_val(&pause);
    {
        #[cfg(feature = "tokio")]
        #[allow(unused_imports, reason = "it is used only with that feature")]
        use tokio::time::*;
        type_name_of_val(&pause) != ours
    }
}

/// A clock for tests, which moves only when it is told to.
///
/// Waits, timeouts, the budget and the breaker all go by it. Clones share one time.
///
/// ```
/// use std::time::Duration;
/// use teimoso::{Failure, Jitter, ManualClock, Settings, Upstream};
///
/// let clock = ManualClock::new();
/// let settings = Settings::new().jitter(Jitter::None);
/// let api = Upstream::builder("api").settings(settings).clock(&clock).skip_waits().build()?;
///
/// let result = api.idempotent().run_blocking(|_| Err::<(), _>(Failure::transient("down")));
/// assert!(result.is_err());
/// assert_eq!(clock.elapsed(), Duration::from_millis(500 + 1_000 + 2_000));
/// # Ok::<(), teimoso::PolicyError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<Mutex<(Time, Vec<Waker>)>>);

impl ManualClock {
    /// A clock at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the time on, which ends the waits and attempts that are then due.
    pub fn advance(&self, by: Duration) {
        self.set(|now| now + by);
    }

    /// How far it has moved.
    pub fn elapsed(&self) -> Duration {
        self.0.lock().0 - Time(0)
    }

    fn set(&self, later: impl FnOnce(Time) -> Time) {
        let mut state = self.0.lock();
        state.0 = later(state.0);
        let sleepers = std::mem::take(&mut state.1);
        drop(state);
        sleepers.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn poll_until(&self, until: Time, waker: &Waker) -> Poll<()> {
        let (now, sleepers) = &mut *self.0.lock();
        if *now >= until {
            return Poll::Ready(());
        }
        if !sleepers.iter().any(|sleeper| sleeper.will_wake(waker)) {
            sleepers.push(waker.clone());
        }
        Poll::Pending
    }
}

/// One upstream's time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    pub(crate) manual: Option<ManualClock>,
    /// If waits are skipped: how far that has put this clock ahead of the machine's.
    pub(crate) skipped: Option<Arc<AtomicU64>>,
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> Time {
        if self.is_the_machines() { now() } else { self.test_time() }
    }

    /// Whether it can move no further than one tick's length while [`tick`] stays the same.
    pub(crate) fn has_ticks(&self) -> bool {
        cfg!(target_os = "linux") && self.is_the_machines() && !tokio_can_pause()
    }

    #[inline]
    fn is_the_machines(&self) -> bool {
        self.manual.is_none() && self.skipped.is_none()
    }

    #[cold]
    fn test_time(&self) -> Time {
        let ahead = self.skipped.as_ref().map_or(0, |skipped| skipped.load(Ordering::Acquire));
        let elapsed = self.manual.as_ref().map_or_else(|| now() - Time(0), ManualClock::elapsed);
        Time(ahead) + elapsed
    }

    /// Jumps to `until`, if waits are skipped.
    pub(crate) fn skip_to(&self, until: Time) {
        match (&self.skipped, &self.manual) {
            (None, _) => {}
            (Some(_), Some(manual)) => manual.set(|now| now.max(until)),
            (Some(skipped), None) => {
                skipped.fetch_max(until.0.saturating_sub(now().0), Ordering::AcqRel);
            }
        }
    }
}
