//! What a library's user asks for, on the builder and on the handle.
#![warn(missing_docs)]

use std::sync::Arc;

use super::{Alerts, Extras, Monitor, Snapshot};
use crate::{Builder, Upstream, clock::Clock, engine::Engine, handle::Parts};

/// How an upstream is to be observed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wishes {
    pub alerts: Option<Alerts>,
    #[cfg(feature = "opentelemetry")]
    pub spans: bool,
}

impl Wishes {
    /// Whether anything reads the upstream every second, and so needs every call's duration.
    pub fn watches(&self) -> bool {
        self.alerts.is_some() || cfg!(feature = "metrics")
    }
}

/// Reads an upstream, and has it read every second if anything needs that.
pub(crate) enum Observer {
    OnRequest(Box<dyn Fn() -> Snapshot + Send + Sync>),
    EverySecond(Arc<Monitor>),
}

impl Observer {
    pub fn new(parts: &Parts, engine: &Arc<Engine>, clock: &Clock) -> Self {
        let (name, engine, clock) = (engine.name(), engine.clone(), clock.clone());
        #[cfg(feature = "journal")]
        let journal = parts.journal.clone();
        let read = move || {
            let extras = Extras {
                #[cfg(feature = "journal")]
                journal_open_entries: journal.as_ref().map(|it| it.open_count(engine.name())),
                ..Extras::default()
            };
            Snapshot::of(&engine, clock.now(), extras)
        };
        let wishes = &parts.observe;
        if wishes.watches() {
            Self::EverySecond(Monitor::start(name, wishes.alerts.clone(), read))
        } else {
            Self::OnRequest(Box::new(read))
        }
    }
}

impl Builder {
    /// Evaluates these alerts for as long as the upstream lives. Without this, it has none.
    pub fn alerts(mut self, alerts: Alerts) -> Self {
        self.parts.observe.alerts = Some(alerts);
        self
    }

    /// Makes an OpenTelemetry client span for each attempt, with the global tracer provider. HTTP
    /// requests carry it on with the global propagator.
    #[cfg(feature = "opentelemetry")]
    pub fn spans(mut self) -> Self {
        self.parts.observe.spans = true;
        self
    }
}

impl Upstream {
    /// Its counts so far, and its state now.
    ///
    /// ```
    /// use teimoso::{Failure, Upstream};
    ///
    /// let api = Upstream::builder("api").skip_waits().build()?;
    /// api.idempotent().run_blocking(|attempt| match attempt.number() {
    ///     1 => Err(Failure::transient(std::fmt::Error)),
    ///     _ => Ok(()),
    /// })?;
    /// let now = api.snapshot();
    /// assert_eq!((now.calls(), now.attempts(), now.recovered()), (1, 2, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn snapshot(&self) -> Snapshot {
        match &self.0.observer {
            Observer::OnRequest(read) => read(),
            Observer::EverySecond(monitor) => monitor.snapshot(),
        }
    }
}
