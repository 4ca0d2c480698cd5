//! The books of a payment API: which key made which resource.

use std::{sync::Arc, time::Instant};

use crate::{
    Step,
    recent::{Recent, fingerprint},
};

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    keys: Recent<First>,
    times_applied: Recent<u32>,
}

/// The write that first used a key.
#[derive(Debug)]
pub(crate) struct First {
    pub(crate) payload: u64,
    pub(crate) resource: u64,
    pub(crate) step: Arc<Step>,
    /// It runs on even if its client hangs up, as on a real server.
    pub(crate) runs_until: Instant,
    /// The release that it waits for.
    pub(crate) held_until: u64,
}

/// What a write that reached the ledger comes to.
#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Created(u64),
    Replayed(u64, Arc<Step>),
    Running,
    OtherPayload,
}

impl Ledger {
    /// What a known key comes to.
    pub(crate) fn recall(&self, key: &str, payload: u64, releases: u64) -> Option<Entry> {
        let first = self.keys.get(fingerprint(key))?;
        Some(if first.payload != payload {
            Entry::OtherPayload
        } else if Instant::now() < first.runs_until || releases < first.held_until {
            Entry::Running
        } else {
            Entry::Replayed(first.resource, first.step.clone())
        })
    }

    pub(crate) fn remember(&mut self, key: &str, first: First) {
        self.keys.get_or_insert(fingerprint(key), first);
    }

    /// Counts an applied write, and tells whether its payload was applied before.
    pub(crate) fn apply(&mut self, payload: u64) -> bool {
        let times = self.times_applied.get_or_insert(payload, 0);
        *times = times.saturating_add(1);
        *times > 1
    }

    pub(crate) fn times_applied(&self, payload: u64) -> u32 {
        self.times_applied.get(payload).copied().unwrap_or(0)
    }
}
