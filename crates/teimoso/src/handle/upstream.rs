//! The handle on one dependency.

use std::{fmt, sync::Arc};

use super::{Builder, Call, builder::Parts};
use crate::{
    clock::Clock,
    engine::{BreakerMode, BreakerState, Engine, Safety},
    key::{self, Key},
    observe::library::Observer,
    policy::{Policy, PolicyError, Settings},
    sampler::Sampler,
};

/// One dependency, with the policy, the breaker and the retry budget that all its callers share.
///
/// Make one for each dependency when the program starts, and clone it freely: clones are cheap and
/// share everything. A new handle for each call would never see an outage.
///
/// A call begins by saying whether it may happen twice: [`idempotent`](Self::idempotent),
/// [`keyed`](Self::keyed) or [`write`](Self::write).
///
/// ```
/// use teimoso::{Failure, Upstream};
///
/// let disk = Upstream::new("disk");
/// let manifest = disk.idempotent().run_blocking(|_attempt| {
///     std::fs::read_to_string("Cargo.toml").map_err(Failure::transient)
/// })?;
/// assert_eq!(manifest.report().attempts(), 1);
/// # Ok::<(), teimoso::Error<std::io::Error>>(())
/// ```
#[derive(Clone)]
pub struct Upstream(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) engine: Arc<Engine>,
    pub(crate) clock: Clock,
    /// None if every call is timed.
    pub(crate) sampler: Option<Sampler>,
    pub(crate) observer: Observer,
    /// The host that chose its profile.
    pub(crate) host: Option<String>,
    pub(crate) parts: Parts,
}

impl Upstream {
    /// An upstream with the default settings. Its name labels its events, logs and metrics.
    pub fn new(name: impl Into<String>) -> Self {
        Self::builder(name).assemble(Policy::default(), None)
    }

    /// An upstream with settings, a preset, hooks or a test's clock.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder::new(name.into())
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.0.engine.name()
    }

    /// A call that does no harm if it happens twice, such as a read.
    #[inline]
    pub fn idempotent(&self) -> Call<'_> {
        Call::new(self, Safety::Idempotent, Key::None)
    }

    /// A write that the upstream applies once for each idempotency key. The call gets a new key,
    /// and the operation must send it: see [`Attempt::key`](crate::Attempt::key).
    pub fn keyed(&self) -> Call<'_> {
        self.write_with(Key::generate())
    }

    /// Like [`keyed`](Self::keyed), with a key of your own. One that you stored first, or derived
    /// from an order's id, also protects the write if your program crashes and makes it again.
    /// A blank key is none, which makes this a plain [`write`](Self::write).
    pub fn keyed_by(&self, key: impl Into<Arc<str>>) -> Call<'_> {
        let key = Some(key.into()).filter(|key| !key::is_blank(key.as_bytes()));
        self.write_with(key.map_or(Key::None, Key::Given))
    }

    /// A write that must not happen twice. It is tried again only after a result which proves that
    /// it was not applied, and so never after a timeout.
    #[inline]
    pub fn write(&self) -> Call<'_> {
        Call::new(self, Safety::Write, Key::None)
    }

    fn write_with(&self, key: Key) -> Call<'_> {
        let safety = self.0.engine.safety_of_write(key != Key::None);
        Call::new(self, safety, key)
    }

    /// Replaces the settings for calls that start from now on. The breaker, the budget and the
    /// counts carry on. If the settings are wrong, the old ones stay.
    pub fn reconfigure(&self, settings: impl Into<Settings>) -> Result<(), PolicyError> {
        let policy = Policy::new(&settings.into(), self.0.host.as_deref())?;
        self.0.engine.set_policy(self.0.parts.able_to(policy)?);
        Ok(())
    }

    /// Whether the breaker lets attempts through.
    pub fn breaker_state(&self) -> BreakerState {
        self.0.engine.breaker_status(self.0.clock.now()).state
    }

    /// Holds the breaker open or closed, or hands it back to its rules.
    pub fn set_breaker_mode(&self, mode: BreakerMode) {
        self.0.engine.set_breaker_mode(self.0.clock.now(), mode);
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upstream").field("name", &self.name()).finish_non_exhaustive()
    }
}
