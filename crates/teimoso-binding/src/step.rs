//! What a call asks of its host.

use std::time::Duration;

use http::{HeaderMap, Response};
use teimoso::LostWrite;
use teimoso_driver::http::Derived;

use crate::report::Report;

/// What the host must do next. After any step but `Finish`, it asks again.
///
/// A host that blocks may carry out a `Send` or a `Read` and give its result before it asks again. It
/// must then keep to that step's `time` itself, and cannot make a call that may be hedged.
#[derive(Debug)]
#[must_use]
pub enum Step {
    /// Start this attempt. A function's ends with `Call::returned` or `Call::raised`, and a request's
    /// with `Call::answered` or `Call::lost`.
    Send(Send),
    /// Run the user's lookup function. It ends with `Call::found` or `Call::raised`.
    Ask(Box<Ask>),
    /// Read the next piece of an answer's body, keep it for the caller, and show it with `Call::piece`.
    /// If there is none, say `Call::body_ended` or `Call::body_cut`. The call may finish first, and
    /// the piece is then the first of the rest.
    Read(Read),
    /// Abort this attempt, or close its answer. The caller will not get its result.
    Drop(u32),
    /// Sleep for this long, or until there is a result to give or the waker is woken. Waking early
    /// does no harm.
    Wait(Duration),
    /// The call is over.
    Finish(Box<Ending>),
}

#[derive(Debug)]
pub struct Send {
    /// Identifies it among all of the call's attempts and lookups. Counted from 1.
    pub attempt: u32,
    /// Which of the call's own attempts it is. It is 0 for a lookup's request and for a hedge.
    pub number: u32,
    /// The time that the attempt has. If the host ends it for that, it says `Fault::Timeout`.
    pub time: Duration,
    /// A request's time to connect.
    pub connect: Duration,
    /// The longest silence in the answer's body, which the host enforces.
    pub idle: Duration,
    /// A keyed function's key, or the one that was generated for a request.
    pub key: Option<String>,
    /// A request's headers, if they differ from those that the host gave.
    pub headers: Option<HeaderMap>,
    /// What to send in place of the host's request. It gets `headers`, and none of the host's.
    pub derived: Option<Box<Derived>>,
    /// Whether the call may be hedged, so that the host must take steps while this attempt runs.
    pub may_be_hedged: bool,
}

#[derive(Debug)]
pub struct Ask {
    /// As for a `Send`.
    pub attempt: u32,
    /// Which of the call's lookups it is, counted from 1.
    pub number: u32,
    pub time: Duration,
    pub key: Option<String>,
    /// For a request: the number that the host gave the route's function, and what that is told.
    pub request: Option<(u32, LostWrite)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub attempt: u32,
    /// How long the call waits for the piece.
    pub time: Duration,
    /// True if the answer is small, so that the attempt fails unless all of it comes in time.
    /// Otherwise the answer is passed on when the time is up, and the read must go on.
    pub whole: bool,
}

/// How a call ended.
#[derive(Debug)]
pub struct Ending {
    pub kept: Kept,
    pub report: Report,
    /// For an attempt's answer: the headers to set on it, after every `Teimoso-*` one is removed.
    pub headers: HeaderMap,
}

/// What the caller gets.
#[derive(Debug)]
pub enum Kept {
    /// This attempt's value, answer or error. An answer's body is the pieces that were read, then
    /// the rest, which the host goes on showing to the call as its caller reads it.
    Attempt(u32),
    /// An answer that no attempt of this call got: a stored one, a fixed one, or teimoso's own.
    Answer(Response<Vec<u8>>),
    /// The stored value of an earlier function call with the same key.
    Value(Vec<u8>),
    /// An error of the host's own making, with the report's `message`: the call was refused if the
    /// report has no `error`, and otherwise ended with that fault.
    Nothing,
    /// The request is wrong in itself, for this reason.
    Invalid(String),
}
