#![allow(clippy::unwrap_used, clippy::panic)]

#[cfg(feature = "document")]
mod files;
mod values;
