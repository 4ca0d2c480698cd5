//! Waits on the caller's own thread.

use std::{
    ops::ControlFlow,
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
};

use super::Run;
use crate::engine::{Permit, Step, Summary, Time};

/// Waits until the next attempt may go, or the call is over.
pub(crate) fn turn(run: &mut Run<'_>) -> ControlFlow<Summary, Permit> {
    loop {
        match run.next() {
            Step::Send(permit) => return ControlFlow::Continue(permit),
            Step::Wait(until) => wait(run, until),
            Step::Finish(summary) => return ControlFlow::Break(summary),
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[cold]
fn wait(run: &mut Run<'_>, until: Time) {
    run.skip(until);
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    if run.call.poll_woken(&waker).is_pending() {
        match &run.clock.manual {
            Some(clock) if clock.poll_until(until, &waker).is_pending() => thread::park(),
            Some(_) => {}
            None => thread::park_timeout(until - run.clock.now()),
        }
    }
    run.woke();
}
