//! Waits and timeouts on tokio.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Sleep, sleep};

use super::Run;
use crate::{
    clock::Clock,
    engine::{Permit, Time},
};

/// Set only when first polled, so that an attempt which is ready at once pays for none.
struct Timer<'a> {
    clock: &'a Clock,
    after: Duration,
    /// On a manual clock.
    due: Time,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl<'a> Timer<'a> {
    #[inline]
    fn new(clock: &'a Clock, after: Duration) -> Self {
        let due = clock.manual.as_ref().map_or(Time(0), |_| clock.now() + after);
        Self { clock, after, due, sleep: None }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &self.clock.manual {
            Some(clock) => clock.poll_until(self.due, cx.waker()),
            None => self.sleep.get_or_insert_with(|| Box::pin(sleep(self.after))).as_mut().poll(cx),
        }
    }
}

/// The attempt's result, or none if its time ran out first.
#[inline]
pub(crate) async fn within<T>(
    run: &Run<'_>,
    permit: &Permit,
    attempt: impl Future<Output = T>,
) -> Option<T> {
    let (mut attempt, mut timer) =
        (pin!(attempt), Timer::new(run.clock, permit.deadline - run.now));
    poll_fn(|cx| match run.in_attempt(|| attempt.as_mut().poll(cx)) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => timer.poll(cx).map(|()| None),
    })
    .await
}

pub(crate) async fn wait(run: &mut Run<'_>, until: Time) {
    run.skip(until);
    let left = until - run.clock.now();
    if !left.is_zero() {
        let mut timer = Timer::new(run.clock, left);
        poll_fn(|cx| match run.call.poll_woken(cx.waker()) {
            Poll::Ready(()) => Poll::Ready(()),
            Poll::Pending => timer.poll(cx),
        })
        .await;
    }
    run.woke();
}
