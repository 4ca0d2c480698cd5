//! The request that asks about a write, and what its answer proves.

use http::Response;
use teimoso_core::{
    Effect::{FoundAbsent, FoundApplied, TurnedAway},
    http::{Answer, judge, lookup_headers},
    policy::lookup::SharedLookup,
};

use super::*;
use crate::support::wall_clock;

const APPLIED: &str = "applied = { status = 200, json = '/id' }\n";
const ABSENT: &str = "absent = { status = [404, 503] }\nabsent_after = '30s'\n";

fn parse(get: &str, rest: &str) -> Result<SharedLookup, String> {
    toml::from_str(&format!("get = '{get}'\n{rest}")).map_err(|error| error.to_string())
}

#[test]
fn a_lookup_asks_with_the_writes_own_value_or_not_at_all() {
    let write = request("POST", &[KEY, ("teimoso-reference", "a/b c")]);
    let long = |length| format!("id={}", "x".repeat(length));
    for (place, body, expected) in [
        ("{key}", "", Some("order-42")),
        ("{reference}", "", Some("a%2Fb%20c")),
        ("{json:/id}", r#"{"id": "x&y"}"#, Some("x%26y")),
        ("{json:/id}", r#"{"id": 12345678901234567890}"#, Some("12345678901234567890")),
        ("{json:/id}", r#"{"id": [1]}"#, None),
        ("{json:/id}", r#"{"id": ".."}"#, None),
        ("{json:/id}", r#"{"other": 1}"#, None),
        ("{form:id}", "other=1&id=x+y", Some("x%20y")),
        ("{form:id}", "id=1&id=2", None),
        ("{form:id}", "id=%ff", None),
        ("{form:id}", "id=", None),
        ("{form:id}", &long(1024), Some(&long(1024)[3..])),
        ("{form:id}", &long(1025), None),
    ] {
        let lookup = parse(&format!("/orders/{place}?all"), APPLIED).unwrap();
        let expected = expected.map(|value| format!("/orders/{value}?all"));
        assert_eq!(lookup.target(&write, Some(body.as_bytes())), expected, "{place} of {body}");
        assert_eq!(lookup.get.0.reads_body(), place.contains(':'));
        assert_eq!(lookup.get.0.places(), place.trim_matches(['{', '}']));
    }
}

#[test]
fn only_a_fresh_answer_that_meets_exactly_one_condition_is_proof() {
    let found = r#"{"id": 1}"#;
    let empty = "absent = { status = 200, json = '/data', is = [] }\nabsent_after = '1s'";
    for (absent, status, headers, body, effect) in [
        (ABSENT, 200, &[][..], found, FoundApplied),
        ("", 200, &[("age", "0")], found, FoundApplied),
        (ABSENT, 404, &[], "", FoundAbsent),
        (empty, 200, &[], r#"{"data": [ ]}"#, FoundAbsent),
        (empty, 200, &[], r#"{"data": [0]}"#, TurnedAway),
        ("", 404, &[], "", TurnedAway),
        (ABSENT, 200, &[], "{}", TurnedAway),
        (ABSENT, 503, &[], "", TurnedAway),
        (ABSENT, 404, &[("age", "5")], "", TurnedAway),
        (ABSENT, 404, &[("teimoso-source", "fallback")], "", TurnedAway),
        ("absent = { status = 200 }\nabsent_after = '1s'", 200, &[], found, TurnedAway),
    ] {
        let (status, headers) = (StatusCode::from_u16(status).unwrap(), &map(headers));
        let answer = Answer { status, headers, body: body.as_bytes(), wall_clock };
        let verdict = judge(answer, &request("GET", &[]), &policy(""));
        let lookup = parse("/{key}", &[APPLIED, absent].concat()).unwrap();
        assert_eq!(lookup.judge(answer, verdict).effect, effect, "{status} {headers:?} {body}");
    }
}

#[test]
fn the_caller_gets_the_chosen_part_of_what_was_found_as_a_marked_success() {
    let mut answer = Response::builder().status(302).header("etag", "all").body(()).unwrap();
    let lookup = parse("/{key}", &format!("{APPLIED}answer = '/data/0'")).unwrap();
    let body = lookup.present(&mut answer, br#"{"data": [{"id": 1.10}]}"#);
    assert_eq!((answer.status(), body), (StatusCode::OK, Some(br#"{"id": 1.10}"#.to_vec())));
    assert_eq!(*answer.headers(), map(&[("teimoso-source", "lookup")]));
}

#[test]
fn a_lookup_keeps_the_writes_credentials_and_nothing_that_could_make_it_a_write_or_stale() {
    let dropped = ["content-md5", "if-match", "prefer", "x-http-method-override", KEY.0];
    let mut write = map(&dropped.map(|name| (name, "x")));
    write.extend(map(&[("authorization", "x"), ("cache-control", "max-age=60")]));
    let expected = map(&[("authorization", "x"), ("cache-control", "no-cache, no-store")]);
    assert_eq!(lookup_headers(&write, &policy("")), expected);
}

#[test]
fn a_lookup_that_could_prove_something_false_is_refused() {
    for (get, rest, cause) in [
        ("/orders", APPLIED, "every write would get the same answer"),
        ("orders/{key}", APPLIED, "start it with /"),
        ("/{key}#top", APPLIED, "a character that no URL can"),
        ("/a b/{key}", APPLIED, "a character that no URL can"),
        ("/{id}", APPLIED, "stands for nothing"),
        ("/{form:}", APPLIED, "stands for nothing"),
        ("/{key}", "applied = { json = '/id' }", "give each a `status`"),
        ("/{key}", "applied = { status = 200, keyed = true }", "no `event` or `keyed`"),
        ("/{key}", "applied = { status = 200, event = 'a' }", "no `event` or `keyed`"),
        ("/{key}", "applied.status = 200\nabsent.status = 404", "needs `absent_after`"),
        ("/{key}", "applied.status = 200\nabsent_after = '1s'", "no effect without `absent`"),
        ("/{key}", "applied.status = 200\nabsent.status = 200\nabsent_after = '1s'", "the same"),
    ] {
        let error = parse(get, rest).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_lookup_needs_something_that_stops_a_resend_while_it_runs() {
    for (settings, is_allowed) in
        [("", false), (DEDUP, true), ("idempotency.keys = 'caller'", true)]
    {
        assert_eq!(policy(settings).check_lookup().is_ok(), is_allowed, "{settings}");
    }
}
