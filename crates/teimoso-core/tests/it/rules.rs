//! Rules and profiles that users write.

use std::time::Duration;

use teimoso_core::{
    Class, Effect, Retryable, Safety,
    http::{Answer, overrule},
    policy::{Policy, Settings, Tables},
};

use crate::{
    provider::{EVENTS, Provider, configured, map},
    support::wall_clock,
};

fn with_rule(rule: &str) -> Provider {
    configured(
        &format!("idempotency.header = 'PayPal-Request-Id'\nrules = [{{ {rule} }}]"),
        "a.example",
    )
}

#[test]
fn a_condition_holds_only_if_all_of_its_parts_do() {
    let body = r#"{"error": {"code": "Busy", "id": 7, "a/b": true, "none": null},
                   "list": [{"x": 1}, {"x": 2}]}"#;
    for (when, holds) in [
        ("status = 200", true),
        ("status = [404, '2xx']", true),
        ("status = '201-299'", false),
        ("status = 201, json = '/error'", false),
        ("header = 'X-State'", true),
        ("header = 'X-Other'", false),
        ("header = 'x-state', is = 'very BUSY'", true),
        ("header = 'X-State', is = 'busy'", false),
        ("header = 'X-State', contains = 'busy'", true),
        ("json = '/error/code', one_of = ['Locked', 'Busy']", true),
        ("json = '/error/code', is = 'busy'", false),
        ("json = '/error/id', is = 7", true),
        ("json = '/error/id', is = '7'", true),
        ("json = '/error/a~1b', is = true", true),
        ("json = '/error/none'", false),
        ("json = '/error/code/deeper'", false),
        ("json = '/error', contains = 'Busy'", true),
        ("json = '/list/1/x', is = 2", true),
        ("json = '/list/0/x', is = 2", false),
        ("json = '/list/*/x', is = 2", true),
        ("contains = '\"id\":7'", true),
        ("contains = ['locked', 'gone']", false),
        ("keyed = true", true),
        ("keyed = false", false),
        ("event = '*'", false),
    ] {
        let api = with_rule(&format!("when = {{ {when} }}, means = 'transient'"));
        let verdict = api.answer(200, &[("x-state", "Very busy")], body);
        assert_eq!(verdict.class == Class::Failure, holds, "{when}");
    }
}

