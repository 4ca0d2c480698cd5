use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn the_last_answer_reaches_the_caller_whole() {
    let script = "502:times=3,502:body=sorry:header=X-Trace=abc";
    let (_mock, _gateway, client) = rig(script, "").await;
    let reply = client.get("/").await;
    assert_eq!(reply.summary(), "502 4 attempts");
    assert_eq!((reply.text(), reply.header("x-trace")), ("sorry".into(), "abc"));
    assert_eq!(reply.header("x-should-retry"), "false");
}

#[tokio::test]
async fn a_large_last_answer_reaches_the_caller_whole() {
    for framing in ["", ":chunked"] {
        let (_mock, _gateway, client) = rig(&format!("502:size=1MiB{framing}"), "").await;
        let reply = client.get("/").await;
        assert_eq!((reply.summary(), reply.body.len()), ("502 4 attempts".into(), 1 << 20));
    }
}

#[tokio::test]
async fn a_fault_in_the_request_and_a_redirect_are_handed_back() {
    for status in [302, 400, 401, 403, 404, 409, 422, 501, 505] {
        let (mock, _gateway, client) = rig(&format!("{status}:header=Location=/b,200"), "").await;
        assert_eq!(client.get("/").await.summary(), format!("{status} 1"));
        assert_eq!(mock.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_broken_connection_or_a_cut_small_answer_is_retried() {
    for fault in ["reset", "close", "garbage", "cut", "cut:size=64KiB"] {
        let (_mock, _gateway, client) = rig(&format!("{fault},200:body=fine"), "").await;
        let reply = client.get("/").await;
        assert_eq!((reply.summary(), reply.text()), ("200 2".into(), "fine".into()), "{fault}");
    }
}

#[tokio::test]
async fn any_garbage_from_the_upstream_is_a_failed_attempt() {
    let huge = format!("HTTP/1.1 200 OK\r\nX: {}\r\n\r\n", "x".repeat(100_000));
    let (upstream, url) = listen().await;
    let settings = "retry.max_attempts = 1\nbreaker.enabled = false";
    let (_gateway, client) = start(&file(&url, "", settings)).await;
    for garbage in [
        "\0\u{1}\u{ff}\r\n\r\n",
        "HTTP/1.1 2000 OK\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nBad Name: 1\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: +1\r\n\r\na",
        "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        &"HTTP/1.1 102 Processing\r\n\r\n".repeat(3000),
        &format!("HTTP/1.1 200 OK\r\n{}\r\n", "A: 1\r\n".repeat(101)),
        &huge,
    ] {
        let call = client.spawn();
        let mut socket = accept(&upstream).await;
        head(&mut socket).await;
        let _ = socket.write_all(garbage.as_bytes()).await;
        let reply = call.await.unwrap();
        assert_eq!(reply.summary(), "502 1 attempts", "{garbage:.60}");
        assert_eq!(reply.json()["error"]["code"], "http_protocol_error", "{garbage:.60}");
    }
}

#[tokio::test]
async fn a_body_may_stream_for_longer_than_the_timeouts() {
    let script = format!("200:every=300ms{}", ":event=tick".repeat(6));
    let (_mock, _gateway, client) =
        rig(&script, "timeout = { attempt = '1s', total = '1s' }").await;
    assert_eq!(client.get("/").await.text().matches("tick").count(), 6);
}

#[tokio::test]
async fn an_event_reaches_the_caller_before_the_next_is_sent() {
    let (_mock, _gateway, client) = rig("200:event=first:event=second:every=1h", "").await;
    let mut body = client.open("GET /", &[], "").await.into_body();
    let frame = soon(body.frame()).await.unwrap().unwrap();
    assert_eq!(frame.into_data().unwrap(), "data: first\n\n");
}

#[tokio::test]
async fn a_cut_or_silent_stream_aborts_the_caller_and_is_not_retried() {
    for script in ["cut:size=1MiB", "cut:chunked", "200:event=a:event=b:every=1h"] {
        let (mock, _gateway, client) = rig(script, "timeout.idle = '200ms'").await;
        let answer = client.open("GET /", &[], "").await;
        assert_eq!(answer.status(), 200);
        assert!(soon(answer.into_body().collect()).await.is_err(), "{script}");
        assert_eq!(mock.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_cut_stream_does_not_look_complete_to_an_http_1_0_caller() {
    let (_mock, _gateway, client) = rig("cut:chunked,200:chunked", "").await;
    for complete in [false, true] {
        let mut socket = client.raw("GET / HTTP/1.0\r\n\r\n").await;
        assert_eq!(soon(socket.read_to_end(&mut Vec::new())).await.is_ok(), complete);
    }
}

#[tokio::test]
async fn connections_are_reused_after_whole_and_streamed_answers() {
    let script = "200,204,200:chunked,200:size=1MiB,503:chunked,200";
    let (mock, _gateway, client) =
        rig_with(script, "threads = 1", "retry = { base = '300ms', jitter = 'none' }").await;
    for _ in 0..5 {
        client.get("/").await;
    }
    assert_eq!(mock.requests().iter().map(|r| r.connection()).collect::<Vec<_>>(), [1; 6]);
}

#[tokio::test]
async fn a_connection_is_not_reused_past_the_time_that_the_upstream_gave() {
    let (upstream, url) = listen().await;
    let (_gateway, client) = start(&file(&url, "threads = 1", "")).await;
    let mut open = Vec::new();
    for _ in 0..2 {
        let call = client.spawn();
        let mut socket = accept(&upstream).await;
        head(&mut socket).await;
        socket.write_all(b"HTTP/1.1 204 OK\r\nKeep-Alive: timeout=0, max=5\r\n\r\n").await.unwrap();
        assert_eq!(call.await.unwrap().summary(), "204 1");
        open.push(socket);
    }
}

#[tokio::test]
async fn folded_headers_and_spaces_before_a_colon_are_mended() {
    let (upstream, url) = listen().await;
    let (_gateway, client) = start(&file(&url, "", "")).await;
    let call = client.spawn();
    let mut socket = accept(&upstream).await;
    head(&mut socket).await;
    socket.write_all(b"HTTP/1.1 204 No Content\r\nA : 1\r\nB: 2\r\n 3\r\n\r\n").await.unwrap();
    let reply = call.await.unwrap();
    assert_eq!((&*reply.summary(), reply.header("a"), reply.header("b")), ("204 1", "1", "2 3"));
}
