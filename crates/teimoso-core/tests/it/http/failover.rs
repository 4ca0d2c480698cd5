//! A request as another upstream gets it.

use teimoso_core::{
    http::{Identities, Moved, Original, set_fixed_headers},
    policy::{Failover, Idempotent as Route},
};

use super::*;

fn moved(to: &Failover, settings: &str, method: &str, headers: Headers<'_>, query: &str) -> Moved {
    let listed = Some(vec!["x-caller".parse().unwrap()]);
    let original = Original {
        request: &request(method, headers),
        headers: &map(headers),
        query,
        policy: &policy(""),
        identities: &Identities { headers: listed, ..Identities::default() },
    };
    to.adapt(original, &policy(settings))
}

#[test]
fn a_write_takes_its_key_along_and_is_resent_only_where_that_is_honoured() {
    for (settings, method, header, safety) in [
        ("", "POST", KEY.0, Keyed),
        ("idempotency.header = 'Request-Id'", "POST", "request-id", Keyed),
        ("idempotency.keys = 'unsupported'", "POST", KEY.0, Write),
        ("idempotency.keys = 'unsupported'", "PUT", KEY.0, Idempotent),
    ] {
        let moved = moved(&Failover::to("west"), settings, method, &[KEY], "");
        assert_eq!((moved.headers, moved.request.safety), (map(&[(header, KEY.1)]), safety));
    }
}

#[test]
fn credentials_reach_another_upstream_only_if_its_entry_says_so() {
    let headers = ["accept", "authorization", "x-caller", "x-signature"].map(|name| (name, "x"));
    let query = "page_token=1&API%5Fkey=2&x-caller=3&author=4&authorization=5";
    let withheld = moved(&Failover::to("west"), "", "GET", &headers, query);
    assert_eq!((&*names(&withheld.headers), &*withheld.query), ("accept", "page_token=1&author=4"));

    let trusted = Failover { pass_credentials: true, ..Failover::to("west") };
    let passed = moved(&trusted, "", "GET", &headers, query);
    assert_eq!((passed.headers, &*passed.query), (map(&headers), query));
}

#[test]
fn an_override_changes_its_field_and_no_other_byte() {
    let mut to = Failover::to("west");
    assert_eq!(to.adapt_body(&["{}"]), None);
    to.set_json("/a/model", "new").unwrap();
    for (body, expected) in [
        (r#"{"n": 1.10, "a": {"model": 7} }"#, Some(r#"{"n": 1.10, "a": {"model": "new"} }"#)),
        (r#"{"n": 1}"#, Some(r#"{"a":{"model":"new"},"n": 1}"#)),
        (r#"{"a": 1}"#, None),
        ("a=1", None),
    ] {
        assert_eq!(to.adapt_body(&[&body[..1], &body[1..]]), expected.map(Vec::from), "{body}");
    }
}

#[test]
fn a_read_does_not_move_to_a_route_that_calls_it_a_write() {
    for (method, route, may_move) in [
        ("GET", None, true),
        ("GET", Some(Route::Read), true),
        ("GET", Some(Route::No), false),
        ("POST", Some(Route::No), true),
    ] {
        assert_eq!(request(method, &[]).may_move_to(route.map(Into::into).as_ref()), may_move);
    }
}

#[test]
fn an_upstreams_own_headers_replace_the_callers_and_are_never_traced() {
    let fixed = map(&[("authorization", "ours"), ("cookie", "")]);
    for (method, expected) in
        [(Method::GET, &[("authorization", "ours")][..]), (Method::TRACE, &[])]
    {
        let mut headers = map(&[("authorization", "theirs"), ("cookie", "id=7")]);
        set_fixed_headers(&fixed, &method, &mut headers);
        assert_eq!(headers, map(expected));
    }
}

#[test]
fn a_list_has_up_to_eight_other_upstreams_once_each() {
    let check = |list: &str| {
        let list: Vec<_> = list.split(' ').map(Failover::to).collect();
        Failover::check_list(&list, "api", "api a b c d e f g h i".split(' '))
    };
    assert_eq!(check("a b c d e f g h"), Ok(()));
    for (list, cause) in [
        ("a b c d e f g h i", "too long"),
        ("api", "to itself"),
        ("a b a", "twice"),
        ("z", "name one of a, b"),
    ] {
        assert!(check(list).unwrap_err().contains(cause), "{list}");
    }
}

#[test]
fn an_entry_may_be_a_table_whose_overrides_each_set_one_field() {
    let parse = |rest: &str| toml::from_str::<Failover>(&format!("upstream = 'west'\n{rest}"));
    let entry = parse("pass_credentials = true\njson = { '/model' = 'new' }").unwrap();
    assert!(entry.pass_credentials && entry.adapt_body(&["{}"]).is_some());
    assert!(parse("json = { '/items/*' = 1 }").is_err() && !parse("").unwrap().pass_credentials);
}
