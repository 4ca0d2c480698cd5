//! Which requests the journal sees, and which of them count as the same write.

use teimoso_core::{Draft, EntryPlan, Key, Labels, Meaning, Target, http::Identities};

use super::*;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

fn meaning(query: &str, kind: &str, body: &str) -> Meaning {
    let (headers, pieces) = (map(&[("content-type", kind)]), body.as_bytes().split_at(1));
    let settings = (&*policy(DEDUP), None);
    request("POST", &[KEY]).meaning(query, &headers, Some(&[pieces.0, pieces.1]), settings).unwrap()
}

#[test]
fn bodies_are_the_same_write_only_if_they_differ_in_spelling_alone() {
    for (kind, one, other, is_same) in [
        (JSON, r#"{"a":1,"b":["x"]}"#, r#"{ "b": [ "\u0078" ], "a": 1 }"#, true),
        ("application/vnd.api+json", r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#, true),
        (JSON, r#"{"a":1}"#, r#"{"a":1.0}"#, false),
        (JSON, r#"{"a":1}"#, r#"{"a":"1"}"#, false),
        (JSON, "[1,2]", "[2,1]", false),
        (JSON, r#"["a","b"]"#, r#"["ab"]"#, false),
        (JSON, "[]", "{}", false),
        (FORM, "a=1+2&b=%78", "b=x&&a=1%202", true),
        (FORM, "a=1+2", "a=1%2B2", false),
        (FORM, "a=1&b=2", "a=1%26b=2", false),
        (FORM, "a=1&a=2", "a=2&a=1", false),
        (FORM, "x[][a]=1&x[][b]=2", "x[][b]=2&x[][a]=1", false),
    ] {
        let [one, other] = [one, other].map(|body| (body, meaning("", kind, body).body.unwrap()));
        assert_eq!(one.1 == other.1, is_same, "{} and {}", one.0, other.0);
    }
}

#[test]
fn multipart_bodies_are_the_same_write_whatever_their_boundaries() {
    let upload = |boundary: &str, text: &str| {
        let body = format!("--{boundary}\r\n\r\n{text}\r\n--{boundary}--");
        meaning("", &format!("multipart/form-data; boundary={boundary}"), &body).body.unwrap()
    };
    assert_eq!(upload("first", "2000"), upload("second-and-longer", "2000"));
    assert_ne!(upload("first", "2000"), upload("first", "2001"));
}

#[test]
fn a_body_that_is_too_large_too_deep_or_of_another_type_is_compared_byte_for_byte() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let long = |length| "1".repeat(length);
    for (kind, body, is_parsed) in [
        (JSON, nested(33), true),
        (JSON, nested(34), false),
        (JSON, long(1 << 20), true),
        (JSON, long((1 << 20) + 1), false),
        (FORM, long((1 << 20) + 1), false),
        (JSON, "{".to_owned(), false),
        ("text/plain", "{}".to_owned(), false),
    ] {
        assert_eq!(meaning("", kind, &body).body.is_some(), is_parsed, "{kind}, {}", body.len());
    }
}

/// Journals hold hashes of these bytes, so they can never change.
#[test]
fn the_canonical_form_puts_each_part_after_its_length() {
    let sized = |part: &[u8]| [&(part.len() as u64).to_be_bytes(), part].concat();
    let Meaning { query, body } = meaning("a=1", JSON, "7");
    assert_eq!(query, sized(&[sized(b"a"), sized(b"1")].concat()));
    let number = [b"=", &*sized(b"7")].concat();
    assert_eq!(body.unwrap(), [sized(JSON.as_bytes()), sized(&number)].concat());
}

#[test]
fn only_a_deduplicated_request_with_a_key_is_put_in_canonical_form() {
    for (headers, settings) in [(&[KEY][..], ""), (&[], DEDUP)] {
        let settings = (&*policy(settings), None);
        assert_eq!(request("POST", headers).meaning("", &map(&[]), None, settings), None);
    }
}

#[test]
fn a_write_is_always_journalled_and_a_put_only_to_deduplicate_it() {
    let queued = EntryPlan { deferral: Some(DEFERRAL), ..EntryPlan::default() };
    let moving = EntryPlan { is_repeatable: true, ..EntryPlan::default() };
    // Whether it is journalled, the hours for which its key is honoured, and whether that is scoped.
    for (safety, key, settings, plan, expected) in [
        (Write, "", DEDUP, None, (true, None, false)),
        (Keyed, "k", "", None, (true, None, false)),
        (Keyed, "k", DEDUP, None, (true, Some(1), false)),
        (Keyed, "k", DEDUP, Some(&queued), (true, Some(24), false)),
        (Keyed, "k", "", Some(&moving), (true, None, true)),
        (Idempotent, "k", DEDUP, None, (true, Some(1), true)),
        (Idempotent, "k", "", None, (false, None, true)),
        (Idempotent, "", DEDUP, None, (false, None, true)),
    ] {
        let draft = Draft {
            upstream: "api",
            policy: &policy(settings),
            safety,
            labels: &Labels::NONE,
            key: key.as_bytes(),
            generated: false,
            host: None,
            query: "",
            credentials: &[],
            account: &[],
            body: None,
            meaning: None,
            plan,
        };
        let hours = draft.dedup().map(|period| period.as_secs() / 3600);
        let got = (draft.is_journalled(), hours, draft.has_scoped_key());
        assert_eq!(got, expected, "{safety:?} with {key:?} under {settings:?} and {plan:?}");
    }
}

#[test]
fn a_request_is_drafted_only_if_a_key_or_a_journal_has_a_use_for_it() {
    for (method, headers, without_and_with_journal) in [
        ("POST", &[KEY][..], [true, true]),
        ("POST", &[], [false, true]),
        ("PUT", &[KEY], [false, true]),
        ("PUT", &[], [false, false]),
        ("GET", &[KEY], [false, false]),
        ("QUERY", &[KEY], [false, false]),
    ] {
        let got = [false, true].map(|journal| request(method, headers).needs_draft(journal));
        assert_eq!(got, without_and_with_journal, "{method} {headers:?}");
    }
}

#[test]
fn a_key_belongs_to_the_credentials_and_the_account_that_came_with_it() {
    let headers = map(&[("stripe-context", "shop"), ("cookie", "id=7"), ("accept", "*/*"), KEY]);
    let guessed = Identities::default();
    assert_eq!(guessed.credentials(&headers, &policy("")), [("cookie", &b"id=7"[..])]);
    assert_eq!(guessed.account(&headers), [("stripe-context", &b"shop"[..])]);
    assert_eq!(Identities { headers: Some(Vec::new()), ..guessed }.account(&headers), []);
}

#[test]
fn a_blank_key_is_no_key() {
    assert_eq!(Key::given("order-42").as_str(), Some("order-42"));
    assert_eq!([Key::given(" "), Key::given("\"\"")], [Key::None, Key::None]);
}

#[test]
fn an_entry_knows_its_upstream_by_name_so_that_a_changed_list_cannot_misdirect_it() {
    let plan = EntryPlan { standbys: vec!["west".into(), "east".into()], ..EntryPlan::default() };
    for (target, name) in [(Target::Primary, None), (Target::Standby(1), Some("east"))] {
        assert_eq!((plan.name_of(target), plan.target_named(name)), (name, Some(target)));
    }
    assert_eq!(plan.target_named(Some("removed")), None);
}
