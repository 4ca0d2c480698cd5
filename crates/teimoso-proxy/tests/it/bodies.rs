use std::time::Duration;

use teimoso_mock::Mock;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};

use crate::support::*;

const CHUNKED: Headers<'static> = &[KEYED[0], ("transfer-encoding", "chunked")];
const SMALL_LIMIT: &str = "max_replay_body = '100KiB'";

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

#[tokio::test]
async fn every_attempt_carries_the_same_bytes_and_key() {
    for headers in [KEYED, CHUNKED] {
        let (mock, _gateway, client) = rig("503,200", "").await;
        let body = pattern(2 << 20);
        assert_eq!(client.send("POST /", headers, body.clone()).await.summary(), "200 2");
        assert!(mock.requests().iter().all(|r| r.body_is(&body) && r.key() == Some("order-42")));
    }
}

#[tokio::test]
async fn a_body_past_either_limit_is_sent_once_and_whole() {
    for (limit, length, expected, requests) in [
        (SMALL_LIMIT, 100 << 10, "200 2", 2),
        ("max_replay_body = '100KiB'\nreplay_memory = '100KiB'", 100 << 10, "200 2", 2),
        (SMALL_LIMIT, (100 << 10) + 1, "503 1 body_too_large unknown", 1),
        (
            "max_replay_body = '100KiB'\nreplay_memory = '100KiB'",
            1 << 20,
            "503 1 body_too_large unknown",
            1,
        ),
        ("replay_memory = '100KiB'", 1 << 20, "503 1 body_too_large unknown", 1),
    ] {
        for headers in [KEYED, CHUNKED] {
            let (mock, _gateway, client) = rig_with("503,200", limit, "").await;
            let body = pattern(length);
            assert_eq!(client.send("POST /", headers, body.clone()).await.summary(), expected);
            assert_eq!(mock.requests().len(), requests);
            assert!(mock.requests().iter().all(|request| request.body_is(&body)));
        }
    }
}

#[tokio::test]
async fn replay_memory_is_shared_by_all_calls_and_given_back() {
    let (mock, _gateway, client) =
        rig_with("200:hold,503,503,200", "replay_memory = '1MiB'", "").await;
    let put = move || client.send("PUT /", &[], pattern(700 << 10));
    let first = tokio::spawn(put());
    arrived(&mock, 1).await;
    let second = put().await;
    assert_eq!(second.summary(), "503 1 body_too_large");
    assert_eq!(second.header("x-should-retry"), "");
    mock.release();
    first.await.unwrap();
    assert_eq!(put().await.summary(), "200 2");
}

#[tokio::test]
async fn hung_upstreams_leave_replay_memory_for_a_healthy_one() {
    let hung = Mock::start("hang").unwrap();
    let table =
        |name| format!("[upstreams.{name}]\nurl = '{}'\ntimeout.attempt = '1m'\n", hung.url());
    let server = "replay_memory = '1MiB'\nmax_replay_body = '64KiB'";
    let (_mock, _gateway, client) =
        rig_with("503,200", server, &["a", "b"].map(table).concat()).await;
    for sent in 1..=32 {
        let line = if sent <= 16 { "PUT /a" } else { "PUT /b" };
        tokio::spawn(client.send(line, &[], pattern(64 << 10)));
        arrived(&hung, sent).await;
    }
    assert_eq!(client.send("POST /", KEYED, pattern(32 << 10)).await.summary(), "200 2");
}

#[tokio::test]
async fn a_large_body_that_was_never_sent_can_still_be_retried() {
    let settings =
        "retry = { base = '50ms', backoff = 'fixed', jitter = 'none', max_attempts = 50 }";
    let (mock, _gateway, client) = rig_with("201", SMALL_LIMIT, settings).await;
    mock.set_script("refuse:for=300ms,201").unwrap();
    let body = pattern(1 << 20);
    assert_eq!(client.send("POST /", &[], body.clone()).await.status, 201);
    assert!(mock.requests()[0].body_is(&body));
}

#[tokio::test]
async fn waiting_for_the_callers_bytes_counts_toward_no_timeout() {
    let run = |limit: &'static str| async move {
        let (mock, _gateway, client) =
            rig_with("201", limit, "timeout = { attempt = '1s', total = '1s' }").await;
        let mut socket = client.raw("POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\nab").await;
        sleep(Duration::from_millis(1300)).await;
        socket.write_all(b"cd").await.unwrap();
        assert!(head(&mut socket).await.starts_with("http/1.1 201"), "{limit}");
        assert_eq!(mock.requests()[0].body(), b"abcd");
    };
    tokio::join!(run(""), run("max_replay_body = 0"));
}

#[tokio::test]
async fn an_upload_that_is_moving_counts_toward_no_timeout() {
    let (upstream, url) = listen().await;
    socket2::SockRef::from(&upstream).set_recv_buffer_size(64 << 10).unwrap();
    let (_gateway, client) =
        start(&file(&url, "", "timeout = { attempt = '1s', total = '1s' }")).await;
    let call = tokio::spawn(client.send("PUT /", &[], pattern(8 << 20)));
    let mut socket = accept(&upstream).await;
    head(&mut socket).await;
    let mut piece = vec![0; 512 << 10];
    for _ in 0..16 {
        sleep(Duration::from_millis(100)).await;
        socket.read_exact(&mut piece).await.unwrap();
    }
    socket.write_all(NO_CONTENT).await.unwrap();
    assert_eq!(call.await.unwrap().summary(), "204 1");
}

