//! A long run among every fault, with lookups, later delivery, failover and hedging on. Each answer to
//! a write is checked against the ledgers of both upstreams, which ignore keys.

use std::{
    net::SocketAddr,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use serde_json::Value;
use teimoso_mock::{Config, Mock};
use tempfile::TempDir;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    binary::binary,
    caller::{Caller, get, post_text},
    gateway::{Gateway, upstream},
    settle,
    sheet::Sheet,
    soak::{CALLERS, SETTINGS, faulty},
};

const FIRST: &str =
    "failover = ['second']\nfailover_writes = true\nhedge.after = 'p99'\ndeliver = {}";
/// `absent_after` outlasts the slowest of the faults.
const ROUTE: &str = "routes = [{ methods = ['POST'], idempotency.dedup = '1h', lookup = { \
    get = '/orders?order={key}', applied = { status = 200, json = '/data/0' }, \
    absent = { status = 200, json = '/data', is = [] }, absent_after = '1s' } }]";
/// At each of these shares of the calls, so many of the upstreams are down for 3 s.
const OUTAGES: [(u64, usize); 3] = [(20, 1), (50, 2), (80, 1)];

#[derive(Clone, Copy, PartialEq)]
enum Told {
    Done,
    Queued,
    Failed,
    Unknown,
    Nothing,
}

fn is_write(number: u64) -> bool {
    number.is_multiple_of(4)
}

fn body(number: u64) -> String {
    format!("order={number}")
}

fn api(seed: u64) -> Config {
    faulty().script("ledger".parse().unwrap()).keys(false).seed(seed)
}

async fn call_in_turn(gateway: SocketAddr, next: Arc<AtomicU64>, calls: u64) -> Vec<(u64, Told)> {
    let (mut caller, mut all) = (Caller::new(gateway), Vec::new());
    while let number = next.fetch_add(1, Relaxed)
        && number < calls
    {
        let mut request = get(&format!("/first/{number}"));
        if is_write(number) {
            request = post_text("/first/orders", body(number));
            let headers = request.headers_mut();
            headers.insert("idempotency-key", number.into());
            headers.extend(number.is_multiple_of(8).then(|| {
                ("prefer".parse::<http::HeaderName>().unwrap(), "respond-async".parse().unwrap())
            }));
        }
        let reply = caller.call(request).await;
        let told = match &reply {
            None => Told::Nothing,
            Some(reply) if reply.says("teimoso-outcome", "unknown") => Told::Unknown,
            Some(reply) if reply.says("teimoso-outcome", "queued") => Told::Queued,
            Some(reply) if reply.succeeded() => Told::Done,
            Some(_) => Told::Failed,
        };
        all.push((number, told));
        // Otherwise an outage would use up the calls in refusals.
        if reply.is_some_and(|it| {
            ["breaker_open", "budget"].iter().any(|why| it.says("teimoso-stop", why))
        }) {
            sleep(Duration::from_millis(200)).await;
        }
    }
    all
}

/// How many of the journal's entries are in these states.
fn entries(journal: &Path, states: &[&str]) -> u64 {
    let mut list = Command::new(binary());
    list.args(["journal", "list", "--all", "--json", "--journal"]).arg(journal);
    let all: Vec<Value> = serde_json::from_slice(&list.output().unwrap().stdout).unwrap();
    all.iter().filter(|entry| states.iter().any(|state| entry["state"] == *state)).count() as u64
}

pub async fn run(sheet: &mut Sheet, calls: u64) {
    sheet.title(&format!(
        "{calls} calls to two upstreams, a quarter of them writes; 5% faults and three outages"
    ));
    let mocks = [0, 1].map(|seed| Mock::with(api(seed)).unwrap());
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let journal = folder.path().join("teimoso.db");
    let gateway = Gateway::start(&format!(
        "{}{}[journal]\npath = {journal:?}\nsecret = 'a secret for one run only'",
        upstream("first", &mocks[0], &[SETTINGS, FIRST, ROUTE].join("\n")),
        upstream("second", &mocks[1], &[SETTINGS, ROUTE].join("\n")),
    ));
    let next = Arc::new(AtomicU64::new(0));
    let callers: JoinSet<_> =
        (0..CALLERS).map(|_| call_in_turn(gateway.address, next.clone(), calls)).collect();
    for (percent, down) in OUTAGES {
        while next.load(Relaxed) < calls * percent / 100 {
            sleep(Duration::from_millis(10)).await;
        }
        for (mock, seed) in mocks[..down].iter().zip(percent..) {
            let outage = Duration::ZERO..Duration::from_secs(3);
            mock.set(api(seed).outage(outage, "refuse".parse().unwrap())).unwrap();
        }
    }
    let told = callers.join_all().await.concat();
    let unsettled = || entries(&journal, &["unknown", "in-flight", "queued"]);
    settle(async || unsettled() == 0).await;

    let times =
        |number| mocks.iter().map(|it| it.times_applied("POST", "/orders", body(number))).sum();
    let writes: Vec<(Told, u32)> = told
        .iter()
        .filter(|it| is_write(it.0))
        .map(|&(number, told)| (told, times(number)))
        .collect();
    let count = |wanted: &dyn Fn(Told, u32) -> bool| {
        writes.iter().filter(|it| wanted(it.0, it.1)).count() as u64
    };
    let calls_told = |wanted| told.iter().filter(|it| it.1 == wanted).count() as u64;
    sheet.exactly("calls with no answer", calls_told(Told::Nothing), 0);
    sheet.at_least("% served", calls_told(Told::Done) as f64 * 100.0 / calls as f64, 80.0);
    for stop in ["breaker_open", "budget", "deadline", "store_unavailable"] {
        let stopped = gateway.metric(&["teimoso_stops_total", stop]).await;
        sheet.note(&format!("calls stopped by `{stop}`"), stopped as f64);
    }
    sheet.note("writes applied", count(&|_, times| times > 0) as f64);
    sheet.at_least("of those, by the second upstream", mocks[1].counts().resources as f64, 1.0);
    let found = gateway.metric(&["teimoso_lookups_total", "\"applied\""]).await;
    sheet.at_least("lookups that found a write", found as f64, 1.0);
    sheet.at_least("writes queued", calls_told(Told::Queued) as f64, 1.0);
    sheet.exactly("writes applied twice, or by both", count(&|_, times| times > 1), 0);
    let lost = count(&|told, times| told == Told::Done && times == 0);
    sheet.exactly("writes answered as done, and not applied", lost, 0);
    let disowned = count(&|told, times| told == Told::Failed && times > 0);
    sheet.exactly("writes answered as failed, and applied", disowned, 0);
    // One of the faults is a 401, which ends a delivery.
    let unapplied = count(&|told, times| told == Told::Queued && times == 0);
    let undelivered = entries(&journal, &["undelivered"]);
    sheet.exactly("queued and not applied, beside `undelivered` entries", unapplied, undelivered);
    sheet.exactly("entries left unknown, in flight or queued", unsettled(), 0);
    sheet.note(
        "entries of applied writes whose answers were cut",
        entries(&journal, &["unacknowledged"]) as f64,
    );
    sheet.note("peak MiB", gateway.peak_mib());
    drop(mocks);
    gateway.finish(sheet).await;
}
