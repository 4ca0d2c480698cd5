//! What a fleet promises, measured on gateway processes and a real Redis.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod cost;
#[path = "../../tests/it/process.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod process;
#[path = "../../tests/it/fleet/rig.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod rig;

use std::{
    process::{Command, ExitCode, Output},
    thread,
    time::{Duration, Instant},
};

use clap::{Parser, ValueEnum};
use rig::{Member, Redis};
use teimoso_mock::Mock;

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// The time for an opening to reach every member
    Opening,
    /// A shared limit of 100 a second under uneven traffic
    Rate,
    /// CPU for each healthy request, beside a lone gateway's
    Cpu,
    /// Redis's commands a second, at two levels of traffic
    Commands,
    /// A thousand members of the library on one Redis
    Thousand,
}

#[derive(Parser)]
struct Args {
    cases: Vec<Case>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let mut met = true;
    for case in if args.cases.is_empty() { Case::value_variants() } else { &args.cases } {
        met &= match case {
            Case::Opening => opening(),
            Case::Rate => rate(),
            Case::Cpu => cost::cpu(),
            Case::Commands => cost::commands(),
            Case::Thousand => cost::thousand(),
        };
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn teimoso(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_teimoso"));
    command.args(args);
    command
}

fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn verdict(met: bool, target: &str, figures: String) -> bool {
    println!("{figures}\n  {}: {target}", if met { "met" } else { "MISSED" });
    met
}

fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn get(address: &str) -> u16 {
    rig::answer(rig::send(address, "GET /item HTTP/1.0\r\n\r\n")).status()
}

/// Calls `address` at an even pace, and gives the number of calls that succeeded.
fn paced(address: &str, per_second: u32, seconds: u32) -> usize {
    let began = Instant::now();
    let send = |number| {
        let due = began + Duration::from_secs(1) * number / per_second;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        get(address)
    };
    (0..per_second * seconds).map(send).filter(|status| *status == 200).count()
}

/// From just before the failure that makes a majority, to the log line of a member that saw none.
/// Each round has new processes, whose ticks fall differently.
fn opening() -> bool {
    let mock = Mock::start("503").unwrap();
    let round = |round: u32| {
        let redis = Redis::up();
        let settings =
            "retry.max_attempts = 1\nbreaker = { consecutive_failures = 1, grace = '0s' }";
        let mut members = [0, 1, 2].map(|index| {
            thread::sleep(Duration::from_millis((round * (index * 67 + 31) % 200).into()));
            Member::start(mock.url(), &format!("{settings}{}", redis.table()))
        });
        members.iter().for_each(|member| member.sees_members(3));
        members[0].get();
        thread::sleep(Duration::from_millis((round * 53 % 200).into()));
        let began = Instant::now();
        members[1].get();
        assert_eq!(members[2].server.event("breaker_opened")["reason"], "fleet");
        began.elapsed().as_secs_f64() * 1e3
    };
    let mut times: Vec<_> = (0..20).map(round).collect();
    let (median, worst) = (median(&mut times), times[19]);
    let figures =
        format!("opening: every member open after {median:.0} ms, {worst:.0} ms at worst of 20");
    verdict(worst <= 500.0, "within 500 ms", figures)
}

/// One member has 32 callers that never pause, one 15 calls a second, and one none until half-time,
/// when it gets 16 callers. The count is the upstream's, from the first call on.
fn rate() -> bool {
    let (redis, mock) = (Redis::up(), Mock::start("200").unwrap());
    let members =
        Member::three([mock.url(); 3], &format!("rate_limit.rate = '100/s'{}", redis.table()));
    let began = Instant::now();
    thread::scope(|scope| {
        for (address, callers, after) in
            [(members[0].address(), 32, 0), (members[2].address(), 16, 5)]
        {
            for _ in 0..callers {
                scope.spawn(move || {
                    thread::sleep(Duration::from_secs(after));
                    while began.elapsed() < Duration::from_secs(10) {
                        assert_eq!(get(address), 200);
                    }
                });
            }
        }
        assert_eq!(paced(members[1].address(), 15, 10), 150);
    });
    let (requests, mut seconds) = (mock.requests(), [0; 10]);
    for request in &requests {
        let second = (request.at() - requests[0].at()).as_secs() as usize;
        seconds.get_mut(second).into_iter().for_each(|count| *count += 1);
    }
    let total: u32 = seconds.iter().sum();
    let figures = format!("rate: {total} requests in 10 s under 100/s; by the second {seconds:?}");
    verdict((900..=1100).contains(&total), "within 10%", figures)
}
