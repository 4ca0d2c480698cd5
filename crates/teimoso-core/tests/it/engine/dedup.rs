//! What a write gets when an earlier one holds its key.

use teimoso_core::journal::{
    ClaimResult, Claimant, EntryId, Fingerprint, Holder, HolderState, rule,
};

const FIRST: Fingerprint = Fingerprint {
    identity: [1; 16],
    account: Some([1; 16]),
    request: [1; 16],
    body: Some([1; 32]),
    meaning: None,
};
const STREAMED: Fingerprint = Fingerprint { body: None, ..FIRST };
const OTHER_BODY: Fingerprint = Fingerprint { body: Some([2; 32]), ..FIRST };
const OTHER_CALLER: Fingerprint = Fingerprint { identity: [2; 16], ..FIRST };

/// What the write gets from a holder that is in flight, in doubt, applied with an answer and
/// without one, redirected, queued and undelivered.
fn gets(fingerprint: &Fingerprint, resumes: bool, defers: bool) -> String {
    use HolderState::*;
    let answered = Applied(Some([].into()));
    let states = [InFlight, Unknown, answered, Applied(None), Redirected, Queued, Undelivered];
    let results = states.map(|state| {
        let holder = Holder { id: EntryId(1), fingerprint: FIRST, state };
        match rule(Claimant { fingerprint, resumes, defers }, Some(holder)) {
            ClaimResult::Go => panic!("a duplicate is sent"),
            ClaimResult::Wait { share, .. } => if share { "share" } else { "wait" }.to_owned(),
            ClaimResult::Replay { .. } => "replay".to_owned(),
            ClaimResult::Resume(_) => "resume".to_owned(),
            ClaimResult::Queued(_) => "queued".to_owned(),
            ClaimResult::Deny(it) => format!("{:?}/{}", it.why, it.outcome.as_str()),
        }
    });
    results.join(" ")
}

#[test]
fn same_write_is_resumed_or_told_that_it_is_queued_only_if_its_call_is_ready_for_that() {
    let (applied, unknown) = ("replay Applied/applied Applied/unknown", "Unknown/unknown");
    assert_eq!(gets(&FIRST, true, false), format!("share resume {applied} {unknown} {unknown}"));
    assert_eq!(gets(&FIRST, false, true), format!("share {unknown} {applied} queued {unknown}"));
}

#[test]
fn write_whose_body_was_not_compared_is_never_taken_for_the_holder() {
    let (applied, unknown) = ("Applied/unknown", "Unknown/unknown");
    assert_eq!(
        gets(&STREAMED, true, true),
        format!("wait {unknown} {applied} {applied} {applied} {unknown} {unknown}")
    );
}

#[test]
fn write_from_another_caller_or_with_another_payload_learns_nothing_of_the_holder() {
    for (write, why) in [
        (OTHER_CALLER, "OtherIdentity"),
        (Fingerprint { account: Some([2; 16]), ..FIRST }, "OtherIdentity"),
        (OTHER_BODY, "OtherPayload"),
        (Fingerprint { request: [2; 16], ..STREAMED }, "OtherPayload"),
    ] {
        let refusals = format!("{why}/unknown ").repeat(5);
        assert_eq!(gets(&write, true, true), format!("{refusals}Unknown/unknown {why}/unknown"));
    }
}

#[test]
fn requests_with_one_meaning_are_the_same_write_however_they_were_encoded() {
    let meaning = |byte, write| Fingerprint { meaning: Some([byte; 16]), ..write };
    assert!(meaning(1, FIRST).is_same(&meaning(1, OTHER_BODY)));
    assert!(!meaning(1, FIRST).is_same(&meaning(2, OTHER_BODY)));
    assert!(!meaning(1, FIRST).is_same(&meaning(1, OTHER_CALLER)));
}

#[test]
fn write_that_is_refused_for_a_doubt_is_told_which_entry_to_check() {
    let holder = Holder { id: EntryId(7), fingerprint: FIRST, state: HolderState::Unknown };
    let result =
        rule(Claimant { fingerprint: &FIRST, resumes: false, defers: false }, Some(holder));
    assert!(matches!(result, ClaimResult::Deny(denied) if denied.entry == Some(EntryId(7))));
}
