//! The engine's driver for simulated time: it keeps the calls, and turns whichever is due next.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    sync::{Arc, mpsc},
    task::{Wake, Waker},
};

use slab::Slab;
use teimoso::internal::engine::{Call, Fault, Permit, Step, Summary, Time, Verdict};

/// What a call did. `T` is whatever the scene keeps with each call.
#[derive(Debug)]
pub enum Event<T> {
    /// The scene owes this attempt a [`reply`](Driver::reply), or a [`hang`](Driver::hang).
    Sent(Attempt, T),
    Finished(Summary, T),
}

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    slot: usize,
    /// Unique in the run, since slots are reused and a reply may come too late.
    id: u64,
    /// Counted from 1 within its call.
    pub number: u32,
}

#[derive(Debug)]
struct Slot<'e, T> {
    call: Call<'e>,
    tag: T,
    /// The one timer that still counts for this call.
    timer: u64,
    /// The attempt in flight, with the result that it has when the timer fires.
    out: Option<(u64, Permit, Verdict)>,
}

/// Ordered by time, then by when it was set.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    at: Time,
    id: u64,
    slot: usize,
}

/// Wakes the call in a slot, if the slot's timer is still the one named.
struct Alarm(mpsc::Sender<(usize, u64)>, usize, u64);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        // With the driver gone, there is nobody to wake.
        let _ = self.0.send((self.1, self.2));
    }
}

const TIMEOUT: Verdict = Verdict::fault(Fault::Timeout, true);

#[derive(Debug)]
pub struct Driver<'e, T> {
    now: Time,
    slots: Slab<Slot<'e, T>>,
    timers: BinaryHeap<Reverse<Timer>>,
    last_id: u64,
    alarms: mpsc::Sender<(usize, u64)>,
    woken: mpsc::Receiver<(usize, u64)>,
}

impl<'e, T: Copy> Driver<'e, T> {
    pub fn new() -> Self {
        let (alarms, woken) = mpsc::channel();
        let (slots, timers) = (Slab::new(), BinaryHeap::new());
        Self { now: Time(0), slots, timers, last_id: 0, alarms, woken }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn in_flight(&self) -> usize {
        self.slots.len()
    }

    /// Takes a call that began at `at`, which is no earlier than any event so far.
    pub fn add(&mut self, at: Time, call: Call<'e>, tag: T) {
        let slot = self.slots.insert(Slot { call, tag, timer: 0, out: None });
        self.set_timer(slot, at);
    }

    /// Gives an attempt its result at `at`, unless it times out first. If the attempt is still in
    /// flight, it returns its call's tag, and whether the result is in time.
    pub fn reply(
        &mut self,
        attempt: Attempt,
        at: Time,
        verdict: Verdict,
    ) -> Option<(&mut T, bool)> {
        let out = self.slots.get_mut(attempt.slot)?.out.as_mut();
        let (_, permit, result) = out.filter(|out| out.0 == attempt.id)?;
        let end = at.min(permit.deadline);
        *result = if at == end { verdict } else { TIMEOUT };
        self.set_timer(attempt.slot, end);
        Some((&mut self.slots.get_mut(attempt.slot)?.tag, at == end))
    }

    /// Lets an attempt time out, unless a reply comes first.
    pub fn hang(&mut self, attempt: Attempt) {
        self.reply(attempt, Time(u64::MAX), TIMEOUT);
    }

    /// Moves time on to the next event, if there is one up to `until`.
    pub fn next(&mut self, until: Time) -> Option<Event<T>> {
        loop {
            let (slot, timer) = match self.woken.try_recv() {
                Ok(woken) => woken,
                Err(_) => {
                    self.timers.peek().filter(|timer| timer.0.at <= until)?;
                    let Timer { at, id, slot } = self.timers.pop()?.0;
                    if is_set(&self.slots, slot, id) {
                        self.now = at;
                    }
                    (slot, id)
                }
            };
            if is_set(&self.slots, slot, timer)
                && let Some(event) = self.turn(slot)
            {
                return Some(event);
            }
        }
    }

    fn turn(&mut self, index: usize) -> Option<Event<T>> {
        let slot = self.slots.get_mut(index)?;
        if let Some((_, permit, verdict)) = slot.out.take() {
            slot.call.record(self.now, permit, verdict);
        }
        match slot.call.next(self.now) {
            Step::Send(permit) => {
                self.last_id += 1;
                let attempt = Attempt { slot: index, id: self.last_id, number: permit.attempt };
                (slot.timer, slot.out) = (0, Some((attempt.id, permit, TIMEOUT)));
                Some(Event::Sent(attempt, slot.tag))
            }
            Step::Wait(until) => {
                let timer = self.set_timer(index, until);
                let call = &self.slots.get(index).filter(|slot| slot.call.is_held())?.call;
                let waker = Waker::from(Arc::new(Alarm(self.alarms.clone(), index, timer)));
                if call.poll_woken(&waker).is_ready() {
                    waker.wake();
                }
                None
            }
            Step::Finish(summary) => {
                Some(Event::Finished(summary, self.slots.try_remove(index)?.tag))
            }
        }
    }

    fn set_timer(&mut self, slot: usize, at: Time) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        if let Some(slot) = self.slots.get_mut(slot) {
            slot.timer = id;
        }
        // A call that is woken early leaves its timer behind, perhaps days ahead.
        if self.timers.len() > 2 * self.slots.len() + 64 {
            self.timers.retain(|timer| is_set(&self.slots, timer.0.slot, timer.0.id));
        }
        self.timers.push(Reverse(Timer { at: at.max(self.now), id, slot }));
        id
    }
}

