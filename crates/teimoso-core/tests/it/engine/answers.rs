//! The decision table, and what requests and answers say in their headers.

use http::{Method, StatusCode};
use teimoso_core::{
    Class, Effect, Retryable,
    http::{Identities, add_report_headers, overrule, prepare, retry_after},
};

use super::*;

#[test]
fn every_status_has_its_row() {
    let policy = policy("");
    for (status, keyed) in (100..=999).flat_map(|status| [(status, false), (status, true)]) {
        let expected = match status {
            100..=399 => (Class::Success, Retryable::No),
            429 => (Class::Throttled, Retryable::Yes),
            409 if keyed => (Class::Throttled, Retryable::Yes),
            408 | 500 | 502..=504 | 506..=599 => (Class::Failure, Retryable::Yes),
            600.. => (Class::Failure, Retryable::No),
            _ => (Class::Permanent, Retryable::No),
        };
        let verdict = answer(&policy, keyed, status, &[]);
        assert_eq!((verdict.class, verdict.retryable), expected, "{status}");
    }
}

#[test]
fn listed_statuses_change_what_is_retried_and_not_what_the_breaker_hears() {
    let policy = policy("retry.statuses = [404, '502-503']");
    let row =
        |status| Some(answer(&policy, true, status, &[])).map(|v| (v.class, v.retryable)).unwrap();
    assert_eq!(row(404), (Class::Permanent, Retryable::Yes));
    assert_eq!(row(503), (Class::Failure, Retryable::Yes));
    assert_eq!(row(504), (Class::Failure, Retryable::No));
    assert_eq!(row(409), (Class::Throttled, Retryable::No));
}

#[test]
fn any_upstream_can_forbid_a_retry_but_not_demand_one() {
    for name in ["x-should-retry", "stripe-should-retry"] {
        assert_eq!(
            answer(&policy(""), false, 503, &[(name, "False")]).retryable,
            Retryable::Forbidden
        );
        assert_eq!(answer(&policy(""), false, 400, &[(name, "true")]).retryable, Retryable::No);
    }
}

#[test]
fn closure_cannot_make_a_write_safe_to_resend() {
    for status in [200, 400, 401, 429, 503] {
        for class in [Class::Throttled, Class::Failure] {
            let verdict = overrule(
                answer(&policy(""), false, status, &[]),
                class,
                with(&headers(&[])),
                &policy(""),
            );
            assert_eq!(verdict.retryable, Retryable::Yes);
            assert!(
                matches!(verdict.effect, Effect::MaybeApplied | Effect::TurnedAway),
                "{status} as {class}"
            );
        }
    }
    let played_down = overrule(
        answer(&policy(""), false, 504, &[]),
        Class::Permanent,
        with(&headers(&[])),
        &policy(""),
    );
    assert_eq!(played_down.effect, Effect::MaybeApplied);
}

#[test]
fn retry_after_date_is_read_against_the_answers_own_clock() {
    let date = ("date", "Sun, 06 Nov 1994 08:49:30 GMT");
    for (value, seconds) in [
        ("Sun, 06 Nov 1994 08:49:37 GMT", Some(7)),
        ("Sunday, 06-Nov-94 08:49:37 GMT", Some(7)),
        ("Sun Nov  6 08:49:37 1994", Some(7)),
        ("Sun, 06 Nov 1994 08:49:60 GMT", Some(30)),
        ("Sun, 06 Nov 1994 08:49:30 GMT", None),
        ("Sun, 06 Nov 1994 08:49:00 GMT", None),
    ] {
        assert_eq!(
            retry_after(&headers(&[date, ("retry-after", value)]), wall_clock),
            seconds.map(Duration::from_secs),
            "{value}"
        );
    }
    assert_eq!(retry_after(&headers(&[("retry-after", date.1)]), wall_clock), None);
    assert!(
        retry_after(&headers(&[("retry-after", "Fri, 31 Dec 9999 23:59:59 GMT")]), wall_clock)
            .is_some()
    );
}

