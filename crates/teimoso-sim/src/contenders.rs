//! The policies that a scene compares. Each is plain settings, as a user could write them.

use std::time::Duration;

use teimoso::{Growth, Jitter, Preset, Settings, WhenOpen, internal::policy::Policy};

use crate::{Options, OwnPolicy, Refusal, Scene, world::World};

/// One row of the results.
#[derive(Clone, Debug)]
pub struct Contender {
    pub name: &'static str,
    pub policy: Policy,
    /// How many services with this policy stand in a row before the upstream.
    pub tiers: u8,
    /// Whether a tier's answer reaches the one before with the headers that say to stop.
    pub signal: bool,
}

pub fn of(scene: Scene, world: &World, options: &Options) -> Result<Vec<Contender>, Refusal> {
    let built_in = match scene {
        Scene::Herd => waits(world.duration),
        Scene::Layers => layers(),
        _ => policies(),
    };
    let timed = |mut policy: Policy, timeout: Option<Duration>| {
        policy.timeout.attempt = timeout.unwrap_or(policy.timeout.attempt);
        policy
    };
    let mut rows = Vec::new();
    for (name, settings) in options.select(built_in, |row| row.0)? {
        rows.push((name, timed(resolve(&settings)?, world.timeout)));
    }
    if let Some(OwnPolicy { policy, timeout_chosen }) = &options.own {
        let timeout = if *timeout_chosen { options.timeout } else { world.timeout };
        let mut policy = timed(policy.clone(), timeout);
        if world.is_herd() {
            // Clients with one call each share nothing, so one engine can stand for all of theirs.
            (policy.budget.enabled, policy.breaker.enabled) = (false, false);
            policy.rate_limit = Policy::default().rate_limit;
        }
        rows.push((OwnPolicy::NAME, policy));
    }
    let depths: &[u8] = if scene == Scene::Layers { &[2, 3] } else { &[1] };
    let contenders = rows.iter().flat_map(|&(name, ref policy)| {
        let signal = [SIGNAL, BOTH, OwnPolicy::NAME].contains(&name);
        depths.iter().map(move |&tiers| Contender { name, policy: policy.clone(), tiers, signal })
    });
    Ok(contenders.collect())
}

pub fn resolve(settings: &Settings) -> Result<Policy, Refusal> {
    Policy::new(settings, None).map_err(|error| Refusal(error.to_string()))
}

fn unguarded(attempts: u32) -> Settings {
    Settings::new().max_attempts(attempts).budget(false).breaker(false)
}

fn policies() -> Vec<(&'static str, Settings)> {
    vec![
        ("none", unguarded(1)),
        ("naive", unguarded(4).base(Duration::ZERO)),
        ("backoff", unguarded(6)),
        ("classic", Preset::Classic.into()),
        ("patient", Preset::Patient.into()),
        ("default", Settings::new()),
        ("wait", Settings::new().when_open(WhenOpen::Wait)),
    ]
}

/// Clients that keep trying until the run is over.
fn waits(duration: Duration) -> Vec<(&'static str, Settings)> {
    let waits = |growth, jitter| {
        let settings = unguarded(u32::MAX).total_timeout(duration);
        settings.base(Duration::from_secs(1)).backoff(growth).jitter(jitter)
    };
    vec![
        ("fixed", waits(Growth::Fixed, Jitter::None)),
        ("exponential", waits(Growth::Exponential, Jitter::None)),
        ("spread", waits(Growth::Exponential, Jitter::Around(0.2))),
        ("equal", waits(Growth::Exponential, Jitter::Equal)),
        ("full", waits(Growth::Exponential, Jitter::Full)),
        ("decorrelated", waits(Growth::Exponential, Jitter::Decorrelated)),
    ]
}

const SIGNAL: &str = "signal";
const BOTH: &str = "both";

/// No breaker, which would hide what the other two do.
fn layers() -> Vec<(&'static str, Settings)> {
    let (plain, budget) = (unguarded(3), unguarded(3).budget(true));
    vec![("plain", plain.clone()), ("budget", budget.clone()), (SIGNAL, plain), (BOTH, budget)]
}
