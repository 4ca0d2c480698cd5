//! HTTP/1.1 messages as bytes (RFC 9112), from and to callers and upstreams alike.
//!
//! httparse reads the heads. hyper's own connections would cost about a fifth of the gateway's time,
//! in tasks, channels, and buffers that each connection keeps while it waits.

mod heads;
mod reader;
mod writer;

pub use heads::{Asked, TOO_LARGE};
pub use reader::{Malformed, Reader};
pub use writer::Writer;
