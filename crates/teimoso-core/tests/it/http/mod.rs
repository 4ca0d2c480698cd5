//! What HTTP requests and answers mean for a write, apart from any call.

mod drafts;
mod failover;
mod lookups;
mod plans;
mod problems;
mod requests;
mod stored_answers;

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Method, StatusCode};
use teimoso_core::{
    Deferral,
    Safety::{Idempotent, Keyed, Write},
    http::{Prepared, prepare},
    policy::Policy,
};

use crate::provider::{Headers, configured, map};

const DEFERRAL: Deferral = Deferral { within: Duration::MAX, max_queued: 1, notifies: false };
const KEY: (&str, &str) = ("idempotency-key", "order-42");
const DEDUP: &str = "idempotency.dedup = '1h'";

fn policy(settings: &str) -> Arc<Policy> {
    configured(settings, "api.example.com").0
}

fn request(method: &str, headers: Headers<'_>) -> Prepared {
    prepare(&method.parse().unwrap(), &mut map(headers), None, &policy("")).unwrap()
}

/// The names of the headers, in alphabetical order.
fn names(headers: &HeaderMap) -> String {
    let mut names: Vec<_> = headers.keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    names.join(" ")
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, plain).unwrap();
    encoder.finish().unwrap()
}
