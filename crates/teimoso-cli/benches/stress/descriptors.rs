//! More callers than the gateway has descriptors. They keep their connections, as a pool would.

use std::time::Duration;

use teimoso_mock::Mock;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    caller::{Caller, get, post, successes},
    gateway::{Gateway, upstream},
    settle,
    sheet::Sheet,
};

const LIMIT: u64 = 256;
const CALLERS: u64 = 600;

pub async fn run(sheet: &mut Sheet) {
    sheet.title(&format!("{CALLERS} callers of a gateway with {LIMIT} descriptors"));
    let mock = Mock::start("pass:hold").unwrap();
    let gateway = Gateway::start_after(&format!("ulimit -n {LIMIT}"), &upstream("api", &mock, ""));
    let mut callers = Vec::new();
    for _ in 0..CALLERS {
        let mut caller = Caller::new(gateway.address);
        caller.connect().await;
        callers.push(caller);
    }
    let write = |(number, mut caller): (usize, Caller)| async move {
        (caller.call(post(&format!("/api/{number}"), 200)).await, caller)
    };
    let crowd: JoinSet<_> = callers.into_iter().enumerate().map(write).collect();

    // Refused callers leave, so the crowd alone may fill the last descriptors too briefly to be seen.
    let (mut most, mut fillers) = (0, Vec::new());
    settle(async || {
        most = gateway.descriptors();
        if most < LIMIT {
            let mut filler = Caller::new(gateway.address);
            filler.connect().await;
            fillers.push(filler);
        }
        most == LIMIT
    })
    .await;
    sheet.exactly("descriptors in use", most, LIMIT);
    let before = gateway.cpu();
    sleep(Duration::from_secs(2)).await;
    sheet.at_most("% of a core meanwhile", (gateway.cpu() - before).as_secs_f64() * 50.0, 10.0);

    drop(fillers);
    mock.set_script("pass").unwrap();
    mock.release();
    let released = Instant::now();
    let (replies, still_connected): (Vec<_>, Vec<_>) = crowd.join_all().await.into_iter().unzip();
    let mut newcomer = Caller::new(gateway.address);
    let mut later = vec![Caller::new(gateway.admin).call(get("/healthz")).await];
    while later.len() < 100 && later.iter().all(Option::is_some) {
        later.push(newcomer.call(get("/api")).await);
    }
    let seconds = released.elapsed().as_secs_f64();

    let served = successes(&replies);
    let refusals = replies.iter().flatten().filter(|reply| {
        reply.says("teimoso-stop", "overloaded") && reply.says("teimoso-outcome", "not-sent")
    });
    sheet.at_least("writes served", served as f64, 1.0);
    sheet.exactly("writes refused, and told so", refusals.count() as u64, CALLERS - served);
    sheet.exactly("writes applied", mock.counts().resources, served);
    sheet.exactly("later calls served, a health check among them", successes(&later), 100);
    sheet.at_most("seconds to recover", seconds, 10.0);
    sheet.exactly("openings of the breaker", gateway.metric(&["breaker_opens_total"]).await, 0);
    drop((mock, still_connected, newcomer));
    gateway.finish(sheet).await;
}
