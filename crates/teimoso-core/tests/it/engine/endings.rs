//! What is counted and announced when a call ends.

use teimoso_core::{
    Duplicate, Plan, Role,
    Safety::{Idempotent, Keyed, Write},
    Tally,
    journal::StoreReply,
};

use super::{planned::*, scripted::*, *};

impl Rig {
    /// Its events, and after a semicolon the counters that are not zero.
    pub fn news(&self) -> String {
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
    for (plan, first, recoveries) in [
        (Plan::default(), ("503", 0), 1),
        (hedged(FIXED), ("200", 1000), 0),
        (hedged(FIXED), ("503", 110), 1),
    ] {
        let rig = Rig::new("");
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
