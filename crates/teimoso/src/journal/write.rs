//! One write's dealings with the journal, as a driver has them:
//!
//! 1. [`Write::claim`], before the call begins;
//! 2. [`Write::sending`] with each permit, and [`Write::attempted`] with each verdict;
//! 3. [`Write::finish`] with the summary;
//! 4. [`Write::acknowledge`], once the caller has the result.
//!
//! The futures need no runtime, and may be dropped. So may the write: its row then stays if it must.

use std::{fmt, sync::Arc, time::Duration};

use futures_channel::oneshot;
use ring::{digest, hmac};

use super::{
    Denied, Duplicate, Journal, JournalError, LARGEST_ANSWER,
    dedup::{Fingerprint, Ruling},
    entry::Id,
    rows::{Ending, Progress, Row, Update},
    writer::{Claim, Intent, Job, Writer},
};
use crate::{
    engine::{Cause, Class, Effect, Fault, Labels, Outcome, Safety, Summary, Verdict},
    policy::Policy,
};

const LARGEST_BODY: usize = 16 << 20;
/// The most that an entry shows of a path, key or reference. Matching goes by hashes of the whole.
const LONGEST_TEXT: usize = 2048;

/// A call that is about to begin.
pub struct Draft<'a> {
    pub upstream: &'a str,
    pub policy: &'a Policy,
    pub safety: Safety,
    pub labels: &'a Labels<'a>,
    /// The key's own bytes, which need not be text. Empty is none.
    pub key: &'a [u8],
    /// Where one upstream may be several hosts. It, the query and the credentials are only hashed.
    pub host: Option<&'a str>,
    pub query: &'a str,
    pub credentials: &'a [(&'a str, &'a [u8])],
    /// In pieces. None if it is streamed.
    pub body: Option<&'a [&'a [u8]]>,
}

impl fmt::Debug for Draft<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Draft").field("labels", self.labels).finish_non_exhaustive()
    }
}

/// What claiming a key came to.
#[derive(Debug, PartialEq, Eq)]
pub enum Claimed {
    /// Make the call. If the journal has failed, [`Write::sending`] will say so.
    First,
    /// Give the caller this answer of an earlier write, and acknowledge that.
    Replay(Arc<[u8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The journal has not heard of it.
    New,
    /// It may have a row, and has not been sent.
    Asked,
    Sending,
    /// Between attempts.
    Resting,
    Applied,
    /// It has the answer of this write, which was applied.
    Replaying(Id),
    Unknown,
    Cleared,
}

/// One write.
pub struct Write {
    writer: Arc<Writer>,
    row: Arc<Row>,
    body: Option<Vec<u8>>,
    stage: Stage,
    progress: Progress,
    /// Whether an attempt that has ended may have taken effect.
    touched: bool,
    /// Why its key could not be taken.
    unclaimed: Option<JournalError>,
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Write").field("id", &self.row.id).field("stage", &self.stage).finish()
    }
}

impl Journal {
    /// Whether such a call needs a [`Write`].
    #[doc(hidden)]
    #[inline]
    pub fn records(&self, safety: Safety) -> bool {
        safety != Safety::Idempotent
    }

    /// Nothing is stored yet.
    #[doc(hidden)]
    pub fn write(&self, draft: &Draft<'_>) -> Write {
        let Draft { upstream, labels, key, host, query, credentials, body, .. } = *draft;
        let request = [labels.method, labels.path, query].into_iter().chain(host);
        let writer = self.writer.clone();
        let text = |text: &str| text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned();
        let credentials = credentials.iter().flat_map(|(name, value)| [name.as_bytes(), value]);
        let key_hash = (!key.is_empty()).then(|| hash(&writer.salt, [upstream.as_bytes(), key]));
        let row = Row {
            id: writer.new_id(),
            upstream: upstream.to_owned(),
            method: text(labels.method),
            path: text(labels.path),
            key: key_hash.map(|_| text(&String::from_utf8_lossy(key))),
            reference: (!labels.reference.is_empty()).then(|| text(labels.reference)),
            key_hash,
            fingerprint: Fingerprint {
                identity: hash(&writer.salt, credentials),
                request: hash(&writer.salt, request.map(str::as_bytes)),
                body: body.map(sha256),
            },
            keyed: draft.safety == Safety::Keyed,
            dedup: key_hash.and(draft.policy.idempotency.dedup.0),
        };
        let fits =
            |body: &&[&[u8]]| body.iter().map(|piece| piece.len()).sum::<usize>() <= LARGEST_BODY;
        Write {
            body: body.filter(|_| self.store_bodies).filter(fits).map(<[_]>::concat),
            writer,
            row: Arc::new(row),
            stage: Stage::New,
            progress: Progress::default(),
            touched: false,
            unclaimed: None,
        }
    }
}

fn hash<'a>(salt: &hmac::Key, parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 16] {
    let mut context = hmac::Context::with_key(salt);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    context.sign().as_ref().first_chunk().copied().unwrap_or_default()
}

fn sha256(pieces: &[&[u8]]) -> [u8; 32] {
    let mut context = digest::Context::new(&digest::SHA256);
    pieces.iter().for_each(|piece| context.update(piece));
    context.finish().as_ref().first_chunk().copied().unwrap_or_default()
}

impl Write {
    /// What a claim comes to when its call's time runs out.
    pub const OUTWAITED: Denied = Denied(Duplicate::InFlight, None);
    /// What a replay comes to when the driver cannot read the answer.
    pub const UNREADABLE: Denied = Denied(Duplicate::Applied, None);
    /// The longest that a caller waits for [`Write::recorded`]. The intent is on the disk anyway.
    pub const RECORDING: Duration = Duration::from_secs(1);

