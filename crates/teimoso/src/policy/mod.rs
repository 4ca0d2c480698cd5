//! Settings, defaults, presets, profiles and validation: plain data.

mod presets;
mod profiles;
mod settings;
mod validate;

pub mod tables;
pub mod values;

pub use profiles::{Profile, ProfileChoice};
pub use settings::Settings;
pub use tables::Tables;
pub use validate::PolicyError;

use std::time::Duration;

use serde::{Serialize, Serializer};
use tables::{Breaker, Budget, Idempotency, RateLimit, Retry, Timeout};
use values::{Keys, Value};

/// Every setting with its final value, checked. It serializes as a file would give it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Policy {
    #[serde(serialize_with = "profile_name")]
    pub profile: Option<&'static Profile>,
    pub retry: Retry,
    pub timeout: Timeout,
    pub idempotency: Idempotency,
    pub budget: Budget,
    pub breaker: Breaker,
    pub rate_limit: RateLimit,
    /// Whether the user or a preset listed the statuses to retry, which then stand alone.
    #[serde(skip)]
    pub statuses_listed: bool,
}

fn profile_name<S: Serializer>(profile: &Option<&Profile>, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(profile.map_or("none", |profile| profile.name))
}

impl Default for Policy {
    fn default() -> Self {
        Self::filled(Tables::default(), None)
    }
}

impl Policy {
    /// Later wins: the built-in defaults, `defaults`, the preset, the profile, `own`. For a route,
    /// `own` is the upstream's tables [`under`](Tables::under) the route's.
    pub fn resolve(
        defaults: &Tables,
        own: &Tables,
        host: Option<&str>,
    ) -> Result<Self, PolicyError> {
        let user = defaults.clone().under(own);
        let preset = user.preset.as_ref().map(|preset| preset.0.tables()).unwrap_or_default();
        let profile = user.profile.as_ref().map_or(ProfileChoice::Auto, |p| p.0).for_host(host);
        let mut all = defaults
            .clone()
            .under(&preset)
            .under(&profile.map(Profile::tables).unwrap_or_default())
            .under(own);

        // Dedup is for upstreams that ignore keys, so a key alone must not earn a resend.
        if all.deduplicates() && user.idempotency.keys.is_none() {
            all.idempotency.keys = Some(Value(Keys::Unsupported));
        }
        let total_chosen = user.timeout.total.is_some() && user.timeout.total == all.timeout.total;
        let max_open_chosen = all.breaker.max_open_for.is_some();
        let listed = [&user, &preset].iter().any(|layer| {
            layer.retry.statuses.is_some() && layer.retry.statuses == all.retry.statuses
        });

        let mut policy = Self { statuses_listed: listed, ..Self::filled(all, profile) };
        if !total_chosen {
            policy.timeout.total =
                policy.timeout.total.max(policy.timeout.attempt.saturating_mul(2));
        }
        if !max_open_chosen {
            policy.breaker.max_open_for = policy.breaker.max_open_for.max(policy.breaker.open_for);
        }
        validate::validate(&policy)?;

        let timeout = &mut policy.timeout;
        timeout.attempt = timeout.attempt.min(timeout.total);
        // A connection that fails only as the attempt times out would look like a lost answer.
        if timeout.connect >= timeout.attempt {
            timeout.connect = timeout.attempt / 5 * 4;
        }
        Ok(policy)
    }

    /// The time for a whole call, given the caller's own limit.
    #[inline]
    pub fn time_for_call(&self, own: Option<Duration>) -> Duration {
        own.map_or(self.timeout.total, |own| own.min(self.timeout.total))
    }

    /// The caller's own limit, less what its call `waited` for another before it began. A short
    /// wait changes nothing, as a timeout under a caller's limit may not count against the upstream.
    pub fn limit_after(&self, own: Option<Duration>, waited: Duration) -> Option<Duration> {
        let whole = self.time_for_call(own);
        if waited > whole / 100 { Some(whole.saturating_sub(waited)) } else { own }
    }

    fn filled(all: Tables, profile: Option<&'static Profile>) -> Self {
        Self {
            profile,
            retry: all.retry.or_defaults(),
            timeout: all.timeout.or_defaults(),
            idempotency: all.idempotency.or_defaults(),
            budget: all.budget.or_defaults(),
            breaker: all.breaker.or_defaults(),
            rate_limit: all.rate_limit.or_defaults(),
            statuses_listed: false,
        }
    }
}
