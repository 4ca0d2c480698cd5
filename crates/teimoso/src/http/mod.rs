//! What HTTP means to the engine: which requests are writes, what each answer says, and the headers
//! by which a call's story reaches the caller.

mod answer;
mod body;
mod request;
mod stamp;
mod wait;

pub use answer::{SMALL_ANSWER, is_stand_in, judge, needs_body, overrule};
pub use request::{Identities, Prepared, prepare};
pub use stamp::{names, stamp};
pub use wait::retry_after;

use http::HeaderMap;

/// A header's first value, if it is text.
fn text(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn flag(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<bool> {
    let value = text(headers, name)?;
    [("true", true), ("false", false)]
        .into_iter()
        .find(|word| value.eq_ignore_ascii_case(word.0))
        .map(|word| word.1)
}
