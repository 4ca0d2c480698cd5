//! What a user's hooks say about retrying a request.

use std::time::Duration;

use teimoso_core::{Retryable, Verdict};

/// Advice can forbid a retry, or say when to make it. It cannot cause one, so it cannot make a
/// write unsafe.
#[derive(Clone, Copy, Debug, Default)]
pub struct Advice {
    pub forbids_retry: bool,
    /// Works as `Retry-After` does, unless the answer asks for longer.
    pub wait: Option<Duration>,
}

impl Advice {
    pub(crate) fn revise(self, mut verdict: Verdict) -> Verdict {
        if verdict.retryable == Retryable::Yes {
            verdict.hint = verdict.hint.max(self.wait);
            if self.forbids_retry {
                verdict.retryable = Retryable::Forbidden;
            }
        }
        verdict
    }
}
