//! What a library's user sees of the journal: on the builder, on a call and in its report.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use super::{Attempt, Builder, Call, Done, Error, Failure, Report};
use crate::{
    drivers::journal as driver,
    engine::{Outcome, Summary},
    journal::{Denied, Duplicate, Journal, Write},
    key::Key,
};

impl Builder {
    /// Records each write in `journal` before it is sent, and refuses one that cannot be recorded.
    /// **A write that succeeds stays there until you [acknowledge](Done::acknowledge) it**, so that
    /// a crash before you have stored its result leaves an entry too.
    ///
    /// ```
    /// use teimoso::{Failure, Journal, Upstream};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("teimoso.db");
    /// let journal = Journal::open(path)?;
    /// let bank = Upstream::builder("bank").journal(&journal).build()?;
    /// let transfer = |_| Ok::<_, Failure<std::io::Error>>("transfer 7");
    ///
    /// let sent = bank.write().reference("order-42").run_blocking(transfer)?;
    /// // Store `*sent` with the order, then:
    /// sent.acknowledge();
    /// assert!(journal.open_entries()?.is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn journal(mut self, journal: &Journal) -> Self {
        self.parts.journal = Some(journal.clone());
        self
    }
}

impl<'a> Call<'a> {
    /// The bytes that say what this write does. The journal keeps their hash, and with `dedup` a
    /// known key with other bytes is refused.
    pub fn payload(mut self, payload: &'a [u8]) -> Self {
        self.payload = payload;
        self
    }

    /// With `dedup`, lets the journal keep this call's value for its duplicates, as up to 1 MiB.
    /// Without this they are still not run, but end in an error: see [`Duplicate::Applied`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use teimoso::{Failure, Journal, Settings, Upstream};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let journal = Journal::open(folder.path().join("teimoso.db"))?;
    /// let settings = Settings::new().dedup(Duration::from_secs(86_400));
    /// let mail = Upstream::builder("mail").settings(settings).journal(&journal).build()?;
    /// let mut sent = 0u8;
    /// for _ in 0..2 {
    ///     let call = mail.keyed_by("welcome-7").stored(|id| vec![*id], |bytes| bytes.first().copied());
    ///     let id = call.run_blocking(|_| {
    ///         sent += 1;
    ///         Ok::<_, Failure<std::io::Error>>(sent)
    ///     })?;
    ///     id.acknowledge();
    ///     assert_eq!(*id, 1);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stored<T>(
        self,
        encode: fn(&T) -> Vec<u8>,
        decode: fn(&[u8]) -> Option<T>,
    ) -> StoredCall<'a, T> {
        StoredCall { call: self, codec: Codec { encode, decode } }
    }

    /// The journal that this call goes through, if any.
    #[inline]
    pub(crate) fn journal(&self) -> Option<&'a Journal> {
        self.upstream.0.parts.journal.as_ref().filter(|journal| journal.records(self.safety))
    }
}

pub(crate) struct Codec<T> {
    pub encode: fn(&T) -> Vec<u8>,
    pub decode: fn(&[u8]) -> Option<T>,
}

/// A call whose value the journal keeps for its duplicates. It comes from [`Call::stored`].
#[must_use = "a call does nothing until it is run"]
pub struct StoredCall<'a, T> {
    call: Call<'a>,
    codec: Codec<T>,
}

impl<'a, T> StoredCall<'a, T> {
    /// As [`Call::run_blocking`].
    pub fn run_blocking<E>(
        self,
        operation: impl FnMut(Attempt<'a>) -> Result<T, Failure<E>>,
    ) -> Result<Done<T>, Error<E>> {
        match self.call.journal() {
            Some(journal) => driver::run_blocking(self.call, journal, Some(self.codec), operation),
            None => self.call.run_blocking(operation),
        }
    }

    /// As [`Call::run`].
    #[cfg(feature = "tokio")]
    pub async fn run<E, F>(
        self,
        operation: impl FnMut(Attempt<'a>) -> F,
    ) -> Result<Done<T>, Error<E>>
    where
        F: Future<Output = Result<T, Failure<E>>>,
    {
        match self.call.journal() {
            Some(journal) => driver::run(self.call, journal, Some(self.codec), operation).await,
            None => self.call.run(operation).await,
        }
    }
}

impl<T> fmt::Debug for StoredCall<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoredCall").field(&self.call).finish()
    }
}

/// The journal's part of a report.
#[derive(Debug, Default)]
pub(crate) struct Note {
    /// Until it is acknowledged. If the last copy of the report goes first, its entry is left open.
    write: Mutex<Option<Write>>,
    entry: Option<String>,
    duplicate: Option<Duplicate>,
    replayed: bool,
}

impl PartialEq for Note {
    fn eq(&self, other: &Self) -> bool {
        (&self.entry, self.duplicate, self.replayed)
            == (&other.entry, other.duplicate, other.replayed)
    }
}

impl Eq for Note {}

impl Report {
    fn noting(mut self, note: Note) -> Self {
        self.note = Some(Arc::new(note));
        self
    }

    /// For a write that was made, or that got an earlier one's answer.
    pub(crate) fn holding(self, write: Write, entry: Option<String>, replayed: bool) -> Self {
        self.noting(Note { write: Mutex::new(Some(write)), entry, duplicate: None, replayed })
    }

    pub(crate) fn of_denial(Denied(why, entry): Denied, key: Key) -> Self {
        // `Error::Failed` promises that the write was not applied.
        let outcome = why.outcome().or(Some(Outcome::Unknown));
        let note = Note { entry, duplicate: Some(why), ..Note::default() };
        Self::new(Summary::uncalled(outcome), key).noting(note)
    }

    /// As [`Done::acknowledge`], for an HTTP answer that has its report among its extensions.
    pub fn acknowledge(&self) {
        let Some(note) = &self.note else { return };
        let write = note.write.lock().unwrap_or_else(PoisonError::into_inner).take();
        write.into_iter().for_each(Write::acknowledge);
    }

    /// The journal's entry for a write whose outcome is unknown.
    pub fn journal_id(&self) -> Option<&str> {
        self.note.as_ref()?.entry.as_deref()
    }

    /// Whether nothing was sent, and the result is that of an earlier write with the same key.
    pub fn is_replay(&self) -> bool {
        self.note.as_ref().is_some_and(|note| note.replayed)
    }

    /// Why `dedup` refused the call. The error is then an [`Error::Unknown`], as the write that the
    /// key stands for may have been applied, unless this is [`Duplicate::OtherPayload`].
    pub fn duplicate(&self) -> Option<Duplicate> {
        self.note.as_ref()?.duplicate
    }
}

impl<T> Done<T> {
    /// Tells the journal that you have dealt with this result, which clears the write's entry. It
    /// does not block, and does nothing where there is no entry. Dropping the result first leaves
    /// the entry open, as [`Unacknowledged`](crate::EntryState::Unacknowledged).
    pub fn acknowledge(&self) {
        self.report.acknowledge();
    }
}
