//! A driver on simulated time. The rules and the SQLite journal are the real ones.

use std::{
    task::{self, Poll, Waker},
    time::SystemTime,
};

use fastrand::Rng;
use http::{HeaderMap, Method};
use teimoso::Outcome;
use teimoso_core::{
    AttemptId, Call, Conditions, Context, Draft, Engine, Intent, Labels, Step, Summary, Time,
    Verdict,
    http::{Answer, Prepared, judge, prepare},
    journal::{StoreReply, StoreRequest},
    policy::Policy,
};
use teimoso_store::{
    Secrets, Write,
    simulation::{Process, Simulation},
};

use super::upstream::{Api, Charge, Fate, Upstream};
use crate::database::start_process;

/// What a caller is told.
#[derive(Clone, Copy, Debug)]
pub struct Heard {
    pub status: u16,
    pub outcome: Option<Outcome>,
}

pub struct Gateway {
    pub engine: Engine,
    database: Option<Simulation>,
    process: Option<Process>,
    /// The calls in flight. Each has a number by which its caller knows it.
    pub calls: Vec<Running>,
    last_number: u32,
}

pub struct Running {
    pub number: u32,
    pub caller_left: bool,
    call: Call,
    charge: Charge,
    request: Prepared,
    write: Option<Box<Write>>,
    /// Whether it has given up on its last request to the journal, and so takes no reply to it.
    gave_up: bool,
    /// An attempt's result and its status, which the call gets at its next step.
    on_its_way: Option<(AttemptId, Verdict, u16)>,
    /// The status of the result that it keeps, or the stored answer that it was given.
    status: u16,
    replayed: Option<Heard>,
}

impl Gateway {
    pub fn start(policy: Policy, database: Option<&Simulation>, seed: u64) -> Self {
        Self {
            engine: Engine::new("bank", policy, seed),
            database: database.cloned(),
            process: database.map(|database| start_process(database, &Secrets::default())),
            calls: Vec::new(),
            last_number: 0,
        }
    }

    /// Loses all that is not committed to the journal. No call gets to record its end.
    pub fn crash(self, seed: u64) -> Self {
        let Self { engine, database, process, last_number, .. } = self;
        process.inspect(|process| process.take_for_dead(true).unwrap());
        Self { last_number, ..Self::start((**engine.policy()).clone(), database.as_ref(), seed) }
    }

    pub fn set_time(&self, now: Time) {
        self.database.iter().for_each(|it| it.set_time((now - Time(0)).as_millis() as i64));
    }

    pub fn work_journal(&mut self, with_upkeep: bool) {
        self.process.iter_mut().for_each(|process| process.step(with_upkeep));
    }

    pub fn accept(&mut self, charge: Charge, api: Api, now: Time) -> u32 {
        let (policy, mut headers) = (self.engine.policy().clone(), HeaderMap::new());
        let method = if api == Api::ConditionalPut { Method::PUT } else { Method::POST };
        let key = if method == Method::POST { &*charge.key } else { "" };
        headers.insert("idempotency-key", key.parse().unwrap());
        let request = prepare(&method, &mut headers, None, &policy).unwrap();
        let token = format!("{} {}", charge.tenant, charge.token);
        let draft = Draft {
            upstream: "bank",
            policy: &policy,
            safety: request.safety,
            labels: &Labels::NONE,
            key: key.as_bytes(),
            generated: false,
            host: None,
            query: "",
            credentials: &[("authorization", token.as_bytes())],
            body: Some(&[&charge.body.to_be_bytes()]),
            meaning: None,
            plan: None,
            account: &[],
        };
        let write = self.process.as_ref().and_then(|process| process.journal.write(&draft));
        let (key, journal) =
            (self.engine.key_use(&draft), write.as_ref().map(|it| it.journalled()));
        let call = Call::new(
            &self.engine,
            now,
            Intent { key, journal, ..request.intent(policy.clone(), 0) },
        );
        self.last_number += 1;
        let number = self.last_number;
        self.calls.push(Running {
            number,
            caller_left: false,
            call,
            charge,
            request,
            write,
            gave_up: false,
            on_its_way: None,
            status: 503,
            replayed: None,
        });
        number
    }

