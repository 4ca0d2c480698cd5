//! What a duplicate gets of an earlier write's answer.

use http::Response;
use teimoso_core::{
    Outcome, Summary,
    http::stored_answer::{copy_outcome, encode, is_storable, replay},
    journal::{LARGEST_ANSWER, request_id},
};

use super::*;
use crate::provider::EVENTS;

fn replayed(headers: Headers<'_>, body: &[u8], asked: Headers<'_>) -> Option<Response<Vec<u8>>> {
    replay(&encode(StatusCode::CREATED, &map(headers), body).unwrap(), &map(asked))
}

#[test]
fn a_duplicate_gets_the_first_answer_without_its_credentials() {
    let headers = [("location", "/a:b"), ("set-cookie", "id=7"), ("x-api-key", "secret"), KEY];
    let answer = replayed(&headers, b"one\n\ntwo", &[]).unwrap();
    assert_eq!((answer.status(), &answer.body()[..]), (StatusCode::CREATED, &b"one\n\ntwo"[..]));
    let marks = [("teimoso-attempts", "0"), ("teimoso-source", "dedup")];
    assert_eq!(*answer.headers(), map(&[headers[0], KEY, marks[0], marks[1]]));
}

#[test]
fn a_stored_fallback_is_still_marked_as_one() {
    let answer = replayed(&[("teimoso-source", "fallback")], b"", &[]).unwrap();
    assert_eq!(answer.headers()["teimoso-source"], "fallback");
}

#[test]
fn a_stream_of_events_or_an_answer_over_the_limit_is_not_stored() {
    assert!(is_storable(&map(&[])) && !is_storable(&map(&[EVENTS])));
    for (size, is_stored) in [(LARGEST_ANSWER, true), (LARGEST_ANSWER + 1, false)] {
        assert_eq!(encode(StatusCode::OK, &map(&[]), &vec![0; size]).is_some(), is_stored);
    }
}

#[test]
fn a_compressed_answer_is_decoded_for_a_duplicate_that_cannot_read_it() {
    let (headers, packed) =
        ([("content-encoding", "gzip"), ("content-length", "27")], gzip(b"paid"));
    for (accepted, is_read) in
        [("br, GZIP", true), ("gzip;q=0.5", true), ("gzip; q=0", false), ("br", false)]
    {
        let answer = replayed(&headers, &packed, &[("accept-encoding", accepted)]).unwrap();
        assert_eq!(answer.body(), if is_read { &packed[..] } else { b"paid" }, "{accepted}");
        assert_eq!(headers.map(|it| answer.headers().contains_key(it.0)), [is_read; 2]);
    }
    assert_eq!(replayed(&headers, b"", &[]).unwrap().body(), b"");
}

#[test]
fn an_answer_that_grows_past_16_mib_is_not_replayed_in_part() {
    let mebibyte = gzip(&vec![0; 1 << 20]);
    for (extra, is_replayed) in [(&b""[..], true), (b"0", false)] {
        let packed = [mebibyte.repeat(16), gzip(extra)].concat();
        let answer = replayed(&[("content-encoding", "gzip")], &packed, &[]);
        assert_eq!(answer.map(|answer| answer.body().len()), is_replayed.then_some(16 << 20));
    }
}

#[test]
fn a_duplicate_shares_the_outcome_and_the_entry_of_the_answer_that_it_gets() {
    let mut summary = Summary::default();
    copy_outcome(
        &map(&[("teimoso-outcome", "unknown"), ("teimoso-journal-id", "2a")]),
        &mut summary,
    );
    assert_eq!((summary.outcome, summary.entry()), (Some(Outcome::Unknown), Some("2a")));
}

#[test]
fn the_providers_own_request_id_is_kept_rather_than_a_proxys() {
    let headers = map(&[("x-request-id", "proxy"), ("request-id", "req_1")]);
    assert_eq!((request_id(&headers), request_id(&map(&[]))), (Some("req_1"), None));
}
