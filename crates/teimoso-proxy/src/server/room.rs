//! The file descriptors that callers may take, and how they are won back from those who keep
//! connections open.

use std::{
    fmt::Display,
    num::NonZeroUsize,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{Notify, futures::Notified},
    time::{Instant, sleep},
};

const PAUSE: Duration = Duration::from_millis(20);
const REPORT_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Room {
    /// The most connections from callers. With no descriptor left for upstreams, none could be served.
    pub(super) callers: usize,
    listeners_waiting: AtomicUsize,
    wanted: Notify,
    reported: Mutex<Option<Instant>>,
}

impl Room {
    /// Raises the process's soft limit, which is usually 1,024, as far as it can go.
    pub fn claim(threads: NonZeroUsize) -> Self {
        let limit = rlimit::increase_nofile_limit(u64::MAX).ok();
        let limit = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        // Listeners, the stores, and what each thread's runtime keeps open.
        let free = limit.saturating_sub(32 + 4 * threads.get());
        let callers = (free / 4 * 3).max(1);
        Self {
            callers,
            listeners_waiting: AtomicUsize::new(0),
            wanted: Notify::new(),
            reported: Mutex::default(),
        }
    }

    /// Closes the connections that callers have not used lately.
    pub fn reclaim(&self) {
        self.wanted.notify_waiters();
    }

    /// Ends at the next [`reclaim`](Self::reclaim).
    pub(super) fn wanted(&self) -> Notified<'_> {
        self.wanted.notified()
    }

    /// While this is so, a connection closes after its answer, so that callers take turns.
    pub(super) fn is_full(&self) -> bool {
        self.listeners_waiting.load(Relaxed) > 0
    }

    /// What a listener does until there is `enough` room, and for one pause at least.
    pub(super) async fn make(&self, error: impl Display, enough: impl Fn() -> bool) {
        struct Waiting<'a>(&'a AtomicUsize);

        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        self.listeners_waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.listeners_waiting);
        if let Ok(mut reported) = self.reported.lock()
            && reported.is_none_or(|at| at.elapsed() >= REPORT_EVERY)
        {
            *reported = Some(Instant::now());
            tracing::warn!(event = "accept_failed", %error);
        }
        loop {
            self.reclaim();
            sleep(PAUSE).await;
            if enough() {
                return;
            }
        }
    }
}
