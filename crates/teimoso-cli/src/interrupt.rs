//! Work that a signal may end early.

use std::io;

use crate::error::{Error, Result};

/// Runs `work` on this thread. A request to stop drops it, so that it cleans up, and gives `None`.
pub fn or_signal<T>(work: impl Future<Output = T>) -> Result<Option<T>> {
    let run = || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            tokio::select! {
                // The handlers must be in place before the work starts anything.
                biased;
                signal = stop_requested() => signal.map(|()| None),
                done = work => Ok(Some(done)),
            }
        })
    };
    run().map_err(|cause| Error::failed(format!("cannot start: {cause}")))
}

#[cfg(unix)]
async fn stop_requested() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
async fn stop_requested() -> io::Result<()> {
    tokio::signal::ctrl_c().await
}
