//! The callers' side: listeners, the threads that serve their connections, and who may call.

mod caller;
mod connection;
mod guard;
mod listener;
mod room;
mod worker;

pub(crate) use caller::{Caller, Incoming};
pub(crate) use guard::{Access, is_web_page};
pub(crate) use listener::{Entrance, accept, bind, hand_out};
pub(crate) use room::Room;
pub(crate) use worker::{Lane, View, Worker, Workers};
