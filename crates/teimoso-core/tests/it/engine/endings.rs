//! What is counted and announced when a call ends, and how it ends if it is cut short.

use teimoso_core::{
    Duplicate, Hedging, Outcome, Plan, Role,
    Safety::{Idempotent, Keyed, Write},
    Tally,
    journal::{Ending, NextAction, StoreReply, StoreRequest},
    policy::HedgeAfter,
};

use super::{
    later::{DELIVERY, deferred, entry, task, with_lookup},
    scripted::*,
    *,
};

impl Rig {
    /// Its events, and after a semicolon the counters that are not zero.
    fn news(&self) -> String {
        let counts = self.engine.status(at(0)).counts;
        let counters = [
            ("succeeded", counts.succeeded.iter().sum()),
            ("failed", counts.failed.iter().sum()),
            ("refused", counts.refused),
            ("unknown", counts.unknown),
            ("replayed", counts.replays),
            ("duplicate", counts.refused_duplicates.iter().sum()),
            ("queued", counts.of(Tally::Queued)),
            ("delivered", counts.of(Tally::Delivered)),
            ("broke_off", counts.broke_off),
        ];
        let counted: Vec<_> = counters.iter().filter(|it| it.1 > 0).map(|it| it.0).collect();
        let events: Vec<_> = self.events.lock().unwrap().iter().map(|it| it.name()).collect();
        format!("{}; {}", events.join(" "), counted.join(" "))
    }
}

#[test]
fn a_doubt_is_announced_once_and_only_when_somebody_must_act_on_it() {
    let resend = [("claim", Some(StoreReply::Resume(entry(Role::Resend, true))))];
    let asking = || with_lookup(Plan::default());
    let background = |role, in_doubt| task(entry(role, in_doubt));
    for (safety, plan, script, replies, news) in [
        (Write, Plan::default(), "reset", &[][..], "outcome_unknown; failed unknown"),
        (Keyed, deferred(), "reset", &[], "write_queued; failed queued"),
        (Write, Plan::default(), "200", &resend, "; duplicate"),
        (Write, asking(), "found", &resend, "lookup; replayed"),
        (Write, asking(), "absent 200", &resend, "lookup; succeeded"),
        (Write, background(DELIVERY, false), "200", &[], "; delivered"),
        (Write, background(DELIVERY, false), "402", &[], "call_failed; "),
        (Keyed, background(DELIVERY, false), "reset", &[], "; "),
        (Write, background(DELIVERY, true), "200", &[], "outcome_unknown; unknown"),
        (Write, background(Role::Lookup, true), "200", &[], "; "),
        (Write, with_lookup(background(Role::Lookup, true)), "absent", &[], "lookup; "),
    ] {
        let rig = Rig::new(ONE_ATTEMPT);
        rig.play(0, rig.journalled(safety, true, Some(plan.clone())), script, replies);
        assert_eq!(rig.news(), news, "{safety:?} after {script}: {plan:?}");
    }
}

#[test]
fn a_resend_is_a_refused_duplicate_only_if_it_sent_nothing_and_is_still_in_doubt() {
    let resume = ("claim", Some(StoreReply::Resume(entry(Role::Resend, true))));
    let plan = || Some(with_lookup(Plan::default()));
    for (script, replies) in [
        ("absent reset 500", &[resume][..]),
        ("absent", &[resume, ("intend", Some(StoreReply::Failed))]),
    ] {
        let rig = Rig::new(ONE_ATTEMPT);
        let call = rig.play(0, rig.journalled(Write, true, plan()), script, replies);
        assert_ne!(call.summary.duplicate(), Some(Duplicate::Unknown), "{script}");
        assert!(!rig.news().contains("replayed") && !rig.news().contains("duplicate"));
    }
}

#[test]
fn a_call_has_recovered_only_if_an_attempt_failed() {
    let hedging = Some(Arc::new(Hedging::new(HedgeAfter::Fixed(ms(100)))));
    for (hedging, first, recoveries) in
        [(None, ("503", 0), 1), (hedging.clone(), ("200", 1000), 0), (hedging, ("503", 110), 1)]
    {
        let (rig, plan) = (Rig::new(""), Plan { hedging, ..Plan::default() });
        let upstream = |_, it: &Attempt| if it.id.0 == 1 { first } else { ("200", 20) };
        assert_eq!(rig.follow(0, (Idempotent, &plan), upstream).sent.len(), 2);
        assert_eq!(rig.count("call_recovered"), recoveries, "{first:?}");
    }
}

#[test]
fn a_success_that_still_streams_is_counted_when_its_stream_ends() {
    for (is_whole, news) in [(true, "; succeeded"), (false, "; failed broke_off")] {
        let rig = Rig::new("");
        let mut flight = rig.send(0).unwrap();
        flight.1.conditions.still_streaming = true;
        let Step::Finish(summary) = flight.then(0, "200") else { panic!("it goes on") };
        assert_eq!(rig.news(), "; ");
        rig.engine.count_streamed_call(summary, is_whole);
        assert_eq!((&*rig.news(), rig.engine.status(at(0)).counts.needed_retry), (news, 0));
    }
}

#[test]
fn a_caller_is_told_if_the_queue_was_full() {
    for (reply, was_full) in [(StoreReply::QueueFull, true), (StoreReply::Queued, false)] {
        let rig = Rig::new(ONE_ATTEMPT);
        let intent = rig.journalled(Write, true, Some(deferred()));
        let call = rig.play(0, intent, "refused", &[("queue", Some(reply))]);
        assert_eq!(call.summary.to_string().contains("is full"), was_full);
    }
}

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
