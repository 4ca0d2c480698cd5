//! Queueing a write, and taking up an entry that an earlier call left.

use teimoso_core::{
    Duplicate, KeyRecord, LookupTiming, Outcome, Pin, Plan, Resumed, Role,
    Safety::{Keyed, Write},
    Target,
    journal::{Denied, Ending, NextAction, StoreReply, StoreRequest},
};

use super::{planned::*, scripted::*, *};

const TAKEN: Option<StoreReply> = Some(StoreReply::Denied(Denied::new(Duplicate::InFlight)));

fn run(safety: Safety, plan: Plan, script: &str, replies: &[Reply]) -> Played {
    let rig = Rig::new(ONE_ATTEMPT);
    rig.play(0, rig.journalled(safety, true, Some(plan)), script, replies)
}

/// Whether the write was in doubt when it was queued, and the upstream that it waits for.
fn queued(call: &Played) -> Option<(bool, Target)> {
    call.requests.iter().find_map(|request| match *request {
        StoreRequest::Queue { in_doubt, target, .. } => Some((in_doubt, target)),
        _ => None,
    })
}

#[test]
fn write_is_queued_only_if_a_later_attempt_is_safe_and_could_do_better() {
    for (safety, answer, in_doubt) in [
        (Write, "refused", Some(false)),
        (Write, "certificate", Some(false)),
        (Keyed, "reset", Some(true)),
        (Write, "reset", None),
        (Keyed, "200", None),
        (Keyed, "402", None),
        (Keyed, "401", None),
        (Keyed, "refused+left", None),
    ] {
        let call = run(safety, deferred(), answer, &[]);
        assert_eq!(queued(&call).map(|it| it.0), in_doubt, "{safety:?} after {answer}");
        assert_eq!(call.summary.outcome == Some(Outcome::Queued), in_doubt.is_some());
    }
    assert_eq!(queued(&run(Keyed, Plan::default(), "refused", &[])), None);
    for reply in [TAKEN, Some(StoreReply::Failed)] {
        assert_eq!(queued(&run(Keyed, deferred(), "200", &[("intend", reply)])), None);
    }
    let rig = Rig::new("idempotency.key_lifetime = '1s'");
    let expired = rig.play(0, rig.journalled(Keyed, true, Some(deferred())), "hang", &[]);
    assert_eq!(queued(&expired), None);
}

#[test]
fn queued_write_waits_for_the_upstream_that_it_may_have_reached_or_else_for_its_own() {
    let plan = Plan { deferral: deferred().deferral, ..moving(&[&standby("west", "", Keyed)]) };
    for (script, target) in [("refused", Target::Primary), ("refused reset", Target::Standby(0))] {
        let rig = Rig::new("retry.max_attempts = 2");
        let call = rig.play(0, rig.journalled(Keyed, true, Some(plan.clone())), script, &[]);
        assert_eq!(queued(&call).map(|it| it.1), Some(target));
    }
}

#[test]
fn write_is_reported_not_sent_only_if_it_is_certainly_not_in_the_queue() {
    for (reply, outcome) in [
        (Some(StoreReply::Queued), Outcome::Queued),
        (Some(StoreReply::QueueFull), Outcome::NotSent),
        (Some(StoreReply::Failed), Outcome::Unknown),
        (TAKEN, Outcome::Unknown),
        (None, Outcome::Unknown),
    ] {
        let call = run(Write, deferred(), "refused", &[("queue", reply)]);
        assert_eq!(call.summary.outcome, Some(outcome), "{reply:?}");
        assert_eq!(call.summary.duplicate() == Some(Duplicate::InFlight), reply == TAKEN);
        assert_eq!(call.summary.elapsed, ms(if reply.is_none() { 5000 } else { 0 }));
    }
    let again = run(Write, deferred(), "200", &[("claim", Some(StoreReply::Queued))]);
    assert_eq!((&*again.steps, again.summary.outcome), ("claim", Some(Outcome::Queued)));
}

#[test]
fn entry_in_doubt_is_resent_only_under_a_key_that_its_upstream_still_honours() {
    let doubt = entry(DELIVERY, true);
    for (safety, entry, attempts) in [
        (Keyed, doubt, 1),
        (Write, doubt, 0),
        (Keyed, Resumed { age: ms(DAY - 1), ..doubt }, 0),
        (Keyed, Resumed { target: None, ..doubt }, 0),
        (Keyed, Resumed { target: Some(Target::Standby(0)), ..doubt }, 0),
        (Keyed, entry(Role::Lookup, true), 0),
        (Write, entry(DELIVERY, false), 1),
    ] {
        let call = run(safety, task(entry), "200", &[]);
        let ending = if attempts == 0 { Ending::Unknown } else { Ending::Applied };
        let (ended, progress, _) = call.end();
        assert_eq!((call.summary.attempts, ended), (attempts, ending), "{safety:?}: {entry:?}");
        assert_eq!((progress.attempts, progress.lookups), (3 + attempts, 2));
        assert_eq!(progress.next_action, NextAction::None, "{safety:?}: {entry:?}");
    }
}

