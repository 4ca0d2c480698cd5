//! A gateway's process: its calls, its work in the background, and the thread that writes its journal.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use teimoso::Journal;
use teimoso_core::{Engine, Time};
use teimoso_store::{Secrets, Task, Ticket, simulation::Process};

use super::{
    SECOND, World,
    call::{Heard, Request, Running},
};
use crate::database::start_process;

pub struct Replica {
    pub number: u32,
    pub process: Process,
    pub calls: Vec<Running>,
    pub engines: [Arc<Engine>; 2],
    pub paused_until: Time,
    /// Entries that it has taken, and whose calls have yet to begin.
    tasks: Vec<Task>,
}

impl Replica {
    pub fn start(world: &mut World) -> Self {
        let secrets = Secrets::new(["a secret that every replica has"]).unwrap();
        let process = start_process(&world.database, &secrets);
        let engine = |(name, index)| {
            let policy = world.policy(index);
            Arc::new(Engine::new(name, policy, world.rng.u64(..)))
        };
        let engines = [("bank", 0), ("second", 1)].map(engine);
        world.processes += 1;
        let (number, calls, tasks) = (world.processes, Vec::new(), Vec::new());
        Self { number, process, calls, engines, paused_until: Time(0), tasks }
    }

    pub fn accept(&mut self, world: &mut World, request: Request, task: Option<Task>) -> u32 {
        let call = Running::new(world, (&self.engines, &self.process.journal), request, task);
        world.note(format_args!("call {} is in process {}", call.number, self.number));
        self.calls.push(call);
        world.calls
    }

    /// Lets the calls and the writer take turns, and stop anywhere. It gives the answers of calls that end.
    pub fn work(&mut self, world: &mut World) -> Vec<(u32, Heard)> {
        let mut answers = Vec::new();
        for task in std::mem::take(&mut self.tasks) {
            self.accept(world, Request::of(&task), Some(task));
        }
        for turn in 0..world.rng.choice([0, 1, 2, 3, 4, 6, 8, 8]).unwrap() {
            if turn % 2 == 1 {
                self.process.step(false);
                continue;
            }
            self.calls.retain_mut(|call| {
                let heard = call.step(world, self.number);
                answers.extend(heard.map(|heard| (call.number, heard)));
                heard.is_none()
            });
        }
        match world.rng.u8(..12) {
            0 => self.process.step(true),
            1..4 => self.take_tasks(3),
            _ => {}
        }
        answers
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.tasks.is_empty()
    }

    pub fn take_tasks(&mut self, most: usize) {
        let take = async |journal: Journal| journal.take_tasks("bank", most, 1 << 20).await;
        let taken = self.ask(take).unwrap_or_default();
        self.tasks.extend(taken);
    }

    /// The tickets whose notifications get through.
    pub fn notify(&mut self, world: &mut World) -> Vec<Ticket> {
        let take = async |journal: Journal| journal.take_notifications("bank", 8).await;
        let mut tickets = Vec::new();
        for notification in self.ask(take).unwrap_or_default() {
            let fails = !world.is_calm && world.rng.u8(..4) == 0;
            tickets.extend((!fails).then(|| notification.ticket.clone()));
            notification.end(fails.then_some(SECOND));
        }
        tickets
    }

    /// Asks the journal something, and has the writer answer at once.
    pub fn ask<T>(&mut self, question: impl AsyncFnOnce(Journal) -> T) -> T {
        let mut answer = pin!(question(self.process.journal.clone()));
        loop {
            match answer.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(answer) => return answer,
                Poll::Pending => self.process.step(false),
            }
        }
    }
}
