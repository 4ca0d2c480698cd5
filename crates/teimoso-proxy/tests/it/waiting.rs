//! Waits are checked from below by the upstream's clock. One that must not happen is set to an
//! hour, so that the test would never end.

use std::time::{Duration, Instant};

use crate::support::*;

const AN_HOUR: &str =
    "retry = { base = '1h', cap = '1h', jitter = 'none' }\ntimeout.total = '1d'\n";

#[tokio::test]
async fn a_decimal_retry_after_replaces_the_backoff_and_is_waited_in_full() {
    let (mock, _gateway, client) = rig("429:retry-after=0.503,200", AN_HOUR).await;
    assert_eq!(client.get("/").await.summary(), "200 2");
    let requests = mock.requests();
    assert!(requests[1].at() - requests[0].at() >= Duration::from_millis(503));
}

#[tokio::test]
async fn an_unreadable_or_past_retry_after_means_ordinary_backoff() {
    let (mock, _gateway, client) = rig("200", "retry = { base = '30ms', jitter = 'none' }").await;
    for value in ["-5", "soon", "NaN", "", "Sun, 06 Nov 1994 08:49:37 GMT"] {
        mock.reset();
        mock.set_script(&format!("503:retry-after='{value}',200")).unwrap();
        assert_eq!(client.get("/").await.summary(), "200 2", "{value}");
        let requests = mock.requests();
        assert!(requests[1].at() - requests[0].at() >= Duration::from_millis(30), "{value}");
    }
}

#[tokio::test]
async fn a_retry_after_over_the_cap_comes_straight_back() {
    for value in ["3600", "9999999999", &"9".repeat(30)] {
        let (_mock, _gateway, client) = rig(&format!("429:retry-after={value},200"), "").await;
        let reply = client.get("/").await;
        assert_eq!(
            (reply.summary(), reply.header("retry-after")),
            ("429 1 retry_after".into(), value)
        );
    }
}

#[tokio::test]
async fn backoff_stays_within_the_cap_past_attempt_1025() {
    let run = |jitter: &'static str| async move {
        let settings = format!(
            "retry = {{ max_attempts = 1030, base = '1us', cap = '2us', jitter = '{jitter}' }}\n\
             breaker.enabled = false\nbudget.enabled = false"
        );
        let (mock, _gateway, client) = rig("503:times=1026,200", &settings).await;
        assert_eq!(client.get("/").await.summary(), "200 1027", "{jitter}");
        assert_eq!(mock.counts().requests, 1027);
    };
    tokio::join!(run("full"), run("equal"), run("decorrelated"), run("±20%"), run("none"));
}

#[tokio::test]
async fn a_silent_upstream_is_retried_until_the_total_timeout() {
    let settings = "timeout = { attempt = '1s', total = '2.5s' }\nretry.max_attempts = 100";
    let (mock, _gateway, client) = rig("hang", settings).await;
    let began = Instant::now();
    let reply = client.get("/").await;
    assert!(began.elapsed() >= Duration::from_millis(2400));
    assert_eq!((reply.status, reply.header("teimoso-stop")), (504, "deadline"));
    assert_eq!(reply.header("proxy-status"), "teimoso; error=http_response_timeout");
    assert!((2..=3).contains(&mock.requests().len()));
}

#[tokio::test]
async fn an_attempt_is_cut_to_the_time_that_the_caller_allows() {
    let (_mock, _gateway, client) = rig("hang", "timeout.attempt = '1h'").await;
    let reply = client.send("GET /", &[("teimoso-timeout", "50ms")], "").await;
    assert_eq!(reply.summary(), "504 1 deadline");
}

#[tokio::test]
async fn a_callers_timeout_cannot_lengthen_the_total() {
    let (_mock, _gateway, client) =
        rig("hang", "timeout = { attempt = '50ms', total = '50ms' }").await;
    let reply = client.send("GET /", &[("teimoso-timeout", "1h")], "").await;
    assert_eq!(reply.summary(), "504 1 deadline");
}

#[tokio::test]
async fn a_write_that_cannot_be_resent_gets_the_whole_total() {
    let (_mock, _gateway, client) = rig("201:delay=900ms", "timeout.attempt = '600ms'").await;
    assert_eq!(client.post(&[]).await.summary(), "201 1");
}

#[tokio::test]
async fn no_wait_follows_the_last_attempt() {
    let settings = "retry = { max_attempts = 2, base = '1h', cap = '1h' }\ntimeout.total = '1d'";
    let (_mock, _gateway, client) = rig("503:retry-after=0.01,503", settings).await;
    assert_eq!(client.get("/").await.summary(), "503 2 attempts");
}

#[tokio::test]
async fn a_route_overrides_the_policy_for_its_own_requests() {
    let routes = "[[upstreams.api.routes]]\nmethods = ['GET']\npath = '/a/*'\nretry.max_attempts = 2\n\
                  [[upstreams.api.routes]]\npath = '/a/*'\nretry.max_attempts = 3";
    let (_mock, _gateway, client) = rig("429", routes).await;
    for (line, attempts) in [("GET /a/b?c", "2"), ("PUT /a/b", "3"), ("GET /b", "4")] {
        assert_eq!(client.send(line, &[], "").await.header("teimoso-attempts"), attempts, "{line}");
    }
}
