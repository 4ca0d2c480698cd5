//! One call, which the host language drives step by step.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body::Body as _;
use teimoso::{Finding, Upstream};
use teimoso_core::{Fault, Found, Labels, Time};
use teimoso_driver::http::Body;

use crate::{
    advice::Advice,
    mailbox::{AttemptResult, HostBody, Mailbox, Meaning, Piece},
    process,
    step::{Ending, Read, Step},
    timer,
    upstreams::Upstreams,
};

/// A call that owns all it needs. Dropping it cancels it, which is still counted, logged and
/// recorded in the journal.
///
/// Keep it after `Finish` until the caller has the whole result, then [`acknowledge`](Self::acknowledge) it.
#[derive(derive_more::Debug)]
#[debug("Call {{ .. }}")]
pub struct Call {
    mailbox: Mailbox,
    running: Option<Pin<Box<dyn Future<Output = Ended> + Send>>>,
    /// When its earliest timer is due.
    due: Option<Time>,
    ending: Option<Box<Ending>>,
    finished: Option<Finished>,
    /// Keeps the journal open, and tells `before_fork` that a call is using it.
    upstreams: Option<Arc<Upstreams>>,
}

pub(crate) type Ended = (Box<Ending>, Finished);

/// What a call keeps once it has finished.
pub(crate) struct Finished {
    pub upstream: Upstream,
    pub report: teimoso::Report,
    /// The rest of the kept answer, with the number of its attempt.
    pub body: Option<(u32, Body<HostBody>)>,
    pub method: http::Method,
    pub path: String,
    pub reference: String,
}

impl Finished {
    pub fn fell_back(&self) {
        let method = if self.path.is_empty() { "" } else { self.method.as_str() };
        let key = self.report.key().unwrap_or_default();
        let labels = Labels { method, path: &self.path, key, reference: &self.reference };
        let driver = self.upstream.driver();
        driver.engine.fell_back(driver.clock.now(), &labels, self.report.summary());
    }
}

impl Call {
    pub(crate) fn new(
        upstreams: Arc<Upstreams>,
        mailbox: Mailbox,
        running: impl Future<Output = Ended> + Send + 'static,
    ) -> Self {
        let running = Some(Box::pin(running) as _);
        Self {
            mailbox,
            running,
            due: None,
            ending: None,
            finished: None,
            upstreams: Some(upstreams),
        }
    }

    /// What to do now. During a `Wait`, any thread may wake `waker`, perhaps with a lock held, so
    /// waking must not block. A host may pass `Waker::noop()` until it is first told to wait, and then
    /// step again with a real one.
    pub fn step(&mut self, waker: &Waker) -> Step {
        if let Some(running) = self.running.as_mut().filter(|_| !self.mailbox.has_step()) {
            let polled;
            (polled, self.due) =
                timer::watch(|| running.as_mut().poll(&mut Context::from_waker(waker)));
            if let Poll::Ready((ending, finished)) = polled {
                (self.running, self.ending, self.finished) = (None, Some(ending), Some(finished));
                self.pass_body_on();
            }
        }
        loop {
            return match self.mailbox.take_step() {
                Some(Step::Read(_)) if self.running.is_none() => continue,
                Some(Step::Read(read)) => {
                    Step::Read(Read { time: timer::time_until(self.due), ..read })
                }
                Some(step) => step,
                None => match self.ending.take() {
                    Some(ending) => Step::Finish(ending),
                    None => Step::Wait(timer::time_until(self.due)),
                },
            };
        }
    }

    /// The function returned. `stored` is its value for duplicates, if `Function::stored` is set and
    /// the value can be stored.
    pub fn returned(&mut self, attempt: u32, stored: Option<Vec<u8>>) {
        self.mailbox.give(attempt, AttemptResult::Returned(stored.unwrap_or_default()));
    }

    /// The function failed. `retry_after` works as HTTP's `Retry-After` does.
    pub fn raised(&mut self, attempt: u32, meaning: Meaning, retry_after: Option<Duration>) {
        self.mailbox.give(attempt, AttemptResult::Raised(meaning, retry_after));
    }

