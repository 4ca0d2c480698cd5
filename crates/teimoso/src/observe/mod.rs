//! What people and their tools learn from the engine's events and counts. None of it is on the
//! path of a call that succeeds at once.

mod alerts;
#[cfg(feature = "webhook")]
pub mod client;
#[cfg(feature = "metrics")]
mod facade;
pub(crate) mod library;
#[cfg(feature = "tracing")]
pub(crate) mod log;
mod monitor;
mod series;
mod snapshot;
#[cfg(feature = "opentelemetry")]
mod spans;
pub mod ticker;

pub use alerts::{Alert, AlertKind, Alerts, flush as flush_alerts};
pub use monitor::Monitor;
pub use series::exposition;
pub use snapshot::{Extras, Snapshot};
#[cfg(feature = "opentelemetry")]
pub use spans::Spans;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::engine::{Cause, Class, Summary};

/// The most bytes of a caller's text, such as a path, that a log line or a page repeats.
const MAX_TEXT: usize = 512;

/// A caller's text, cut to a length that is safe to keep. None if there is none.
pub fn clip(text: &str) -> Option<&str> {
    text.get(..text.floor_char_boundary(MAX_TEXT)).filter(|text| !text.is_empty())
}

/// A call's id, as logs and pages show it.
pub fn call_id(id: u64) -> String {
    format!("{id:010x}")
}

/// Whether a failed call is the caller's own business, such as a 404 at the first attempt.
pub fn is_routine(summary: &Summary) -> bool {
    let ending = summary.detail.as_ref().and_then(|detail| detail.cause);
    let at_fault =
        matches!(ending, Some((Cause::Status(..500) | Cause::Returned(_), Class::Permanent)));
    at_fault && summary.attempts == 1 && summary.stop.is_none()
}

/// What is observed stays readable after a panic in someone's callback.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(all(doctest, feature = "webhook"))]
#[doc = include_str!("../../../../docs/operating.md")]
#[doc = include_str!("../../../../docs/alerts.md")]
struct Manual;
