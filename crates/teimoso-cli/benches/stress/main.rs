//! Tries to break the gateway. It runs as a process, whose memory and descriptors are read from
//! `/proc`, and whatever happens to a request is counted at the mock.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/binary.rs"]
mod binary;
mod bodies;
mod caller;
mod descriptors;
mod failover;
mod gateway;
mod hedging;
mod hung;
mod later;
mod sheet;
mod soak;
mod waiting;

use std::{process::ExitCode, time::Duration};

use clap::{Parser, ValueEnum};
use sheet::Sheet;
use tokio::time::{Instant, sleep, timeout};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// A million calls, a third of them writes, among every fault of the mock
    Soak,
    /// 10,000 calls that wait at once
    Waiting,
    /// 2 GiB each way, and 200 bodies of 8 MiB at once
    Bodies,
    /// A healthy upstream beside a hung one
    Hung,
    /// More callers than file descriptors
    Descriptors,
    /// Three million calls among those faults, with lookups, later delivery and failover on
    Later,
    /// An outage of a minute at the first upstream, and at both
    Failover,
    /// Hedged reads, where a few are slow and in an overload
    Hedging,
}

#[derive(Parser)]
#[command(name = "benches/stress", after_help = "Example:\n  benches/stress --size 10 soak")]
struct Args {
    /// Make only this share of the calls, and send only this share of the bytes
    #[arg(long, value_name = "PERCENT", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=100))]
    size: u64,
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// A part that takes longer has hung.
const PART_TIME: Duration = Duration::from_secs(1800);
/// The same for one call, or for one thing that a part waits to see.
const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Args::parse();
    let descriptors = rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let scaled = |full: u64| full * args.size / 100;
    let mut sheet = Sheet::default();
    for &part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        let began = Instant::now();
        let run = async {
            match part {
                Part::Soak => soak::run(&mut sheet, scaled(1_000_000)).await,
                Part::Waiting => waiting::run(&mut sheet, scaled(10_000), descriptors).await,
                Part::Bodies => bodies::run(&mut sheet, scaled(2 << 30), scaled(200)).await,
                Part::Hung => hung::run(&mut sheet, scaled(2000)).await,
                Part::Descriptors => descriptors::run(&mut sheet).await,
                Part::Later => later::run(&mut sheet, scaled(3_000_000)).await,
                Part::Failover => failover::run(&mut sheet).await,
                Part::Hedging => hedging::run(&mut sheet).await,
            }
        };
        let hung = timeout(PART_TIME, run).await.is_err();
        let seconds = if hung { f64::INFINITY } else { began.elapsed().as_secs_f64() };
        sheet.at_most("seconds for this part", seconds, PART_TIME.as_secs_f64());
    }
    sheet.verdict()
}

/// Waits for `condition`, or gives up. The figure that is read next then shows what is missing.
async fn settle(mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await && Instant::now() < deadline {
        sleep(Duration::from_millis(10)).await;
    }
}

fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() * percent / 100).copied().unwrap_or(f64::NAN)
}
