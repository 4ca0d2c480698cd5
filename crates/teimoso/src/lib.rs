//! Makes calls to someone else's API survive that API's failures, without making an outage worse and
//! without ever doing a write twice.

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
