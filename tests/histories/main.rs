//! Random histories of shops that charge cards through teimoso. A shop takes a new key after every
//! `not-sent` or rejection, and never after `unknown`. No order may be charged twice, and no shop may
//! be told something false.
//!
//! Each test plays one batch of seeds. `TEIMOSO_HISTORIES=10..20` plays those batches instead, as
//! `benches/histories` does, and `TEIMOSO_SEED=N` shows one history.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod database;
mod replicas;
mod resends;

use std::{env, ops::Range, time::Duration};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const LIFETIME: Duration = Duration::from_secs(86_400);

fn only_seed() -> Option<u64> {
    env::var("TEIMOSO_SEED").ok().map(|seed| seed.parse().unwrap())
}

/// The seeds to play, for a test whose batches have this many.
fn seeds(batch: u64) -> Range<u64> {
    let batches = env::var("TEIMOSO_HISTORIES").unwrap_or_else(|_| "1".to_owned());
    let (first, end) = batches.split_once("..").unwrap_or(("0", &batches));
    let [first, end] = [first, end].map(|number| number.parse::<u64>().unwrap() * batch);
    only_seed().map_or(first..end, |seed| seed..seed + 1)
}
