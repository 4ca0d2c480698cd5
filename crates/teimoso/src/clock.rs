//! Where drivers get the time.

use std::{sync::LazyLock, time::Instant};

use crate::engine::Time;

#[expect(clippy::disallowed_methods, reason = "this is the one clock")]
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The process's monotonic time.
#[inline]
pub fn now() -> Time {
    Time(0) + ORIGIN.elapsed()
}

/// The same moment as `time`, for a timer.
pub fn instant(time: Time) -> Instant {
    *ORIGIN + (time - Time(0))
}
