//! What a write gets when an earlier one has its key.

use std::sync::Arc;

use super::{JournalError, entry::Id};
use crate::engine::Outcome;

/// The largest answer that is kept for duplicates.
pub const LARGEST_ANSWER: usize = 1 << 20;

named! {
    /// Why a write with a known key was neither sent nor given the first one's answer.
    Duplicate {
        /// The key came with other credentials before.
        OtherIdentity = "key_of_another_caller",
        /// The key came with another request before.
        OtherPayload = "key_reused",
        /// The first write has not ended: it outlasted this one's time, or another process has it.
        InFlight = "key_in_flight",
        /// The first write may or may not have been applied.
        Unknown = "key_outcome_unknown",
        /// The first write was applied, and there is no answer to give again.
        Applied = "key_already_applied",
    }
}

impl Duplicate {
    #[doc(hidden)]
    pub fn explanation(self) -> &'static str {
        match self {
            Self::OtherIdentity => "this idempotency key was used with other credentials",
            Self::OtherPayload => "this idempotency key was used for a different request",
            Self::InFlight => "an earlier write with this idempotency key is still in flight",
            Self::Unknown => {
                "an earlier write with this idempotency key may or may not have been applied; \
                 check it, then resolve its journal entry"
            }
            Self::Applied => {
                "an earlier write with this idempotency key was applied, and its answer cannot \
                 be given again"
            }
        }
    }

    /// What can be said of the write that the key stands for. "Not sent" would invite a resend
    /// under a new key, so it is said only of a request that is certainly not the first one.
    #[doc(hidden)]
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::OtherPayload => Some(Outcome::NotSent),
            Self::OtherIdentity | Self::InFlight | Self::Unknown => Some(Outcome::Unknown),
            Self::Applied => None,
        }
    }
}

/// Why a write must not be sent, with the id of the entry to resolve if that is what it takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denied(pub Duplicate, pub Option<String>);

/// What must match for two writes to be one.
#[derive(Clone, Debug)]
pub(super) struct Fingerprint {
    pub identity: [u8; 16],
    pub request: [u8; 16],
    /// None for a body that was streamed.
    pub body: Option<[u8; 32]>,
}

/// The write that has a key.
#[derive(Debug)]
pub(super) struct Holder {
    pub id: Id,
    pub fingerprint: Fingerprint,
    pub standing: Standing,
}

#[derive(Debug)]
pub(super) enum Standing {
    InFlight { here: bool },
    Unknown,
    Applied(Option<Arc<[u8]>>),
}

#[derive(Debug)]
pub(super) enum Ruling {
    Go,
    /// Until this write ends. It can then share that one's answer, if the bodies could be compared.
    Wait {
        on: Id,
        share: bool,
    },
    /// A duplicate that waited shares the answer of a write that failed, too.
    Replay {
        of: Id,
        answer: Arc<[u8]>,
        applied: bool,
    },
    Deny(Denied),
    Fail(JournalError),
}

pub(super) fn rule(new: &Fingerprint, holder: Option<Holder>) -> Ruling {
    let Some(Holder { id, fingerprint: old, standing }) = holder else { return Ruling::Go };
    let deny = |why| Ruling::Deny(Denied(why, None));
    let same_body = new.body.zip(old.body).map(|(new, old)| new == old);
    match standing {
        _ if new.identity != old.identity => deny(Duplicate::OtherIdentity),
        _ if new.request != old.request || same_body == Some(false) => {
            deny(Duplicate::OtherPayload)
        }
        Standing::InFlight { here: true } => Ruling::Wait { on: id, share: same_body.is_some() },
        Standing::InFlight { here: false } => deny(Duplicate::InFlight),
        Standing::Unknown => Ruling::Deny(Denied(Duplicate::Unknown, Some(id.to_string()))),
        Standing::Applied(Some(answer)) if same_body.is_some() => {
            Ruling::Replay { of: id, answer, applied: true }
        }
        // Replaying to a body that nobody compared could pass a lost write off as done.
        Standing::Applied(_) => deny(Duplicate::Applied),
    }
}
