//! When a slow read gets a second attempt.

use teimoso_core::{Plan, Target, policy::HedgeAfter};

use super::{crowd::every, planned::*, *};

const READ: Safety = Safety::Idempotent;

/// The first attempt succeeds after a second, and a hedge gives this.
fn slow_first(hedge: (&'static str, u64)) -> impl FnMut(u64, &Attempt) -> (&'static str, u64) {
    move |_, attempt| if attempt.is_hedge { hedge } else { ("200", 1000) }
}

#[test]
fn the_first_good_answer_wins() {
    let west = standby("west", "", READ);
    let plan = Plan { hedging: hedged(FIXED).hedging, ..moving(&[&west]) };
    // A 404 from another upstream may be only about that one.
    for (hedge, took) in [("200", 120), ("503", 1000), ("404", 1000)] {
        let call = Rig::new("").follow(0, (READ, &plan), slow_first((hedge, 20)));
        assert_eq!(call.targets(), [(0, Target::Primary), (100, Target::Standby(0))]);
        assert_eq!((call.summary.succeeded, call.summary.elapsed), (true, ms(took)), "{hedge}");
        assert_eq!(call.summary.standby().is_some(), hedge == "200");
    }
}

#[test]
fn a_percentile_needs_fifty_latencies_and_follows_the_last_thousand() {
    let (rig, plan) = (Rig::new(""), hedged(HedgeAfter::Percentile(90.0)));
    let delay = || plan.hedging.as_ref().unwrap().delay();
    for call in 0..50 {
        assert_eq!(delay(), None);
        rig.follow(call * 1000, (READ, &plan), |_, _| ("200", 10 + call));
    }
    assert_eq!(delay(), Some(ms(55)));
    (50..1050).for_each(|call| _ = rig.follow(call * 1000, (READ, &plan), |_, _| ("200", 5)));
    assert_eq!(delay(), Some(ms(5)));
}

#[test]
fn a_slow_tail_is_cut_for_a_tenth_more_load_at_most() {
    let (rig, plan) = (Rig::new(""), hedged(HedgeAfter::Percentile(95.0)));
    let (mut rng, mut requests, mut latencies) = (fastrand::Rng::with_seed(1), 0, Vec::new());
    for call in 0..5000 {
        let upstream = |_, _: &_| ("200", if rng.u8(..50) == 0 { 2000 } else { rng.u64(15..25) });
        let call = rig.follow(call * 3000, (READ, &plan), upstream);
        requests += call.sent.len();
        latencies.push(call.summary.elapsed);
    }
    latencies.sort();
    assert!(requests <= 5500 && latencies[4950] <= ms(50), "{requests}, {:?}", latencies[4950]);
}

#[test]
fn hedges_that_lose_stop_and_start_again_once_one_wins() {
    let (rig, plan) = (Rig::new(""), hedged(FIXED));
    let hedges = |calls: std::ops::Range<u64>, took| {
        let call = |call| rig.follow(call * 2000, (READ, &plan), slow_first(("200", took)));
        calls.map(call).filter(|call| call.sent.len() == 2).count()
    };
    assert_eq!(hedges(0..100, 1000), 30);
    assert_eq!(hedges(100..1100, 1000), 2);
    hedges(1100..1600, 20);
    assert_eq!(hedges(1600..1700, 20), 100);
}

#[test]
fn no_hedge_goes_without_budget_or_a_second_attempt_or_for_a_write() {
    let no_budget = "budget = { ratio = 0, min_per_second = 0 }";
    for (settings, safety) in
        [(no_budget, READ), ("retry.max_attempts = 1", READ), ("", Safety::Keyed)]
    {
        let call = Rig::new(settings).follow(0, (safety, &hedged(FIXED)), slow_first(("200", 20)));
        assert_eq!((call.sent.len(), call.summary.succeeded), (1, true), "{settings}");
    }
}

#[test]
fn no_hedge_goes_while_the_window_is_full() {
    let rig = Rig::new("timeout.attempt = '1s'");
    let mut free_at = 0;
    let played = rig.crowd(&every(10, 0..30_000), |seen| {
        let start = seen.at.max(free_at);
        free_at = start + if start > 10_000 { 20 } else { 5 };
        ("200", start - seen.at + 50)
    });
    let now = played.end();
    assert!(rig.engine.breaker_status(at(now)).window.is_some());
    let sent = |start| {
        let upstream = |_, _: &_| ("200", 200);
        rig.follow(start, (READ, &hedged(FIXED)), upstream).sent.len()
    };
    assert_eq!((sent(now), sent(now + 2000)), (1, 2));
}

#[test]
fn an_attempt_that_hangs_beside_its_hedge_is_cut_at_its_own_deadline() {
    let rig = Rig::new("timeout.attempt = '1s'\nretry.max_attempts = 2");
    let upstream = |_, it: &Attempt| ("200", if it.is_hedge { 950 } else { 5000 });
    assert_eq!(rig.follow(0, (READ, &hedged(FIXED)), upstream).summary.elapsed, ms(1050));
    assert_eq!(
        rig.engine.status(at(1050)).counts.attempts[0][teimoso_core::Class::Failure as usize],
        1
    );
}
