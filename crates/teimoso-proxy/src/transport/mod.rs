//! Connections to an upstream: how they are made, shared and blamed. No retry rule lives here.

mod dial;
mod fault;
mod listening;
mod pool;
mod tether;
mod tls;

pub(crate) use dial::{Dialer, Protocol, Tunnel};
pub(crate) use fault::{Cause, Fault};
pub(crate) use pool::{Lease, Pool};
pub(crate) use tls::{TlsFiles, client_config};
