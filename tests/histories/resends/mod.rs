//! Histories of one gateway, whose callers resend their keys.
//!
//! The upstream loses answers and commits late. The breaker opens, the policy is reloaded, and keys
//! expire. With a journal, the gateway also crashes, and its commits fail or only seem to.

mod gateway;
mod shop;
mod upstream;

use std::{collections::BTreeMap, fmt, time::Duration};

use fastrand::Rng;
use teimoso::{BreakerMode, Keys, Outcome, Settings};
use teimoso_core::{Time, policy::Policy};
use teimoso_store::simulation::Simulation;

use self::{
    gateway::Gateway,
    shop::Order,
    upstream::{Api, Upstream},
};
use super::{HOUR, LIFETIME, SECOND, database::make_unreliable, only_seed, seeds};

struct History<'a> {
    rng: Rng,
    now: Time,
    upstream: Upstream,
    orders: Vec<Order>,
    dedup: bool,
    /// Whether a reload may still turn deduplication on or off.
    may_switch: bool,
    tally: &'a mut Tally,
}

#[derive(Default)]
struct Tally {
    calls: u64,
    crashes: u64,
    /// How often each answer was heard, by its status and its outcome.
    heard: BTreeMap<(u16, &'static str), u64>,
    /// Whether to print what happens.
    is_shown: bool,
}

impl<'a> History<'a> {
    fn new(seed: u64, has_journal: bool, tally: &'a mut Tally) -> Self {
        let mut rng = Rng::with_seed(seed);
        let api = match rng.u8(..12) {
            0 => Api::ConditionalPut,
            1..4 if has_journal => Api::IgnoresKeys,
            4..7 => Api::Stripe,
            _ => Api::HonoursKeys,
        };
        let orders = (0..rng.usize(1..3)).map(Order::new).collect();
        let dedup = has_journal && rng.u8(..4) == 0;
        // Nothing else makes a resend safe there, so deduplication is never turned off.
        let may_switch = has_journal && !(dedup && api == Api::IgnoresKeys);
        Self { rng, now: Time(0), upstream: Upstream::new(api), orders, dedup, may_switch, tally }
    }

    fn note(&self, what: fmt::Arguments<'_>) {
        if self.tally.is_shown {
            println!("{:?} {what}", self.now - Time(0));
        }
    }

    fn policy(&mut self) -> Policy {
        let api = self.upstream.api;
        let settings = Settings::new()
            .profile(if api == Api::Stripe { "stripe" } else { "none" })
            .keys(if api == Api::IgnoresKeys { Keys::Unsupported } else { Keys::Caller })
            .dedup(self.dedup.then_some(LIFETIME))
            .max_attempts(self.rng.u32(1..4))
            .rate_limit((self.rng.u8(..3) == 0).then_some(0.5))
            .attempt_timeout(2 * SECOND)
            .total_timeout(6 * SECOND);
        self.note(format_args!("the API is {api:?}, and dedup is {}", self.dedup));
        Policy::new(&settings, None).unwrap()
    }

    fn play(&mut self, database: Option<&Simulation>) {
        if let Some(database) = database {
            database.clear().unwrap();
            make_unreliable(database, self.rng.fork(), self.rng.choice([8, 24, 200]).unwrap());
        }
        let mut gateway = Gateway::start(self.policy(), database, self.rng.u64(..));
        for _ in 0..60 {
            match self.rng.u8(..40) {
                0..3 => gateway.engine.set_breaker_mode(self.now, BreakerMode::ForcedOpen),
                3..10 => gateway.engine.set_breaker_mode(self.now, BreakerMode::Auto),
                10..12 => {
                    let is_wanted = self.upstream.api == Api::IgnoresKeys || self.rng.u8(..4) == 0;
                    self.dedup ^= is_wanted && std::mem::take(&mut self.may_switch);
                    gateway.engine.set_policy(self.policy());
                }
                12 if database.is_some() => {
                    self.note(format_args!("crash"));
                    self.tally.crashes += 1;
                    gateway = gateway.crash(self.rng.u64(..));
                    self.orders.iter_mut().for_each(|order| order.call = None);
                }
                13 => self.pause(&mut gateway),
                _ => {}
            }
            (0..self.orders.len()).for_each(|order| self.act(order, &mut gateway));
            self.tick(&mut gateway);
        }
        self.drain(&mut gateway);
    }

