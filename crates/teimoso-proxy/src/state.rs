//! What all threads share, and what of it outlives a reload.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use teimoso::{
    Alerts,
    internal::{engine::Engine, http::Identities, observe::Extras},
};

use crate::{
    admin::Watch,
    body::ReplayLimits,
    config::{Config, ServerConfig, UpstreamConfig},
};

#[derive(Debug)]
pub(crate) struct Shared {
    pub snapshot: ArcSwap<Snapshot>,
    draining: AtomicBool,
}

impl Shared {
    pub fn new(config: Config) -> Self {
        Self {
            snapshot: ArcSwap::from_pointee(Snapshot::new(config, None)),
            draining: false.into(),
        }
    }

    pub fn reload(&self, config: Config) {
        let before = self.snapshot.load_full();
        let after = Arc::new(Snapshot::new(config, Some(&before)));
        let gone = before.upstreams.iter().filter(|old| after.upstream(&old.config.name).is_none());
        gone.for_each(|gone| gone.watch.monitor.set_alerts(None));
        self.snapshot.store(after);
    }

    pub fn begin_drain(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }
}

/// One configuration, joined to the state that it governs.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub server: ServerConfig,
    pub replay: ReplayLimits,
    /// In the order of their names.
    pub upstreams: Vec<Arc<Upstream>>,
}

impl Snapshot {
    fn new(config: Config, before: Option<&Self>) -> Self {
        let alerts = &config.alerts;
        let upstream = |config: UpstreamConfig| {
            let before = before.and_then(|before| before.upstream(&config.name));
            Arc::new(Upstream::new(config, alerts, before))
        };
        Self {
            replay: ReplayLimits {
                body: config.server.max_replay_body,
                total: config.server.replay_memory,
                memory: before.map(|before| before.replay.memory.clone()).unwrap_or_default(),
            },
            upstreams: config.upstreams.into_iter().map(upstream).collect(),
            server: config.server,
        }
    }

    pub fn upstream(&self, name: &str) -> Option<&Upstream> {
        self.upstreams.iter().map(Arc::as_ref).find(|upstream| *upstream.config.name == *name)
    }
}

#[derive(Debug)]
pub(crate) struct Upstream {
    pub config: UpstreamConfig,
    pub identities: Identities,
    pub live: Arc<Live>,
    pub watch: Arc<Watch>,
}

/// An upstream's state. It lasts for as long as the configuration has an upstream of that name.
#[derive(Debug)]
pub(crate) struct Live {
    pub engine: Engine,
    pub cut_streams: AtomicU64,
    in_flight: AtomicU32,
}

impl Live {
    /// What is shown of the upstream besides its engine's counts.
    pub fn extras(&self) -> Extras {
        Extras { cut_streams: self.cut_streams.load(Relaxed), journal_open_entries: None }
    }
}

impl Upstream {
    fn new(config: UpstreamConfig, alerts: &Alerts, before: Option<&Self>) -> Self {
        let policy = config.base.policy.clone();
        let live = match before {
            Some(before) => {
                before.live.engine.set_policy(policy);
                before.live.clone()
            }
            None => Arc::new(Live {
                engine: Engine::new(&*config.name, policy, fastrand::u64(..)),
                cut_streams: AtomicU64::new(0),
                in_flight: AtomicU32::new(0),
            }),
        };
        let watch = before.map_or_else(|| Watch::start(&live), |before| before.watch.clone());
        watch.monitor.set_alerts(Some(alerts.clone()));
        let identities = Identities {
            headers: config.identity_headers.clone(),
            hasher: before.map(|before| before.identities.hasher.clone()).unwrap_or_default(),
        };
        Self { config, identities, live, watch }
    }

    /// One of the `max_in_flight` places, if any is free.
    pub fn take_place(&self) -> Option<Place> {
        let one_more = |taken: u32| (taken < self.config.max_in_flight).then(|| taken + 1);
        self.live.in_flight.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Place(self.live.clone()))
    }
}

#[derive(Debug)]
pub(crate) struct Place(Arc<Live>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}
