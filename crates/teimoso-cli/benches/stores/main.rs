//! The journal's and the rate limit's figures, through the binary and the mock.
//!
//! `benches/stores` fails if a target is missed. Name any of the `PARTS` to run only those. With
//! `--small` they do a hundredth of the kills and entries, which only shows that they work.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod crashes;
mod orders;
mod queue;
mod replicas;
mod rig;
mod searches;
#[path = "../../../teimoso/tests/it/journal/server.rs"]
mod server;
mod writes;

use std::{process::ExitCode, sync::Barrier, thread, time::Instant};

use rig::Site;
use teimoso_mock::{Config, Mock};

/// Each says whether its targets were met.
type Part = fn() -> bool;

const PARTS: [(&str, Part); 8] = [
    ("crashes", crashes),
    ("replicas", replicas),
    ("orders", orders),
    ("queue", queue),
    ("writes", writes::on_sqlite),
    ("postgres", writes::on_postgres),
    ("searches", || searches::run(scaled(10_000_000).into())),
    ("rate", rate),
];

fn scaled(full: u32) -> u32 {
    if std::env::args().any(|arg| arg == "--small") { full.div_ceil(100) } else { full }
}

fn median<const N: usize>(mut all: [f64; N]) -> f64 {
    all.sort_by(f64::total_cmp);
    all[N / 2]
}

fn crashes() -> bool {
    let runs = [false, true].map(|dedup| {
        let books = crashes::run(scaled(300), dedup, 1);
        println!("{} kills, dedup {}: {books:?}", scaled(300), if dedup { "on" } else { "off" });
        books.balance()
    });
    runs == [true; 2]
}

fn replicas() -> bool {
    let (kills, restarts) = (scaled(300), scaled(20));
    let books = replicas::run(&server::Postgres::durable(), kills, restarts, 1);
    println!(
        "{kills} kills across three replicas, and {restarts} crashes of the database: {books:?}"
    );
    books.balance()
}

fn orders() -> bool {
    use orders::Api::{Keys, Lookup};
    let (count, kills) = (scaled(10_000), scaled(50).max(3));
    let runs =
        [(Keys, false), (Lookup, false), (Keys, true), (Lookup, true)].map(|(api, shared)| {
            let (database, began) = (shared.then(server::Postgres::durable), Instant::now());
            let books = orders::run(api, database.as_ref(), count, kills, 1);
            let store = if shared { "three replicas on PostgreSQL" } else { "SQLite" };
            println!("{api:?}, {store}, {kills} kills, {:.0?}: {books:?}", began.elapsed());
            books.balance()
        });
    let control = orders::run(orders::Api::HastyLookup, None, 400, 2, 1);
    println!("The control, with too short an absent_after: {control:?}");
    runs == [true; 4] && control.applied_twice > 0
}

fn queue() -> bool {
    let on_sqlite = queue::run("SQLite", "", scaled(100_000));
    let database = server::Postgres::durable();
    let journal = format!("url = '{}'", database.url("postgres"));
    queue::run("PostgreSQL", &journal, scaled(100_000)) && on_sqlite
}

fn rate() -> bool {
    const CALLS: usize = 1000;
    /// What the mock lets through at once: a tenth of a second's worth.
    const BURST: u32 = 5;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let mock = Mock::with(Config::new("201").unwrap().rate_limit(50.0, BURST)).unwrap();
    let site = Site::new(&mock, "rate_limit.rate = '50/s'");
    let (gateway, together, began) = (site.start(), &Barrier::new(CALLS), Instant::now());
    let served = thread::scope(|scope| {
        let call = |number| {
            let mut connection = gateway.connect();
            scope.spawn(move || {
                together.wait();
                connection.post(&format!("call-{number}")).is_ok_and(|status| status == 201)
            })
        };
        let calls: Vec<_> = (0..CALLS).map(call).collect();
        calls.into_iter().map(|call| usize::from(call.join().unwrap())).sum::<usize>()
    });
    let (throttled, took) = (mock.counts().throttled, began.elapsed());
    println!(
        "{CALLS} calls at once, 50 a second allowed with a burst of {BURST}: {served} served in \
         {took:.1?}; {throttled} answers were 429"
    );
    served == CALLS && throttled < CALLS as u64 / 50
}

fn main() -> ExitCode {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|it| PARTS.iter().all(|(name, _)| name != it)) {
        eprintln!("there is no part {unknown:?}; name any of {:?}", PARTS.map(|(name, _)| name));
        return ExitCode::FAILURE;
    }
    let parts =
        PARTS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name));
    let missed: Vec<_> = parts.filter(|(_, met)| !met()).map(|(name, _)| name).collect();
    if missed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("missed the target: {missed:?}");
    ExitCode::FAILURE
}
