//! The journal of unknown outcomes, and the deduplication that rests on it.
//!
//! A row always says what would be true if its process died at that moment. So only the step from
//! "not sent" to "may have been sent" waits for the disk: losing any other leaves an entry to check
//! that did not need it, and never the reverse.
//!
//! A driver holds a `Write` for each call. One thread, in `writer`, commits what all of them ask.

mod block;
mod dedup;
mod entry;
mod file;
#[cfg(feature = "http")]
pub mod http;
mod rows;
mod write;
mod writer;

pub use block::block_on;
pub use dedup::{Denied, Duplicate, LARGEST_ANSWER};
pub use entry::{Entry, EntryState, Resolution};
pub use file::File;
pub use write::{Claimed, Draft, Write};

use std::{
    fmt,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use writer::Writer;

/// A file in which each write is recorded before it is sent, so that those whose outcome nobody
/// learnt can be checked later, even after a crash.
///
/// Clones share the file, and so may other processes on the same machine. The methods here block
/// on the disk; calls that use the journal do not.
#[derive(Clone, Debug)]
pub struct Journal {
    writer: Arc<Writer>,
    store_bodies: bool,
}

impl Journal {
    /// Opens the journal at `path`, or starts one there that only its owner can read. A file that
    /// is corrupt, is something else, or comes from a later release is refused and left as it is.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, JournalError> {
        let writer = Writer::start(File::create(path.as_ref())?)?;
        Ok(Self { writer: Arc::new(writer), store_bodies: false })
    }

    /// Whether entries keep the request's body, of up to 16 MiB, as well as its hash.
    #[must_use]
    pub fn store_bodies(mut self, store: bool) -> Self {
        self.store_bodies = store;
        self
    }

    /// The entries that need checking, oldest first.
    pub fn open_entries(&self) -> Result<Vec<Entry>, JournalError> {
        self.file()?.entries(false)
    }

    /// One entry, in whatever state, with its body if that was stored.
    pub fn entry(&self, id: &str) -> Result<Entry, JournalError> {
        self.file()?.entry(id)
    }

    /// Closes an entry with what checking it showed. One that is in flight, or that was resolved
    /// the other way, is refused.
    pub fn resolve(&self, id: &str, resolution: Resolution) -> Result<Entry, JournalError> {
        self.file()?.resolve(id, resolution)
    }

    /// Waits until all that calls have told the journal is in its file. Dropping the last clone
    /// does the same; a process that exits without either may leave needless entries.
    pub fn flush(&self) -> Result<(), JournalError> {
        self.writer.flush()
    }

    /// The open entries of one upstream, as of a second ago at most. It does not touch the disk.
    #[doc(hidden)]
    pub fn open_count(&self, upstream: &str) -> u64 {
        self.writer.open_count(upstream)
    }

    #[doc(hidden)]
    pub fn is_at(&self, path: &Path) -> bool {
        std::fs::canonicalize(path).is_ok_and(|path| path == self.writer.path)
    }

    /// A connection of its own, so that a long listing holds up no write.
    fn file(&self) -> Result<File, JournalError> {
        // What is in the file is still worth reading while it cannot be written.
        let _behind = self.flush();
        File::connect(&self.writer.path)
    }
}

/// The journal could not be opened, read or written, or has no such entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalError(Arc<str>);

impl JournalError {
    fn new(path: &Path, why: impl fmt::Display) -> Self {
        Self(format!("journal {}: {why}", path.display()).into())
    }
}

impl fmt::Display for JournalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for JournalError {}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/journal.md")]
struct Manual;

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

#[expect(clippy::disallowed_methods, reason = "entries outlive the process and its clock")]
fn wall_clock() -> i64 {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}
