//! Runs a call on the caller's own thread.

use std::{
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
};

use super::Run;
use crate::engine::{Permit, Step, Summary, Time, Verdict};

#[inline]
pub(crate) fn drive<R>(
    run: &mut Run<'_>,
    mut send: impl FnMut(&Permit) -> (Option<R>, Verdict),
) -> (Option<R>, Summary) {
    let mut kept = None;
    loop {
        match run.next() {
            Step::Send(permit) => {
                let (result, verdict) = run.in_attempt(|| send(&permit));
                run.record(permit, verdict, result, &mut kept);
            }
            Step::Wait(until) => wait(run, until),
            Step::Finish(summary) => return (kept, summary),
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
pub(super) fn wait(run: &mut Run<'_>, until: Time) {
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
