//! Bodies, in both directions. Nothing here holds more than a stated number of bytes.

mod answer;
mod request;
mod upload;

pub(crate) use answer::AnswerBody;
pub(crate) use request::{Outgoing, ReplayLimits, ReplayMemory, RequestBody};
pub(crate) use upload::{CallerFault, Upload};
