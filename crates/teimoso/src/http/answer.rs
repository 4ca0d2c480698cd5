//! The decision table: what each answer means for retries, for the breaker and for a write.

use std::time::Duration;

use http::{HeaderMap, StatusCode};

use super::{Prepared, body, flag, names, text, wait};
use crate::{
    engine::{Again, Cause, Class, Effect, Outcome, Verdict},
    policy::{Policy, values::Keys},
};

/// An answer up to this size is read whole, so that a cut one can be retried, and is kept for the
/// caller while a retry is made.
pub const SMALL_ANSWER: usize = 64 << 10;

/// Whether [`judge`] would look into this answer's body. If so, give it the first
/// [`SMALL_ANSWER`] bytes, even of a body of unknown length.
pub fn needs_body(status: StatusCode, policy: &Policy) -> bool {
    policy.profile.is_some_and(|profile| match status.as_u16() {
        429 => !profile.spent_quota.is_empty(),
        422 => !profile.running_422.is_empty(),
        403 => !profile.limited_403.is_empty(),
        _ => false,
    })
}

/// What an answer means. `body` is as much of it as was read, still encoded.
pub fn judge(
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    request: &Prepared,
    policy: &Policy,
) -> Verdict {
    let status = status.as_u16();
    let keyed = request.key.is_some() && policy.idempotency.keys != Keys::Unsupported;
    let running = keyed && still_running(status, headers, body, policy);
    let (class, again) = match status {
        ..400 => (Class::Success, Again::No),
        _ => error(status, headers, body, running, policy),
    };
    let hint = match again {
        Again::No if policy.rate_limit.cooldown && status < 400 => wait::none_left(headers),
        Again::No if policy.rate_limit.cooldown => {
            wait::retry_after(headers).or_else(|| wait::none_left(headers))
        }
        Again::No => None,
        Again::Yes | Again::Forbidden => hint(class, headers, policy),
    };
    Verdict {
        class,
        again,
        effect: effect(status, class, headers, running, policy),
        cause: Cause::Status(status),
        hint,
    }
}

/// Gives an answer the class that the user's closure chose. That can put a write in doubt, but can
/// never make one safe to send again.
pub fn overrule(verdict: Verdict, class: Class, headers: &HeaderMap, policy: &Policy) -> Verdict {
    if !matches!(class, Class::Throttled | Class::Failure) {
        return Verdict { class, again: Again::No, ..verdict };
    }
    let effect = match verdict.effect {
        Effect::Settled | Effect::Silent | Effect::Pending if class == Class::Failure => {
            Effect::Doubt
        }
        Effect::Settled if verdict.class == Class::Success => Effect::Doubt,
        Effect::Settled => Effect::Silent,
        effect => effect,
    };
    Verdict { class, again: Again::Yes, effect, hint: hint(class, headers, policy), ..verdict }
}

/// Whether the answer to a keyed request says that an earlier one with its key may be running.
fn still_running(status: u16, headers: &HeaderMap, body: &[u8], policy: &Policy) -> bool {
    status == 409
        || policy.profile.is_some_and(|profile| {
            profile.running.contains(&status)
                || (status == 422 && body::mentions(headers, body, profile.running_422))
        })
}

fn error(
    status: u16,
    headers: &HeaderMap,
    body: &[u8],
    running: bool,
    policy: &Policy,
) -> (Class, Again) {
    let mut class = match status {
        429 => Class::Throttled,
        _ if running => Class::Throttled,
        501 | 505 => Class::Permanent,
        408 | 500.. => Class::Failure,
        _ => Class::Permanent,
    };
    let mut retry = policy.retry.statuses.contains(status) || (running && !policy.statuses_listed);
    // Cloudflare's way to say that the origin's certificate is bad.
    if matches!(status, 525 | 526) && headers.contains_key("cf-ray") && !policy.statuses_listed {
        retry = false;
    }
    let mut told = [names::SHOULD_RETRY, names::STRIPE_SHOULD_RETRY]
        .iter()
        .any(|name| flag(headers, name) == Some(false))
        .then_some(false);

    if let Some(profile) = policy.profile {
        told = told.or(profile.should_retry.and_then(|name| flag(headers, name)));
        let limited = status == 403
            && !profile.limited_403.is_empty()
            && (headers.contains_key(http::header::RETRY_AFTER)
                || text(headers, "x-ratelimit-remaining") == Some("0")
                || body::mentions(headers, body, profile.limited_403));
        if status == 429 && body::mentions(headers, body, profile.spent_quota) {
            (class, retry) = (Class::Permanent, false);
        } else if limited || told == Some(true) || profile.transient.contains(&status) {
            retry |= limited || told == Some(true);
            if class == Class::Permanent {
                class = Class::Throttled;
            }
        }
    }
    match (retry, told) {
        (false, _) => (class, Again::No),
        (true, Some(false)) => (class, Again::Forbidden),
        (true, _) => (class, Again::Yes),
    }
}

fn hint(class: Class, headers: &HeaderMap, policy: &Policy) -> Option<Duration> {
    let profile = policy.profile;
    let precise =
        profile.and_then(|profile| wait::decimal(text(headers, profile.retry_after_ms?)?));
    let told = precise.map(|millis| millis / 1000).filter(|wait| !wait.is_zero());
    told.or_else(|| wait::retry_after(headers)).or_else(|| {
        let usual = profile.and_then(|profile| profile.default_wait).map(Duration::from_secs);
        (class == Class::Throttled).then(|| wait::none_left(headers).or(usual)).flatten()
    })
}

/// Whether the answer is an inner teimoso's fallback.
pub fn is_stand_in(headers: &HeaderMap) -> bool {
    text(headers, names::SOURCE) == Some("fallback")
}

fn effect(
    status: u16,
    class: Class,
    headers: &HeaderMap,
    running: bool,
    policy: &Policy,
) -> Effect {
    let stand_in = is_stand_in(headers);
    match text(headers, names::OUTCOME) {
        Some(inner) if inner == Outcome::Unknown.as_str() => return Effect::Unknown,
        Some(inner) if inner == Outcome::NotSent.as_str() && (status >= 400 || stand_in) => {
            return Effect::NotSent;
        }
        _ => {}
    }
    let replayed =
        || policy.profile.and_then(|profile| flag(headers, profile.replayed?)) == Some(true);
    match status {
        // An inner teimoso made this status up, having applied nothing. It cannot speak for
        // earlier attempts.
        _ if stand_in && class == Class::Success => Effect::Harmless,
        _ if stand_in && class != Class::Failure => Effect::Silent,
        200..300 | 303 => Effect::Settled,
        _ if class != Class::Failure && replayed() => Effect::Settled,
        // A stored failure is no promise that nothing was done.
        _ if policy.idempotency.safe_statuses.contains(status) && !replayed() => Effect::Harmless,
        _ if class == Class::Failure => Effect::Doubt,
        _ if running => Effect::Pending,
        // The same bytes would have met these the first time.
        400 | 402 | 404 | 422 if class == Class::Permanent => Effect::Settled,
        _ => Effect::Silent,
    }
}
