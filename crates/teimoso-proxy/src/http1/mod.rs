//! HTTP/1.1 messages as bytes (RFC 9112), from and to callers and upstreams alike.
//!
//! httparse reads the heads. hyper's own connections cost more, in tasks, channels, and buffers that
//! each keeps while it waits: its client about a seventh of the gateway's time, and its server 6%.

mod heads;
mod reader;
mod writer;

pub use heads::{Asked, TOO_LARGE};
pub use reader::{Malformed, Reader};
pub use writer::Writer;