#[test]
fn rate_limit_headers_give_the_wait_unless_retry_after_does() {
    let date = ("date", "Sun, 09 Sep 2001 01:46:40 GMT");
    for (said, seconds) in [
        (&[("ratelimit", "\"a\";r=0;t=30")][..], Some(30)),
        (&[("ratelimit", "\"a\";r=1;t=30")], None),
        (&[("ratelimit", "\"a\";r=0;t=30"), ("retry-after", "2")], Some(2)),
        (&[("x-ratelimit-remaining-tokens", "0"), ("x-ratelimit-reset-tokens", "6m0s")], Some(360)),
        (&[date, ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1000000012")], Some(12)),
        (&[date, ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1000000012000")], Some(12)),
        (&[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "12")], Some(12)),
        (&[("x-ratelimit-remaining", "3"), ("x-ratelimit-reset", "12")], None),
    ] {
        assert_eq!(
            answer(&policy(""), false, 429, said).hint,
            seconds.map(Duration::from_secs),
            "{said:?}"
        );
    }
}

fn safety(toml: &str, method: &str, pairs: &[(&str, &str)]) -> Safety {
    prepare(&method.parse().unwrap(), &mut headers(pairs), None, &policy(toml)).unwrap().safety
}

#[test]
fn request_is_a_write_unless_its_method_its_caller_or_an_honoured_key_says_otherwise() {
    for method in ["GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PUT", "DELETE"] {
        assert_eq!(safety("", method, &[]), Safety::Idempotent);
    }
    for method in ["POST", "PATCH", "LOCK", "get"] {
        assert_eq!(safety("", method, &[]), Safety::Write);
    }
    let key = [("idempotency-key", "k")];
    assert_eq!(safety("", "POST", &key), Safety::Keyed);
    assert_eq!(safety("idempotency.keys = 'unsupported'", "POST", &key), Safety::Write);
    assert_eq!(safety("idempotency.dedup = '1h'", "POST", &key), Safety::Write);
    assert_eq!(safety("idempotency.header = 'X-Key'", "POST", &key), Safety::Write);
    assert_eq!(safety("", "POST", &[("teimoso-idempotent", "TRUE")]), Safety::Idempotent);
    for blank in ["", "  ", "\"\""] {
        assert_eq!(safety("", "POST", &[("idempotency-key", blank)]), Safety::Write);
    }
}

#[test]
fn key_is_generated_only_for_a_write_without_one() {
    let sent = |method: Method, pairs: &[(&str, &str)]| {
        let mut headers = headers(pairs);
        prepare(&method, &mut headers, None, &policy("idempotency.keys = 'generate'")).unwrap();
        headers
            .get_all("idempotency-key")
            .iter()
            .map(|key| key.to_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert!(sent(Method::GET, &[]).is_empty());
    assert_eq!(sent(Method::POST, &[("idempotency-key", "\"Mine\"")]), ["\"Mine\""]);
    let (one, other) = (sent(Method::POST, &[]), sent(Method::POST, &[("idempotency-key", " ")]));
    assert!(one != other && one[0].len() == 36 && other.len() == 1 && other[0].len() == 36);
}

#[test]
fn our_request_headers_are_read_and_never_forwarded() {
    let mut sent = headers(&[
        ("teimoso-timeout", "2s"),
        ("teimoso-reference", "order-42"),
        ("teimoso-new", "1"),
        ("a", "b"),
    ]);
    let prepared = prepare(&Method::GET, &mut sent, None, &policy("")).unwrap();
    assert_eq!(
        (prepared.timeout, prepared.labels(&Method::GET, "/").reference),
        (Some(ms(2000)), "order-42")
    );
    assert_eq!(sent, headers(&[("a", "b")]));
    assert_eq!(safety("", "GET", &[("teimoso-reference", &"x".repeat(256))]), Safety::Idempotent);
    for wrong in [
        ("teimoso-timeout", "2"),
        ("teimoso-idempotent", "maybe"),
        ("teimoso-reference", &"x".repeat(257)),
    ] {
        let error = prepare(&Method::GET, &mut headers(&[wrong]), None, &policy("")).unwrap_err();
        assert!(error.contains(wrong.0), "{error}");
    }
}

#[test]
fn identity_follows_credentials_and_nothing_else() {
    let (policy, guessing) = (policy("rate_limit.cooldown = true"), Identities::default());
    let rig = Rig::new("");
    let of = |pairs: &[(&str, &str)]| guessing.of(&headers(pairs), &policy, &rig.engine);
    let user = of(&[("authorization", "a"), ("cookie", "c")]);
    assert_eq!(
        user,
        of(&[("cookie", "c"), ("idempotency-key", "1"), ("accept", "*"), ("authorization", "a")])
    );
    assert_ne!(user, of(&[("authorization", "b"), ("cookie", "c")]));
    assert_ne!(user, of(&[("authorization", "a"), ("cookie", "c"), ("stripe-account", "x")]));
}

fn with(headers: &HeaderMap) -> Answer<'_> {
    Answer { status: StatusCode::OK, headers, body: &[], wall_clock }
}

fn add_ours(headers: &mut HeaderMap, status: StatusCode, summary: &Summary) {
    let mut answer = http::Response::new(());
    (*answer.status_mut(), *answer.headers_mut()) = (status, headers.clone());
    add_report_headers(&mut answer, &Prepared::default(), summary);
    *headers = answer.headers().clone();
}

#[test]
fn our_headers_replace_an_inner_layers() {
    let mut answer = headers(&[
        ("teimoso-attempts", "4"),
        ("teimoso-stop", "budget"),
        ("x-should-retry", "true"),
    ]);
    let summary = Rig::new("").run(0, Safety::Write, "504").summary;
    add_ours(&mut answer, StatusCode::GATEWAY_TIMEOUT, &summary);
    let expected = [
        ("teimoso-attempts", "1"),
        ("teimoso-stop", "unsafe_write"),
        ("teimoso-outcome", "unknown"),
        ("x-should-retry", "false"),
        ("stripe-should-retry", "false"),
    ];
    assert_eq!(answer, headers(&expected));
}

#[test]
fn outer_layers_are_stopped_after_a_429_only_if_we_retried_it() {
    for (script, stopped) in
        [("429", true), ("429:3600", false), ("503:3600", true), ("404", false)]
    {
        let (mut said, summary) = (headers(&[]), Rig::new("").get(0, script).summary);
        add_ours(&mut said, script[..3].parse().unwrap(), &summary);
        assert_eq!(said.contains_key("x-should-retry"), stopped, "{script}");
    }
}

#[test]
fn answer_that_is_not_retried_gives_a_wait_only_for_a_cooldown() {
    let (told, spent) = (("retry-after", "7"), ("ratelimit", "\"a\";r=0;t=30"));
    for (cooldown, status, said, seconds) in [
        (true, 400, &[told, spent][..], Some(7)),
        (true, 403, &[spent], Some(30)),
        // After a success, Retry-After is for polling or a redirect.
        (true, 202, &[told, spent], Some(30)),
        (false, 202, &[told, spent], None),
        (false, 400, &[told, spent], None),
    ] {
        let policy = policy(&format!("rate_limit.cooldown = {cooldown}"));
        let hint = answer(&policy, false, status, said).hint;
        assert_eq!(hint, seconds.map(Duration::from_secs), "{cooldown} {status}");
    }
}

#[test]
fn closure_sets_the_class_and_the_retry_and_can_only_add_doubt() {
    use Class::{Failure, Permanent, Success, Throttled};
    let (policy, said) = (policy(""), [("retry-after", "7")]);
    for (status, class, again, effect) in [
        (503, Permanent, Retryable::No, Effect::MaybeApplied),
        (402, Success, Retryable::No, Effect::Settled),
        (404, Success, Retryable::No, Effect::TurnedAway),
        (200, Permanent, Retryable::No, Effect::TurnedAway),
        (200, Throttled, Retryable::Yes, Effect::MaybeApplied),
        (400, Throttled, Retryable::Yes, Effect::TurnedAway),
        (401, Throttled, Retryable::Yes, Effect::TurnedAway),
        (402, Throttled, Retryable::Yes, Effect::TurnedAway),
        (402, Permanent, Retryable::No, Effect::Settled),
        (400, Failure, Retryable::Yes, Effect::MaybeApplied),
        (429, Failure, Retryable::Yes, Effect::MaybeApplied),
    ] {
        let got =
            overrule(answer(&policy, false, status, &said), class, with(&headers(&said)), &policy);
        assert_eq!((got.class, got.retryable, got.effect), (class, again, effect), "{status}");
        assert!(again == Retryable::No || got.hint == Some(ms(7000)), "{status}");
    }
}

#[test]
fn cloudflares_bad_certificate_is_not_retried_unless_its_status_is_listed() {
    for (toml, status, again) in [
        ("", 525, Retryable::No),
        ("", 526, Retryable::No),
        ("", 524, Retryable::Yes),
        ("retry.statuses = [525]", 525, Retryable::Yes),
    ] {
        assert_eq!(answer(&policy(toml), false, status, &[("cf-ray", "1")]).retryable, again);
    }
}

const TRUSTED: &str = "idempotency.trust_outcome = true";

#[test]
fn inner_layers_not_sent_is_proof_only_on_an_error() {
    for (status, inner, effect) in [
        (400, "not-sent", Effect::NotSent),
        (200, "not-sent", Effect::Settled),
        (503, "something-new", Effect::MaybeApplied),
    ] {
        assert_eq!(
            answer(&policy(TRUSTED), false, status, &[("teimoso-outcome", inner)]).effect,
            effect
        );
    }
}

#[test]
fn inner_fallback_applied_nothing_and_settles_nothing() {
    use teimoso_core::Effect;

    let effect =
        |status| answer(&policy(TRUSTED), true, status, &[("teimoso-source", "fallback")]).effect;
    let untrusted = answer(&policy(""), true, 200, &[("teimoso-source", "fallback")]);
    assert_eq!(untrusted.effect, Effect::MaybeApplied);
    assert_eq!(
        [200, 404, 503].map(effect),
        [Effect::NotApplied, Effect::TurnedAway, Effect::MaybeApplied]
    );
}

#[test]
fn write_that_the_users_closure_calls_a_success_is_not_in_doubt() {
    for status in [409, 412, 500] {
        let (rig, none) = (Rig::new(""), headers(&[]));
        let mut call = rig.engine.begin(at(0), Safety::Keyed);
        let Step::Send(attempt) = call.next(at(0)) else { panic!("refused") };
        let said = answer(&policy(""), true, status, &[]);
        call.record(at(0), attempt, overrule(said, Class::Success, with(&none), &policy("")));
        assert!(
            matches!(call.next(at(0)), Step::Finish(it) if it.succeeded && it.outcome.is_none()),
            "{status}"
        );
    }
}

#[test]
fn inner_layers_word_settles_a_write_only_if_it_is_trusted_or_comes_with_the_write() {
    use teimoso_core::Effect;

    for (settings, status, outcome, source, effect) in [
        ("", 200, "applied", "upstream", Effect::Settled),
        ("", 200, "applied", "fallback", Effect::ReportedUnknown),
        ("", 409, "applied", "upstream", Effect::ReportedUnknown),
        ("", 503, "not-sent", "upstream", Effect::MaybeApplied),
        (TRUSTED, 200, "not-sent", "fallback", Effect::NotSent),
    ] {
        let pairs = [("teimoso-outcome", outcome), ("teimoso-source", source)];
        assert_eq!(answer(&policy(settings), true, status, &pairs).effect, effect, "{pairs:?}");
    }
}

#[test]
fn stored_failure_promises_nothing_and_a_status_in_settled_by_is_final() {
    use teimoso_core::Effect;

    let replay = "{ when = { status = 503 }, replay = true }";
    let promise = "{ when = { status = [402, 503] }, means = 'permanent', applied = false }";
    for (settings, status, effect) in [
        (
            format!("idempotency.safe_statuses = [503]\nrules = [{replay}]"),
            503,
            Effect::MaybeApplied,
        ),
        (format!("rules = [{replay}, {promise}]"), 503, Effect::MaybeApplied),
        (format!("rules = [{promise}]"), 402, Effect::Settled),
        ("idempotency.settled_by = [409]".to_owned(), 409, Effect::Settled),
    ] {
        assert_eq!(answer(&policy(&settings), true, status, &[]).effect, effect, "{settings}");
    }
}

#[test]
fn closure_overrules_a_rules_doubt_about_a_success_but_not_an_inner_layers() {
    let policy = policy("rules = [{ when.status = 200, means = 'transient' }]");
    for (said, effect) in [
        (&[][..], Effect::Settled),
        (&[("teimoso-outcome", "unknown")], Effect::ReportedUnknown),
        (&[("teimoso-source", "fallback")], Effect::TurnedAway),
    ] {
        let doubted = answer(&policy, false, 200, said);
        let got = overrule(doubted, Class::Success, with(&headers(said)), &policy);
        assert_eq!((got.effect, got.cause), (effect, doubted.cause), "{said:?}");
    }
}
