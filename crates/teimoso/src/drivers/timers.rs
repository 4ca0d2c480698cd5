//! Waits and timeouts on tokio.

use std::{
    future::poll_fn,
    ops::ControlFlow,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};

use super::Run;
use crate::{
    clock::Clock,
    engine::{Permit, Step, Summary, Time},
};

/// Ready at `until`. It is set when first polled, so an attempt that is ready at once pays for none.
fn poll_timer(
    mut timer: Pin<&mut Option<Sleep>>,
    (clock, until): (&Clock, Time),
    cx: &mut Context<'_>,
) -> Poll<()> {
    if let Some(clock) = &clock.manual {
        return clock.poll_until(until, cx.waker());
    }
    if timer.is_none() {
        timer.set(Some(sleep(until - clock.now())));
    }
    timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx))
}

pin_project! {
    /// An attempt's result, or none if its deadline came first. An `async fn` would hold each part twice.
    pub(crate) struct Before<F, D> {
        #[pin]
        attempt: F,
        deadline: D,
        #[pin]
        timer: Option<Sleep>,
    }
}

#[inline(always)]
pub(crate) fn before<F, D>(deadline: D, attempt: F) -> Before<F, D> {
    Before { attempt, deadline, timer: None }
}

impl<'a, F: Future, D: Fn() -> (&'a Clock, Time)> Future for Before<F, D> {
    type Output = Option<F::Output>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.attempt.poll(cx) {
            Poll::Ready(result) => Poll::Ready(Some(result)),
            Poll::Pending => poll_timer(this.timer, (this.deadline)(), cx).map(|()| None),
        }
    }
}

/// The attempt's result, or none if its time ran out first.
#[inline(always)]
pub(crate) async fn within<T>(
    run: &Run<'_>,
    permit: &Permit,
    attempt: impl Future<Output = T>,
) -> Option<T> {
    let mut attempt = pin!(attempt);
    let attempt = poll_fn(|cx| run.in_attempt(|| attempt.as_mut().poll(cx)));
    before(|| (run.clock, permit.deadline), attempt).await
}

/// Waits until the next attempt may go, or the call is over.
pub(crate) async fn turn(run: &mut Run<'_>) -> ControlFlow<Summary, Permit> {
    loop {
        match run.next() {
            Step::Send(permit) => return ControlFlow::Continue(permit),
            Step::Wait(until) => wait(run, until).await,
            Step::Finish(summary) => return ControlFlow::Break(summary),
        }
    }
}

async fn wait(run: &mut Run<'_>, until: Time) {
    run.skip(until);
    if run.clock.now() < until {
        let mut timer = pin!(None);
        poll_fn(|cx| match run.call.poll_woken(cx.waker()) {
            Poll::Ready(()) => Poll::Ready(()),
            Poll::Pending => poll_timer(timer.as_mut(), (run.clock, until), cx),
        })
        .await;
    }
    run.woke();
}
