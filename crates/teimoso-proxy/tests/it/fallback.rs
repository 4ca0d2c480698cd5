use crate::support::*;

const FALLBACK: &str =
    "fallback = { body = '[]', headers = { Content-Type = 'application/json' } }\n";

#[tokio::test]
async fn a_failed_or_refused_read_gets_the_fixed_answer_and_keeps_its_stop() {
    let settings = format!("{FALLBACK}{BRITTLE}breaker.open_for = '1h'");
    let (_mock, _gateway, client) = rig("503", &settings).await;
    let failed = client.get("/").await;
    assert_eq!(failed.summary(), "200 1 breaker_open fallback");
    assert_eq!((failed.text(), failed.header("content-type")), ("[]".into(), "application/json"));
    assert_eq!(client.send("HEAD /", &[], "").await.summary(), "200 0 breaker_open fallback");
    assert_eq!(client.post(&[]).await.summary(), "503 0 breaker_open not-sent");
    assert_eq!(client.send("PUT /", &[], "").await.summary(), "503 0 breaker_open");
}

#[tokio::test]
async fn a_permanent_failure_gets_no_fallback() {
    let (_mock, _gateway, client) = rig("404", FALLBACK).await;
    assert_eq!(client.get("/").await.summary(), "404 1");
}

#[tokio::test]
async fn a_routes_fallback_covers_a_write_unless_its_outcome_is_unknown() {
    let route = "routes = [{ path = '/charges', fallback = { status = 202 } }]";
    let (mock, _gateway, client) = rig("504:commit", route).await;
    assert_eq!(client.post(&[]).await.summary(), "504 1 unsafe_write unknown");
    let (_other, _gateway, client) = rig("refuse", route).await;
    assert_eq!(client.post(&[]).await.summary(), "202 4 attempts not-sent fallback");
    assert_eq!(mock.requests().len(), 1);
}
