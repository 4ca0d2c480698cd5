//! How much of a streamed answer is held back, and for how long.

use std::{io::Write, time::Duration};

use flate2::{Compression, write::GzEncoder};
use http::StatusCode;
use teimoso_core::{
    Class,
    http::{Answer, EventWatch, Hold},
};

use crate::{
    provider::{EVENTS, Headers, Provider, at, configured, map},
    support::wall_clock,
};

const START: &str = ": hello\nevent: message_start\ndata: {\ndata: }\n\nevent:ping\n\n";
const TOKEN: &str = "event: content_block_delta\ndata: {}\n\n";
const OVERLOADED: &str = "event: error\ndata: {\"error\": {\"type\": \"overloaded_error\"}}\n\n";

fn hold(api: &Provider, method: &str, status: u16, headers: Headers<'_>) -> Option<Hold> {
    let (status, headers) = (StatusCode::from_u16(status).unwrap(), &map(headers));
    let request = api.request(method, "/", &[], "").0;
    Hold::of(Answer { status, headers, body: b"", wall_clock }, &request, true, &api.0)
}

/// How many bytes of the body are held before it passes, if they come one at a time.
fn held(api: &Provider, headers: Headers<'_>, body: &[u8]) -> Option<usize> {
    let Some(mut hold) = hold(api, "GET", 200, headers) else { return Some(0) };
    let (status, headers) = (StatusCode::OK, &map(headers));
    (0..=body.len()).find(|&at| {
        hold.has_enough(Answer { status, headers, body: &body[..at], wall_clock }, &api.0)
    })
}

#[test]
fn a_stream_passes_with_the_last_byte_of_its_first_content_whatever_its_line_ends() {
    let anthropic = at("api.anthropic.com");
    for ending in ["\n", "\r\n", "\r"] {
        let first = format!("\u{feff}{START}{TOKEN}").replace('\n', ending);
        let passes = held(&anthropic, &[EVENTS], (first.clone() + TOKEN).as_bytes());
        assert_eq!(passes, Some(first.len() + 1 - ending.len()), "{ending:?}");
        let failing = format!("{START}{OVERLOADED}").replace('\n', ending);
        assert_eq!(anthropic.answer(200, &[EVENTS], failing).class, Class::Failure);
    }
    assert_eq!(held(&anthropic, &[EVENTS], START.as_bytes()), None);
}

#[test]
fn no_more_than_64_kib_is_held() {
    for endless in [START.repeat(2000), format!("data: {}", "x".repeat(70_000))] {
        assert_eq!(held(&at("api.anthropic.com"), &[EVENTS], endless.as_bytes()), Some(65_537));
    }
}

#[test]
fn a_compressed_stream_is_followed_unless_it_grows_absurdly() {
    let (anthropic, headers) = (at("api.anthropic.com"), [EVENTS, ("content-encoding", "gzip")]);
    let gzip = |parts: &[&str]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        parts.iter().for_each(|part| {
            encoder.write_all(part.as_bytes()).and_then(|()| encoder.flush()).unwrap()
        });
        encoder.get_ref().clone()
    };
    assert_eq!(held(&anthropic, &headers, &gzip(&[START])), None);
    assert!(held(&anthropic, &headers, &gzip(&[START, TOKEN])).unwrap() > gzip(&[START]).len());
    assert_eq!(anthropic.answer(200, &headers, gzip(&[START, OVERLOADED])).class, Class::Failure);
    let bomb = gzip(&[&"\n".repeat(1_200_000), OVERLOADED]);
    assert_eq!(anthropic.answer(200, &headers, bomb).class, Class::Success);
}

#[test]
fn without_rules_only_the_head_of_a_success_that_could_be_retried_is_held() {
    let plain = at("api.example.com");
    assert_eq!(held(&plain, &[EVENTS], START.as_bytes()), Some(1));
    assert!(hold(&plain, "POST", 200, &[]).is_none() && hold(&plain, "GET", 503, &[]).is_none());
    assert!(
        hold(&configured("timeout.hold = '0s'", "api.anthropic.com"), "GET", 200, &[EVENTS])
            .is_none()
    );
}

#[test]
fn a_rule_on_a_successs_body_waits_for_all_of_it_or_for_the_first_of_its_lines() {
    let (slack, body) = (at("slack.com"), b"{\"ok\":\ntrue}\n");
    assert_eq!(held(&slack, &[], body), None);
    assert_eq!(held(&slack, &[("content-type", "application/x-ndjson")], b"{}\n{}\n"), Some(3));
    assert!(!hold(&slack, "POST", 200, &[]).unwrap().retries_cut());
    assert!(hold(&slack, "GET", 200, &[]).unwrap().retries_cut());
}

#[test]
fn holding_ends_before_the_attempt_would_time_out_or_count_as_slow() {
    let millis = |settings, left| {
        let api = configured(settings, "api.anthropic.com");
        let hold = hold(&api, "GET", 200, &[EVENTS]).unwrap();
        hold.time(Duration::from_secs(1), Duration::from_secs(left), &api.0).as_millis()
    };
    assert_eq!(millis("", 600), 10_000);
    assert_eq!(millis("", 2), 1800);
    assert_eq!(millis("breaker.slow_call = '4s'", 600), 2700);
}

#[test]
fn an_error_event_is_seen_after_the_stream_has_passed_even_without_its_last_line_end() {
    let watch = |host, headers| {
        let (api, status, headers) = (at(host), StatusCode::OK, &map(headers));
        let request = api.request("GET", "/", &[], "").0;
        EventWatch::of(Answer { status, headers, body: b"", wall_clock }, &request, &api.0)
    };
    assert!(watch("api.anthropic.com", &[]).is_none() && watch("slack.com", &[EVENTS]).is_none());
    let mut watch = watch("api.anthropic.com", &[EVENTS]).unwrap();
    let pieces = [START, TOKEN, OVERLOADED, OVERLOADED.trim_end()];
    assert_eq!(
        pieces.map(|it| watch.push(it.as_bytes())),
        [None, None, Some(Class::Failure), None]
    );
    assert_eq!(watch.finish(), Some(Class::Failure));
}
