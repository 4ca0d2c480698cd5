//! The spellings in which APIs say when to come back. The wall clock is at 1767225600.

use crate::provider::{Headers, at, configured};

fn wait(status: u16, headers: Headers<'_>) -> Option<f64> {
    at("api.example.com")
        .answer(status, headers, "")
        .hint
        .map(|wait| (wait.as_secs_f64() * 1e3).round() / 1e3)
}

#[test]
fn a_wait_is_read_under_each_of_its_names() {
    for header in [
        ("retry-after", "1.5"),
        ("retry-after-ms", "1500"),
        ("x-ms-retry-after-ms", "1500"),
        ("x-amz-retry-after", "1500"),
        ("x-retry-after", "1.5"),
        ("x-ratelimit-retry-after", "1.5"),
        ("x-rate-limit-retry-after-seconds", "1.5"),
    ] {
        assert_eq!(wait(503, &[header]), Some(1.5), "{header:?}");
    }
    assert_eq!(wait(429, &[("retry-after", "2"), ("retry-after-ms", "1500")]), Some(1.5));
}

#[test]
fn a_reset_is_read_under_each_of_its_names_if_nothing_is_left() {
    for (left, reset, value) in [
        ("ratelimit-remaining", "ratelimit-reset", "5"),
        ("x-rate-limit-remaining", "x-rate-limit-reset", "1767225605"),
        ("x-ratelimit-remaining", "x-ratelimit-reset-after", "5"),
        ("x-ratelimit-remaining", "x-ratelimit-next", "2026-01-01T00:00:05Z"),
        ("x-ratelimit-remaining-requests-day", "x-ratelimit-reset-requests-day", "5s"),
        ("x-ratelimit-requests-remaining", "x-ratelimit-requests-reset", "1767225605000"),
        (
            "anthropic-ratelimit-input-tokens-remaining",
            "anthropic-ratelimit-input-tokens-reset",
            "2026-01-01T00:00:05Z",
        ),
        ("x-ms-user-quota-remaining", "x-ms-user-quota-resets-after", "00:00:05"),
        ("x-contentful-ratelimit-second-remaining", "x-contentful-ratelimit-reset", "5"),
        ("x-hubspot-ratelimit-remaining", "x-hubspot-ratelimit-interval-milliseconds", "5000"),
        ("x-rate-limit-requests-left", "x-rate-limit-time-reset-ms", "5000"),
    ] {
        for (count, expected) in [("0", Some(5.0)), ("0.0", Some(5.0)), ("3", None), ("-1", None)] {
            assert_eq!(wait(429, &[(left, count), (reset, value)]), expected, "{left}: {count}");
        }
    }
    for (value, expected) in [
        ("limit=100, remaining=0, reset=5", Some(5.0)),
        ("limit=100, remaining=1, reset=5", None),
        ("\"day\";r=9;t=500, \"minute\";r=0;t=5", Some(5.0)),
    ] {
        assert_eq!(wait(429, &[("ratelimit", value)]), expected, "{value}");
    }
}

#[test]
fn the_latest_reset_of_the_spent_limits_decides() {
    let headers = [
        ("x-ratelimit-remaining-requests", "0"),
        ("x-ratelimit-reset-requests", "2s"),
        ("x-ratelimit-remaining-tokens", "0"),
        ("x-ratelimit-reset-tokens", "1m0.5s"),
    ];
    assert_eq!(wait(429, &headers), Some(60.5));
}

#[test]
fn a_reset_with_no_count_beside_it_times_only_a_throttled_answer() {
    let reset = [("x-ratelimit-reset", "5")];
    assert_eq!((wait(429, &reset), wait(503, &reset)), (Some(5.0), None));
    assert_eq!(configured("rate_limit.cooldown = true", "").answer(200, &reset, "").hint, None);
}

#[test]
fn a_value_is_read_in_the_unit_that_makes_sense_or_not_at_all() {
    let cooling = configured("rate_limit.cooldown = true", "");
    for (value, expected) in [
        ("1767225605", Some(5.0)),
        ("1767225605.5", Some(5.5)),
        ("1767225605000", Some(5.0)),
        ("1767225605000000", Some(5.0)),
        ("1767225605000000000", Some(5.0)),
        ("2025-12-31T21:00:05.25-03:00", Some(5.25)),
        ("2026-01-01T00:01Z", Some(60.0)),
        ("01:02:03.5", Some(3723.5)),
        ("Thu, 01 Jan 2026 00:00:05 GMT", Some(5.0)),
        ("86400", Some(86_400.0)),
        ("3600000", Some(3600.0)),
        ("1767225595", None),
        ("999999999", None),
        ("4294967295", None),
        ("17672256050", None),
        ("99999999999999999999999", None),
        ("Fri, 31 Dec 9999 23:59:59 GMT", None),
        ("0001-01-01T00:00:00Z", None),
        ("-5", None),
        ("1e3", None),
        ("NaN", None),
    ] {
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", value)];
        assert_eq!(wait(429, &spent), expected, "{value}");
        assert!(expected.is_none() || wait(503, &[("retry-after", value)]) == expected, "{value}");
        assert_eq!(cooling.answer(200, &spent, "").hint.is_some(), expected.is_some(), "{value}");
    }
}
