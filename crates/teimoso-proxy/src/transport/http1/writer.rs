//! An HTTP/1.1 request on its way into a socket.

use std::{
    io::{self, Write},
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::{HeaderMap, Method, Uri, header::CONTENT_LENGTH};
use http_body::Body;
use tokio::io::AsyncWrite;

use crate::body::Outgoing;

/// Pieces are gathered up to this size, so that a small request takes one system call.
const GATHER: usize = 8 << 10;

#[derive(Debug)]
pub(super) struct Writer {
    buffer: Vec<u8>,
    written: usize,
    /// None once all of it has gone into the buffer.
    body: Option<Outgoing>,
    chunked: bool,
}

impl Writer {
    /// The framing follows `body`, whatever length `headers` gives. They have no hop-by-hop ones.
    pub fn new(method: &Method, target: &Uri, headers: &HeaderMap, body: Outgoing) -> Self {
        let length = body.size_hint().exact();
        let mut buffer = Vec::with_capacity(1024 + length.unwrap_or(0).min(GATHER as u64) as usize);
        let target = target.path_and_query().map_or("/", |target| target.as_str());
        for part in [method.as_str(), " ", target, " HTTP/1.1\r\n"] {
            buffer.extend_from_slice(part.as_bytes());
        }
        let mut had_length = false;
        for (name, value) in headers {
            if name == CONTENT_LENGTH {
                had_length = true;
                continue;
            }
            buffer.extend_from_slice(name.as_str().as_bytes());
            buffer.extend_from_slice(b": ");
            buffer.extend_from_slice(value.as_bytes());
            buffer.extend_from_slice(b"\r\n");
        }
        match length {
            Some(0) if !had_length => buffer.extend_from_slice(b"\r\n"),
            Some(length) => _ = write!(buffer, "content-length: {length}\r\n\r\n"),
            None => buffer.extend_from_slice(b"transfer-encoding: chunked\r\n\r\n"),
        }
        Self { buffer, written: 0, body: Some(body), chunked: length.is_none() }
    }

    /// Ready once the whole request has left.
    pub fn poll_send(
        &mut self,
        mut socket: Pin<&mut (impl AsyncWrite + ?Sized)>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            self.gather(cx)?;
            let Some(unwritten @ [_, ..]) = self.buffer.get(self.written..) else {
                ready!(socket.poll_flush(cx))?;
                return if self.body.is_none() { Poll::Ready(Ok(())) } else { Poll::Pending };
            };
            match ready!(socket.as_mut().poll_write(cx, unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                wrote if wrote < unwritten.len() => self.written += wrote,
                _ => {
                    self.buffer.clear();
                    self.written = 0;
                }
            }
        }
    }

    /// Takes what the body has ready.
    fn gather(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while let Some(body) = &mut self.body {
            if body.is_end_stream() {
                self.body = None;
                if self.chunked {
                    self.buffer.extend_from_slice(b"0\r\n\r\n");
                }
                break;
            }
            if self.buffer.len() >= GATHER {
                break;
            }
            let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) else { break };
            let frame = frame.transpose().map_err(io::Error::other)?;
            match frame.and_then(|frame| frame.into_data().ok()) {
                // An empty chunk would end the body.
                Some(data) if self.chunked && !data.is_empty() => {
                    write!(self.buffer, "{:x}\r\n", data.len())?;
                    self.buffer.reserve_exact(data.len() + 8);
                    self.buffer.extend_from_slice(&data);
                    self.buffer.extend_from_slice(b"\r\n");
                }
                data => self.buffer.extend_from_slice(&data.unwrap_or_default()),
            }
        }
        Ok(())
    }
}
