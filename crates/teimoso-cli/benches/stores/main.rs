//! The journal's and the rate limit's figures, through the binary and the mock.
//!
//! `benches/stores` takes about a minute, and fails if a target is missed. Add `crashes`, `writes` or
//! `rate` for one part.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod crashes;
mod rig;

use std::{
    fs::File,
    io::{Seek, Write},
    process::ExitCode,
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use rig::Site;
use teimoso_mock::{Config, Mock};

const ROUND: Duration = Duration::from_secs(2);

fn crashes() -> bool {
    let runs = [false, true].map(|dedup| {
        let books = crashes::run(100, dedup, 1);
        println!("100 kills, dedup {}: {books:?}", if dedup { "on" } else { "off" });
        books.balance()
    });
    runs == [true; 2]
}

fn per_second(mut step: impl FnMut(u64)) -> f64 {
    let (began, mut steps) = (Instant::now(), 0);
    while began.elapsed() < ROUND {
        step(steps);
        steps += 1;
    }
    steps as f64 / began.elapsed().as_secs_f64()
}

fn single_syncs(site: &Site) -> f64 {
    let mut file = File::create(site.folder.path().join("syncs")).unwrap();
    per_second(|step| {
        file.rewind().and_then(|()| file.write_all(&[step as u8; 4096])).unwrap();
        file.sync_all().unwrap();
    })
}

fn writes() -> bool {
    let mock = Mock::with(Config::new("201").unwrap().keys(false).log_limit(0)).unwrap();
    let kinds = [
        ("no journal", ""),
        ("journal", "[journal]"),
        ("dedup", "idempotency.dedup = '1h'\n[journal]"),
    ];
    let sites = kinds.map(|(_, settings)| Site::new(&mock, settings));
    let gateways = sites.each_ref().map(Site::start);
    let load = |gateway: &rig::Gateway, round: usize| -> f64 {
        thread::scope(|scope| {
            let caller = |number| {
                let mut connection = gateway.connect();
                let mut post = move |step| connection.post(&format!("{round}-{number}-{step}"));
                scope.spawn(move || per_second(|step| assert_eq!(post(step).unwrap(), 201)))
            };
            let callers: Vec<_> = (0..64).map(caller).collect();
            callers.into_iter().map(|caller| caller.join().unwrap()).sum()
        })
    };
    let rounds = [0, 1, 2].map(|round| {
        let [plain, journal, dedup] = gateways.each_ref().map(|gateway| load(gateway, round));
        [plain, journal, dedup, single_syncs(&sites[0])]
    });
    let medians = [0, 1, 2, 3].map(|column| {
        let mut all = rounds.map(|round| round[column]);
        all.sort_by(f64::total_cmp);
        all[1]
    });
    for ((name, _), rate) in kinds.iter().zip(medians) {
        println!("{name}: {rate:.0} writes a second from 64 connections");
    }
    let target = f64::min(2000.0, 20.0 * medians[3]);
    println!(
        "the disk: {:.0} single syncs a second, so the journal's target is {target:.0}",
        medians[3]
    );
    medians[1] >= target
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
    let parts = [("crashes", crashes as fn() -> bool), ("writes", writes), ("rate", rate)];
    let parts =
        parts.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name));
    let missed: Vec<_> = parts.filter(|(_, met)| !met()).map(|(name, _)| name).collect();
    if missed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("missed the target: {missed:?}");
    ExitCode::FAILURE
}