    /// Takes each call as far as it can go now, and gives the answers of those that end.
    pub fn step(&mut self, upstream: &mut Upstream, now: Time, rng: &mut Rng) -> Vec<(u32, Heard)> {
        self.work_journal(rng.u8(..60) == 0);
        let (mut answers, process) = (Vec::new(), &mut self.process);
        self.calls.retain_mut(|running| {
            let Some(summary) = running.step(&self.engine, process, upstream, now, rng) else {
                return true;
            };
            if let Some(write) = running.write.take().filter(|_| !running.caller_left) {
                write.acknowledge();
            }
            answers.push((running.number, running.heard(&summary)));
            false
        });
        answers
    }
}

impl Running {
    fn step(
        &mut self,
        engine: &Engine,
        process: &mut Option<Process>,
        upstream: &mut Upstream,
        now: Time,
        rng: &mut Rng,
    ) -> Option<Summary> {
        let context = Context { engine, labels: &Labels::NONE };
        self.call.set_conditions(Conditions { caller_left: self.caller_left, ..Conditions::USUAL });
        loop {
            if let Some((id, verdict, status)) = self.on_its_way.take()
                && self.call.record(context, now, id, verdict)
            {
                self.status = status;
            }
            self.take_reply(engine, now);
            match self.call.next(context, now) {
                Step::Wait(_) => return None,
                Step::Finish(summary) => return Some(summary),
                Step::Cancel(id, fault) => {
                    self.on_its_way = Some((id, Verdict::fault(fault, true), 504));
                }
                Step::Send(attempt) => {
                    let result = self.judge(upstream.receive(&self.charge, now, rng));
                    self.on_its_way = result.map(|(verdict, status)| (attempt.id, verdict, status));
                    if rng.u8(..3) == 0 {
                        return None;
                    }
                }
                Step::Store(request) => {
                    self.store(request, engine, now, rng);
                    if rng.u8(..8) > 0 {
                        process.as_mut().unwrap().step(false);
                    }
                }
            }
        }
    }

    fn judge(&self, fate: Fate) -> Option<(Verdict, u16)> {
        match fate {
            Fate::Silence => None,
            Fate::Lost { fault, may_have_arrived } => {
                Some((Verdict::fault(fault, may_have_arrived), 502))
            }
            Fate::Answer(answer) => {
                let seen = Answer::of(&answer, answer.body(), || SystemTime::UNIX_EPOCH);
                Some((judge(seen, &self.request, self.call.policy()), seen.status.as_u16()))
            }
        }
    }

    /// A request that times out may or may not be carried out later.
    fn store(&mut self, request: StoreRequest, engine: &Engine, now: Time, rng: &mut Rng) {
        let fails = request.has_reply() && rng.u8(..24) == 0;
        let keeps_answer = matches!(request, StoreRequest::End { answer_by: Some(_), .. });
        let answer = self.call.summary().filter(|_| keeps_answer).map(|summary| {
            let Heard { status, outcome } = self.heard(summary);
            format!("{status} {}", outcome.map_or("", Outcome::as_str)).into_bytes()
        });
        if !fails || rng.bool() {
            self.write.as_mut().unwrap().submit(request, answer);
        }
        self.gave_up = fails;
        if fails {
            self.call.stored(engine, now, StoreReply::Failed);
        }
    }

    fn take_reply(&mut self, engine: &Engine, now: Time) {
        let mut replayed = None;
        let read = |stored: &[u8]| {
            let (status, outcome) = str::from_utf8(stored).unwrap().split_once(' ').unwrap();
            let outcome = Outcome::ALL.iter().copied().find(|it| it.as_str() == outcome);
            replayed = Some(Heard { status: status.parse().unwrap(), outcome });
            true
        };
        let cx = &mut task::Context::from_waker(Waker::noop());
        let write = self.write.as_mut().filter(|_| !self.gave_up);
        if let Some(Poll::Ready(reply)) = write.map(|it| it.poll_reply(cx, read)) {
            self.call.stored(engine, now, reply.unwrap_or(StoreReply::Failed));
            self.replayed = replayed;
        }
    }

    fn heard(&self, summary: &Summary) -> Heard {
        let status = summary.replaces(self.status).map_or(self.status, |_| 409);
        self.replayed
            .filter(|_| summary.is_replay())
            .unwrap_or(Heard { status, outcome: summary.outcome })
    }
}
