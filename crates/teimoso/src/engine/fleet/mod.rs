//! The rules by which the replicas of a program act as one.
//!
//! A [`Member`] stands beside each engine. Every [`TICK`] it adds its figures to the fleet's
//! [`Sums`], reads the fleet's [`Notice`], and from those two alone sets what its engine's calls
//! may do until the next tick. No call waits for any of this, and the store decides nothing.
//!
//! A driver's whole job, for each tick:
//!
//! 1. send the store [`Member::request`], and hand its answer to [`Member::reply`];
//! 2. make the [`Writes`] that this returns, and call [`Member::wrote`] if the swap succeeded;
//! 3. on any error, call [`Member::lost`].

mod breaker;
mod lease;
mod member;
mod notice;
mod pauses;
mod shares;
mod sums;

pub use member::{Member, Reply, Request, Swap, Writes};
pub use notice::Notice;
pub use pauses::Pauses;
pub use sums::{Addition, Sums};

use std::{fmt, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;

use super::{Engine, breaker::BreakerMode, hold::Hold, sync::Mutex, time::Time};

/// News needs one tick to reach the store and one to leave it, which makes 400 ms at the worst.
pub const TICK: Duration = Duration::from_millis(200);

/// How long a lease, or a ban on probing, outlives the last exchange that confirmed it.
const LEASE: Duration = Duration::from_secs(3);

/// An upstream's place in its fleet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FleetStatus {
    /// Whether the last exchange with the store succeeded.
    pub connected: bool,
    /// As last seen, this one included.
    pub members: u64,
    /// This member's part of the rate limit, from 0 to 1.
    pub rate_share: f64,
    /// How often the store was out of reach, or had lost what it held.
    pub losses: u64,
}

/// A request's credentials, as names and values.
pub type Credentials<'a> = [(&'a str, &'a [u8])];

/// The hash of credentials that all of a fleet's members agree on.
pub struct Identify(pub Box<dyn Fn(&Credentials<'_>) -> u64 + Send + Sync>);

impl fmt::Debug for Identify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identify")
    }
}

/// What an engine's calls and its member share.
#[derive(Debug, Default)]
pub(super) struct Link {
    member: Mutex<Option<Member>>,
    status: Mutex<Option<FleetStatus>>,
    identify: ArcSwapOption<Identify>,
    /// A mode that a person set here, which the fleet has yet to hear of.
    pub(super) asked: Mutex<Option<BreakerMode>>,
    pub(super) pace: Mutex<Option<shares::Pace>>,
    /// The calls that wait for a turn under this member's share of the rate.
    pub(super) line: Hold,
}

impl Link {
    pub(super) fn status(&self) -> Option<FleetStatus> {
        *self.status.lock()
    }
}

impl Engine {
    /// Puts this engine in the fleet of that `name`, in the care of the driver that picked `driver`
    /// at random. A change of driver within one fleet keeps all that the member knows. False if
    /// that is how things stood already.
    pub fn join_fleet(&self, name: &str, driver: u64, identify: Arc<Identify>) -> bool {
        let mut member = self.fleet.member.lock();
        match member.as_mut().filter(|member| member.fleet == name) {
            Some(member) if member.driver == driver => return false,
            Some(member) => member.change_driver(driver),
            None => {
                *member = Some(Member::new(name, driver, driver ^ self.rng().u64(..)));
                // Only a breaker that is still forced has something to tell its new fleet.
                self.fleet.asked.lock().take_if(|mode| *mode == BreakerMode::Auto);
                let alone =
                    FleetStatus { connected: false, members: 1, rate_share: 1.0, losses: 0 };
                *self.fleet.status.lock() = Some(alone);
                *self.fleet.pace.lock() = Some(shares::Pace::default());
            }
        }
        self.fleet.identify.store(Some(identify));
        true
    }

    /// Gives the engine back its whole rate, its whole budget, and the right to probe.
    pub fn leave_fleet(&self, now: Time) {
        if self.fleet.member.lock().take().is_none() {
            return;
        }
        self.set_rate_share(now, 1.0);
        *self.fleet.pace.lock() = None;
        *self.fleet.status.lock() = None;
        self.fleet.identify.store(None);
        self.budget.set_part(Default::default());
        self.cooldowns.resume_beside(0);
        self.breaker.bar_until(now);
        self.hold.wake_oldest();
    }

    /// Runs `work` on the engine's member, unless that has left or has another driver by now.
    pub fn with_member<T>(&self, driver: u64, work: impl FnOnce(&mut Member) -> T) -> Option<T> {
        self.fleet.member.lock().as_mut().filter(|member| member.driver == driver).map(work)
    }

    /// The identity that the whole fleet gives to these credentials, if there is a fleet.
    pub fn fleet_identity(&self, credentials: &Credentials<'_>) -> Option<u64> {
        self.fleet.identify.load().as_ref().map(|identify| identify.0(credentials))
    }
}
