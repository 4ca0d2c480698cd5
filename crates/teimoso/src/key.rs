//! Idempotency keys of our own making.

use uuid::{Uuid, fmt::Hyphenated};

use crate::{
    engine::Safety,
    policy::{Policy, values::Keys},
};

/// A random UUID, bare, as deployed APIs take it. It never comes from a seed: two processes with one
/// seed would have their payments taken for each other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generated([u8; Hyphenated::LENGTH]);

impl Generated {
    pub(crate) fn new() -> Self {
        let mut text = [0; Hyphenated::LENGTH];
        Uuid::new_v4().hyphenated().encode_lower(&mut text);
        Self(text)
    }

    pub(crate) fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl Safety {
    /// A key protects a write only where the upstream honours it.
    pub fn of_write(has_key: bool, policy: &Policy) -> Self {
        if has_key && policy.idempotency.keys != Keys::Unsupported {
            Self::Keyed
        } else {
            Self::Write
        }
    }
}
