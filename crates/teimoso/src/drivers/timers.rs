//! Waits and timeouts on tokio.

use std::{future::poll_fn, ops::ControlFlow, pin::pin, task::Poll};

use tokio::time::sleep;

use super::Run;
use crate::{
    clock::Clock,
    engine::{Permit, Step, Summary, Time},
};

/// Ends at `until`. It is set when first polled, so an attempt that is ready at once pays for none.
async fn timer(clock: &Clock, until: Time) {
    match &clock.manual {
        Some(clock) => poll_fn(|cx| clock.poll_until(until, cx.waker())).await,
        None => sleep(until - clock.now()).await,
    }
}

/// The attempt's result, or none if its time ran out first.
#[inline(always)]
pub(crate) async fn within<T>(
    run: &Run<'_>,
    permit: &Permit,
    attempt: impl Future<Output = T>,
) -> Option<T> {
    let (mut attempt, mut timer) = (pin!(attempt), pin!(timer(run.clock, permit.deadline)));
    poll_fn(|cx| match run.in_attempt(|| attempt.as_mut().poll(cx)) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
    })
    .await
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
        let mut timer = pin!(timer(run.clock, until));
        poll_fn(|cx| match run.call.poll_woken(cx.waker()) {
            Poll::Ready(()) => Poll::Ready(()),
            Poll::Pending => timer.as_mut().poll(cx),
        })
        .await;
    }
    run.woke();
}
