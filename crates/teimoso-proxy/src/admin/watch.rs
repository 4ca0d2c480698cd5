//! All that is kept about an upstream for people to look at. It outlives reloads.

use std::sync::{Arc, Mutex};

use teimoso::{
    Snapshot,
    internal::{
        clock,
        observe::{
            Monitor, lock,
            ticker::{self, Tick},
        },
    },
};

use super::{history::History, trail::Trail};
use crate::state::Live;

#[derive(Debug)]
pub(crate) struct Watch {
    pub monitor: Arc<Monitor>,
    pub(super) history: Mutex<History>,
    pub(super) trail: Arc<Trail>,
}

impl Watch {
    pub fn start(live: &Arc<Live>) -> Arc<Self> {
        let (source, trail) = (live.clone(), Arc::new(Trail::new(clock::now())));
        let read = move || Snapshot::of(&source.engine, clock::now(), source.extras());
        let history = Mutex::new(History::new(&read()));
        let monitor = Monitor::start(live.engine.name(), None, read);
        let watch = Arc::new(Self { monitor, history, trail: trail.clone() });
        live.engine.listen(move |record| trail.hear(record));
        ticker::every_second(&watch);
        watch
    }

    pub fn snapshot(&self) -> Snapshot {
        self.monitor.snapshot()
    }
}

impl Tick for Watch {
    fn tick(&self) {
        let now = self.snapshot();
        lock(&self.history).add(&now);
        // Two threads' events can be heard out of order.
        self.trail.enter(now.at, now.breaker());
    }
}
