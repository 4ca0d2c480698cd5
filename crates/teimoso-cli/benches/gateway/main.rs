//! The gateway's cost beside nginx's and HAProxy's, in interleaved rounds on the same core. The
//! load and the upstream share another core, so the figure is the proxy's own CPU time.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/binary.rs"]
mod binary;
mod load;
mod loading;
mod servers;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use servers::{Proxy, Rig, Server};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Case {
    /// A GET with a 1 KiB answer
    Get,
    /// A 4 KiB POST with an idempotency key
    Post,
    /// The GET, to an upstream behind TLS
    Tls,
    /// The GET, from callers who speak HTTP/2 over TLS
    Http2,
    /// A refusal while the breaker is open, beside the peers' fixed 503
    Refusal,
    /// Latency at a fixed rate
    Latency,
    /// Memory for each call that waits for its upstream
    Waiting,
    /// Starting and reloading with 2,000 upstreams and with 4,000; this has no peer
    Loading,
}

#[derive(Parser)]
struct Args {
    /// Many short rounds share a virtual machine's changes of speed more evenly than a few long ones
    #[arg(long, default_value_t = 21)]
    rounds: usize,
    /// The length of a round, for each proxy
    #[arg(long, default_value_t = 1)]
    seconds: u64,
    cases: Vec<Case>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

const RATE: u32 = 2000;

fn main() {
    let args = Args::parse();
    let rig = Rig::new();
    println!("{}\n", rig.describe());
    println!("{:<34}{:>10}{:>10}{:>10}{:>8}", "", "teimoso", "nginx", "HAProxy", "ratio");
    for &case in if args.cases.is_empty() { Case::value_variants() } else { &args.cases } {
        if case == Case::Loading {
            loading::run(&rig, args.rounds);
            continue;
        }
        let servers = Proxy::ALL.map(|proxy| rig.start(proxy, case));
        match case {
            Case::Latency => {
                let length = Duration::from_secs(args.seconds);
                let [p50, p99] = medians(&args, &servers, |s| load::paced(s.port, RATE, length));
                row(&format!("{RATE} a second, p50 µs"), p50);
                row(&format!("{RATE} a second, p99 µs"), p99);
            }
            Case::Waiting => {
                let each = servers.each_ref().map(|server| load::kib_per_waiting(&rig, server));
                row(&format!("{} waiting, KiB each", rig.waiting_calls), each);
            }
            _ => {
                let name = format!("{case:?}").to_lowercase();
                let measure = |server: &Server, seconds| match case {
                    Case::Http2 => load::h2load(server, seconds),
                    _ => load::wrk(&rig, server, case, seconds),
                };
                servers.iter().for_each(|server| _ = measure(server, 1));
                let [cpu] = medians(&args, &servers, |server| [measure(server, args.seconds)]);
                row(&format!("{name}, CPU µs a request"), cpu);
                let peak = servers.each_ref().map(|server| server.kib("VmHWM") / 1024.0);
                row(&format!("{name}, peak MiB"), peak);
            }
        }
    }
}

/// For each of `N` figures, its median for each server. Who goes first changes every round.
fn medians<const N: usize>(
    args: &Args,
    servers: &[Server; 3],
    measure: impl Fn(&Server) -> [f64; N],
) -> [[f64; 3]; N] {
    let mut samples: [Vec<[f64; N]>; 3] = Default::default();
    for round in 0..args.rounds.max(1) {
        for turn in 0..3 {
            let index = (round + turn) % 3;
            samples[index].push(measure(&servers[index]));
        }
    }
    std::array::from_fn(|figure| {
        samples.each_mut().map(|rounds| {
            rounds.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
            rounds[rounds.len() / 2][figure]
        })
    })
}

fn row(name: &str, [ours, nginx, haproxy]: [f64; 3]) {
    let ratio = ours / nginx.min(haproxy);
    println!("{name:<34}{ours:>10.1}{nginx:>10.1}{haproxy:>10.1}{ratio:>8.2}");
}
