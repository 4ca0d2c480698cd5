//! The engine's rules, on simulated time.

mod adaptive;
mod answers;
mod background;
mod breaker;
mod budget;
mod crowd;
mod cut_short;
mod dedup;
mod endings;
mod failover;
mod health;
mod hedging;
mod histories;
mod holding;
mod in_flight;
mod journal;
mod key_records;
mod keys;
mod later;
mod limiter;
mod lookups;
mod pacing;
mod planned;
mod reports;
mod routes;
mod scripted;
mod settings;
mod waiting;
mod writes;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use http::HeaderMap;
use teimoso_core::{
    Attempt, BreakerState, Engine, EventKind, Fault, Intent, Safety, Step, Stop, Summary, Time,
    Verdict,
    http::{Answer, Prepared, judge},
    policy::{Policy, Settings},
};

use crate::{
    provider::map as headers,
    support::{Begin, Call, wall_clock},
};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Far enough from zero that no window reaches back to it.
fn at(millis: u64) -> Time {
    Time(0) + Duration::from_secs(1_000_000) + ms(millis)
}

fn policy(toml: &str) -> Policy {
    Policy::new(&toml::from_str::<Settings>(toml).unwrap(), None).unwrap()
}

fn answer(policy: &Policy, keyed: bool, status: u16, pairs: &[(&str, &str)]) -> Verdict {
    let request = Prepared { key: keyed.then(|| "k".parse().unwrap()), ..Prepared::default() };
    let (status, headers) = (status.try_into().unwrap(), &headers(pairs));
    judge(Answer { status, headers, body: &[], wall_clock }, &request, policy)
}

/// An engine, and the events that it has made.
struct Rig {
    engine: Engine,
    events: Arc<Mutex<Vec<EventKind>>>,
}

/// A call that has ended.
#[derive(Debug)]
struct Story {
    summary: Summary,
    /// When each attempt went out, from the call's start.
    sent: Vec<Duration>,
    /// The step whose result the caller gets.
    kept: Option<String>,
}

/// An attempt that has gone out.
struct Flight<'a>(&'a Rig, Call<'a>, Attempt);

impl Rig {
    fn new(toml: &str) -> Self {
        Self::seeded(toml, 1)
    }

    fn seeded(toml: &str, seed: u64) -> Self {
        let (engine, events) =
            (Engine::new("api", policy(toml), seed), Arc::<Mutex<Vec<_>>>::default());
        let heard = events.clone();
        engine.listen(move |record| heard.lock().unwrap().push(record.kind));
        Self { engine, events }
    }

    /// A step is a status with perhaps a `Retry-After`, as in `429:5`, or a fault.
    fn verdict(&self, step: &str, keyed: bool) -> Verdict {
        match (step, step.split_once(':')) {
            ("hang", _) => Verdict::fault(Fault::Timeout, true),
            ("reset", _) => Verdict::fault(Fault::Broken, true),
            ("refused", _) => Verdict::fault(Fault::Connect, false),
            ("certificate", _) => Verdict::fault(Fault::Certificate, false),
            (_, Some((status, wait))) => answer(
                &self.engine.policy(),
                keyed,
                status.parse().unwrap(),
                &[("retry-after", wait)],
            ),
            (status, None) => answer(&self.engine.policy(), keyed, status.parse().unwrap(), &[]),
        }
    }

    /// Runs a call alone against a script whose last step repeats. Only `hang` takes any time.
    fn run(&self, start: u64, intent: impl Into<Intent>, script: &str) -> Story {
        let (intent, steps): (Intent, Vec<_>) = (intent.into(), script.split(' ').collect());
        let (mut now, mut sent, mut kept) = (at(start), Vec::new(), None);
        let mut call = self.engine.begin(now, intent.clone());
        loop {
            match call.next(now) {
                Step::Send(permit) => {
                    let step = steps[sent.len().min(steps.len() - 1)];
                    sent.push(now - at(start));
                    assert_eq!(permit.number as usize, sent.len());
                    now = if step == "hang" { permit.deadline } else { now };
                    if call.record(now, permit, self.verdict(step, intent.safety == Safety::Keyed))
                    {
                        kept = Some(step.to_owned());
                    }
                }
                Step::Wait(until) => {
                    assert!(until > now);
                    now = until;
                }
                Step::Finish(summary) => return Story { summary, sent, kept },
                step => panic!("a call alone has no step like {step:?}"),
            }
        }
    }

    fn get(&self, start: u64, script: &str) -> Story {
        self.run(start, Safety::Idempotent, script)
    }

    fn send(&self, now: u64) -> Option<Flight<'_>> {
        let mut call = self.engine.begin(at(now), Safety::Idempotent);
        match call.next(at(now)) {
            Step::Send(permit) => Some(Flight(self, call, permit)),
            _ => None,
        }
    }

    /// A call that is told to wait.
    #[track_caller]
    fn queue(&self, now: u64) -> Call<'_> {
        let mut call = self.engine.begin(at(now), Safety::Idempotent);
        assert!(matches!(call.next(at(now)), Step::Wait(_)));
        call
    }

    fn state(&self, now: u64) -> BreakerState {
        self.engine.breaker_status(at(now)).state
    }

    fn count(&self, event: &str) -> usize {
        self.events.lock().unwrap().iter().filter(|kind| kind.name() == event).count()
    }
}

impl Flight<'_> {
    fn land(mut self, now: u64, step: &str) {
        self.1.record(at(now), self.2, self.0.verdict(step, false));
    }

    /// Lands, and gives the call's next step.
    fn then(mut self, now: u64, step: &str) -> Step {
        self.1.record(at(now), self.2, self.0.verdict(step, false));
        self.1.next(at(now))
    }
}

/// Why a call ends at this step, and when it is told to come back.
#[track_caller]
fn stopped(step: Step) -> (Option<Stop>, Option<Duration>) {
    let Step::Finish(summary) = step else { panic!("it goes on: {step:?}") };
    (summary.stop, summary.retry_after())
}
