//! When alerts fire, and who is told.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser::SerializeMap};
use teimoso_input::Scalar;

#[cfg(feature = "webhook")]
use super::post::{Format, Post};
use super::{
    Alert,
    courier::{Courier, Destination},
};
use crate::policy::{
    PolicyError,
    values::{OrOff, Value},
};

/// The thresholds. None is off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::observe) struct Rules {
    pub breaker_open: Option<Duration>,
    pub retry_rate: Option<f64>,
    pub failure_streak: Option<u32>,
    pub latency: Option<f64>,
    pub unknown_outcome: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            // Shorter outages are what the breaker is there to ride out.
            breaker_open: Some(Duration::from_secs(300)),
            // Twice what the default budget grants.
            retry_rate: Some(0.2),
            // Twice what opens the default breaker, so several probes have failed too.
            failure_streak: Some(10),
            latency: Some(2.0),
            unknown_outcome: true,
        }
    }
}

/// When alerts fire, and who is told. They are evaluated every second on a thread of teimoso's, also
/// when no calls are made, and each is announced once as it fires and once as it resolves.
///
/// Build it with the methods here, or read it with serde from the gateway's `[alerts]` table. `None`
/// turns an alert off. With the feature `tracing`, alerts are logged too.
///
/// ```
/// use std::time::Duration;
///
/// let alerts = teimoso::Alerts::new()
///     .breaker_open(Duration::from_secs(60))
///     .latency(None)
///     .on_alert(|alert| eprintln!("{alert}"));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Alerts {
    pub(in crate::observe) rules: Rules,
    couriers: Vec<Arc<Courier>>,
    bad_url: Option<PolicyError>,
}

impl Alerts {
    /// All five alerts, at their default thresholds.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fires when the breaker has been open for longer than this; 5 minutes by default. A closing
    /// shorter than a tenth of it is not counted as one.
    pub fn breaker_open(mut self, time: impl Into<Option<Duration>>) -> Self {
        self.rules.breaker_open = time.into();
        self
    }

    /// Fires when more than this share of the last minute's calls needed a retry; 0.2 by default.
    pub fn retry_rate(mut self, share: impl Into<Option<f64>>) -> Self {
        self.rules.retry_rate = share.into();
        self
    }

    /// Fires above this many failures in a row; 10 by default.
    pub fn failure_streak(mut self, failures: impl Into<Option<u32>>) -> Self {
        self.rules.failure_streak = failures.into();
        self
    }

    /// Fires when the last minute's mean latency is this many times its baseline; 2 by default.
    pub fn latency(mut self, factor: impl Into<Option<f64>>) -> Self {
        self.rules.latency = factor.into();
        self
    }

    /// Whether a write with an unknown outcome fires an alert, as it does by default.
    pub fn unknown_outcome(mut self, on: bool) -> Self {
        self.rules.unknown_outcome = on;
        self
    }

    /// Calls `callback` with each alert, in order, on a thread of its own where it may block.
    pub fn on_alert(mut self, callback: impl Fn(&Alert) + Send + Sync + 'static) -> Self {
        self.couriers.push(Courier::to(Destination::Callback(Box::new(callback))));
        self
    }

    /// Posts each alert to this URL as `{"text", "alert", "upstream", "state"}`, with retries.
    #[cfg(feature = "webhook")]
    pub fn webhook(self, url: &str) -> Self {
        self.post("alerts.webhook", Post::new(Format::Webhook, url))
    }

    /// Sends each alert to the Alertmanager at this base URL, and repeats it while it fires.
    #[cfg(feature = "webhook")]
    pub fn alertmanager(self, url: &str) -> Self {
        self.post("alerts.alertmanager", Post::new(Format::Alertmanager, url))
    }

    #[cfg(feature = "webhook")]
    fn post(mut self, key: &'static str, post: Result<Post, String>) -> Self {
        match post {
            Ok(post) => self.couriers.push(Courier::to(Destination::Post(post))),
            Err(why) => self.bad_url = Some(PolicyError::new(key, why)),
        }
        self
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), PolicyError> {
        let Rules { retry_rate, latency, .. } = self.rules;
        let (key, why) = match (retry_rate, latency) {
            (Some(share), _) if !(0.0..1.0).contains(&share) => (
                "alerts.retry_rate",
                format!("{share} is out of range; write a share such as \"20%\""),
            ),
            (_, Some(factor)) if !(factor > 1.0 && factor.is_finite()) => {
                ("alerts.latency", format!("{factor} is out of range; write a factor above 1"))
            }
            _ => return self.bad_url.clone().map_or(Ok(()), Err),
        };
        Err(PolicyError::new(key, why))
    }

    pub(in crate::observe) fn announce(&self, alert: &Alert) {
        #[cfg(feature = "tracing")]
        crate::observe::log::alert(alert);
        self.couriers.iter().for_each(|courier| courier.send(alert, false));
    }

    pub(in crate::observe) fn remind(&self, alert: &Alert) {
        self.couriers.iter().for_each(|courier| courier.send(alert, true));
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Table {
    breaker_open: Option<Value<OrOff<Duration>>>,
    retry_rate: Option<Value<OrOff<f64>>>,
    failure_streak: Option<Value<OrOff<u32>>>,
    latency: Option<Value<OrOff<f64>>>,
    unknown_outcome: Option<Value<bool>>,
    webhook: Option<Value<OrOff<Url>>>,
    alertmanager: Option<Value<OrOff<Url>>>,
}

struct Url(#[cfg_attr(not(feature = "webhook"), expect(dead_code))] String);

impl Scalar for Url {
    const EXPECTED: &'static str = "a URL";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

/// Values are checked when they are put to use, where an error can name the key.
impl<'de> Deserialize<'de> for Alerts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        fn or<T>(given: Option<Value<OrOff<T>>>, default: Option<T>) -> Option<T> {
            given.map_or(default, |given| given.0.0)
        }
        let (table, usual) = (Table::deserialize(deserializer)?, Rules::default());
        let alerts = Self::new()
            .breaker_open(or(table.breaker_open, usual.breaker_open))
            .retry_rate(or(table.retry_rate, usual.retry_rate))
            .failure_streak(or(table.failure_streak, usual.failure_streak))
            .latency(or(table.latency, usual.latency))
            .unknown_outcome(table.unknown_outcome.map_or(usual.unknown_outcome, |on| on.0));
        let (webhook, manager) = (or(table.webhook, None), or(table.alertmanager, None));
        #[cfg(feature = "webhook")]
        let alerts = {
            let alerts = webhook.iter().fold(alerts, |alerts, url| alerts.webhook(&url.0));
            manager.iter().fold(alerts, |alerts, url| alerts.alertmanager(&url.0))
        };
        if cfg!(not(feature = "webhook")) && webhook.or(manager).is_some() {
            return Err(de::Error::custom("posting alerts needs teimoso's feature `webhook`"));
        }
        Ok(alerts)
    }
}

/// The thresholds as a file would give them. URLs are left out, since they are often secrets.
impl Serialize for Alerts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("breaker_open", &Value(OrOff(self.rules.breaker_open)))?;
        map.serialize_entry("retry_rate", &Value(OrOff(self.rules.retry_rate)))?;
        map.serialize_entry("failure_streak", &Value(OrOff(self.rules.failure_streak)))?;
        map.serialize_entry("latency", &Value(OrOff(self.rules.latency)))?;
        map.serialize_entry("unknown_outcome", &self.rules.unknown_outcome)?;
        map.end()
    }
}
