//! A call's story as headers on its answer, with the signal that stops outer layers retrying.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::Prepared;
use crate::engine::{Outcome, Stop, Summary};

/// The headers that are ours.
pub mod names {
    use http::HeaderName;

    pub const ATTEMPTS: HeaderName = HeaderName::from_static("teimoso-attempts");
    pub const STOP: HeaderName = HeaderName::from_static("teimoso-stop");
    pub const OUTCOME: HeaderName = HeaderName::from_static("teimoso-outcome");
    pub const KEY: HeaderName = HeaderName::from_static("teimoso-idempotency-key");
    pub const JOURNAL_ID: HeaderName = HeaderName::from_static("teimoso-journal-id");
    pub const SOURCE: HeaderName = HeaderName::from_static("teimoso-source");
    pub const TIMEOUT: HeaderName = HeaderName::from_static("teimoso-timeout");
    pub const IDEMPOTENT: HeaderName = HeaderName::from_static("teimoso-idempotent");
    pub const REFERENCE: HeaderName = HeaderName::from_static("teimoso-reference");
    pub const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
    pub const STRIPE_SHOULD_RETRY: HeaderName = HeaderName::from_static("stripe-should-retry");
}

impl Summary {
    /// Whether whoever made this call should be told not to make it again. Not where it can do what
    /// we could not: resend a large body, reach another process, or sit out a 429 that we passed on.
    pub fn stops_outer_layers(&self, throttled: bool) -> bool {
        let caller_can = |stop| {
            matches!(stop, Stop::BodyTooLarge | Stop::Shutdown) || (throttled && self.attempts <= 1)
        };
        self.outcome == Some(Outcome::Unknown) || self.stop.is_some_and(|stop| !caller_can(stop))
    }
}

/// Puts our headers on the answer that the caller gets, in place of an inner teimoso's. Its key and
/// its mark on a stand-in answer stay unless we have our own, as they are still true.
pub fn stamp(headers: &mut HeaderMap, status: StatusCode, request: &Prepared, summary: &Summary) {
    let attempts = match summary.attempts {
        1 => HeaderValue::from_static("1"),
        attempts => attempts.into(),
    };
    if set(headers, names::ATTEMPTS, attempts) {
        [names::STOP, names::OUTCOME, names::JOURNAL_ID]
            .into_iter()
            .for_each(|name| _ = headers.remove(name));
    }
    if let Some(stop) = summary.stop {
        set(headers, names::STOP, HeaderValue::from_static(stop.as_str()));
    }
    if let Some(outcome) = summary.outcome {
        set(headers, names::OUTCOME, HeaderValue::from_static(outcome.as_str()));
    }
    if let Some(key) = request.key.as_ref().filter(|_| request.generated) {
        set(headers, names::KEY, key.clone());
    }
    if summary.stops_outer_layers(status == StatusCode::TOO_MANY_REQUESTS) {
        set(headers, names::SHOULD_RETRY, HeaderValue::from_static("false"));
        set(headers, names::STRIPE_SHOULD_RETRY, HeaderValue::from_static("false"));
    }
}

/// True if the header was there before.
fn set(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) -> bool {
    matches!(headers.try_insert(name, value), Ok(Some(_)))
}
