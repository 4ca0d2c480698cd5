//! The engine's shared memory. The loom tests build the engine with their own version of this file.

use std::sync::{self, PoisonError};

pub use std::sync::{
    MutexGuard,
    atomic::{AtomicU64, Ordering},
};

pub use super::per_thread::PerThread;

/// The slots in a sliding window. It slides by one part in sixty-two.
pub const WINDOW_SLOTS: usize = 64;

/// A lock that outlives a panic. No hook or operation runs while one is held, so none is left
/// half-changed.
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