    /// The lookup's function returned. If it found the write, `body` is a function's value as for
    /// [`returned`](Self::returned), or that of the answer to give with these `headers`.
    pub fn found(&mut self, attempt: u32, found: Found, headers: HeaderMap, body: Vec<u8>) {
        let mut answer = Response::new(body.into());
        *answer.headers_mut() = headers;
        let finding = match found {
            Found::Applied => Finding::Applied(answer),
            Found::Absent => Finding::Absent,
            _ => Finding::Unclear,
        };
        self.mailbox.give(attempt, AttemptResult::Found(finding));
    }

    /// An answer's head has come. Its headers must describe the body as the host will show it, so a
    /// host that sees only decoded bodies leaves out `Content-Encoding` and its `Content-Length`.
    pub fn answered(&mut self, attempt: u32, status: u16, headers: HeaderMap) {
        let Ok(status) = StatusCode::from_u16(status) else {
            self.mailbox.ask(Step::Drop(attempt));
            return self.lost(attempt, Fault::Malformed, true);
        };
        let mut head = Response::new(());
        (*head.status_mut(), *head.headers_mut()) = (status, headers);
        self.mailbox.give(attempt, AttemptResult::Answered(head));
    }

    /// The request got no answer. Say that it cannot have arrived only if the client's error proves it.
    pub fn lost(&mut self, attempt: u32, fault: Fault, may_have_arrived: bool) {
        self.mailbox.give(attempt, AttemptResult::Lost(fault, may_have_arrived));
    }

    /// What the user's hooks say about a request's result. Give it before the result itself.
    pub fn advise(&mut self, attempt: u32, advice: Advice) {
        self.mailbox.advise(attempt, advice);
    }

    /// The next piece of an answer's body, before or after `Finish`.
    pub fn piece(&mut self, attempt: u32, data: Bytes) {
        self.give_piece(attempt, Piece::Data(data));
    }

    /// The body has ended as it should.
    pub fn body_ended(&mut self, attempt: u32) {
        self.give_piece(attempt, Piece::End);
    }

    /// The body broke off, or was silent for too long.
    pub fn body_cut(&mut self, attempt: u32) {
        self.give_piece(attempt, Piece::Cut);
    }

    /// Announces that a fallback of the host's stands in for the result.
    pub fn fell_back(&self) {
        self.finished.iter().for_each(Finished::fell_back);
    }

    /// The caller has the result, so nobody needs to check the write. This ends the call. One that
    /// is dropped without it leaves an applied write's entry open, as `unacknowledged`.
    pub fn acknowledge(&mut self) {
        if let Some(finished) = self.finished.as_ref().filter(|_| !self.is_inherited()) {
            finished.report.acknowledge();
        }
        self.close();
    }

    /// Does what dropping it does, for a host whose objects are freed late.
    pub fn close(&mut self) {
        let inherited = self.is_inherited();
        let parts = (self.running.take(), self.finished.take(), self.upstreams.take());
        if inherited {
            // The parent of the fork goes on with this call, and has the journal's thread.
            std::mem::forget(parts);
        }
    }

    fn is_inherited(&self) -> bool {
        self.upstreams.as_ref().is_some_and(|it| it.generation.forks != process::generation().forks)
    }

    fn give_piece(&mut self, attempt: u32, piece: Piece) {
        let kept = self.finished.as_ref().and_then(|finished| finished.body.as_ref());
        if self.running.is_some() || kept.is_some_and(|(kept, _)| *kept == attempt) {
            self.mailbox.give_piece(attempt, piece);
            self.pass_body_on();
        }
    }

    /// Reads the kept answer as far as the host has shown it. Reading is what counts a streamed call,
    /// copies its answer to the journal, and frees its place in flight.
    fn pass_body_on(&mut self) {
        let Some(Finished { body: kept, .. }) = &mut self.finished else { return };
        let mut cx = Context::from_waker(Waker::noop());
        while let Some((_, body)) = kept {
            match Pin::new(body).poll_frame(&mut cx) {
                Poll::Ready(Some(Ok(_))) => {}
                Poll::Ready(_) => *kept = None,
                Poll::Pending => break,
            }
        }
        if self.ending.is_none() {
            while self.mailbox.take_step().is_some() {}
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.close();
    }
}
