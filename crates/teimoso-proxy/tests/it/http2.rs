//! The test plays an HTTP/2 upstream, frame by frame.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::support::*;

const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const INTERNAL_ERROR: u32 = 2;
const REFUSED_STREAM: u32 = 7;

struct Peer(TcpStream);

impl Peer {
    async fn accept(listener: &TcpListener, settings: &[u8]) -> Self {
        let mut peer = Self(accept(listener).await);
        soon(peer.0.read_exact(&mut [0; 24])).await.unwrap();
        peer.send(SETTINGS, 0, 0, settings).await;
        peer
    }

    async fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let head = [0, 0, payload.len() as u8, kind, flags];
        self.0.write_all(&[&head[..], &stream.to_be_bytes(), payload].concat()).await.unwrap();
    }

    /// Reads up to the next request, and gives its stream.
    async fn request(&mut self) -> u32 {
        loop {
            let mut head = [0; 5];
            soon(self.0.read_exact(&mut head)).await.unwrap();
            let stream = self.0.read_u32().await.unwrap();
            let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
            self.0.read_exact(&mut vec![0; length as usize]).await.unwrap();
            if head[3] == HEADERS {
                return stream;
            }
        }
    }

    /// 204, by its index in HPACK's static table.
    async fn answer(&mut self, stream: u32) {
        self.send(HEADERS, 0b101, stream, &[0x89]).await;
    }

    async fn answer_next(&mut self) {
        let stream = self.request().await;
        self.answer(stream).await;
    }

    async fn go_away(&mut self, last_stream: u32) {
        self.send(GOAWAY, 0, 0, &[last_stream.to_be_bytes(), [0; 4]].concat()).await;
    }
}

async fn prior_knowledge(settings: &str) -> (TcpListener, teimoso_proxy::Gateway, Client) {
    let (upstream, url) = listen().await;
    let settings = format!("protocol = 'http2'\n{settings}");
    let (gateway, client) = start(&file(&url, "threads = 1", &settings)).await;
    (upstream, gateway, client)
}

#[tokio::test]
async fn a_refused_stream_is_proof_and_any_other_reset_is_not() {
    let (upstream, _gateway, client) = prior_knowledge("").await;
    let call = tokio::spawn(client.post(&[]));
    let mut peer = Peer::accept(&upstream, &[]).await;
    for reason in [REFUSED_STREAM, INTERNAL_ERROR] {
        let stream = peer.request().await;
        peer.send(RST_STREAM, 0, stream, &reason.to_be_bytes()).await;
    }
    assert_eq!(call.await.unwrap().summary(), "502 2 unsafe_write unknown");
}

#[tokio::test]
async fn goaway_is_proof_only_for_streams_above_its_last() {
    let (upstream, _gateway, client) = prior_knowledge("").await;
    let taken = tokio::spawn(client.post(&[]));
    let mut peer = Peer::accept(&upstream, &[]).await;
    let last = peer.request().await;
    let untouched = tokio::spawn(client.post(&[]));
    peer.request().await;
    peer.go_away(last).await;

    // A connection that is being replaced is no failure, so this costs no attempt.
    let mut next = Peer::accept(&upstream, &[]).await;
    next.answer_next().await;
    assert_eq!(untouched.await.unwrap().summary(), "204 1");
    drop(peer);
    assert_eq!(taken.await.unwrap().summary(), "502 1 unsafe_write unknown");
}

#[tokio::test]
async fn goaway_on_a_new_connection_is_a_failed_attempt_that_sent_nothing() {
    let (upstream, _gateway, client) = prior_knowledge("retry.max_attempts = 1").await;
    let call = tokio::spawn(client.post(&[]));
    let mut peer = Peer::accept(&upstream, &[]).await;
    peer.request().await;
    peer.go_away(0).await;
    assert_eq!(call.await.unwrap().summary(), "502 1 attempts not-sent");
}

#[tokio::test]
async fn a_retry_avoids_a_connection_that_has_gone_silent() {
    let (upstream, _gateway, client) = prior_knowledge("timeout.attempt = '1s'").await;
    let call = client.spawn();
    let mut silent = Peer::accept(&upstream, &[]).await;
    silent.request().await;
    let mut next = Peer::accept(&upstream, &[]).await;
    next.answer_next().await;
    assert_eq!(call.await.unwrap().summary(), "204 2");
}

#[tokio::test]
async fn a_connection_at_its_stream_limit_is_joined_by_another() {
    let one_stream = [0, 3, 0, 0, 0, 1];
    let (upstream, _gateway, client) = prior_knowledge("").await;
    let first = client.spawn();
    let mut peer = Peer::accept(&upstream, &one_stream).await;
    peer.answer_next().await;
    first.await.unwrap();

    let slow = client.spawn();
    let stream = peer.request().await;
    let fast = client.spawn();
    let mut second = Peer::accept(&upstream, &one_stream).await;
    second.answer_next().await;
    assert_eq!(fast.await.unwrap().summary(), "204 1");
    peer.answer(stream).await;
    assert_eq!(slow.await.unwrap().summary(), "204 1");
}