    /// Whether we honour its key, and so want its answer.
    pub fn is_deduplicated(&self) -> bool {
        self.row.dedup.is_some()
    }

    /// Takes its key, waiting for any write of this process that has it. A driver that cannot wait
    /// for longer ends the call as [`Write::OUTWAITED`].
    pub async fn claim(&mut self) -> Result<Claimed, Denied> {
        if !self.is_deduplicated() {
            return Ok(Claimed::First);
        }
        if !self.writer.has_room() {
            self.unclaimed = Some(self.stalled());
            return Ok(Claimed::First);
        }
        let (reply, ruling) = oneshot::channel();
        self.stage = Stage::Asked;
        self.writer.send(Job::Claim(Claim { row: self.row.clone(), reply }));
        match ruling.await {
            Ok(Ruling::Go) => Ok(Claimed::First),
            Ok(Ruling::Replay { of, answer, applied }) => {
                self.stage = if applied { Stage::Replaying(of) } else { Stage::Cleared };
                Ok(Claimed::Replay(answer))
            }
            Ok(Ruling::Deny(denied)) => {
                self.stage = Stage::Cleared;
                Err(denied)
            }
            Ok(Ruling::Fail(error)) => {
                self.unclaimed = Some(error);
                Ok(Claimed::First)
            }
            Ok(Ruling::Wait { .. }) | Err(_) => {
                self.unclaimed = Some(self.stalled());
                Ok(Claimed::First)
            }
        }
    }

    /// Whether the answer that its claim got is that of a write which was applied. The status may
    /// not tell, as a classifier can overrule it.
    pub fn replays_a_success(&self) -> bool {
        matches!(self.stage, Stage::Replaying(_))
    }

    /// Ready once the attempt may go, which for the first is when its intent is on the disk. On an
    /// error, or if the permit's time runs out first, withdraw the permit.
    pub async fn sending(&mut self) -> Result<(), JournalError> {
        self.unclaimed.clone().map_or(Ok(()), Err)?;
        self.progress.attempts += 1;
        if self.stage == Stage::Resting {
            self.update(Update::Retried(self.row.id, self.progress.clone()));
        } else if !self.writer.has_room() {
            return Err(self.stalled());
        } else {
            let (reply, done) = oneshot::channel();
            self.stage = Stage::Asked;
            let intent = Intent { row: self.row.clone(), body: self.body.take(), reply };
            self.writer.send(Job::Intend(intent));
            done.await.map_err(|_| self.stalled())??;
        }
        self.stage = Stage::Sending;
        Ok(())
    }

    fn stalled(&self) -> JournalError {
        self.writer.stalled()
    }

    pub fn attempted(&mut self, verdict: &Verdict) {
        self.stage = Stage::Resting;
        self.progress.effect = Some(verdict.effect);
        self.touched |= verdict.class == Class::Success
            || matches!(verdict.effect, Effect::Doubt | Effect::Pending | Effect::Unknown);
        if let Cause::Status(status) = verdict.cause {
            self.progress.last_status = Some(status);
        }
        if verdict.class != Class::Success {
            self.progress.last_error = Some(verdict.cause.to_string());
        }
    }

    /// The id of the entry that a call which ends so will leave for checking.
    pub fn entry_left_by(&self, summary: &Summary) -> Option<String> {
        let sent = !matches!(self.stage, Stage::New | Stage::Asked);
        (sent && summary.outcome == Some(Outcome::Unknown)).then(|| self.row.id.to_string())
    }

    /// Records how the call ended. Duplicates that are waiting share `answer`, and later ones get
    /// it too if the write was applied. One that was not leaves nothing to check, and frees its key.
    pub fn finish(&mut self, summary: &Summary, answer: Option<Vec<u8>>) {
        self.progress.attempts = summary.attempts;
        let ending = match summary.outcome {
            Some(Outcome::Unknown) => Ending::Unknown,
            None if summary.succeeded && self.progress.effect != Some(Effect::Harmless) => {
                Ending::Applied
            }
            _ => Ending::NotApplied,
        };
        let answer =
            answer.filter(|answer| self.is_deduplicated() && answer.len() <= LARGEST_ANSWER);
        self.end(ending, answer.map(Arc::from));
    }

    fn end(&mut self, ending: Ending, answer: Option<Arc<[u8]>>) {
        if matches!(self.stage, Stage::Asked | Stage::Sending | Stage::Resting) {
            let (row, progress) = (self.row.clone(), self.progress.clone());
            self.update(Update::Ended { row, ending, progress, answer });
            self.stage = match ending {
                Ending::Applied => Stage::Applied,
                Ending::NotApplied => Stage::Cleared,
                Ending::Unknown => Stage::Unknown,
            };
        }
    }

    /// Ready once an entry that was left for checking can be seen from another process.
    pub async fn recorded(&self) {
        if self.stage == Stage::Unknown {
            let (reply, done) = oneshot::channel();
            self.writer.send(Job::Tell(reply));
            let _tried_again_later = done.await;
        }
    }

    /// The caller knows the outcome, so nobody need check it. An unknown one stays all the same.
    pub fn acknowledge(mut self) {
        match self.stage {
            Stage::Applied => self.update(Update::Acknowledged(self.row.id)),
            Stage::Replaying(id) => self.update(Update::Acknowledged(id)),
            _ => return,
        }
        self.stage = Stage::Cleared;
    }

    fn update(&self, update: Update) {
        self.writer.send(Job::Update(update));
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if self.stage == Stage::Sending {
            self.attempted(&Verdict::fault(Fault::Cancelled, true));
        }
        match self.stage {
            Stage::Applied => self.update(Update::Abandoned(self.row.id)),
            _ => self.end(if self.touched { Ending::Unknown } else { Ending::NotApplied }, None),
        }
    }
}
