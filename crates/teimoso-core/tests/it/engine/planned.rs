//! Plans, and one call with a plan, alone, against upstreams that a closure plays.

use teimoso_core::{
    Deferral, Doubt, Effect, Hedging, LookupTiming, Plan, Resumed, Role, Standby, Target,
    journal::EntryId, policy::HedgeAfter,
};

use super::{scripted::DAY, *};

pub const DELIVERY: Role = Role::Delivery(Duration::from_secs(3600));
pub const FIXED: HedgeAfter = HedgeAfter::Fixed(Duration::from_millis(100));

#[derive(Debug)]
pub struct Planned {
    pub summary: Summary,
    /// Each attempt and lookup, with its time in milliseconds from the call's start.
    pub sent: Vec<(u64, Attempt)>,
}

impl Planned {
    pub fn targets(&self) -> Vec<(u64, Target)> {
        self.sent.iter().map(|(at, attempt)| (*at, attempt.target)).collect()
    }
}

pub fn standby(name: &str, toml: &str, safety: Safety) -> Standby {
    let engine = Arc::new(Engine::new(name, policy(toml), 2));
    let policy = engine.policy().clone();
    Standby { engine, policy, identity: 0, safety, lookup: None }
}

pub fn moving(standbys: &[&Standby]) -> Plan {
    Plan { standbys: standbys.iter().copied().cloned().collect(), moves: true, ..Plan::default() }
}

pub fn deferred() -> Plan {
    let deferral = Deferral { within: ms(DAY), max_queued: 10, notifies: false };
    Plan { deferral: Some(deferral), ..Plan::default() }
}

pub fn with_lookup(plan: Plan) -> Plan {
    Plan { lookup: Some(LookupTiming { absent_after: Some(ms(0)) }), ..plan }
}

pub fn entry(role: Role, in_doubt: bool) -> Resumed {
    let doubt = in_doubt.then_some(Doubt { ended_ago: ms(1000), ends_in: ms(0) });
    let target = Some(Target::Primary);
    Resumed { entry: EntryId(9), role, target, doubt, age: ms(1000), attempts: 3, lookups: 2 }
}

pub fn task(entry: Resumed) -> Plan {
    Plan { task: Some(entry), ..deferred() }
}

pub fn hedged(after: HedgeAfter) -> Plan {
    Plan { hedging: Some(Arc::new(Hedging::new(after))), ..Plan::default() }
}

impl Rig {
    /// As for `verdict`, but a lookup may also get `found` or `absent`, and `reported` is another
    /// gateway's word that a write is in doubt.
    pub fn planned_verdict(&self, step: &str, keyed: bool) -> Verdict {
        let shown = |effect| Verdict { effect, ..self.verdict("200", false) };
        match step {
            "found" => shown(Effect::FoundApplied),
            "absent" => shown(Effect::FoundAbsent),
            "fallback" => shown(Effect::MaybeApplied),
            "reported" => Verdict { effect: Effect::ReportedUnknown, ..self.verdict("502", false) },
            step => self.verdict(step, keyed),
        }
    }

    /// `upstream` gives each attempt's step, and the milliseconds that it takes.
    pub fn follow(
        &self,
        start: u64,
        (safety, plan): (Safety, &Plan),
        mut upstream: impl FnMut(u64, &Attempt) -> (&'static str, u64),
    ) -> Planned {
        let intent = Intent { plan: Some(Box::new(plan.clone())), ..safety.into() };
        let (mut now, mut sent) = (at(start), Vec::new());
        let (mut call, mut flights) = (self.engine.begin(now, intent), Vec::new());
        loop {
            match call.next(now) {
                Step::Send(attempt) => {
                    let millis = (now - at(start)).as_millis() as u64;
                    let (step, took) = upstream(millis, &attempt);
                    sent.push((millis, attempt));
                    flights.push((now + ms(took), attempt, step));
                    flights.sort_by_key(|flight| flight.0);
                }
                Step::Wait(until) if flights.first().is_none_or(|flight| flight.0 > until) => {
                    now = until
                }
                Step::Wait(_) => {
                    let (landed, attempt, step) = flights.remove(0);
                    let verdict = self.planned_verdict(step, safety == Safety::Keyed);
                    now = landed;
                    call.record(now, attempt, verdict);
                }
                Step::Cancel(id, fault) => {
                    let cancelled = flights.extract_if(.., |flight| flight.1.id == id).next();
                    call.record(now, cancelled.unwrap().1, Verdict::fault(fault, true));
                }
                Step::Finish(summary) => return Planned { summary, sent },
                Step::Store(_) => panic!("it has no journal"),
            }
        }
    }
}