fn is_set<T>(slots: &Slab<Slot<'_, T>>, slot: usize, timer: u64) -> bool {
    slots.get(slot).is_some_and(|slot| slot.timer == timer)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use teimoso::{
        Settings,
        internal::{
            engine::{Engine, Safety},
            policy::Policy,
        },
    };

    use super::*;

    const END: Time = Time(u64::MAX);

    fn engine(settings: Settings) -> Engine {
        Engine::new("test", Policy::new(&settings, None).unwrap(), 1)
    }

    fn send<'e>(driver: &mut Driver<'e, ()>, engine: &'e Engine) -> Attempt {
        driver.add(driver.now(), engine.begin(driver.now(), Safety::Idempotent), ());
        let Some(Event::Sent(attempt, ())) = driver.next(END) else { panic!("nothing was sent") };
        attempt
    }

    fn succeeds(driver: &mut Driver<'_, ()>) -> bool {
        let Some(Event::Finished(summary, ())) = driver.next(END) else { panic!("no end") };
        summary.succeeded
    }

    #[test]
    fn memory_follows_the_calls_in_flight_however_far_off_their_old_timers_are() {
        let year = Duration::from_secs(365 * 86_400);
        let engine = engine(Settings::new().attempt_timeout(year).total_timeout(year));
        let mut driver = Driver::new();
        for _ in 0..10_000 {
            let attempt = send(&mut driver, &engine);
            driver.hang(attempt);
            driver.reply(attempt, driver.now() + Duration::from_secs(1), Verdict::SUCCESS);
            assert!(succeeds(&mut driver));
        }
        assert!(driver.timers.capacity() <= 128 && driver.slots.capacity() <= 4);
    }

    #[test]
    fn a_late_reply_does_not_reach_the_next_call_in_its_slot() {
        let engine = engine(Settings::new().max_attempts(1));
        let mut driver = Driver::new();
        let abandoned = send(&mut driver, &engine);
        driver.hang(abandoned);
        assert!(!succeeds(&mut driver));

        let next = send(&mut driver, &engine);
        driver.hang(next);
        driver.reply(abandoned, driver.now(), Verdict::SUCCESS);
        assert!(!succeeds(&mut driver));
        assert_eq!(driver.now(), Time(0) + Duration::from_secs(20));
    }
}
