//! Histories with lookups, later delivery and failover, on replicas that share a journal.
//!
//! Banks go down, lose answers and commit late. Replicas crash, are paused and are taken for dead, and
//! their commits fail or only seem to. Shops resend and cancel, and a person resolves entries. Then all
//! of that stops, and the work in the background must finish.

mod bank;
mod call;
mod check;
mod replica;
mod shop;

use std::{collections::BTreeMap, fmt, time::Duration};

use fastrand::Rng;
use teimoso::{BreakerMode, Keys, Resolution, Search, Settings};
use teimoso_core::{Deferral, LookupTiming, Time, policy::Policy};
use teimoso_store::{
    Finding,
    simulation::{Luck, Simulation},
};

use self::{bank::Bank, replica::Replica, shop::Order};
use super::{LIFETIME, SECOND, database::make_unreliable, only_seed, seeds};

const TICK: Duration = Duration::from_millis(250);
const ABSENT_AFTER: Duration = Duration::from_secs(4);

/// What a history's replicas have in common.
#[derive(Clone, Copy, Debug)]
struct Setup {
    dedup: bool,
    fails_over: bool,
    deferral: Deferral,
    key_lifetime: Duration,
    /// Whether a dead process is known by its lease, as in PostgreSQL. One that is alive may then be
    /// taken for dead too.
    has_leases: bool,
}

struct World {
    rng: Rng,
    now: Time,
    setup: Setup,
    banks: [Bank; 2],
    database: Simulation,
    /// Set once nothing fails any more.
    is_calm: bool,
    calls: u32,
    processes: u32,
    log: Vec<String>,
    /// How often each thing happened.
    tally: BTreeMap<String, u32>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let within = SECOND * rng.choice([8, 20, 60]).unwrap();
        let setup = Setup {
            dedup: rng.bool(),
            fails_over: rng.bool(),
            deferral: Deferral { within, max_queued: rng.u64(2..12), notifies: true },
            key_lifetime: if rng.u8(..4) == 0 { 20 * SECOND } else { LIFETIME },
            has_leases: rng.u8(..3) > 0,
        };
        let banks = [(); 2].map(|()| {
            let mut bank = Bank::default();
            let absent_after = (rng.u8(..8) > 0).then_some(ABSENT_AFTER);
            bank.key_lifetime = rng.bool().then_some(setup.key_lifetime);
            bank.lookup = (rng.u8(..4) > 0).then_some(LookupTiming { absent_after });
            bank
        });
        let (database, luck) = (Simulation::new().unwrap(), rng.fork());
        make_unreliable(&database, luck, rng.choice([10, 30, 200]).unwrap());
        let (now, log) = (Time(0), vec![format!("{setup:?}\n{banks:?}")]);
        let tally = BTreeMap::new();
        Self {
            rng,
            now,
            setup,
            banks,
            database,
            is_calm: false,
            calls: 0,
            processes: 0,
            log,
            tally,
        }
    }

    fn policy(&mut self, bank: usize) -> Policy {
        let honours_keys = self.banks[bank].key_lifetime.is_some();
        let settings = Settings::new()
            .keys(if honours_keys { Keys::Caller } else { Keys::Unsupported })
            .key_lifetime(self.setup.key_lifetime)
            .dedup(self.setup.dedup.then_some(self.setup.key_lifetime))
            .max_attempts(self.rng.u32(1..5))
            .attempt_timeout(2 * SECOND)
            .total_timeout(SECOND * self.rng.choice([3, 6, 10]).unwrap());
        Policy::new(&settings, None).unwrap()
    }

    /// Whether a resend is safe only with `Prefer: respond-async`, which turns deduplication on.
    fn must_wait(&self) -> bool {
        !self.setup.dedup && self.banks[0].key_lifetime.is_none()
    }

    fn note(&mut self, what: fmt::Arguments<'_>) {
        self.log.push(format!("{:?} {what}", self.now - Time(0)));
    }

    fn count(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }
}

