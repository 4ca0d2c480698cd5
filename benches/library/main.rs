//! The cost of one call that succeeds at once, beside other Rust libraries.
//!
//! `cargo bench -p teimoso-library-bench`
//!
//! Each contender runs on one thread, then on two that share one policy. Rounds are interleaved, so
//! that a noisy machine treats all alike, and the figure is the median round.

#![allow(clippy::unwrap_used)]

use std::{
    future::{Ready, ready},
    hint::black_box,
    sync::{Arc, Barrier},
    thread,
    time::Instant,
};

use backon::{BlockingRetryable, ExponentialBuilder, Retryable};
use layered::{Execute, Service as _, Stack};
use recloser::{AsyncRecloser, Recloser};
use seatbelt::{RecoveryInfo, ResilienceContext};
use teimoso::{Failure, Upstream};
use tokio::runtime;
use tower::{
    Service as _, ServiceExt,
    retry::budget::{Budget, TpsBudget},
};

const ROUNDS: usize = 101;
const CALLS: u64 = 100_000;

type Answer = Result<u64, ()>;

#[inline(always)]
fn work(input: u64) -> Answer {
    black_box(Ok(input))
}

#[derive(Clone)]
struct Budgeted(Arc<TpsBudget>);

impl tower::retry::Policy<u64, u64, ()> for Budgeted {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut u64, result: &mut Answer) -> Option<Ready<()>> {
        if result.is_ok() {
            self.0.deposit();
        }
        (result.is_err() && self.0.withdraw()).then(|| ready(()))
    }

    fn clone_request(&mut self, request: &u64) -> Option<u64> {
        Some(*request)
    }
}

fn runtime() -> runtime::Runtime {
    runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

/// Makes one thread's calls.
type Contender = Box<dyn Fn(&runtime::Runtime) + Sync>;

macro_rules! calls {
    (|$input:ident| $call:expr $(, after $($setup:stmt);*)?) => {
        Box::new(move |runtime: &runtime::Runtime| {
            runtime.block_on(async {
                $($($setup)*)?
                for $input in 0..CALLS {
                    black_box($call);
                }
            })
        })
    };
}

fn ours(upstream: Upstream) -> Contender {
    calls!(|n| *upstream
        .idempotent()
        .run(|_| ready(work(n).map_err(Failure::transient)))
        .await
        .unwrap())
}

fn contenders() -> [(&'static str, Contender); 6] {
    let ours_blocking = Upstream::new("blocking");
    let (breaker, breaker_blocking) =
        (AsyncRecloser::from(Recloser::default()), Recloser::default());
    let backoff = ExponentialBuilder::new().with_jitter();
    let budget = Budgeted(Arc::default());

    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let recovery = |answer: &Answer| {
        if answer.is_ok() { RecoveryInfo::never() } else { RecoveryInfo::retry() }
    };
    let seatbelt = (
        seatbelt::retry::Retry::layer("retry", &context)
            .clone_input()
            .recovery_with(move |answer, _| recovery(answer)),
        seatbelt::breaker::Breaker::layer("breaker", &context)
            .recovery_with(move |answer, _| recovery(answer))
            .rejected_input_error(|_, _| ()),
        Execute::new(|input| ready(work(input))),
    )
        .into_service();

    [
        (
            "backon + recloser",
            calls!(|n| (|| breaker.call(ready(work(n)))).retry(backoff).await.unwrap()),
        ),
        ("teimoso", ours(Upstream::new("async"))),
        (
            "tower retry + TpsBudget",
            calls!(
                |n| service.ready().await.unwrap().call(n).await.unwrap(),
                after let mut service = tower::retry::Retry::new(budget.clone(), tower::service_fn(|n| ready(work(n))))
            ),
        ),
        ("seatbelt", calls!(|n| seatbelt.execute(n).await.unwrap())),
        (
            "backon + recloser, blocking",
            calls!(|n| (|| breaker_blocking.call(|| work(n))).retry(backoff).call().unwrap()),
        ),
        (
            "teimoso, blocking",
            calls!(|n| *ours_blocking
                .idempotent()
                .run_blocking(|_| work(n).map_err(Failure::transient))
                .unwrap()),
        ),
    ]
}

/// Nanoseconds a call, as the slowest thread saw it.
fn round(contender: &Contender, threads: usize) -> f64 {
    let ready = Barrier::new(threads);
    // Left to itself, the scheduler may run both threads on one core, where they cannot contend.
    let cores = core_affinity::get_core_ids().unwrap();
    assert!(cores.len() >= threads, "the benchmark needs two cores");
    let time = |core| {
        assert!(core_affinity::set_for_current(core), "a thread could not be kept on one core");
        let runtime = runtime();
        ready.wait();
        let start = Instant::now();
        contender(&runtime);
        start.elapsed().as_nanos() as f64 / CALLS as f64
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            cores[..threads].iter().map(|&core| scope.spawn(move || time(core))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).fold(0.0, f64::max)
    })
}

fn main() {
    let contenders = runtime().block_on(async { contenders() });
    let mut rounds = contenders.each_ref().map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for threads in [1, 2] {
            for ((_, contender), times) in contenders.iter().zip(&mut rounds) {
                times[threads - 1].push(round(contender, threads));
            }
        }
    }
    let medians = rounds.map(|both| {
        both.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        })
    });

    println!("{:30}{:>10}{:>11}", "ns a call", "1 thread", "2 threads");
    for ((name, _), [alone, shared]) in contenders.iter().zip(medians) {
        println!("{name:30}{alone:10.0}{shared:11.0}");
    }
    for (name, ours, theirs) in
        [("async", medians[1], medians[3]), ("blocking", medians[5], medians[3])]
    {
        let name = format!("ratio to seatbelt, {name}");
        println!("{name:30}{:10.2}{:11.2}", ours[0] / theirs[0], ours[1] / theirs[1]);
    }
}
