//! `idempotent = "graphql-query"`.

use serde_json::json;
use teimoso_core::Safety;

use crate::provider::{Headers, at};

fn is_read(method: &str, target: &str, headers: Headers<'_>, body: &str) -> bool {
    at("api.github.com").request(method, target, headers, body).0.safety == Safety::Idempotent
}

fn posted(body: impl ToString) -> bool {
    is_read("POST", "/graphql", &[], &body.to_string())
}

#[test]
fn only_a_document_whose_chosen_operation_is_a_query_is_a_read() {
    let both = "query Look { a } mutation Pay { pay }";
    for (query, name, read) in [
        ("{ a }", None, true),
        (
            "# mutation\nquery Q($n: Int = 1) { mutation(text: \"} mutation {\") { ...F } } fragment F on T { a }",
            None,
            true,
        ),
        ("# query\nmutation { pay }", None, false),
        ("fragment F on T { a } mutation { pay { ...F } }", None, false),
        ("subscription { events }", None, false),
        (both, Some("Look"), true),
        (both, Some("Pay"), false),
        (both, Some("Other"), false),
        (both, None, false),
        ("query A { a } mutation A { pay }", Some("A"), false),
        ("{ a } type T { a: Int }", None, false),
        ("{ a", None, false),
        ("", None, false),
    ] {
        assert_eq!(
            posted(json!({ "query": query, "operationName": name, "variables": {} })),
            read,
            "{query} {name:?}"
        );
    }
}

#[test]
fn a_batch_is_a_read_only_if_all_of_it_is() {
    let (query, mutation) = (json!({ "query": "{ a }" }), json!({ "query": "mutation { pay }" }));
    assert!(posted(json!([query, query])));
    assert!(!posted(json!([query, mutation])) && !posted("[]") && !posted(json!(vec![query; 101])));
}

#[test]
fn a_request_that_servers_could_read_in_two_ways_is_a_write() {
    for body in [
        r#"{"query": "mutation { pay }", "query": "{ a }"}"#,
        r#"{"query": "{ a }", "documentId": "pay"}"#,
        r#"{"extensions": {"persistedQuery": {"sha256Hash": "ab"}}}"#,
        r#"{"query": "{ a }"} {"query": "mutation { pay }"}"#,
        r#"[["{ a }", null, null, null]]"#,
        "",
    ] {
        assert!(!posted(body), "{body}");
    }
    let query = r#"{"query": "query A { a } mutation B { pay }", "operationName": "A"}"#;
    assert!(!is_read("POST", "/graphql?operationName=B", &[], query));
    assert!(!is_read("POST", "/graphql?query=mutation%7Bpay%7D", &[], query));
    assert!(!is_read("POST", "/graphql", &[("content-encoding", "gzip")], query));
    assert!(!is_read("POST", "/graphql", &[("content-type", "text/plain")], "query=%7Ba%7D"));
    for twice in [
        "query=%7Ba%7D&query=mutation%7Bpay%7D",
        "query=query+A%7Ba%7D&operationName=A&operationName=B",
    ] {
        assert!(!is_read("GET", &format!("/graphql?{twice}"), &[], ""), "{twice}");
    }
}

#[test]
fn a_document_may_come_in_the_url_in_a_form_or_as_the_body() {
    for (keyword, read) in [("query", true), ("mutation", false)] {
        let form = format!("query={keyword}+%7B+a+%7D");
        assert_eq!(is_read("GET", &format!("/graphql?{form}"), &[], ""), read);
        let post = |kind, body: &str| is_read("POST", "/graphql", &[("content-type", kind)], body);
        assert_eq!(post("application/x-www-form-urlencoded", &form), read);
        assert_eq!(post("application/graphql; charset=utf-8", &format!("{keyword} {{ a }}")), read);
    }
    assert!(is_read("GET", "/graphql", &[], ""));
}

#[test]
fn a_huge_or_deeply_nested_document_is_a_write_and_overflows_no_stack() {
    let nested = |open: &str, middle: &str, close: &str, depth| {
        [&open.repeat(depth), middle, &close.repeat(depth)].concat()
    };
    assert!(posted(json!({ "query": nested("{a", "", "}", 50) })));
    for query in [
        nested("{a", "", "}", 15_000),
        format!("{{a(b: {})}}", nested("[", "1", "]", 20_000)),
        format!("{{a(b: {})}}", nested("{c:", "1", "}", 10_000)),
        format!("query($a: {}) {{a}}", nested("[", "Int", "]", 20_000)),
        format!("{{{}}}", "a ".repeat(60_000)),
        format!("{{a}} #{}", "x".repeat(300_000)),
    ] {
        assert!(!posted(json!({ "query": query })), "{query:.30}");
    }
    assert!(posted(format!(
        r#"{{"query": "{{a}}", "variables": {}}}"#,
        nested("[", "", "]", 100_000)
    )));
}