#[test]
fn resumed_write_stays_with_the_upstream_in_its_entry() {
    let west = standby("west", "", Keyed);
    for (target, steps) in [
        (Some(Target::Primary), "intend send update send end"),
        (Some(Target::Standby(0)), "intend standby update standby end"),
    ] {
        let task = Some(Resumed { target, ..entry(DELIVERY, false) });
        let (rig, plan) = (Rig::new(""), Plan { task, ..moving(&[&west]) });
        assert_eq!(
            rig.play(0, rig.journalled(Keyed, true, Some(plan)), "refused 200", &[]).steps,
            steps
        );
    }
    let elsewhere = Resumed { target: None, ..entry(Role::Lookup, true) };
    assert_eq!(run(Write, with_lookup(task(elsewhere)), "absent", &[]).steps, "end");
}

#[test]
fn delivery_stays_queued_while_it_may_pass_and_is_never_taken_for_applied_without_proof() {
    let (stays, leaves) = (NextAction::DeliverIn(ms(0)), NextAction::Undelivered);
    for (safety, answer, ending, next) in [
        (Write, "200", Ending::Applied, NextAction::None),
        (Write, "402", Ending::NotApplied, NextAction::None),
        (Write, "refused", Ending::NotApplied, stays),
        (Keyed, "reset", Ending::Unknown, stays),
        (Write, "reset", Ending::Unknown, NextAction::None),
        (Write, "302", Ending::Unknown, NextAction::None),
        (Write, "307", Ending::NotApplied, leaves),
        (Write, "401", Ending::NotApplied, leaves),
    ] {
        let (ended, progress, _) = run(safety, task(entry(DELIVERY, false)), answer, &[]).end();
        let action = match progress.next_action {
            NextAction::DeliverIn(_) => stays,
            action => action,
        };
        assert_eq!((ended, action), (ending, next), "{safety:?} after {answer}");
    }
    let nowhere = Resumed { target: None, ..entry(DELIVERY, false) };
    assert_eq!(run(Write, task(nowhere), "200", &[]).summary.attempts, 0);
    for (answer, ending) in [("302", Ending::Applied), ("401", Ending::NotApplied)] {
        let (ended, progress, _) = run(Write, deferred(), answer, &[]).end();
        assert_eq!((ended, progress.next_action), (ending, NextAction::None));
    }
}

#[test]
fn write_that_is_found_absent_is_resent_only_once_its_entry_is_claimed_and_recorded_again() {
    let plan = || with_lookup(task(entry(DELIVERY, true)));
    let call = run(Write, plan(), "absent 200", &[]);
    assert_eq!(call.steps, "lookup reclaim intend send end");
    for reply in [TAKEN, Some(StoreReply::Failed), None] {
        let call = run(Write, plan(), "absent 200", &[("reclaim", reply)]);
        assert_eq!((&*call.steps, call.end().0), ("lookup reclaim end", Ending::Unknown));
        assert!(matches!(call.end().1.next_action, NextAction::DeliverIn(_)));
    }
    let (rig, plan) = (Rig::new(""), Some(with_lookup(Plan::default())));
    let call = rig.play(0, rig.journalled(Write, false, plan), "reset absent 200", &[]);
    assert_eq!(call.steps, "intend send lookup reclaim intend send end");
}

#[test]
fn lookup_in_the_background_asks_once_and_never_sends_the_write() {
    for (answer, ending) in
        [("absent", Ending::NotApplied), ("found", Ending::Applied), ("500", Ending::Unknown)]
    {
        let call = run(Keyed, with_lookup(task(entry(Role::Lookup, true))), answer, &[]);
        let (ended, progress, _) = call.end();
        assert_eq!((call.summary.attempts, progress.lookups, ended), (0, 3, ending));
        let asks_again = matches!(progress.next_action, NextAction::LookUpIn(_));
        assert_eq!(asks_again, ending == Ending::Unknown);
    }
}

#[test]
fn callers_resend_takes_up_the_doubt_of_its_entry() {
    let resume = [("claim", Some(StoreReply::Resume(entry(Role::Resend, true))))];
    let call = run(Keyed, Plan::default(), "200", &resume);
    assert_eq!((&*call.steps, call.summary.outcome), ("claim end", Some(Outcome::Unknown)));
    assert_eq!(call.summary.entry(), Some("0000000000000009"));
    let call = run(Write, with_lookup(Plan::default()), "found", &resume);
    assert_eq!((&*call.steps, call.summary.outcome), ("claim lookup end", Some(Outcome::Applied)));
}