    fn act(&mut self, index: usize, gateway: &mut Gateway) {
        let (order, rng, api) = (&mut self.orders[index], &mut self.rng, self.upstream.api);
        let may_resend = match api {
            Api::HonoursKeys | Api::Stripe => true,
            Api::IgnoresKeys => self.dedup,
            Api::ConditionalPut => false,
        };
        let is_done = order.retired || (order.has_sent_key && !may_resend);
        if is_done || rng.u8(..if order.paid { 12 } else { 3 }) > 0 {
            return;
        }
        // Its SDK times out. The gateway does not always see the hang-up.
        if let Some(call) = gateway.calls.iter_mut().find(|it| Some(it.number) == order.call) {
            call.caller_left = rng.bool();
            (order.call, order.on_its_own) = (None, order.on_its_own || !call.caller_left);
            if rng.bool() {
                return;
            }
        }
        order.charge.token += u32::from(rng.u8(..10) == 0);
        order.charge.body += u32::from(rng.u8(..10) == 0);
        let call = gateway.accept(order.charge.clone(), api, self.now);
        (order.call, order.has_sent_key) = (Some(call), true);
        self.tally.calls += 1;
        self.note(format_args!("call {call}: {:?}", self.orders[index].charge));
    }

    fn tick(&mut self, gateway: &mut Gateway) {
        self.upstream.commit_late(self.now, &mut self.rng);
        for (call, heard) in gateway.step(&mut self.upstream, self.now, &mut self.rng) {
            self.note(format_args!("call {call}: {heard:?}"));
            let Some(order) = self.orders.iter_mut().find(|it| it.call == Some(call)) else {
                continue;
            };
            let answer = (heard.status, heard.outcome.map_or("", Outcome::as_str));
            *self.tally.heard.entry(answer).or_default() += 1;
            order.call = None;
            match self.upstream.api {
                Api::ConditionalPut => order.hear_of_put(heard),
                _ => order.hear(heard),
            }
        }
        self.wait(SECOND / 2, gateway);
    }

    fn wait(&mut self, time: Duration, gateway: &Gateway) {
        self.now += time;
        gateway.set_time(self.now);
    }

    fn drain(&mut self, gateway: &mut Gateway) {
        while !gateway.calls.is_empty() || !self.upstream.late.is_empty() {
            self.tick(gateway);
        }
    }

    /// Lets most of a key's lifetime pass, or more than all of it.
    fn pause(&mut self, gateway: &mut Gateway) {
        self.drain(gateway);
        let pause = HOUR * self.rng.choice([15, 30]).unwrap();
        self.note(format_args!("pause of {pause:?}"));
        self.wait(pause, gateway);
        gateway.work_journal(self.rng.bool());
        self.orders.iter_mut().for_each(|order| order.retired |= order.on_its_own);
    }

    fn check(&self) -> Result<(), String> {
        for order in &self.orders {
            let tenant = order.charge.tenant;
            let charges: Vec<_> =
                self.upstream.ledger.iter().filter(|it| it.tenant == tenant).collect();
            let fault = match charges[..] {
                [_, _, ..] => "was charged twice",
                [charge] if order.failed.contains(&charge.key) => "believes that a charge failed",
                [] if order.paid => "believes in a charge that was never made",
                _ => continue,
            };
            return Err(format!("tenant {tenant} {fault}: {charges:?}"));
        }
        Ok(())
    }
}

fn play(batch: u64, database: Option<&Simulation>) {
    let mut tally = Tally { is_shown: only_seed().is_some(), ..Tally::default() };
    let mut faults = Vec::new();
    for seed in seeds(batch) {
        let mut history = History::new(seed, database.is_some(), &mut tally);
        history.play(database);
        faults.extend(history.check().err().map(|fault| format!("seed {seed}: {fault}")));
    }
    println!("{} calls were made, through {} crashes", tally.calls, tally.crashes);
    let first = &faults[..faults.len().min(10)];
    assert!(faults.is_empty(), "{} histories went wrong:\n{}", faults.len(), first.join("\n"));
    // Saying "unknown" to everything would be true, and of no use.
    let expected = [
        (200, ""),
        (402, ""),
        (401, ""),
        (412, ""),
        (412, "unknown"),
        (503, "not-sent"),
        (503, "unknown"),
        (409, "unknown"),
        (409, "applied"),
    ];
    for answer in expected.iter().filter(|_| !tally.is_shown) {
        assert!(tally.heard.contains_key(answer), "no shop heard {answer:?}: {:?}", tally.heard);
    }
}

#[test]
fn outcomes_are_true_within_one_process_without_a_journal() {
    play(5_000, None);
}

#[test]
fn outcomes_are_true_through_crashes_with_a_journal() {
    play(2_000, Some(&Simulation::new().unwrap()));
}
