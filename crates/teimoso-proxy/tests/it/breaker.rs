use std::time::Duration;

use teimoso_mock::{Config, Mock};
use tokio::time::sleep;

use crate::support::*;

const ONE_ATTEMPT: &str = "retry.max_attempts = 1\n";

/// A gateway whose breaker has opened and is due to go half-open.
async fn half_open(script: &str, settings: &str) -> (Mock, teimoso_proxy::Gateway, Client) {
    let settings = format!("{BRITTLE}{ONE_ATTEMPT}breaker.open_for = '20ms'\n{settings}");
    let (mock, gateway, client) =
        rig_with(&format!("503,{script}"), "threads = 4", &settings).await;
    assert_eq!(client.get("/").await.status, 503);
    sleep(Duration::from_millis(30)).await;
    (mock, gateway, client)
}

#[tokio::test]
async fn an_open_breaker_refuses_and_sends_nothing() {
    let (mock, _gateway, client) = rig("503", &format!("{BRITTLE}breaker.open_for = '1h'")).await;
    assert_eq!(client.get("/").await.summary(), "503 1 breaker_open");
    let reply = client.post(&[]).await;
    assert_eq!(reply.summary(), "503 0 breaker_open not-sent");
    assert_eq!(reply.header("proxy-status"), "teimoso; error=destination_unavailable");
    assert!((3500..=3600).contains(&reply.header("retry-after").parse().unwrap()));
    assert_eq!(reply.header("x-should-retry"), "false");
    assert_eq!(mock.requests().len(), 1);
}

#[tokio::test]
async fn half_open_lets_only_its_probes_through_a_crowd() {
    let (mock, _gateway, client) = half_open("200:hold", "breaker.probes = 3").await;
    let mut crowd = client.crowd(100);
    for _ in 0..97 {
        assert_eq!(crowd.join_next().await.unwrap().unwrap().summary(), "503 0 breaker_open");
    }
    arrived(&mock, 4).await;
    mock.set_script("200").unwrap();
    mock.release();
    assert!(crowd.join_all().await.iter().all(|reply| reply.status == 200));
    assert_eq!(mock.requests().len(), 4);
    assert!(client.crowd(10).join_all().await.iter().all(|reply| reply.status == 200));
}

#[tokio::test]
async fn a_probe_that_is_throttled_or_cancelled_frees_its_place() {
    let (mock, _gateway, client) =
        half_open("429,hang,200", "breaker.max_open_for = '1h'\ntimeout.attempt = '1h'").await;
    assert_eq!(client.get("/").await.status, 429);
    let probe = client.raw("GET / HTTP/1.1\r\n\r\n").await;
    arrived(&mock, 3).await;
    drop(probe);
    client.until(|reply| reply.status == 200).await;
    assert_eq!(mock.requests().len(), 4);
}

#[tokio::test]
async fn failures_from_before_an_opening_do_not_extend_it() {
    let settings = format!(
        "{BRITTLE}{ONE_ATTEMPT}breaker.open_for = '1h'\nbreaker.max_open_for = '9h'\nbreaker.open_growth = 2"
    );
    let (mock, _gateway, client) = rig("503:hold", &settings).await;
    let crowd = client.crowd(50);
    arrived(&mock, 50).await;
    mock.release();
    crowd.join_all().await;
    assert!(client.get("/").await.header("retry-after").parse::<u32>().unwrap() <= 3600);
}

#[tokio::test]
async fn a_success_ends_a_streak() {
    let settings = format!("{ONE_ATTEMPT}breaker = {{ grace = '0s', failure_rate = 'off' }}");
    let (mock, _gateway, client) = rig(&"503:times=4,200,".repeat(10), &settings).await;
    for _ in 0..50 {
        client.get("/").await;
    }
    assert_eq!(mock.requests().len(), 50);
}

#[tokio::test]
async fn fast_failures_among_slow_successes_are_no_outage() {
    let script = "200:hold:times=90,503:delay=10ms:times=10,200";
    let (mock, _gateway, client) =
        rig(script, &format!("{ONE_ATTEMPT}breaker.grace = '1ms'")).await;
    let slow = client.crowd(90);
    arrived(&mock, 90).await;
    for _ in 0..10 {
        assert_eq!(client.get("/").await.summary(), "503 1 attempts");
    }
    assert_eq!(client.get("/").await.summary(), "200 1");
    mock.release();
    assert!(slow.join_all().await.iter().all(|reply| reply.status == 200));
}

#[tokio::test]
async fn cancellations_short_deadlines_and_overload_are_not_failures() {
    let settings = format!("{BRITTLE}breaker.open_for = '1h'\nmax_in_flight = 1");
    let (mock, _gateway, client) = rig("hang", &settings).await;
    let waiting = client.raw("GET / HTTP/1.1\r\n\r\n").await;
    arrived(&mock, 1).await;
    assert_eq!(client.get("/").await.summary(), "503 0 overloaded");
    drop(waiting);
    let mut timeouts = 0;
    while timeouts < 10 {
        let reply = client.send("GET /", &[("teimoso-timeout", "1ms")], "").await;
        assert_ne!(reply.header("teimoso-stop"), "breaker_open");
        timeouts += u32::from(reply.status == 504);
    }
    mock.set_script("200").unwrap();
    client.until(|reply| reply.status == 200).await;
}

#[tokio::test]
async fn failures_on_either_side_of_a_windows_edge_count_together() {
    let settings = format!(
        "{ONE_ATTEMPT}breaker = {{ consecutive_failures = 'off', window = '4s', min_calls = 10, open_for = '1h' }}"
    );
    let (_mock, _gateway, client) = rig("503", &settings).await;
    for pause in [3700, 400] {
        sleep(Duration::from_millis(pause)).await;
        client.crowd(5).join_all().await;
    }
    assert_eq!(client.get("/").await.summary(), "503 0 breaker_open");
}

#[tokio::test]
async fn retries_add_no_more_than_the_budgets_ratio() {
    let settings =
        "budget = { ratio = 0.3, min_per_second = 0, window = '1h' }\nbreaker.enabled = false";
    let (mock, _gateway, client) = rig("503", settings).await;
    for _ in 0..1000 {
        client.get("/").await;
    }
    assert!((1299..=1301).contains(&mock.counts().requests), "{:?}", mock.counts());
}

#[tokio::test]
async fn the_floor_lets_a_lone_call_retry() {
    let (_mock, _gateway, client) = rig("503,200", "budget.ratio = 0").await;
    assert_eq!(client.get("/").await.summary(), "200 2");
}

#[tokio::test]
async fn each_upstream_has_its_own_breaker_and_its_own_places() {
    let healthy = Mock::with(Config::default()).unwrap();
    let other = format!("{BRITTLE}max_in_flight = 1\n[upstreams.other]\nurl = '{}'", healthy.url());
    let (mock, _gateway, client) = rig("503:hold", &other).await;
    let hung = client.spawn();
    arrived(&mock, 1).await;
    assert_eq!(client.get("/other").await.summary(), "200 1");
    mock.release();
    assert_eq!(hung.await.unwrap().summary(), "503 1 breaker_open");
    assert_eq!(client.get("/other").await.summary(), "200 1");
}
