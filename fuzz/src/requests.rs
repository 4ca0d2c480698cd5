//! A caller's HTTP/1.1 requests. The input is all that it sends before it closes.

use std::{
    cell::RefCell,
    pin::{Pin, pin},
    task::{Context, Waker},
};

use bytes::Bytes;
use http::{HeaderMap, Method, Response, Uri, header::CONTENT_LENGTH, request::Parts};
use http_body_util::{BodyExt, Empty, Full};
use hyper::{body::Incoming, server::conn::http1::Builder, service::service_fn};
use hyper_util::rt::TokioIo;

use crate::{
    headers,
    peer::Peer,
    wire::{Reader, Writer},
};

type Request = (Method, Uri, HeaderMap, Vec<u8>);

pub fn check(input: &[u8]) {
    let whole = ours(input, input.len().max(1));
    for piece in [1, 7] {
        assert_eq!(ours(input, piece), whole, "in pieces of {piece}");
    }
    // Either may give up first, but they never disagree on where a request ends.
    for (ours, theirs) in whole.iter().zip(&hypers(input)) {
        assert_eq!(ours, theirs);
    }
    // The gateway passes on only a path.
    for request in whole.iter().filter(|it| it.1.authority().is_none() && it.1.path() != "*") {
        assert_eq!(hypers(&written(request)), std::slice::from_ref(request));
    }
}

/// What an upstream would get of it, but for the framing and our `Via`.
fn forwarded(Parts { method, uri, mut headers, .. }: Parts, body: Vec<u8>) -> Request {
    headers::forward(&mut headers);
    headers.remove(CONTENT_LENGTH);
    headers.remove("via");
    (method, uri, headers, body)
}

fn ours(input: &[u8], piece: usize) -> Vec<Request> {
    let (mut reader, mut pieces) = (Reader::of_requests(), input.chunks(piece));
    let mut open = true;
    let next = || {
        let head = loop {
            match open.then(|| reader.request())?.ok()? {
                Some((head, _)) => break head.into_parts().0,
                None => reader.feed(pieces.next()?),
            }
        };
        let mut body = Vec::new();
        while reader.remaining() != Some(0) {
            match reader.data() {
                Ok(Some(data)) => body.extend(data),
                Ok(None) if reader.remaining() == Some(0) => {}
                Ok(None) => reader.feed(pieces.next()?),
                Err(_) => {
                    reader.feed(b"\r\n0\r\n\r\n");
                    assert!(reader.data().is_err() && !reader.allows_another());
                    return None;
                }
            }
        }
        open = reader.allows_another();
        Some(forwarded(head, body))
    };
    std::iter::from_fn(next).collect()
}

fn written((method, target, headers, body): &Request) -> Vec<u8> {
    let body = Full::new(Bytes::copy_from_slice(body));
    let (mut writer, mut bytes) = (Writer::request(method, target, headers, body), Vec::new());
    let sent = writer.poll_send(Pin::new(&mut bytes), &mut Context::from_waker(Waker::noop()));
    assert!(sent.map(Result::unwrap).is_ready());
    bytes
}

/// By hyper's server, which shares only the parser of heads with ours.
fn hypers(input: &[u8]) -> Vec<Request> {
    let requests = RefCell::new(Vec::new());
    let service = service_fn(async |request: http::Request<Incoming>| {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes().into();
        requests.borrow_mut().push(forwarded(head, body));
        hyper::Result::Ok(Response::new(Empty::<Bytes>::new()))
    });
    let caller = TokioIo::new(Peer { says: input, may_speak: true });
    let mut connection = pin!(Builder::new().half_close(true).serve_connection(caller, service));
    while connection.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
    requests.take()
}

#[test]
fn every_seed_starts_with_a_request_to_both_readers() {
    for seed in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/seeds/requests")).unwrap() {
        let input = std::fs::read(seed.unwrap().path()).unwrap();
        let (ours, theirs) = (ours(&input, 1), hypers(&input));
        assert!(!ours.is_empty() && ours == theirs, "{}", input.escape_ascii());
    }
}
