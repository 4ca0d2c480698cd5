//! When a write in doubt is looked up, and what follows.

use teimoso_core::{
    Doubt, Effect, LookupTiming, Outcome, Plan, Resumed, Role, Target,
    journal::{Ending, EntryId, StoreReply},
};

use super::{planned::*, *};

const WRITE: Safety = Safety::Write;
const MINUTE: &str = "timeout = { attempt = '5s', total = '60s' }\n";

fn looked_up(absent_after: Option<u64>) -> Plan {
    Plan { lookup: Some(LookupTiming { absent_after: absent_after.map(ms) }), ..Plan::default() }
}

/// The first attempt's answer is lost after 100 ms, a resend succeeds, and each lookup gives this.
fn lost_then(lookup: (&'static str, u64)) -> impl FnMut(u64, &Attempt) -> (&'static str, u64) {
    move |at, attempt| match at {
        _ if attempt.is_lookup => lookup,
        0 => ("reset", 100),
        _ => ("200", 0),
    }
}

fn times(call: &Planned, of_lookups: bool) -> Vec<u64> {
    call.sent.iter().filter(|it| it.1.is_lookup == of_lookups).map(|it| it.0).collect()
}

#[test]
fn the_first_lookup_goes_at_once_and_a_write_that_it_finds_has_succeeded() {
    let call = Rig::new("").follow(0, (WRITE, &looked_up(None)), lost_then(("found", 10)));
    assert_eq!((times(&call, false), times(&call, true)), (vec![0], vec![100]));
    assert_eq!((call.summary.succeeded, call.summary.outcome), (true, Some(Outcome::Applied)));
}

#[test]
fn the_wait_between_lookups_triples_up_to_ten_seconds() {
    for seed in 0..20 {
        let rig = Rig::seeded(MINUTE, seed);
        let call = rig.follow(0, (WRITE, &looked_up(None)), lost_then(("absent", 0)));
        let lookups = times(&call, true);
        let ceilings = [200, 600, 1800, 5400].into_iter().chain(std::iter::repeat(10_000));
        for (pair, ceiling) in lookups.windows(2).zip(ceilings) {
            assert!((ceiling / 2 - 1..=ceiling).contains(&(pair[1] - pair[0])), "{lookups:?}");
        }
        assert!(lookups.last() >= Some(&50_000), "{lookups:?}");
        assert_eq!((times(&call, false), call.summary.outcome), (vec![0], Some(Outcome::Unknown)));
    }
}

#[test]
fn a_write_is_sent_again_as_soon_as_its_absence_can_be_proven() {
    let call =
        Rig::new(MINUTE).follow(0, (WRITE, &looked_up(Some(7000))), lost_then(("absent", 0)));
    assert_eq!((times(&call, false), call.summary.succeeded), (vec![0, 7100], true));
    assert!(times(&call, true).len() > 3, "it looks meanwhile, in case the write shows sooner");
}

#[test]
fn a_lookup_that_began_too_soon_proves_nothing_however_late_it_ends() {
    let plan = looked_up(Some(1000));
    let call = Rig::new(MINUTE).follow(0, (WRITE, &plan), lost_then(("absent", 3000)));
    assert_eq!((times(&call, true), times(&call, false)), (vec![100, 3100], vec![0, 6100]));
}

#[test]
fn without_budget_only_the_first_lookup_and_the_decisive_one_are_made() {
    let rig = Rig::new(&format!("{MINUTE}budget = {{ ratio = 0, min_per_second = 0 }}"));
    let call = rig.follow(0, (WRITE, &looked_up(Some(7000))), lost_then(("absent", 0)));
    assert_eq!((times(&call, true), times(&call, false)), (vec![100, 7100], vec![0]));
    assert_eq!((call.summary.stop, call.summary.outcome), (Some(Stop::Budget), None));
}

#[test]
fn a_lookup_heeds_the_wait_that_the_upstream_asks_for() {
    let call =
        Rig::new(MINUTE).follow(0, (WRITE, &looked_up(Some(1000))), lost_then(("429:20", 0)));
    let lookups = times(&call, true);
    assert!(
        lookups.len() > 1 && lookups.windows(2).all(|it| it[1] - it[0] >= 20_000),
        "{lookups:?}"
    );
}

#[test]
fn a_fallback_that_hid_a_write_which_was_never_applied_does_not_pass_for_its_success() {
    let rig = Rig::new("retry.max_attempts = 1");
    let upstream = |_, it: &Attempt| (if it.is_lookup { "absent" } else { "fallback" }, 10);
    let call = rig.follow(0, (WRITE, &looked_up(Some(100))), upstream);
    assert_eq!(call.summary.outcome, Some(Outcome::NotSent));
}

#[test]
fn an_attempt_that_may_still_be_running_elsewhere_delays_the_proof() {
    let task = Resumed {
        entry: EntryId(1),
        role: Role::Resend,
        target: Some(Target::Primary),
        doubt: Some(Doubt { ended_ago: ms(0), ends_in: ms(9000) }),
        age: ms(1000),
        attempts: 1,
        lookups: 0,
    };
    let plan = Plan { task: Some(task), ..looked_up(Some(2000)) };
    let call = Rig::new(MINUTE).follow(0, (WRITE, &plan), lost_then(("absent", 0)));
    assert_eq!(times(&call, false), [11_000]);
}

#[test]
fn a_write_that_is_found_absent_is_resent_only_if_it_has_an_attempt_and_a_body_left() {
    for (attempts, script, stop) in
        [(1, "reset absent", Stop::Attempts), (2, "reset+streamed absent", Stop::BodyTooLarge)]
    {
        let rig = Rig::new(&format!("retry.max_attempts = {attempts}"));
        let call = rig.play(0, rig.journalled(WRITE, false, Some(looked_up(Some(0)))), script, &[]);
        assert_eq!((call.summary.attempts, call.summary.stop), (1, Some(stop)));
        let (ending, progress, _) = call.end();
        assert_eq!((ending, progress.effect), (Ending::NotApplied, Some(Effect::NotApplied)));
    }
}

#[test]
fn a_write_that_was_found_absent_does_not_move_to_another_upstream() {
    let plan = Plan { lookup: looked_up(Some(0)).lookup, ..moving(&[&standby("west", "", WRITE)]) };
    let (rig, plan) = (Rig::new(""), Some(Box::new(plan)));
    let call = rig.play(0, Intent { plan, ..WRITE.into() }, "fallback absent refused 200", &[]);
    assert_eq!(call.steps, "send lookup send send");
}

#[test]
fn only_the_lookup_that_finds_a_write_becomes_its_callers_answer() {
    for (script, kept, steps) in [
        ("504 found", "found", "send lookup"),
        ("504 absent", "504", "send lookup"),
        ("504+left found", "504", "send"),
    ] {
        let intent = Intent { plan: Some(Box::new(looked_up(Some(0)))), ..WRITE.into() };
        let call = Rig::new("retry.max_attempts = 1").play(0, intent, script, &[]);
        assert_eq!((&*call.kept, &*call.steps), (kept, steps));
    }
}

#[test]
fn a_fallback_whose_write_was_never_applied_is_not_recorded_as_applied() {
    let rig = Rig::new("retry.max_attempts = 1");
    let intent = rig.journalled(WRITE, false, Some(looked_up(Some(0))));
    assert_eq!(rig.play(0, intent, "fallback absent", &[]).end().0, Ending::NotApplied);
}

#[test]
fn absence_is_not_relied_on_unless_the_journal_confirms_the_entry() {
    for (reply, elapsed) in [(Some(StoreReply::Failed), 0), (None, 1000)] {
        let rig = Rig::new("");
        let intent = rig.journalled(WRITE, false, Some(looked_up(Some(0))));
        let call = rig.play(0, intent, "reset absent 200", &[("reclaim", reply)]);
        assert_eq!(&*call.steps, "intend send lookup reclaim end");
        assert_eq!(
            (call.summary.outcome, call.summary.elapsed),
            (Some(Outcome::Unknown), ms(elapsed))
        );
    }
}

#[test]
fn lookups_are_numbered_apart_from_attempts() {
    let call = Rig::new("").follow(0, (WRITE, &looked_up(Some(0))), lost_then(("absent", 1)));
    assert_eq!(call.sent.iter().map(|it| it.1.number).collect::<Vec<_>>(), [1, 1, 2]);
}

#[test]
fn a_write_whose_lookup_cannot_start_stays_unknown_and_is_not_sent_again() {
    let (rig, plan) = (Rig::new(""), Some(Box::new(looked_up(Some(0)))));
    let mut call = rig.engine.begin(at(0), Intent { plan, ..WRITE.into() });
    let Step::Send(write) = call.next(at(0)) else { panic!("not sent") };
    call.record(at(0), write, rig.verdict("reset", false));
    let Step::Send(lookup) = call.next(at(0)) else { panic!("not looked up") };
    call.withdraw(at(0), lookup, Stop::Overloaded);
    assert!(matches!(call.next(at(0)), Step::Finish(it) if it.outcome == Some(Outcome::Unknown)));
}