struct History {
    world: World,
    replicas: Vec<Replica>,
    /// Processes that have crashed, and whose leases have yet to lapse.
    dead: Vec<Replica>,
    orders: Vec<Order>,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        let replicas = (0..world.rng.usize(1..4)).map(|_| Replica::start(&mut world)).collect();
        Self { world, replicas, dead: Vec::new(), orders: Vec::new() }
    }

    fn play(&mut self) {
        for tick in 0..240 {
            if tick % 10 == 0 {
                self.orders.push(Order::new(self.orders.len(), &mut self.world));
            }
            self.make_trouble();
            self.tick(TICK);
        }
        let world = &mut self.world;
        world.note(format_args!("all is calm"));
        world.is_calm = true;
        world.database.set_luck(|| Luck::Works);
        world.banks.iter_mut().for_each(|bank| bank.is_reliable = true);
        self.dead.drain(..).for_each(|it| it.process.take_for_dead(false).unwrap());
        for engine in self.replicas.iter().flat_map(|replica| &replica.engines) {
            engine.set_breaker_mode(world.now, BreakerMode::Auto);
        }
        while self.world.now < Time(0) + 220 * SECOND {
            let is_idle = self.replicas.iter().all(|replica| replica.is_idle());
            self.tick(if is_idle { 5 * SECOND } else { TICK });
        }
    }

    fn make_trouble(&mut self) {
        let world = &mut self.world;
        let (now, index) = (world.now, world.rng.usize(..self.replicas.len()));
        let (replica, side) = (&mut self.replicas[index], world.rng.usize(..3) / 2);
        let (number, time) = (replica.number, SECOND * world.rng.choice([1, 3, 8, 30]).unwrap());
        match world.rng.u8(..200) {
            0..4 => world.banks[side].down_until = now + time,
            4..7 => replica.engines[side].set_breaker_mode(now, BreakerMode::ForcedOpen),
            7..30 => replica.engines[side].set_breaker_mode(now, BreakerMode::Auto),
            30..35 => {
                world.note(format_args!("process {number} is paused for {time:?}"));
                replica.paused_until = now + time;
                if world.setup.has_leases {
                    replica.process.take_for_dead(false).unwrap();
                }
            }
            35..38 if world.setup.has_leases => {
                world.note(format_args!("process {number} is taken for dead"));
                replica.process.take_for_dead(false).unwrap();
            }
            38..41 => self.crash(index),
            41..80 if !self.dead.is_empty() => {
                self.dead.remove(0).process.take_for_dead(false).unwrap()
            }
            80..88 => self.resolve_an_entry(),
            _ => {}
        }
    }

    fn crash(&mut self, index: usize) {
        let world = &mut self.world;
        let dead = std::mem::replace(&mut self.replicas[index], Replica::start(world));
        world.note(format_args!("process {} crashes", dead.number));
        world.banks.iter_mut().for_each(|bank| bank.hang_up(dead.number, world.now));
        for order in &mut self.orders {
            order.call.take_if(|number| dead.calls.iter().any(|call| call.number == *number));
        }
        match world.setup.has_leases {
            true => self.dead.push(dead),
            false => dead.process.take_for_dead(true).unwrap(),
        }
    }

    /// A person looks into the ledgers, and waits until the write can no longer be sent or applied.
    fn resolve_an_entry(&mut self) {
        let world = &mut self.world;
        let inspector = || world.database.inspector().unwrap();
        let entries: Vec<_> = inspector().search(Search::new()).flatten().collect();
        let Some(entry) = world.rng.choice(&entries) else { return };
        let key = entry.key().unwrap();
        let mut calls = self.replicas.iter().flat_map(|replica| &replica.calls);
        let may_be_sent =
            calls.any(|it| it.key == key && it.has_intent && it.call.deadline() > world.now);
        let resolution = match &world.banks {
            banks if banks.iter().flat_map(|it| &it.ledger).any(|it| it.0.key == key) => {
                Resolution::Applied
            }
            banks if may_be_sent || banks.iter().any(|bank| bank.is_on_its_way(key)) => return,
            _ => Resolution::NotApplied,
        };
        let finding = Finding { resolution, note: "", corrects: false };
        let done = inspector().resolve(entry.id(), finding).map(drop);
        world.note(format_args!("{} of {key} is resolved as {resolution}: {done:?}", entry.id()));
    }

    fn tick(&mut self, by: Duration) {
        let Self { world, replicas, orders, .. } = self;
        world.now += by;
        world.database.set_time((world.now - Time(0)).as_millis() as i64);
        world.banks.iter_mut().for_each(|bank| bank.commit_late(world.now, &mut world.rng));
        orders.iter_mut().for_each(|order| order.act(world, replicas));
        let now = world.now;
        for replica in replicas.iter_mut().filter(|replica| replica.paused_until <= now) {
            for (call, heard) in replica.work(world) {
                let caller = orders.iter_mut().find(|order| order.call == Some(call));
                caller.into_iter().for_each(|order| order.hear(world, heard));
            }
            if by > TICK {
                replica.process.step(true);
                replica.take_tasks(8);
            } else if world.rng.u8(..8) > 0 {
                continue;
            }
            for ticket in replica.notify(world) {
                let key = ticket.key.as_ref().unwrap();
                let order = orders.iter_mut().find(|order| key.starts_with(&order.name)).unwrap();
                order.notified.insert(ticket.id.to_string(), ticket.state);
                order.read(world, &ticket);
            }
        }
    }
}

#[test]
fn outcomes_are_true_through_lookups_later_delivery_and_failover() {
    let only = only_seed();
    let (mut tally, mut faults, mut calls) = (BTreeMap::<String, u32>::new(), Vec::new(), 0);
    for seed in seeds(80) {
        let mut history = History::new(seed);
        history.play();
        if let Err(fault) = history.check() {
            only.inspect(|_| println!("{}", history.world.log.join("\n")));
            faults.push(format!("seed {seed}: {fault}"));
        }
        calls += history.world.calls;
        for (what, count) in history.world.tally {
            *tally.entry(what).or_default() += count;
        }
    }
    println!("{calls} calls were made, deliveries and background lookups among them");
    assert!(faults.is_empty(), "{} histories went wrong:\n{}", faults.len(), faults.join("\n"));
    // Saying "unknown" to everything would be true, and of no use.
    let expected = "200, 200 applied, 202 queued, 402, 409 unknown, 503 not-sent, lookup absent, \
        lookup applied, lookup unclear, ticket succeeded, ticket rejected, ticket cancelled, \
        ticket undelivered, ticket unknown, a resend took up an entry, a charge at the second bank";
    for what in expected.split(", ").filter(|_| only.is_none()) {
        assert!(tally.contains_key(what), "no history has {what:?}: {tally:?}");
    }
}
