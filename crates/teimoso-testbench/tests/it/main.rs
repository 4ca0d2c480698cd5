//! Runs real commands and the real engine against real mocks.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod audit;
