//! Sampled timing, on the machine's clock. It is here since this package alone builds teimoso as a
//! user would: the library's own tests bring tokio's `test-util`, with which every call is timed.

#![allow(clippy::unwrap_used)]

use std::{
    future::ready,
    time::{Duration, Instant},
};

use teimoso::{Alerts, Attempt, Builder, Failure, ManualClock, Settings, Upstream};

const CALLS: u64 = 130_000;
const MILLI: Duration = Duration::from_millis(1);

/// The kernel's tick, where it has one.
fn tick() -> Option<impl PartialEq + Copy> {
    #[cfg(target_os = "linux")]
    return Some(rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse));
    #[cfg(not(target_os = "linux"))]
    None::<()>
}

fn has_ticks() -> bool {
    (0..1000).any(|_| tick().is_some_and(|first| tick() == Some(first)))
}

fn api(settings: Settings) -> Builder {
    Upstream::builder("api").settings(settings.base(MILLI))
}

/// Makes calls, and tells whether the durations ever stood for fewer than had been made.
fn leaves_calls_out(api: &Upstream, mut call: impl FnMut(u64)) -> bool {
    let mut left_out = false;
    for n in 1..=CALLS {
        call(n);
        if n % 1000 == 0 {
            let seen = api.snapshot();
            let weight: u64 = seen.status.counts.durations.iter().flatten().sum();
            assert_eq!((seen.succeeded(), seen.status.in_flight), (n, 0));
            // A call that is left out and then retried is timed after all, and a sample stands for it too.
            assert!(weight == n || (n > 100_000 && weight <= n + seen.retried()));
            left_out |= weight < n;
        }
    }
    left_out
}

#[test]
fn calls_that_are_left_out_still_count_retry_and_have_their_time_but_for_a_tick() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for blocking in [true, false] {
        let api = api(Settings::new()).build().unwrap();
        let (mut before_tick, mut last) = (Instant::now(), (Instant::now(), tick()));
        let left_out = leaves_calls_out(&api, |n| {
            let now = (Instant::now(), tick());
            before_tick = if now.1 == last.1 { before_tick } else { last.0 };
            last = now;
            let operation = |attempt: Attempt<'_>| {
                let (left, whole) = (attempt.time_left(), 10_000 * MILLI);
                assert!(left <= whole && left + before_tick.elapsed() >= whole);
                let fails = n % 10_000 == 500 && attempt.number() == 1;
                if fails { Err(Failure::transient(())) } else { Ok(()) }
            };
            let call = api.idempotent();
            let done = match blocking {
                true => call.run_blocking(operation),
                false => runtime.block_on(call.run(|attempt| ready(operation(attempt)))),
            };
            done.unwrap();
        });
        let seen = api.snapshot();
        assert_eq!((left_out, seen.recovered(), seen.attempts()), (has_ticks(), 13, CALLS + 13));
    }
}

#[test]
fn every_call_is_timed_with_alerts_a_tests_clock_or_a_short_timeout() {
    for (n, builder) in [
        api(Settings::new()).alerts(Alerts::new()),
        api(Settings::new()).clock(&ManualClock::new()),
        api(Settings::new()).skip_waits(),
        api(Settings::new().attempt_timeout(999 * MILLI)),
    ]
    .into_iter()
    .enumerate()
    {
        let api = builder.build().unwrap();
        let call = |_| drop(api.idempotent().run_blocking(|_| Ok::<_, Failure<()>>(())));
        assert!(!leaves_calls_out(&api, call), "case {n}");
    }
}
