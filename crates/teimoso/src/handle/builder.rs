//! How an upstream is put together.

use std::{fmt, sync::Arc};

use super::{Event, Upstream, upstream::Shared};
use crate::{
    clock::{Clock, ManualClock},
    engine::Engine,
    observe::library::{Observer, Wishes},
    policy::{Policy, PolicyError, Settings},
    sampler::Sampler,
};

type Hook = Arc<dyn Fn(&Event<'_>) + Send + Sync>;
#[cfg(feature = "http")]
type Classifier =
    Arc<dyn Fn(http::StatusCode, &http::HeaderMap) -> Option<crate::Class> + Send + Sync>;

/// What an upstream consults during its calls, besides its engine.
#[derive(Clone, Default)]
pub(crate) struct Parts {
    pub(crate) observe: Wishes,
    #[cfg(feature = "journal")]
    pub(crate) journal: Option<crate::Journal>,
    #[cfg(feature = "fleet")]
    pub(crate) fleet: Option<crate::Fleet>,
    #[cfg(feature = "http")]
    pub(crate) classifier: Option<Classifier>,
    #[cfg(feature = "http")]
    pub(crate) identities: crate::http::Identities,
}

impl Parts {
    /// Refuses a policy that needs a part which is missing.
    pub(super) fn able_to(&self, policy: Policy) -> Result<Policy, PolicyError> {
        #[cfg(feature = "journal")]
        if self.journal.is_some() {
            return Ok(policy);
        }
        let why = "it keeps keys and answers in a journal; give one to `Builder::journal`, which the `journal` feature adds";
        match policy.idempotency.dedup.0 {
            Some(_) => Err(PolicyError::new("idempotency.dedup", why)),
            None => Ok(policy),
        }
    }
}

/// Makes an [`Upstream`].
///
/// ```
/// use teimoso::{Preset, Upstream};
///
/// let search = Upstream::builder("search")
///     .settings(Preset::Patient)
///     .on_event(|event| eprintln!("{}: {}", event.upstream(), event.kind().name()))
///     .build()?;
/// # Ok::<(), teimoso::PolicyError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(super) name: String,
    pub(super) settings: Settings,
    hooks: Vec<Hook>,
    clock: Option<ManualClock>,
    skip_waits: bool,
    seed: Option<u64>,
    pub(crate) parts: Parts,
}

impl Builder {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            settings: Settings::new(),
            hooks: Vec::new(),
            clock: None,
            skip_waits: false,
            seed: None,
            parts: Parts::default(),
        }
    }

    /// Its [`Settings`], or a [`Preset`](crate::Preset).
    pub fn settings(mut self, settings: impl Into<Settings>) -> Self {
        self.settings = settings.into();
        self
    }

    /// Adds a hook that hears every [`Event`]. It runs on the caller's thread, so it must be quick.
    /// If it panics, the call goes on.
    pub fn on_event(mut self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Overrules what an HTTP answer means, wherever `classify` returns a class. A throttled or
    /// failed answer is retried, and a failed one counts against the breaker. No class makes a write
    /// safe to send again.
    #[cfg(feature = "http")]
    pub fn classify(
        mut self,
        classify: impl Fn(http::StatusCode, &http::HeaderMap) -> Option<crate::Class>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.parts.classifier = Some(Arc::new(classify));
        self
    }

    /// The headers that tell one user's HTTP requests from another's, for cooldowns and for
    /// deduplication. With none, all requests are one user's, and any can be given another's stored
    /// answer. The default is `Cookie` and whatever is named like a credential.
    #[cfg(feature = "http")]
    pub fn identity_headers(mut self, names: impl IntoIterator<Item = http::HeaderName>) -> Self {
        self.parts.identities.headers = Some(names.into_iter().collect());
        self
    }

    /// For tests: takes the time from `clock`.
    pub fn clock(mut self, clock: &ManualClock) -> Self {
        self.clock = Some(clock.clone());
        self
    }

    /// For tests: each wait ends at once, and the upstream's clock jumps by its length. Attempts
    /// still get their real time, so this suits real sockets, on which paused time misfires.
    pub fn skip_waits(mut self) -> Self {
        self.skip_waits = true;
        self
    }

    /// For tests: makes the jitter the same on every run. Generated keys stay random.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Checks the settings and makes the upstream.
    pub fn build(self) -> Result<Upstream, PolicyError> {
        let policy = self.policy(None)?;
        Ok(self.assemble(policy, None))
    }

    pub(super) fn policy(&self, host: Option<&str>) -> Result<Policy, PolicyError> {
        self.parts.observe.alerts.iter().try_for_each(crate::Alerts::check)?;
        self.parts.able_to(Policy::new(&self.settings, host)?)
    }

    pub(super) fn assemble(self, policy: Policy, host: Option<&str>) -> Upstream {
        let seed = self.seed.unwrap_or_else(fresh_seed);
        let engine = Arc::new(Engine::new(self.name, policy, seed));
        for hook in self.hooks {
            engine.listen(move |record| hook(&Event(record)));
        }
        let clock = Clock { manual: self.clock, skipped: self.skip_waits.then(Default::default) };
        let upstream = Upstream(Arc::new(Shared {
            observer: Observer::new(&self.parts, &engine, &clock),
            sampler: (clock.has_ticks() && !self.parts.observe.watches()).then(Sampler::default),
            engine,
            clock,
            host: host.map(str::to_owned),
            parts: self.parts,
        }));
        #[cfg(feature = "fleet")]
        upstream.join_fleet();
        upstream
    }
}

/// From the operating system, since processes that start together must not draw the same waits.
pub(super) fn fresh_seed() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).finish_non_exhaustive()
    }
}