#[test]
fn caller_that_asked_for_later_delivery_is_answered_only_once_its_end_is_recorded() {
    for (plan, answer, is_awaited) in [
        (deferred(), "200", true),
        (deferred(), "refused", false),
        (Plan::default(), "200", false),
        (task(entry(DELIVERY, false)), "200", false),
    ] {
        assert_eq!(run(Keyed, plan, answer, &[]).end().1.is_awaited, is_awaited);
    }
}

#[test]
fn delivery_that_is_overtaken_or_out_of_time_is_not_sent() {
    let call = run(Write, task(entry(DELIVERY, false)), "200", &[("intend", TAKEN)]);
    assert_eq!((call.summary.attempts, call.end().1.next_action), (0, NextAction::Undelivered));
    let call = run(Write, task(entry(Role::Delivery(ms(0)), false)), "200", &[]);
    assert_eq!(call.summary.attempts, 0);
}

#[test]
fn write_whose_key_was_not_claimed_is_not_queued() {
    let rig = Rig::new(ONE_ATTEMPT);
    rig.engine.set_breaker_mode(at(0), teimoso_core::BreakerMode::ForcedOpen);
    let intent = rig.journalled(Write, true, Some(deferred()));
    assert_eq!(queued(&rig.play(0, intent, "200", &[("claim", Some(StoreReply::Failed))])), None);
}

#[test]
fn failure_of_a_write_that_stays_queued_is_not_stored_as_its_answer() {
    for (plan, answer, keeps) in [
        (deferred(), "503", false),
        (task(entry(DELIVERY, false)), "503", false),
        (task(entry(DELIVERY, false)), "200", true),
        (task(entry(Role::Lookup, true)), "200", false),
    ] {
        assert_eq!(run(Keyed, plan, answer, &[]).end().2, keeps, "{answer}");
    }
}

#[test]
fn queued_write_waits_for_the_upstream_that_its_key_is_pinned_to() {
    let plan = Plan { deferral: deferred().deferral, ..moving(&[&standby("west", "", Keyed)]) };
    let mut record = KeyRecord::default();
    record.pin_to(Pin::To(Target::Standby(0)));
    let call = run(Keyed, plan, "refused", &[shows("intend", record); 2]);
    assert_eq!(queued(&call), Some((false, Target::Standby(0))));
}

#[test]
fn write_that_is_queued_is_left_to_the_queue_and_not_looked_up() {
    let call = run(Keyed, with_lookup(deferred()), "reset absent", &[]);
    assert_eq!(call.steps, "claim intend send queue end");
}

#[test]
fn resend_that_finds_its_write_absent_and_cannot_send_it_reports_not_sent() {
    let resume = ("claim", Some(StoreReply::Resume(entry(Role::Resend, true))));
    let replies = [resume, ("intend", Some(StoreReply::Failed))];
    let call = run(Write, with_lookup(Plan::default()), "absent", &replies);
    assert_eq!(call.summary.outcome, Some(Outcome::NotSent));
}

#[test]
fn delivery_stays_queued_although_its_route_no_longer_offers_later_delivery() {
    let plan = Plan { deferral: None, ..task(entry(DELIVERY, false)) };
    let (_, progress, _) = run(Write, plan, "refused", &[]).end();
    assert!(matches!(progress.next_action, NextAction::DeliverIn(_)));
}

#[test]
fn next_lookup_in_the_background_comes_as_soon_as_it_can_prove_the_write_absent() {
    let lookup = Some(LookupTiming { absent_after: Some(ms(1001)) });
    for (answer, wait) in [("absent", 1), ("hang", 0)] {
        let plan = Plan { lookup, ..task(entry(Role::Lookup, true)) };
        assert_eq!(
            run(Write, plan, answer, &[]).end().1.next_action,
            NextAction::LookUpIn(ms(wait))
        );
    }
}

#[test]
fn first_attempt_of_a_call_that_found_its_entry_absent_needs_no_budget() {
    let rig = Rig::new("budget = { ratio = 0, min_per_second = 0 }");
    let intent = rig.journalled(Write, true, Some(with_lookup(task(entry(DELIVERY, true)))));
    assert_eq!(rig.play(0, intent, "absent 200", &[]).steps, "lookup reclaim intend send end");
}

#[test]
fn caller_whose_write_was_refused_and_not_queued_does_not_wait_for_its_end() {
    let rig = Rig::new("");
    rig.engine.set_breaker_mode(at(0), teimoso_core::BreakerMode::ForcedOpen);
    let intent = rig.journalled(Write, true, Some(deferred()));
    let call = rig.play(0, intent, "200", &[("queue", Some(StoreReply::QueueFull))]);
    assert!(!call.end().1.is_awaited);
}
