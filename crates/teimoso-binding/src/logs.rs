//! The gateway's log lines, kept for the host's own logging.

use std::{fmt, sync::LazyLock};

use arc_swap::ArcSwap;
use serde_json::{Map, Value};
use tracing::{
    Level, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
};

use crate::events::Queue;

static LOGS: LazyLock<ArcSwap<Queue<Log>>> = LazyLock::new(ArcSwap::default);

/// One line.
#[derive(Debug, serde::Serialize)]
pub struct Log {
    /// `ERROR`, `WARN`, `INFO` or `DEBUG`.
    pub level: &'static str,
    /// The gateway's fields, of which `event` names what happened.
    pub fields: Map<String, Value>,
}

/// Starts keeping the log for [`take_logs`]. A host that has no log of its own need not call it.
pub fn collect_logs() {
    let ours = Targets::new().with_target("teimoso", LevelFilter::DEBUG);
    let subscriber = tracing_subscriber::registry().with(Collector).with(ours);
    let _already_collecting = tracing::subscriber::set_global_default(subscriber);
}

/// The lines since the last time. It takes no lock if there are none.
#[inline]
pub fn take_logs() -> Vec<Log> {
    LOGS.load().take()
}

/// After a fork, the old queue has the parent's lines, and may be locked by a thread that is gone.
pub fn start_afresh() {
    std::mem::forget(LOGS.swap(Default::default()));
}

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let level = event.metadata().level();
        let mut log = Log { level: level.as_str(), fields: Map::new() };
        event.record(&mut log);
        LOGS.load().push(log, *level == Level::ERROR);
    }
}

impl Visit for Log {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.insert(field.name().to_owned(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.insert(field.name().to_owned(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
