use std::collections::HashSet;

use teimoso_mock::Mock;
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn an_unkeyed_post_that_may_have_arrived_is_sent_once() {
    for (fault, status) in [("504", 504), ("reset", 502), ("close", 502), ("garbage", 502)] {
        let (mock, _gateway, client) = rig(&format!("{fault}:commit,201"), "").await;
        let reply = client.post(&[]).await;
        assert_eq!(reply.summary(), format!("{status} 1 unsafe_write unknown"), "{fault}");
        assert_eq!(reply.header("x-should-retry"), "false");
        assert_eq!(reply.header("stripe-should-retry"), "false");
        assert_eq!((mock.requests().len(), mock.resources().len()), (1, 1), "{fault}");
    }
}

#[tokio::test]
async fn a_blank_key_or_an_unsupported_one_protects_nothing() {
    let blank = &[("idempotency-key", "")][..];
    for (settings, headers) in [("", blank), ("idempotency.keys = 'unsupported'", KEYED)] {
        let (mock, _gateway, client) = rig("504:commit,201", settings).await;
        assert_eq!(client.post(headers).await.summary(), "504 1 unsafe_write unknown");
        assert_eq!(mock.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_key_that_connection_names_is_not_sent_and_so_protects_nothing() {
    let (mock, _gateway, client) = rig("504:commit,201", "").await;
    let reply = client.post(&[KEYED[0], ("connection", "Idempotency-Key")]).await;
    assert_eq!(reply.summary(), "504 1 unsafe_write unknown");
    assert_eq!(mock.requests()[0].key(), None);
}

#[tokio::test]
async fn a_kept_alive_connection_that_closes_under_a_request_proves_nothing() {
    for (method, expected, sent) in [("POST", "502 1 unsafe_write unknown", 2), ("GET", "200 2", 3)]
    {
        let (mock, _gateway, client) = rig_with("200,close,200", "threads = 1", "").await;
        client.get("/").await;
        assert_eq!(client.send(&format!("{method} /"), &[], "").await.summary(), expected);
        let requests = mock.requests();
        assert_eq!(requests.len(), sent);
        assert_eq!(requests[0].connection(), requests[1].connection());
    }
}

#[tokio::test]
async fn an_unkeyed_post_is_retried_while_nothing_listens() {
    let settings = "retry = { base = '100ms', backoff = 'fixed', jitter = 'none', max_attempts = 50 }\n\
                    breaker.enabled = false";
    let (mock, _gateway, client) = rig("201", settings).await;
    mock.set_script("refuse:for=1s,201").unwrap();
    let reply = client.post(&[]).await;
    assert_eq!((reply.status, reply.header("teimoso-outcome")), (201, ""));
    assert_ne!(reply.header("teimoso-attempts"), "1");
    assert_eq!((mock.requests().len(), mock.resources().len()), (1, 1));
}

#[tokio::test]
async fn a_post_that_never_connects_is_not_sent() {
    let (_mock, _gateway, client) = rig("refuse", "").await;
    let reply = client.post(&[]).await;
    assert_eq!(reply.summary(), "502 4 attempts not-sent");
    assert_eq!(reply.header("proxy-status"), "teimoso; error=connection_refused");
    assert_eq!(reply.header("content-type"), "application/problem+json");
    let body = reply.json();
    assert_eq!((&body["status"], &body["outcome"]), (&502.into(), &"not-sent".into()));
    assert_eq!(body["error"]["code"], "connection_refused");
    assert!(body["error"]["type"].is_string());
    assert!(body["error"]["message"].as_str().unwrap().contains("refused"));
}

#[tokio::test]
async fn a_connect_timeout_is_proof_that_nothing_was_sent() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    // With its backlog full, a listener leaves further connections unanswered.
    let _listener = socket.listen(0).unwrap();
    let _backlog = Client(address).raw("").await;
    let settings = "timeout.connect = '50ms'\nretry.max_attempts = 2";
    let (_gateway, client) = start(&file(&format!("http://{address}"), "", settings)).await;
    let reply = client.post(&[]).await;
    assert_eq!(reply.summary(), "504 2 attempts not-sent");
    assert_eq!(reply.header("proxy-status"), "teimoso; error=connection_timeout");
    // Nor does the caller's own deadline, passing while we connect, leave any doubt.
    let hurried = client.post(&[("teimoso-timeout", "20ms")]).await;
    assert_eq!((hurried.status, hurried.header("teimoso-outcome")), (504, "not-sent"));
}

#[tokio::test]
async fn a_timed_out_keyed_post_stays_unknown_when_its_retry_is_refused() {
    let no_budget = "budget = { ratio = 0, min_per_second = 0 }";
    for (settings, stop) in [(BRITTLE, "breaker_open"), (no_budget, "budget")] {
        let settings = format!("timeout.attempt = '500ms'\n{settings}");
        let (mock, _gateway, client) = rig("hang:commit", &settings).await;
        assert_eq!(client.post(KEYED).await.summary(), format!("504 1 {stop} unknown"));
        assert_eq!(mock.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_write_in_doubt_ends_as_its_failure_and_not_as_a_later_429() {
    for framing in ["", ":chunked"] {
        let (mock, _gateway, client) = rig(&format!("504:commit:body=late{framing},429"), "").await;
        let reply = client.post(KEYED).await;
        assert_eq!(
            (reply.summary(), reply.text()),
            ("504 4 attempts unknown".into(), "late".into())
        );
        assert_eq!(mock.requests().len(), 4);
    }
}

#[tokio::test]
async fn a_large_answer_is_let_go_and_the_write_still_ends_as_a_failure() {
    let (_mock, _gateway, client) = rig("504:commit:size=1MiB,429", "").await;
    assert_eq!(client.post(KEYED).await.summary(), "502 4 attempts unknown");
}

#[tokio::test]
async fn a_429_to_an_unkeyed_post_is_left_for_the_caller_to_retry() {
    let (mock, _gateway, client) = rig("429,201", "").await;
    let reply = client.post(&[]).await;
    assert_eq!(reply.summary(), "429 1 unsafe_write");
    assert_eq!(reply.header("x-should-retry"), "");
    assert_eq!(mock.requests().len(), 1);
}

#[tokio::test]
async fn a_lost_answer_to_a_keyed_post_is_recovered_without_a_second_charge() {
    let (mock, _gateway, client) = rig("reset:commit,504,201", "").await;
    assert_eq!(client.post(KEYED).await.summary(), "201 3");
    assert!(mock.requests().iter().all(|request| request.key() == Some("order-42")));
    assert_eq!(mock.resources().len(), 1);
}

#[tokio::test]
async fn each_call_gets_one_generated_key() {
    let (mock, _gateway, client) = rig("503,201,503,201", "idempotency.keys = 'generate'").await;
    let (first, second) = (client.post(&[]).await, client.post(&[]).await);
    let [a, b] = [&first, &second].map(|reply| reply.header("teimoso-idempotency-key"));
    let requests = mock.requests();
    assert_eq!(requests.iter().map(|r| r.key().unwrap()).collect::<Vec<_>>(), [a, a, b, b]);
    assert_eq!(HashSet::from([a, b]).len(), 2);
}

#[tokio::test]
async fn a_write_is_retried_where_the_caller_a_route_or_a_status_makes_that_safe() {
    let route = "routes = [{ methods = ['post'], path = '/charges', idempotent = true }]";
    for (settings, headers) in [
        ("", &[("teimoso-idempotent", "true")][..]),
        (route, &[]),
        ("idempotency.safe_statuses = [503]", &[]),
    ] {
        let (_mock, _gateway, client) = rig("503,201", settings).await;
        assert_eq!(client.post(headers).await.summary(), "201 2", "{settings}");
    }
}

#[tokio::test]
async fn a_route_that_forbids_resends_holds_for_any_spelling_and_any_header() {
    let settings = "idempotency.keys = 'generate'\n\
        routes = [{ path = '/refunds', idempotent = false, idempotency.keys = 'unsupported' }]";
    let (mock, _gateway, client) = rig("504", settings).await;
    for path in ["/refunds", "//refunds", "/refunds/", "/./refunds", "/%72efunds"] {
        let reply =
            client.send(&format!("POST {path}"), &[("teimoso-idempotent", "true")], "").await;
        assert_eq!(reply.summary(), "504 1 unsafe_write unknown", "{path}");
        assert_eq!(mock.requests().last().unwrap().path(), path);
    }
    assert_eq!(client.send("POST /refunds/1", &[], "").await.summary(), "504 4 attempts unknown");
}

#[tokio::test]
async fn a_profile_supplies_keys_and_reads_its_providers_signals() {
    let script = "400:header=Stripe-Should-Retry=true,503:header=Stripe-Should-Retry=false";
    let (mock, _gateway, client) = rig(script, "profile = 'Stripe'").await;
    let reply = client.post(&[]).await;
    assert_eq!((reply.status, reply.header("teimoso-stop")), (503, "upstream"));
    assert_eq!(mock.requests().len(), 2);
    assert_eq!(mock.requests()[1].key(), Some(reply.header("teimoso-idempotency-key")));
}

#[tokio::test]
async fn a_spent_quota_is_not_retried_however_its_body_is_framed() {
    for framing in ["", ":chunked"] {
        let body = r#"{"error": {"code": "insufficient_quota"}}"#;
        let (mock, _gateway, client) =
            rig(&format!("429:body='{body}'{framing}"), "profile = 'openai'").await;
        assert_eq!(client.send("POST /v1/chat/completions", &[], "{}").await.text(), body);
        assert_eq!(mock.requests().len(), 1);
        mock.set_script("429,200").unwrap();
        assert_eq!(client.send("POST /v1/chat/completions", &[], "{}").await.summary(), "200 2");
    }
}

#[tokio::test]
async fn two_gateways_in_a_row_retry_once_between_them() {
    let mock = Mock::start("503").unwrap();
    let (_inner, inner) = start(&file(mock.url(), "", "")).await;
    let (_outer, outer) = start(&file(&format!("http://{}", inner.0), "", "")).await;
    let reply = outer.post(KEYED).await;
    assert_eq!(reply.summary(), "503 1 upstream unknown");
    assert_eq!(reply.headers.get_all("teimoso-attempts").iter().count(), 1);
    assert_eq!(mock.requests().len(), 4);
}

#[tokio::test]
async fn a_connection_that_answered_421_is_not_used_again() {
    let (mock, _gateway, client) = rig_with("421,201", "threads = 1", "").await;
    assert_eq!(client.post(&[]).await.summary(), "421 1");
    assert_eq!(client.post(&[]).await.summary(), "201 1");
    let requests = mock.requests();
    assert_ne!(requests[0].connection(), requests[1].connection());
}

#[tokio::test]
async fn an_idle_connection_that_the_upstream_closed_costs_a_write_nothing() {
    let (upstream, url) = listen().await;
    let (_gateway, client) = start(&file(&url, "threads = 1", "")).await;
    for _ in 0..2 {
        let call = tokio::spawn(client.send("POST /", &[], ""));
        let mut socket = accept(&upstream).await;
        head(&mut socket).await;
        socket.write_all(NO_CONTENT).await.unwrap();
        assert_eq!(call.await.unwrap().summary(), "204 1");
        socket.shutdown().await.unwrap();
        soon(tokio::io::copy(&mut socket, &mut tokio::io::sink())).await.unwrap();
    }
}
