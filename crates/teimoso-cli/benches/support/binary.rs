//! The `teimoso` command that a benchmark runs.

use std::env;

/// The full path in `TEIMOSO_BINARY`, or else the command that cargo has built.
pub fn binary() -> String {
    env::var("TEIMOSO_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_teimoso").into())
}
