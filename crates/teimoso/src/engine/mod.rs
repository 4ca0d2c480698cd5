//! Every rule of a call. The engine does no I/O, reads no clock and never sleeps: it is handed the
//! time, and takes its randomness from a seed.
//!
//! A driver's whole job is this loop:
//!
//! ```
//! use teimoso::internal::engine::{Engine, Safety, Step, Time, Verdict};
//!
//! let engine = Engine::new("rates", Default::default(), 7);
//! let mut now = Time(0);
//! let mut call = engine.begin(now, Safety::Idempotent);
//! let summary = loop {
//!     match call.next(now) {
//!         Step::Send(permit) => _ = call.record(now, permit, Verdict::SUCCESS),
//!         Step::Wait(until) => now = until,
//!         Step::Finish(summary) => break summary,
//!     }
//! };
//! assert_eq!(summary.attempts, 1);
//! ```

mod backoff;
mod breaker;
mod budget;
mod call;
mod counters;
mod event;
mod evidence;
mod fate;
pub mod fleet;
mod hold;
mod limiter;
mod per_thread;
mod report;
mod sync;
mod time;
mod verdict;
mod window;

pub use backoff::{Waits, WorstCase};
pub use breaker::{BreakerMode, BreakerState, BreakerStatus, OpenReason};
pub use budget::Balance;
pub use call::{Call, Intent, Light, Permit, Start, Step};
pub use counters::{BOUNDS_MS, Counts};
pub use event::{EventKind, Labels, Record};
pub use report::{AttemptLog, Detail, Outcome, Stop, Summary};
pub(crate) use sync::{Mutex, PerThread};
pub use time::Time;
pub use verdict::{Again, Cause, Class, Effect, Fault, Safety, Verdict};
pub(crate) use window::Tally;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use arc_swap::ArcSwap;
use fastrand::Rng;

use crate::policy::Policy;
use breaker::{Breaker, Change};
use event::Listener;

/// One upstream's state, which all its calls share.
#[derive(Debug)]
pub struct Engine {
    name: String,
    policy: ArcSwap<Policy>,
    first_policy: call::FirstPolicy,
    listeners: ArcSwap<Vec<Arc<Listener>>>,
    #[cfg(feature = "tracing")]
    log: crate::observe::log::Log,
    breaker: Breaker,
    budget: budget::Budget,
    limiter: limiter::Limiter,
    cooldowns: limiter::Cooldowns,
    hold: hold::Hold,
    counters: counters::Counters,
    fleet: fleet::Link,
    seed: AtomicU64,
}

/// An upstream at one moment.
#[derive(Clone, Debug)]
pub struct Status {
    pub breaker: BreakerStatus,
    /// None if the budget is off.
    pub budget: Option<Balance>,
    pub counts: Counts<u64>,
    pub in_flight: u64,
    pub held: usize,
    /// None outside a fleet.
    pub fleet: Option<fleet::FleetStatus>,
}

impl Engine {
    pub fn new(name: impl Into<String>, policy: Policy, seed: u64) -> Self {
        Self {
            name: name.into(),
            first_policy: call::FirstPolicy::new(policy.clone()),
            policy: ArcSwap::from_pointee(policy),
            listeners: ArcSwap::default(),
            #[cfg(feature = "tracing")]
            log: Default::default(),
            breaker: Breaker::default(),
            budget: Default::default(),
            limiter: Default::default(),
            cooldowns: Default::default(),
            hold: Default::default(),
            counters: Default::default(),
            fleet: Default::default(),
            seed: AtomicU64::new(Rng::with_seed(seed).u64(..)),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    /// [`Safety::of_write`] under the policy in force, without the shared count of an `Arc`.
    pub fn safety_of_write(&self, has_key: bool) -> Safety {
        Safety::of_write(has_key, &self.policy.load())
    }

    /// Replaces the policy for later calls. The breaker, the budget and the counts carry on.
    pub fn set_policy(&self, policy: Policy) {
        let (rate, burst) = (policy.rate_limit.rate.0, policy.rate_limit.burst);
        self.first_policy.retire();
        let before = self.policy.swap(Arc::new(policy)).rate_limit.rate.0;
        if let Some(rate) = rate.filter(|rate| before.is_none_or(|before| rate.0 > before.0)) {
            self.limiter.raise(rate.0, burst);
        }
        self.hold.wake_oldest();
    }

    /// Adds a listener. It must not block, and its panics go no further than the panic hook.
    pub fn listen(&self, listener: impl Fn(&Record<'_>) + Send + Sync + 'static) {
        let listener = Arc::new(Listener(Box::new(listener)));
        self.listeners.rcu(|all| all.iter().cloned().chain([listener.clone()]).collect::<Vec<_>>());
    }

    pub fn set_breaker_mode(&self, now: Time, mode: BreakerMode) {
        let mut asked = self.fleet.asked.lock();
        let change = self.breaker.set_mode(mode, now);
        *asked = Some(mode);
        drop(asked);
        self.announce(change, now);
    }

    /// The breaker's state as it was last left, which makes no event.
    pub fn breaker_state(&self) -> BreakerState {
        self.breaker.state()
    }

    /// Asking moves a breaker whose time is up to half-open.
    pub fn breaker_status(&self, now: Time) -> BreakerStatus {
        let (status, change) = self.breaker.status(now, &self.policy.load().breaker);
        self.announce(change, now);
        status
    }

    pub fn status(&self, now: Time) -> Status {
        Status {
            breaker: self.breaker_status(now),
            budget: self.budget.balance(now, &self.policy.load().budget),
            counts: self.counters.sum(),
            in_flight: self.breaker.in_flight(),
            held: self.hold.count(),
            fleet: self.fleet.status(),
        }
    }

    /// Tells the listeners that a fallback stood in for a call whose summary allows one.
    pub fn fell_back(&self, now: Time, labels: &Labels<'_>, summary: &Summary) {
        let id = summary.detail.as_ref().map_or(0, |detail| detail.id);
        self.emit(now, EventKind::FallbackUsed, Some((id, labels)), Some(summary));
    }

    fn rng(&self) -> Rng {
        Rng::with_seed(self.seed.fetch_add(0x9e37_79b9_7f4a_7c15, Ordering::Relaxed))
    }

    #[inline]
    fn announce(&self, change: Option<Change>, now: Time) {
        if let Some(change) = change {
            self.changed(change, now);
        }
    }

    #[cold]
    fn changed(&self, change: Change, now: Time) {
        self.hold.wake_oldest();
        let kind = match change {
            Change::Opened(reason, open_for) => EventKind::BreakerOpened { reason, open_for },
            Change::HalfOpened => EventKind::BreakerHalfOpen,
            Change::Closed => EventKind::BreakerClosed,
            Change::Vacancy => return,
        };
        self.emit(now, kind, None, None);
    }

    fn emit(
        &self,
        at: Time,
        kind: EventKind,
        call: Option<(u64, &Labels<'_>)>,
        summary: Option<&Summary>,
    ) {
        let record = Record { upstream: &self.name, at, kind, call, summary };
        // A panic from here could leak a probe's place, or lose the result of a write.
        #[cfg(feature = "tracing")]
        let _reported = catch_unwind(AssertUnwindSafe(|| self.log.write(&record)));
        for listener in self.listeners.load().iter() {
            let _reported = catch_unwind(AssertUnwindSafe(|| listener.0(&record)));
        }
    }
}
