//! How a call ends if it is cancelled, turned away or overtaken by shutdown.

use teimoso_core::{
    Outcome,
    Safety::{Idempotent, Keyed, Write},
    journal::{Ending, NextAction, StoreReply, StoreRequest},
};

use super::{planned::*, scripted::*, *};

#[test]
fn a_write_that_is_cancelled_while_it_waits_for_its_key_is_unknown() {
    let rig = Rig::new("");
    for (safety, outcome) in [(Keyed, Some(Outcome::Unknown)), (Idempotent, None)] {
        let mut call = rig.engine.begin(at(0), rig.journalled(safety, true, None));
        assert!(matches!(call.next(at(0)), Step::Store(StoreRequest::Claim)));
        assert_eq!((call.cancel(at(0)).outcome, &*rig.news()), (outcome, "; "));
    }
}

#[test]
fn a_write_that_is_cancelled_on_its_way_into_the_queue_is_unknown() {
    let rig = Rig::new(ONE_ATTEMPT);
    let mut call = rig.engine.begin(at(0), rig.journalled(Write, true, Some(deferred())));
    for reply in [StoreReply::Done, StoreReply::Record(Default::default())] {
        assert!(matches!(call.next(at(0)), Step::Store(_)));
        call.stored(at(0), reply);
    }
    let Step::Send(attempt) = call.next(at(0)) else { panic!("not sent") };
    call.record(at(0), attempt, rig.verdict("refused", false));
    assert!(matches!(call.next(at(0)), Step::Store(StoreRequest::Queue { .. })));
    assert_eq!(call.cancel(at(0)).outcome, Some(Outcome::Unknown));
}

#[test]
fn a_delivery_that_is_cancelled_before_its_first_step_keeps_its_doubt_and_stays_queued() {
    let rig = Rig::new("");
    let intent = rig.journalled(Keyed, true, Some(task(entry(DELIVERY, true))));
    let (_, request) = rig.engine.begin(at(0), intent).cancel_with_request(at(0));
    let Some(StoreRequest::End { ending, progress, .. }) = request else { panic!("{request:?}") };
    assert!(ending == Ending::Unknown && matches!(progress.next_action, NextAction::DeliverIn(_)));
}

#[test]
fn a_write_that_is_turned_away_sends_nothing_and_still_answers_for_its_key() {
    let rig = Rig::new(ONE_ATTEMPT);
    for outcome in [Outcome::NotSent, Outcome::Unknown] {
        let mut call = rig.engine.begin(at(0), rig.keyed(Keyed, Some("a")));
        call.turn_away();
        assert!(matches!(call.next(at(0)), Step::Finish(it) if it.outcome == Some(outcome)));
        rig.run(0, rig.keyed(Keyed, Some("a")), "reset");
    }
}

#[test]
fn shutdown_lets_only_a_callers_first_attempt_go_and_only_if_it_has_not_waited() {
    let rig = Rig::new("retry.base = '0s'");
    let stop_at_shutdown = |mut call: Call<'_>, now| {
        call.conditions.shutting_down = true;
        let step = call.next(at(now));
        (!matches!(step, Step::Send(_))).then(|| stopped(step).0.unwrap())
    };
    assert_eq!(stop_at_shutdown(rig.engine.begin(at(0), Keyed), 0), None);

    let Flight(_, mut retrying, attempt) = rig.send(0).unwrap();
    retrying.record(at(0), attempt, rig.verdict("503", false));
    assert_eq!(stop_at_shutdown(retrying, 0), Some(Stop::Shutdown));

    let delivery = Intent { plan: Some(Box::new(task(entry(DELIVERY, false)))), ..Keyed.into() };
    assert_eq!(stop_at_shutdown(rig.engine.begin(at(0), delivery), 0), Some(Stop::Shutdown));

    let paced = Rig::new("rate_limit = { rate = '1/s', burst = 1 }");
    paced.get(0, "200");
    assert_eq!(stop_at_shutdown(paced.queue(0), 1000), Some(Stop::Shutdown));
}

#[test]
fn a_call_whose_caller_has_left_sends_nothing() {
    let rig = Rig::new("");
    let mut call = rig.engine.begin(at(0), Write);
    call.conditions.caller_left = true;
    assert!(matches!(call.next(at(0)), Step::Finish(it) if it.outcome == Some(Outcome::NotSent)));
}
