//! The rules, on simulated time.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod engine;
mod fleet;
mod graphql;
mod http;
mod profiles;
mod provider;
mod rules;
mod streams;
mod support;
mod waits;
