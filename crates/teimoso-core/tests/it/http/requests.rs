//! What a request's method, route and headers say about sending it twice.

use teimoso_core::{
    Outcome,
    http::{has_parent_segment, outcome_without_upstream},
    policy::{Idempotence, Idempotent as Route},
};

use super::*;

#[test]
fn a_conflict_may_come_from_an_earlier_attempt_unless_the_request_changes_nothing() {
    for (method, route, conflicts) in [
        (Method::GET, Route::Yes, &[][..]),
        (Method::PUT, Route::Yes, &[409, 412, 422]),
        (Method::DELETE, Route::Yes, &[404, 409, 410, 412, 422]),
        (Method::POST, Route::Yes, &[404, 409, 410, 412, 422]),
        (Method::POST, Route::Read, &[]),
    ] {
        let plain = Idempotence::from(route);
        let condition = toml::Value::Table(toml::from_str("json = '/dry_run'").unwrap());
        let conditional = Idempotence { when: condition.try_into().unwrap(), ..plain.clone() };
        for route in [plain, conditional] {
            let mut request = prepare(&method, &mut map(&[]), Some(&route), &policy("")).unwrap();
            request.read_body(&method, "", &map(&[]), Some(&[r#"{"dry_run": true}"#]));
            assert_eq!((request.safety, request.conflicts), (Idempotent, conflicts), "{route:?}");
        }
    }
}

#[test]
fn an_invalid_request_is_still_known_as_a_write_and_by_its_key() {
    for (method, declared, route, safety) in [
        (Method::POST, "true", None, Write),
        (Method::PUT, "true", Some(Route::Yes), Idempotent),
        (Method::PUT, "false", None, Write),
        (Method::PUT, "true", Some(Route::No), Write),
    ] {
        let (headers, route) =
            (map(&[KEY, ("teimoso-idempotent", declared)]), route.map(Into::into));
        let request = Prepared::invalid(&method, &headers, route.as_ref(), &policy(""));
        assert_eq!(request.safety, safety, "{method} {declared} {route:?}");
        assert!(request.changes && request.key.is_some_and(|key| key == KEY.1));
    }
}

#[test]
fn a_write_with_no_upstream_is_not_sent_only_if_no_earlier_call_can_have_had_its_key() {
    let policy = policy("idempotency.header = 'Request-Id'");
    for (name, outcome) in [
        ("x-idempotency-key", Outcome::Unknown),
        ("request-id", Outcome::Unknown),
        ("accept", Outcome::NotSent),
    ] {
        assert_eq!(outcome_without_upstream(&map(&[(name, "k")]), [&*policy].into_iter()), outcome);
    }
}

#[test]
fn a_call_begins_with_what_its_request_asked_for() {
    let (headers, route) =
        ([KEY, ("teimoso-timeout", "2s"), ("teimoso-priority", "low")], policy(""));
    let intent = request("POST", &headers).intent(route.clone(), 7);
    assert_eq!((intent.safety, intent.timeout), (Keyed, Some(Duration::from_secs(2))));
    assert_eq!((intent.identity, intent.low_priority), (7, true));
    assert!(Arc::ptr_eq(&intent.policy.unwrap(), &route));
}

#[test]
fn a_parent_segment_is_seen_in_any_spelling() {
    let paths = ["/a/../b", "/a/%2e%2E", "/a\\..;x/b", "/a/..b/c.."];
    assert_eq!(paths.map(has_parent_segment), [true, true, true, false]);
}
