//! The library's rules, through its API and through what its drivers use.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod engine;
mod fleet;
#[cfg(all(feature = "journal", feature = "http"))]
mod journal;
mod library;
mod observe;
#[cfg(feature = "http")]
mod profiles;