#[tokio::test]
async fn an_upload_that_the_upstream_stops_reading_times_out() {
    let (_upstream, url) = listen().await;
    let (_gateway, client) =
        start(&file(&url, "", "timeout = { attempt = '1h', idle = '1s' }")).await;
    let reply = client.send("POST /", &[], pattern(8 << 20)).await;
    assert_eq!(reply.summary(), "504 1 unsafe_write unknown");
}

#[tokio::test]
async fn a_stalled_or_malformed_upload_is_the_callers_fault() {
    let stalled = ("Content-Length: 9\r\n\r\nhalf", "408");
    let malformed = ("Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\nzz\r\n", "400");
    for limit in ["", "max_replay_body = 0"] {
        for (rest, status) in [stalled, malformed] {
            let settings = format!("{BRITTLE}breaker.open_for = '1h'\ntimeout.idle = '200ms'");
            let (mock, _gateway, client) = rig_with("200", limit, &settings).await;
            let answer = head(&mut client.raw(format!("PUT / HTTP/1.1\r\n{rest}")).await).await;
            assert!(answer.starts_with(&format!("http/1.1 {status}")), "{limit}: {answer}");
            assert_eq!(client.get("/").await.summary(), "200 1");
            assert_eq!(mock.requests().iter().filter(|r| r.status().is_some()).count(), 1);
        }
    }
}

#[tokio::test]
async fn a_caller_who_is_still_uploading_can_read_an_early_refusal() {
    let (_mock, _gateway, client) = rig_with("200", "token = 'open sesame'", "").await;
    let request =
        format!("PUT / HTTP/1.1\r\nContent-Length: {0}\r\n\r\n{1}", 16 << 20, "x".repeat(16 << 20));
    assert!(head(&mut client.raw(request).await).await.starts_with("http/1.1 401"));
}

#[tokio::test]
async fn the_gateway_answers_expect_itself() {
    let (mock, _gateway, client) = rig("201", "").await;
    let mut socket =
        client.raw("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n").await;
    assert!(head(&mut socket).await.starts_with("http/1.1 100"));
    socket.write_all(b"ok").await.unwrap();
    assert!(head(&mut socket).await.starts_with("http/1.1 201"));
    assert_eq!(mock.requests()[0].header("expect"), None);
}

#[tokio::test]
async fn an_empty_chunked_body_goes_with_a_length() {
    let (mock, _gateway, client) = rig("201", "").await;
    let request = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    head(&mut client.raw(request).await).await;
    assert_eq!(mock.requests()[0].header("content-length"), Some("0"));
}

#[tokio::test]
async fn an_upstreams_refusal_of_an_upload_is_delivered_though_it_closes() {
    use std::io::{Read, Write};

    const CALLS: usize = 30;
    // On a thread of its own, so that the close can come at any point of the gateway's writing.
    let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", upstream.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in upstream.incoming().take(CALLS).map(Result::unwrap) {
            socket.read_exact(&mut [0; 1000]).unwrap();
            let answer = "HTTP/1.1 413 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
            socket.write_all(answer.as_bytes()).unwrap();
        }
    });
    let (_gateway, client) = start(&file(&url, "", "")).await;
    for _ in 0..CALLS {
        assert_eq!(client.send("POST /", &[], vec![0; 2 << 20]).await.summary(), "413 1");
    }
}

#[tokio::test]
async fn an_attempt_that_is_given_up_lets_go_of_an_upload_that_nobody_reads() {
    let body = "x".repeat(32 << 20);
    let request = format!("POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    for protocol in ["http1", "http2"] {
        let (upstream, url) = listen().await;
        let settings = format!("protocol = '{protocol}'\ntimeout.idle = '300ms'");
        let (gateway, client) = start(&file(&url, "drain = '1h'", &settings)).await;
        let deaf = async {
            let mut socket = accept(&upstream).await;
            if protocol == "http2" {
                // The largest windows, so that it is the socket that fills.
                let settings = [0, 0, 6, 4, 0, 0, 0, 0, 0, 0, 4, 0x7f, 0xff, 0xff, 0xff];
                let window = [0, 0, 4, 8, 0, 0, 0, 0, 0, 0x7f, 0, 0, 0];
                socket.write_all(&[&settings[..], &window].concat()).await.unwrap();
            }
            socket
        };
        // This caller reads only once it has sent everything.
        let (mut caller, mut deaf) = tokio::join!(client.raw(&request), deaf);
        assert!(head(&mut caller).await.starts_with("http/1.1 504"), "{protocol}");
        // Writing is how a peer that reads nothing finds out that the connection has been closed.
        let ping = [0, 0, 8, 6, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        soon(async {
            while deaf.write_all(&ping).await.is_ok() {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        })
        .await;
        drop(caller);
        assert_eq!(soon(gateway.shutdown()).await, 0);
    }
}
