//! Judges a client by what reaches a mock: against a user's scenario, or against a fixed audit.
//!
//! This crate serves the `teimoso` binary alone. It has no public API: anything here may change in
//! any release.

pub mod audit;
pub mod junit;
pub mod scenario;

mod process;
mod words;

pub use process::Program;
