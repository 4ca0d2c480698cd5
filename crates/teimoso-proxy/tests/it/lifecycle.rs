use teimoso_mock::Mock;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

#[tokio::test]
async fn a_reload_moves_new_calls_and_leaves_those_in_flight() {
    let (old, mut gateway, client) = rig("200:hold:body=old", "").await;
    let new = Mock::start("200:body=new").unwrap();
    let in_flight = client.spawn();
    arrived(&old, 1).await;
    gateway.reload(read(&file(new.url(), "", ""), &[]).unwrap()).unwrap();
    assert_eq!(client.get("/").await.text(), "new");
    old.release();
    assert_eq!(in_flight.await.unwrap().text(), "old");
}

#[tokio::test]
async fn a_reload_keeps_an_open_breaker_a_spent_budget_and_the_count_in_flight() {
    let open = format!("{BRITTLE}breaker.open_for = '1h'");
    let spent = "budget = { ratio = 0.1, min_per_second = 0, window = '1h' }";
    for (script, settings, expected) in [
        ("503", open.as_str(), "503 0 breaker_open"),
        ("503", spent, "503 1 budget"),
        ("hang", "max_in_flight = 1", "503 0 overloaded"),
    ] {
        let (mock, mut gateway, client) = rig(script, settings).await;
        let first = client.spawn();
        arrived(&mock, 1).await;
        if script != "hang" {
            first.await.unwrap();
        }
        let changed = file(mock.url(), "", &format!("retry.max_attempts = 9\n{settings}"));
        gateway.reload(read(&changed, &[]).unwrap()).unwrap();
        assert_eq!(client.get("/").await.summary(), expected);
    }
}

#[tokio::test]
async fn a_reload_applies_new_limits_and_tokens() {
    let (mock, mut gateway, client) = rig("503", "").await;
    let changed = file(mock.url(), "token = 'new'", &format!("{BRITTLE}breaker.open_for = '1h'"));
    gateway.reload(read(&changed, &[]).unwrap()).unwrap();
    assert_eq!(client.get("/").await.status, 401);
    let reply = client.send("GET /", &[("teimoso-token", "new")], "").await;
    assert_eq!(reply.summary(), "503 1 breaker_open");
}

#[tokio::test]
async fn a_reload_opens_and_closes_an_upstreams_own_port() {
    let (mock, mut gateway, _) = rig("204", "").await;
    gateway.reload(read(&file(mock.url(), "", "listen = 0"), &[]).unwrap()).unwrap();
    let own = gateway.upstream_address("api").unwrap();
    let mut kept = Client(own).raw("GET / HTTP/1.1\r\n\r\n").await;
    assert!(head(&mut kept).await.starts_with("http/1.1 204"));
    let renamed = file(mock.url(), "", &format!("listen = '{own}'")).replace(".api]", ".new]");
    let refusal = gateway.reload(read(&renamed, &[]).unwrap()).unwrap_err().to_string();
    assert!(refusal.contains("to another name in a reload"), "{refusal}");
    gateway.reload(read(&file(mock.url(), "", ""), &[]).unwrap()).unwrap();
    assert_eq!(gateway.upstream_address("api"), None);
    kept.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(head(&mut kept).await.starts_with("http/1.1 404"));
}

#[tokio::test]
async fn a_reload_that_cannot_apply_changes_nothing() {
    let (mock, mut gateway, client) = rig("200", "").await;
    let (taken, _) = listen().await;
    let busy =
        file(mock.url(), "token = 't'", &format!("listen = '{}'", taken.local_addr().unwrap()));
    let threads = file(mock.url(), "token = 't'\nthreads = 77", "");
    for (text, cause) in [(busy, "upstreams.api.listen"), (threads, "restart")] {
        let error = gateway.reload(read(&text, &[]).unwrap()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(client.get("/").await.status, 200);
    }
}

#[tokio::test]
async fn shutdown_finishes_attempts_starts_no_retry_and_closes_idle_connections() {
    let script = "204,503:retry-after=3000,200:hold,503:hold";
    let (mock, gateway, client) = rig(script, "retry.cap = '1h'\ntimeout.total = '1d'").await;
    let admin = Client(gateway.admin_address().unwrap());
    assert_eq!(admin.get("/healthz").await.status, 200);
    let mut idle = client.raw("GET / HTTP/1.1\r\n\r\n").await;
    head(&mut idle).await;
    let mut calls = Vec::new();
    for request in 2..=4 {
        calls.push(client.spawn());
        arrived(&mock, request).await;
    }
    let shutdown = tokio::spawn(gateway.shutdown());
    assert_eq!(soon(idle.read(&mut [0])).await.unwrap(), 0);
    let waiting = calls.remove(0).await.unwrap();
    assert_eq!(
        (waiting.summary(), waiting.header("x-should-retry")),
        ("503 1 shutdown".into(), "")
    );
    assert!(TcpStream::connect(client.0).await.is_err());
    assert_eq!(admin.get("/healthz").await.status, 503);
    mock.release();
    assert_eq!(calls.remove(0).await.unwrap().summary(), "200 1");
    assert_eq!(calls.remove(0).await.unwrap().summary(), "503 1 shutdown");
    assert_eq!((soon(shutdown).await.unwrap(), mock.requests().len()), (0, 4));
}

#[tokio::test]
async fn shutdown_gives_up_on_a_call_after_the_drain_time() {
    let (mock, gateway, client) =
        rig_with("hang", "drain = '50ms'", "timeout.attempt = '1h'").await;
    let mut caller = client.raw("POST / HTTP/1.1\r\n\r\n").await;
    arrived(&mock, 1).await;
    assert_eq!(soon(gateway.shutdown()).await, 1);
    assert_eq!(soon(caller.read(&mut [0])).await.unwrap(), 0);
}
