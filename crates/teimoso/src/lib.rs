//! Makes calls to someone else's API survive that API's failures, without making an outage worse and
//! without ever doing a write twice.
//!
//! An [`Upstream`] is the handle on one dependency. It owns the [`Settings`], the circuit breaker and
//! the retry budget that all its callers share. A [`Call`] says whether it may happen twice, and its
//! operation says what each error means, with a [`Failure`].
//!
//! ```
//! use std::{io, time::Duration};
//! use teimoso::{Error, Failure, Upstream};
//!
//! # fn charge(_: Option<&str>, _: Duration) -> io::Result<u64> { Ok(7) }
//! let payments = Upstream::new("payments"); // once, when the program starts
//! let result = payments.keyed().run_blocking(|attempt| {
//!     charge(attempt.key(), attempt.time_left()).map_err(Failure::transient)
//! });
//! match result {
//!     Ok(id) => println!("charge {}, after {}", *id, id.report()),
//!     Err(Error::Unknown(call)) => println!("may be charged; ask by key {:?}", call.report().key()),
//!     Err(Error::Failed(call)) => println!("not charged: {call}"),
//! }
//! ```
//!
//! For HTTP there is nothing to classify: use the `teimoso-reqwest` crate, or the tower layer.
//!
//! | Feature | Adds |
//! |---|---|
//! | none | Blocking calls, with no async runtime and no HTTP stack |
//! | `tokio` | Async calls: `Call::run` |
//! | `http` | `Hosts`, and the HTTP rules that the clients use |
//! | `tower` | `tower::Layer`, for any tower HTTP client |
//! | `journal` | `Journal`: writes of unknown outcome, and deduplication, in SQLite |
//! | `fleet` | `Fleet`: one breaker, budget and rate limit for many replicas, through Redis |
//! | `tracing`, `metrics`, `opentelemetry` | Logs, metrics and spans through those crates |
//! | `webhook` | [`Alerts`] posted to a webhook or to Alertmanager |

#[macro_use]
mod named;

mod clock;
mod drivers;
mod engine;
#[cfg(feature = "fleet")]
#[warn(missing_docs)]
mod fleet;
#[warn(missing_docs)]
mod handle;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "journal")]
mod journal;
mod key;
mod observe;
mod policy;
mod sampler;

pub use clock::ManualClock;
#[cfg(feature = "tower")]
pub use drivers::tower;
pub use engine::{
    BreakerMode, BreakerState, Cause, Class, EventKind, Fault, OpenReason, Outcome, Stop,
};
#[cfg(feature = "fleet")]
pub use fleet::{Fleet, FleetBuilder, FleetError};
#[cfg(feature = "http")]
pub use handle::Hosts;
#[cfg(feature = "journal")]
pub use handle::StoredCall;
pub use handle::{
    Attempt, Backoff, Breaker, BreakerOpen, BreakerPermit, Builder, Call, Done, Error, Event,
    Failure, Fallback, Report, Unfinished, Upstream,
};
#[cfg(feature = "journal")]
pub use journal::{Duplicate, Entry, EntryState, Journal, JournalError, Resolution};
pub use observe::{Alert, AlertKind, Alerts, Snapshot};
pub use policy::{
    PolicyError, Settings,
    values::{Counts, Growth, Jitter, Keys, OverCap, Preset, WhenOpen},
};

/// What teimoso's own crates share. None of it is public API: it may change in any release.
#[doc(hidden)]
pub mod internal {
    pub mod clock {
        pub use crate::clock::{instant, now};
    }
    #[cfg(all(feature = "http", feature = "tokio"))]
    pub mod exchange {
        pub use crate::drivers::{body::Body, exchange::*};
    }
    pub mod engine {
        pub use crate::engine::*;
    }
    #[cfg(feature = "fleet")]
    pub mod fleet {
        pub use crate::fleet::Host;
    }
    #[cfg(feature = "http")]
    pub mod http {
        pub use crate::http::*;
    }
    #[cfg(feature = "journal")]
    pub mod journal {
        pub use crate::journal::*;
    }
    pub mod observe {
        pub use crate::observe::*;
    }
    pub mod policy {
        pub use crate::policy::*;
    }
}
