//! A first attempt that is made with no `Call` must do just what one with a `Call` does.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use teimoso::internal::engine::{Light, Start};

use super::{
    histories::{Move, moves, policies},
    *,
};

enum Out<'a> {
    Light(Light, Intent<'a>),
    Whole(Call<'a>, Permit),
}

/// Plays first attempts that overlap, and tells all that could be seen of them.
fn play(rig: &Rig, moves: &[Move], lightly: bool) -> Vec<String> {
    let (engine, mut now, mut out, mut seen) = (&rig.engine, at(0), Vec::new(), Vec::new());
    let whole = |attempt| match attempt {
        Out::Light(light, intent) => engine.take_up(light, intent),
        Out::Whole(call, permit) => (call, permit),
    };
    for next in moves {
        match *next {
            Move::Pass(time) => now += ms(time),
            Move::Begin(safety, timeout) => {
                // Some have no time, and some more than the policy gives.
                let timeout = timeout.map(|time| ms(time.saturating_sub(500) * 2));
                let intent = Intent { timeout, ..safety.into() };
                let light = lightly.then(|| engine.send_light(timeout, |_| now.into())).flatten();
                if let Some(light) = light {
                    seen.push(format!("{:?}", engine.light_deadline(light, safety, timeout)));
                    out.push(Out::Light(light, intent));
                } else if let mut call = engine.begin(now, intent)
                    && let Step::Send(permit) = call.next(now)
                {
                    seen.push(format!("{:?}", permit.deadline));
                    out.push(Out::Whole(call, permit));
                }
            }
            _ if out.is_empty() => {}
            Move::Drop(index) => drop(whole(out.remove(index % out.len()))),
            Move::Answer(index, step) => {
                let summary = match out.remove(index % out.len()) {
                    Out::Light(light, _) if step == "200" => engine.light_succeeded(light, || now),
                    attempt => {
                        let (mut call, permit) = whole(attempt);
                        seen.extend((step != "200").then(|| format!("{permit:?}")));
                        call.record(now, permit, rig.verdict(step, false));
                        call.cancel(now)
                    }
                };
                seen.push(format!("{summary:?}"));
            }
        }
        seen.push(format!("{:?}", engine.status(now)));
    }
    out.into_iter().for_each(|attempt| drop(whole(attempt)));
    seen.push(format!("{:?}", rig.events.lock().unwrap()));
    seen
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn nothing_tells_it_from_a_call(toml in policies(), slow in prop::bool::weighted(0.2), moves in moves()) {
        let slow_call = if slow { "slow_call = '50ms', min_calls" } else { "min_calls" };
        let toml = toml.replace("min_calls", slow_call);
        let [light, whole] = [true, false].map(|lightly| play(&Rig::new(&toml), &moves, lightly));
        prop_assert_eq!(light.len(), whole.len());
        for (light, whole) in light.iter().zip(&whole) {
            prop_assert_eq!(light, whole);
        }
    }
}

/// Whether its start may be early. None if it needs a `Call`.
fn may_be_early(engine: &Engine, timeout: Option<u64>) -> Option<bool> {
    let mut told = None;
    let light = engine.send_light(timeout.map(ms), |early| {
        told = Some(early);
        at(0).into()
    });
    engine.light_succeeded(light?, || at(0));
    told
}

#[test]
fn start_may_be_early_only_if_every_timeout_and_window_is_a_second_or_more() {
    for (toml, timeout, early) in [
        ("", None, true),
        ("", Some(1000), true),
        ("", Some(999), false),
        ("timeout = { attempt = '1s', total = '1s' }", None, true),
        ("breaker.window = '999ms'", None, false),
        ("budget.window = '999ms'", None, false),
        ("timeout.attempt = '999ms'", None, false),
        ("timeout.attempt = '999ms'", Some(5000), false),
    ] {
        assert_eq!(
            may_be_early(&Rig::new(toml).engine, timeout),
            Some(early),
            "{toml} {timeout:?}"
        );
    }
}

#[test]
fn it_keeps_its_policy_and_none_follows_a_new_one() {
    let rig = Rig::new("retry.max_attempts = 1");
    let light = rig.engine.send_light(None, |_| at(0).into()).unwrap();
    rig.engine.set_policy(policy(""));
    assert_eq!(may_be_early(&rig.engine, None), None);
    let (call, permit) = rig.engine.take_up(light, Safety::Idempotent.into());
    assert_eq!(call.now(), at(0));
    assert_eq!(stopped(Flight(&rig, call, permit).then(5, "503")).0, Some(Stop::Attempts));
}

#[test]
fn duration_has_its_weight_unless_the_call_is_retried() {
    let rig = Rig::new("retry.jitter = 'none'");
    let send = |weight| rig.engine.send_light(None, |_| Start { at: at(0), weight }).unwrap();
    rig.engine.light_succeeded(send(0), || panic!("the clock is read"));
    rig.engine.light_succeeded(send(3), || at(10));
    for (weight, step) in [(0, "400"), (2, "400"), (0, "503"), (5, "503")] {
        let (mut call, permit) = rig.engine.take_up(send(weight), Safety::Idempotent.into());
        call.record(at(20), permit, rig.verdict(step, false));
        if step == "503" {
            let Step::Send(permit) = call.next(at(1000)) else { panic!("it is not retried") };
            call.record(at(1000), permit, Verdict::SUCCESS);
        }
    }
    let counts = rig.engine.status(at(1000)).counts;
    assert_eq!((counts.succeeded, counts.failed), ([2, 2], [2, 0]));
    assert_eq!(counts.durations.map(|buckets| buckets.iter().sum::<u64>()), [5, 2]);
    assert_eq!(counts.duration_nanos.map(Duration::from_nanos), [ms(3 * 10 + 2 * 20), ms(2000)]);
}
