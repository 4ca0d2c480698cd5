//! The rate limit, cooldowns and held calls.

use std::time::Duration;

use crate::support::*;

#[tokio::test]
async fn calls_and_their_retries_keep_to_the_rate() {
    let (mock, _gateway, client) = rig("503:times=2,200", "rate_limit.rate = '50/s'").await;
    let began = mock.started().elapsed();
    assert!(client.crowd(10).join_all().await.iter().all(|reply| reply.status == 200));
    let requests = mock.requests();
    assert_eq!(requests.len(), 12);
    for (turn, request) in (0..).zip(&requests) {
        assert!(request.at() - began >= Duration::from_millis(20) * turn, "{turn}");
    }
}

#[tokio::test]
async fn a_call_whose_turn_would_come_too_late_is_refused_at_once() {
    let (mock, _gateway, client) = rig("200", "rate_limit.rate = '1/h'").await;
    client.get("/").await;
    let reply = client.post(&[]).await;
    assert_eq!(reply.summary(), "429 0 rate_limit not-sent");
    assert!((3500..=3600).contains(&reply.header("retry-after").parse().unwrap()));
    assert_eq!(mock.requests().len(), 1);
}

#[tokio::test]
async fn a_cooldown_pauses_one_identity_and_no_other() {
    let alice = [("authorization", "Bearer a"), ("x-tenant", "1")];
    let bob = [("authorization", "Bearer b"), ("x-tenant", "1")];
    for (identity, bobs_status) in
        [("", 200), ("identity_headers = []", 429), ("identity_headers = ['X-Tenant']", 429)]
    {
        let settings = format!("rate_limit.cooldown = true\n{identity}");
        let (mock, _gateway, client) = rig("429:retry-after=600,200", &settings).await;
        assert_eq!(client.send("GET /", &alice, "").await.summary(), "429 1 retry_after");
        assert_eq!(client.send("GET /", &alice, "").await.summary(), "429 0 rate_limit");
        assert_eq!(mock.requests().len(), 1);
        assert_eq!(client.send("GET /", &bob, "").await.status, bobs_status, "{identity}");
    }
}

#[tokio::test]
async fn held_calls_take_no_place_in_flight_and_are_served_after_the_outage() {
    let settings = format!(
        "{BRITTLE}breaker.when_open = 'wait'\nbreaker.open_for = '100ms'\nbreaker.max_waiting = 5\n\
         max_in_flight = 2\nretry.max_attempts = 1\ntimeout.total = '20s'"
    );
    let (mock, _gateway, client) = rig("503,200:hold,200", &settings).await;
    client.get("/").await;
    let probe = client.spawn();
    arrived(&mock, 2).await;
    // The refusal of the sixth shows that five are held.
    let mut crowd = client.crowd(6);
    assert_eq!(crowd.join_next().await.unwrap().unwrap().header("teimoso-attempts"), "0");
    mock.release();
    assert_eq!(probe.await.unwrap().summary(), "200 1");
    let served: Vec<_> = crowd.join_all().await.iter().map(Reply::summary).collect();
    assert_eq!(served, ["200 1"; 5]);
}

#[tokio::test]
async fn a_held_call_is_refused_at_its_deadline() {
    let settings = format!(
        "{BRITTLE}breaker.when_open = 'wait'\nbreaker.open_for = '1h'\nretry.max_attempts = 1"
    );
    let (mock, _gateway, client) = rig("503", &settings).await;
    client.get("/").await;
    let reply = client.post(&[("teimoso-timeout", "50ms")]).await;
    assert_eq!((reply.status, reply.header("teimoso-outcome")), (503, "not-sent"));
    assert_eq!(mock.requests().len(), 1);
}
