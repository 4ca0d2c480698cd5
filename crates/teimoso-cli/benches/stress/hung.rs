//! Whether the calls to a healthy upstream notice that another has stopped answering.

use std::{net::SocketAddr, time::Duration};

use teimoso_mock::{Config, Mock, Route};
use tokio::{
    runtime::Builder,
    task::{JoinSet, spawn_blocking},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    caller::{Caller, get, keyed_post},
    gateway::{Gateway, upstream},
    percentile, settle,
    sheet::Sheet,
};

/// More than `replay_memory` can keep.
const UPLOADS: u64 = 40;
const MAX_IN_FLIGHT: u64 = 1024;
const RATE: u32 = 500;
/// Long enough to span the moment when the hung attempts time out.
const LENGTH: Duration = Duration::from_secs(12);

pub async fn run(sheet: &mut Sheet, callers: u64) {
    sheet.title(&format!("{RATE} calls a second, beside {callers} callers of a hung upstream"));
    let hung = Mock::start("hang").unwrap();
    let flaky = Route::new("/write/*", "503,201".parse().unwrap()).per_key();
    let healthy = Mock::with(Config::default().route(flaky)).unwrap();
    let tables = upstream("hung", &hung, "") + &upstream("healthy", &healthy, "retry.base = '1ms'");
    let gateway = Gateway::start(&tables);
    let address = gateway.address;
    let alone = paced(address, "alone", LENGTH / 4).await;

    let mut crowd = JoinSet::new();
    for number in 0..callers {
        crowd.spawn(insist(address, number));
        // One by one, the uploads take all the memory that they are allowed.
        if number < UPLOADS || number % 100 == 99 {
            settle(async || hung.counts().requests > number.min(MAX_IN_FLIGHT - 1)).await;
        }
    }
    let stuck = hung.counts().waiting;
    let beside = paced(address, "beside", LENGTH).await;
    drop(crowd);

    sheet.exactly("calls stuck at the hung upstream", stuck, callers.min(MAX_IN_FLIGHT));
    let expected = u64::from(RATE) * LENGTH.as_secs();
    sheet.exactly("healthy calls served, retried writes among them", beside.len() as u64, expected);
    for (percent, allowed) in [(50, 1.0), (99, 25.0)] {
        let usual = percentile(&alone, percent);
        sheet.note(&format!("p{percent} ms, alone"), usual);
        let name = format!("p{percent} ms, beside the hung upstream");
        sheet.at_most(&name, percentile(&beside, percent), usual + allowed);
    }
    drop((hung, healthy));
    gateway.finish(sheet).await;
}

async fn insist(gateway: SocketAddr, number: u64) {
    let mut caller = Caller::new(gateway);
    let length = if number < UPLOADS { 8 << 20 } else { 200 };
    for turn in 0.. {
        caller.call(keyed_post(&format!("/hung/{number}/{turn}"), length)).await;
        sleep(Duration::from_millis(500 + number % 1000)).await;
    }
}

/// The milliseconds that each served call took from when it was due. It has a thread of its own,
/// so that the crowd's work in this process is not timed.
async fn paced(gateway: SocketAddr, round: &'static str, length: Duration) -> Vec<f64> {
    const CONNECTIONS: u32 = 10;
    let (start, calls) = (Instant::now(), RATE * length.as_secs() as u32);
    let one_caller = move |first: u32| async move {
        let (mut caller, mut times) = (Caller::new(gateway), Vec::new());
        for number in (first..calls).step_by(CONNECTIONS as usize) {
            let due = start + Duration::from_secs(1) * number / RATE;
            sleep_until(due).await;
            let request = match number % 47 {
                0 => keyed_post(&format!("/healthy/write/{round}/{number}"), 4096),
                _ => get("/healthy/read"),
            };
            if caller.call(request).await.is_some_and(|reply| reply.succeeded()) {
                times.push(due.elapsed().as_secs_f64() * 1e3);
            }
        }
        times
    };
    let all =
        async move { (0..CONNECTIONS).map(one_caller).collect::<JoinSet<_>>().join_all().await };
    let thread = || Builder::new_current_thread().enable_all().build().unwrap().block_on(all);
    spawn_blocking(thread).await.unwrap().concat()
}
