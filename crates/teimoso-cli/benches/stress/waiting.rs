//! What a call costs while it waits, in each of the three places where it can.

use teimoso_mock::Mock;
use tokio::task::JoinSet;

use crate::{
    caller::{Caller, Reply, get, keyed_post, successes},
    gateway::{Gateway, upstream},
    settle,
    sheet::Sheet,
};

const KIB_EACH: f64 = 40.0;
/// Calls that are started together. More could overflow a listener's backlog.
const BATCH: u64 = 250;
/// Nothing times out while the crowd gathers.
const ROOMY: &str = "max_in_flight = 10000\ntimeout = { attempt = '5m', total = '20m' }";

pub async fn run(sheet: &mut Sheet, calls: u64, descriptors: u64) {
    let fitting = |each: u64| calls.min(descriptors.saturating_sub(200) / each);
    in_flight(sheet, fitting(2)).await;
    backing_off(sheet, fitting(1).min(descriptors / 2)).await;
    held(sheet, fitting(1).min(descriptors / 2)).await;
}

async fn in_flight(sheet: &mut Sheet, calls: u64) {
    sheet.title(&format!("{calls} calls waiting for the upstream's answer"));
    let mock = Mock::start("pass:hold").unwrap();
    let gateway = Gateway::start(&upstream("api", &mock, ROOMY));
    let crowd = gather(sheet, &gateway, calls, async || mock.counts().waiting).await;
    mock.release();
    sheet.exactly("then served", successes(&crowd.join_all().await), calls);
    drop(mock);
    gateway.finish(sheet).await;
}

async fn backing_off(sheet: &mut Sheet, calls: u64) {
    sheet.title(&format!("{calls} calls waiting to be retried"));
    let mock = Mock::start("429:retry-after=300").unwrap();
    let settings = format!("{ROOMY}\nretry.cap = '10m'\nbudget.enabled = false");
    let gateway = Gateway::start(&upstream("api", &mock, &settings));
    let answered = async || gateway.metric(&["teimoso_attempts_total"]).await;
    let crowd = gather(sheet, &gateway, calls, answered).await;
    leave(sheet, &gateway, crowd, 0).await;
    sheet.exactly("requests at the mock", mock.counts().requests, calls);
    drop(mock);
    gateway.finish(sheet).await;
}

async fn held(sheet: &mut Sheet, calls: u64) {
    sheet.title(&format!("{calls} calls held by an open breaker"));
    let mock = Mock::start("503").unwrap();
    let settings = format!(
        "{ROOMY}\nretry.max_attempts = 1
         breaker = {{ when_open = 'wait', consecutive_failures = 1, grace = '0s', open_for = '5m' }}"
    );
    let gateway = Gateway::start(&upstream("api", &mock, &settings));
    Caller::new(gateway.address).call(get("/api/opener")).await;
    let crowd = gather(sheet, &gateway, calls, async || gateway.held().await).await;
    leave(sheet, &gateway, crowd, 1).await;
    sheet.exactly("requests at the mock", mock.counts().requests, 1);
    drop(mock);
    gateway.finish(sheet).await;
}

/// Starts the calls, a third of them writes, and weighs the gateway once all are `waiting`.
async fn gather(
    sheet: &mut Sheet,
    gateway: &Gateway,
    calls: u64,
    waiting: impl AsyncFn() -> u64,
) -> JoinSet<Option<Reply>> {
    let (address, before) = (gateway.address, gateway.mib());
    let mut crowd = JoinSet::new();
    for number in 1..=calls {
        let path = format!("/api/{number}");
        let request = if number % 3 == 0 { keyed_post(&path, 200) } else { get(&path) };
        crowd.spawn(
            async move { Some(Reply::read(Caller::new(address).send(request).await?).await) },
        );
        if number % BATCH == 0 || number == calls {
            settle(async || waiting().await >= number).await;
        }
    }
    let grown = gateway.mib() - before;
    sheet.exactly("waiting at once", waiting().await, calls);
    sheet.at_most("KiB each, connections included", grown * 1024.0 / calls as f64, KIB_EACH);
    crowd
}

/// The crowd hangs up. `earlier` calls had ended before it came.
async fn leave(sheet: &mut Sheet, gateway: &Gateway, crowd: JoinSet<Option<Reply>>, earlier: u64) {
    let calls = crowd.len() as u64;
    drop(crowd);
    let ended = async || gateway.metric(&["teimoso_calls_total"]).await.saturating_sub(earlier);
    settle(async || ended().await >= calls).await;
    sheet.exactly("ended when their callers hung up", ended().await, calls);
}
