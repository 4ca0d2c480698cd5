//! The library's face: the handle on an upstream, a call on it, and what the call comes to.

mod alone;
mod builder;
mod call;
mod error;
mod event;
mod failure;
mod fallback;
#[cfg(feature = "http")]
mod hosts;
#[cfg(feature = "journal")]
pub(crate) mod journal;
mod report;
pub(crate) mod upstream;

pub use alone::{Backoff, Breaker, BreakerOpen, BreakerPermit};
pub use builder::Builder;
pub(crate) use builder::Parts;
pub use call::{Attempt, Call};
pub use error::{Error, Unfinished};
pub use event::Event;
pub use failure::Failure;
pub use fallback::Fallback;
#[cfg(feature = "http")]
pub use hosts::Hosts;
#[cfg(feature = "journal")]
pub use journal::StoredCall;
pub use report::{Done, Report};
pub use upstream::Upstream;