#[test]
fn a_body_that_is_not_whole_json_never_matches_even_through_unless() {
    let api =
        with_rule("when.status = 200, unless = { json = '/ok', is = true }, means = 'transient'");
    assert_eq!(api.answer(200, &[], r#"{"ok": false}"#).class, Class::Failure);
    for body in [r#"{"ok": true}"#, r#"{"items": [1, 2"#, "<html>", "", &"[".repeat(60_000)] {
        assert_eq!(api.answer(200, &[], body).class, Class::Success, "{body:.20}");
    }
    assert_eq!(api.answer(200, &[EVENTS], "data: {}\n\n").class, Class::Success);
}

#[test]
fn each_meaning_has_its_retry_and_says_what_became_of_a_write() {
    use {Class::*, Effect::*};
    for (status, says, class, retried, effect) in [
        (200, "'transient'", Failure, true, MaybeApplied),
        (400, "'transient'", Failure, true, MaybeApplied),
        (400, "'transient', applied = false", Failure, true, NotApplied),
        (200, "'throttled'", Throttled, true, MaybeApplied),
        (503, "'throttled'", Throttled, true, MaybeApplied),
        (403, "'throttled'", Throttled, true, TurnedAway),
        (200, "'throttled', applied = false", Throttled, true, NotApplied),
        (202, "'in-progress'", Throttled, true, KeyInUse),
        (400, "'key-used'", Permanent, false, KeyInUse),
        (200, "'permanent'", Permanent, false, TurnedAway),
        (409, "'permanent'", Permanent, false, TurnedAway),
        (500, "'permanent'", Permanent, false, MaybeApplied),
        (500, "'permanent', applied = false", Permanent, false, TurnedAway),
        (404, "'success'", Success, false, TurnedAway),
    ] {
        let verdict =
            with_rule(&format!("when.status = {status}, means = {says}")).answer(status, &[], "");
        let seen = (verdict.class, verdict.retryable == Retryable::Yes, verdict.effect);
        assert_eq!(seen, (class, retried, effect), "{status} {says}");
    }
}

#[test]
fn an_unkeyed_write_that_is_in_progress_is_in_doubt() {
    let api = configured("rules = [{ when.status = 409, means = 'in-progress' }]", "a.example");
    assert_eq!(api.answer(409, &[], "").effect, Effect::MaybeApplied);
}

#[test]
fn no_rule_overrules_an_upstream_that_forbids_a_retry_or_reports_doubt() {
    let api = with_rule("when.status = 503, means = 'transient', applied = false");
    assert_eq!(api.answer(503, &[("x-should-retry", "false")], "").retryable, Retryable::Forbidden);
    assert_eq!(
        api.answer(503, &[("teimoso-outcome", "unknown")], "").effect,
        Effect::ReportedUnknown
    );
}

#[test]
fn the_closure_comes_first_then_the_users_rules_then_the_profiles() {
    let quota = r#"{"error": {"code": "insufficient_quota"}}"#;
    let own = "rules = [{ when.status = 429, means = 'throttled' }, { when.status = '4xx', means = 'permanent' }]";
    let openai = configured(own, "api.openai.com");
    assert_eq!(openai.answer(429, &[], quota).class, Class::Throttled);
    assert_eq!(openai.answer(400, &[("x-should-retry", "true")], "").retryable, Retryable::No);

    let api = with_rule("when.status = 200, means = 'transient', applied = false");
    let answer = Answer { status: http::StatusCode::OK, headers: &map(&[]), body: b"", wall_clock };
    let verdict = overrule(api.answer(200, &[], ""), Class::Success, answer, &api.0);
    assert_eq!((verdict.class, verdict.effect), (Class::Success, Effect::Settled));
}

#[test]
fn rules_of_a_later_layer_are_tried_first() {
    let layer = |means| {
        toml::from_str::<Tables>(&format!("rules = [{{ when.status = 418, means = '{means}' }}]"))
            .unwrap()
    };
    let own = layer("throttled").under(&layer("success"));
    let policy = Policy::resolve(&layer("transient"), &own, None).unwrap();
    let order: Vec<_> = policy.rules().map(|rule| rule.means().unwrap().to_string()).collect();
    assert_eq!(order, ["success", "throttled", "transient"]);
}

#[test]
fn a_rules_wait_wins_over_retry_after_and_its_default_loses() {
    let api = with_rule(
        "when.status = 503, means = 'throttled', wait = { json = '/ms', unit = 'ms' }, default_wait = '9s'",
    );
    let wait = |headers, body| api.answer(503, headers, body).hint.map(|it| it.as_millis());
    assert_eq!(wait(&[("retry-after", "2")], r#"{"ms": 1500}"#), Some(1500));
    assert_eq!(wait(&[("retry-after", "2")], r#"{"ms": "soon"}"#), Some(2000));
    assert_eq!(wait(&[], ""), Some(9000));
    let api = with_rule("wait.header = 'X-Backoff'");
    assert_eq!(api.answer(500, &[("x-backoff", "3")], "").hint, Some(Duration::from_secs(3)));
}

#[test]
fn a_users_profile_replaces_a_built_in_one_of_its_name_or_host() {
    let chosen = |profiles: &str, host| {
        let policy = configured(profiles, host).0;
        (policy.profile_name().to_owned(), policy.timeout.attempt.as_secs())
    };
    for (profiles, host, name, attempt) in [
        ("profiles.mine.hosts = ['*.stripe.com']", "api.stripe.com", "mine", 10),
        ("profiles.mine.hosts = 'API.stripe.com'", "files.stripe.com", "stripe", 80),
        ("profiles.stripe.timeout.attempt = '5s'", "api.stripe.com", "stripe", 5),
        ("profiles.stripe.hosts = ['pay.example']", "api.stripe.com", "none", 10),
        ("profiles.stripe.extends = 'stripe'", "api.stripe.com", "stripe", 80),
        ("profiles = { a.hosts = '*.example', b.hosts = '*.b.example' }", "x.b.example", "b", 10),
        ("profiles.a.hosts = '*.shop.example'", "myshop.example", "none", 10),
        ("profile = 'My_Shop'\nprofiles.my-shop.preset = 'classic'", "", "my-shop", 10),
    ] {
        assert_eq!(chosen(profiles, host), (name.to_owned(), attempt), "{profiles}");
    }
}

#[test]
fn a_profiles_route_has_its_own_settings_under_the_users() {
    let profile = "[profiles.shop]\nhosts = 'shop.example'\ntimeout = { attempt = '2s', total = '3s' }\n\
                   [[profiles.shop.routes]]\nmethods = 'post'\npath = '/search'\nidempotent = true\n\
                   retry.max_attempts = 9\ntimeout.attempt = '1s'";
    let shop = configured(&format!("retry.max_attempts = 2\n{profile}"), "shop.example");
    let of = |method| {
        let Policy { retry, timeout, .. } = &**shop.0.for_request(method, "/search");
        (retry.max_attempts, timeout.attempt.as_secs(), timeout.total.as_secs())
    };
    assert_eq!((of("POST"), of("PATCH")), ((2, 1, 3), (2, 2, 3)));
    let safety = |headers| shop.request("POST", "/search", headers, "").0.safety;
    assert_eq!(safety(&[]), Safety::Idempotent);
    assert_eq!(safety(&[("teimoso-idempotent", "false")]), Safety::Write);
}

#[test]
fn a_wrong_profile_is_an_error_in_the_library_even_if_it_is_not_chosen() {
    for (text, start) in [
        ("profile = 'strip'", "profile: \"strip\" is not one of"),
        ("profiles.a.extends = 'b'", "profiles: in `a`, only a built-in profile can be extended"),
        ("profiles.a.retry.max_attempts = 0", "profiles: in `a`, retry.max_attempts: "),
    ] {
        let settings: Settings = toml::from_str(text).unwrap();
        let error = Policy::new(&settings, None).unwrap_err().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn an_error_event_in_an_accepted_stream_leaves_its_write_in_doubt() {
    let api = with_rule("when = { event = 'error' }, means = 'permanent'");
    assert_eq!(
        api.answer(200, &[EVENTS], "event: error\ndata: {}\n\n").effect,
        Effect::MaybeApplied
    );
}

#[test]
fn a_rule_that_gives_a_status_another_meaning_overrides_what_its_listing_would_prove() {
    for (means, status) in [("throttled", 402), ("success", 503)] {
        let rule = format!("rules = [{{ when = {{ status = {status} }}, means = '{means}' }}]");
        let api = configured(&format!("idempotency.safe_statuses = [503]\n{rule}"), "a.example");
        assert_eq!(api.answer(status, &[], "").effect, Effect::TurnedAway, "{means}");
    }
}
