//! What a caller and its SDK are told about a write that this call did not apply.

use http::Response;
use teimoso_core::{Detail, Duplicate, Found, Outcome, Stop, Summary, http::Problem};

use super::*;

fn with(outcome: Outcome, detail: Detail) -> Summary {
    Summary { detail: Some(Box::new(detail)), ..Summary::uncalled(Some(outcome)) }
}

fn duplicate(why: Duplicate) -> Summary {
    with(Outcome::Unknown, Detail { duplicate: Some(why), ..Detail::default() })
}

fn shown(problem: Problem, summary: &Summary) -> (u16, String) {
    let answer: Response<Vec<u8>> = problem.answer(summary);
    (answer.status().as_u16(), String::from_utf8(answer.into_body()).unwrap())
}

#[test]
fn an_answer_that_an_sdk_would_take_for_a_rejection_becomes_a_409_if_the_key_says_otherwise() {
    for (why, status, is_replaced) in [
        (Duplicate::Unknown, 429, true),
        (Duplicate::Unknown, 503, false),
        (Duplicate::Applied, 503, true),
    ] {
        assert_eq!(duplicate(why).replaces(status), is_replaced.then_some(why), "{why:?} {status}");
    }
    let summary = duplicate(Duplicate::Applied);
    let (status, body) = shown(Problem::refused(Some(Stop::RateLimit)).for_key(&summary), &summary);
    assert!(status == 409 && body.contains("key was applied") && body.contains("answered 429"));
}

#[test]
fn each_refusal_has_its_status() {
    for (problem, status) in [
        (Problem::duplicate(Duplicate::OtherPayload), 422),
        (Problem::duplicate(Duplicate::InFlight), 409),
        (Problem::refused(Some(Stop::RateLimit)), 429),
        (Problem::refused(Some(Stop::Deadline)), 504),
        (Problem::refused(Some(Stop::BreakerOpen)), 503),
    ] {
        assert_eq!(shown(problem, &Summary::default()).0, status);
    }
}

#[test]
fn an_sdk_is_told_not_to_resend_a_duplicate_or_a_write_in_doubt() {
    let applied = Summary { outcome: Some(Outcome::Applied), ..duplicate(Duplicate::Applied) };
    assert!(applied.stops_outer_layers(false));
    assert!(Summary::uncalled(Some(Outcome::Unknown)).stops_outer_layers(false));
    assert!(!Summary::uncalled(Some(Outcome::NotSent)).stops_outer_layers(false));
}

#[test]
fn only_a_write_in_doubt_takes_an_inner_gateways_word_that_it_is_queued() {
    for (ours, theirs, outcome) in [
        (Outcome::Unknown, "queued", Outcome::Queued),
        (Outcome::Unknown, "applied", Outcome::Unknown),
        (Outcome::Applied, "queued", Outcome::Applied),
    ] {
        let mut summary = Summary::uncalled(Some(ours));
        summary.note_if_queued(&map(&[("teimoso-outcome", theirs)]));
        assert_eq!(summary.outcome, Some(outcome));
    }
}

#[test]
fn a_message_says_how_the_write_is_known_to_stand() {
    for (outcome, found, words) in [
        (Outcome::Applied, Some(Found::Applied), "a lookup found the write"),
        (Outcome::Applied, Some(Found::Unclear), "an earlier call applied the write"),
        (Outcome::Queued, None, "queued for later delivery"),
    ] {
        let message = with(outcome, Detail { found, ..Detail::default() }).to_string();
        assert!(message.ends_with(words), "{message}");
    }
}
