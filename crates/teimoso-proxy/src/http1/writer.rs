//! A request or an answer on its way into a socket.

use std::{
    cell::Cell,
    error::Error,
    io::{self, Write},
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::SystemTime,
};

use bytes::Bytes;
use http::{
    HeaderMap, Method, Response, Uri,
    header::{CONTENT_LENGTH, DATE},
};
use http_body::Body;
use httpdate::HttpDate;
use hyper::ext::ReasonPhrase;
use tokio::io::AsyncWrite;

use super::heads::{Asked, has_body};

/// Pieces are gathered up to this size, so that a small message takes one system call.
const GATHER: usize = 8 << 10;

thread_local! {
    /// The last buffer that was sent whole. Most are sent at once, so it is still in the CPU's cache.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Framing {
    /// With the bytes that are left.
    Length(u64),
    Chunks,
    Close,
}

/// The framing follows the body, whatever length the headers give. They have no hop-by-hop ones.
#[derive(Debug)]
pub struct Writer<B> {
    buffer: Vec<u8>,
    written: usize,
    sent: u64,
    /// None once all of it has gone into the buffer.
    body: Option<B>,
    framing: Framing,
}

impl<B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin> Writer<B> {
    pub fn request(method: &Method, target: &Uri, headers: &HeaderMap, body: B) -> Self {
        let mut this = Self::new(body, Framing::Chunks);
        let target = target.path_and_query().map_or("/", |target| target.as_str());
        this.put([method.as_str(), " ", target, " HTTP/1.1\r\n"].map(str::as_bytes));
        let had = this.put_headers(headers, false);
        if had.length || this.framing != Framing::Length(0) {
            this.put_framing();
        }
        this.put([b"\r\n"]);
        this
    }

    pub fn answer(answer: Response<B>, asked: Asked) -> Self {
        let (head, body) = answer.into_parts();
        let mut this = Self::new(body, if asked.modern { Framing::Chunks } else { Framing::Close });
        let reason = head.extensions.get().map(ReasonPhrase::as_bytes);
        let reason = reason.or(head.status.canonical_reason().map(str::as_bytes)).unwrap_or(b"");
        this.put([b"HTTP/1.1 ", head.status.as_str().as_bytes(), b" ", reason, b"\r\n"]);
        // An upstream's answer to a HEAD gives the length of a body that we do not have.
        let length_alone = asked.head_only && !matches!(this.framing, Framing::Length(1..));
        let had = this.put_headers(&head.headers, length_alone);
        if has_body(head.status) && !length_alone {
            this.put_framing();
        }
        if asked.head_only || !has_body(head.status) {
            (this.body, this.framing) = (None, Framing::Length(0));
        }
        if !asked.keep_alive || this.ends_with_close() {
            this.put([b"connection: close\r\n"]);
        } else if !asked.modern {
            this.put([b"connection: keep-alive\r\n"]);
        }
        if !had.date {
            let _ = write!(this.buffer, "date: {}\r\n", HttpDate::from(SystemTime::now()));
        }
        this.put([b"\r\n"]);
        this
    }

    fn new(body: B, if_unknown: Framing) -> Self {
        let framing = body.size_hint().exact().map_or(if_unknown, Framing::Length);
        let mut buffer = SPARE.take();
        buffer.reserve(1024);
        Self { buffer, written: 0, sent: 0, body: Some(body), framing }
    }

    fn put<const N: usize>(&mut self, parts: [&[u8]; N]) {
        parts.into_iter().for_each(|part| self.buffer.extend_from_slice(part));
    }

    fn put_headers(&mut self, headers: &HeaderMap, with_length: bool) -> Had {
        let mut had = Had { length: false, date: false };
        for (name, value) in headers {
            had.date |= name == DATE;
            had.length |= name == CONTENT_LENGTH;
            if with_length || name != CONTENT_LENGTH {
                self.put([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
            }
        }
        had
    }

    fn put_framing(&mut self) {
        match self.framing {
            Framing::Length(length) => {
                let mut digits = itoa::Buffer::new();
                self.put([b"content-length: ", digits.format(length).as_bytes(), b"\r\n"]);
            }
            Framing::Chunks => self.put([b"transfer-encoding: chunked\r\n"]),
            Framing::Close => {}
        }
    }

    /// Whether only the connection's end will show the body's.
    pub fn ends_with_close(&self) -> bool {
        self.framing == Framing::Close
    }

    /// If it is waiting for the socket, and not for the body: how many bytes have left.
    pub fn blocked_at(&self) -> Option<u64> {
        (!self.buffer.is_empty()).then_some(self.sent)
    }

    /// Ready once the whole message has left.
    pub fn poll_send(
        &mut self,
        mut socket: Pin<&mut impl AsyncWrite>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            self.gather(cx)?;
            let Some(unwritten @ [_, ..]) = self.buffer.get(self.written..) else {
                // A stream that waits for its body holds no buffer.
                let buffer = mem::take(&mut self.buffer);
                if (1..=2 * GATHER).contains(&buffer.capacity()) {
                    SPARE.set(buffer);
                }
                ready!(socket.poll_flush(cx))?;
                return if self.body.is_none() { Poll::Ready(Ok(())) } else { Poll::Pending };
            };
            let wrote = ready!(socket.as_mut().poll_write(cx, unwritten))?;
            self.sent += wrote as u64;
            match wrote {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                _ if wrote < unwritten.len() => self.written += wrote,
                _ => {
                    self.buffer.clear();
                    self.written = 0;
                }
            }
        }
    }

    /// Takes what the body has ready.
    fn gather(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let wrong_length = || io::Error::other("a body is not of the length that it gave");
        while let Some(body) = &mut self.body {
            let frame = match body.is_end_stream() || self.framing == Framing::Length(0) {
                true => None,
                false if self.buffer.len() >= GATHER => break,
                false => match Pin::new(body).poll_frame(cx) {
                    Poll::Ready(frame) => frame.transpose().map_err(io::Error::other)?,
                    Poll::Pending => break,
                },
            };
            let data = frame.map(|frame| frame.into_data().unwrap_or_default());
            match (data, &mut self.framing) {
                (None, Framing::Length(1..)) => return Err(wrong_length()),
                (None, framing) => {
                    if *framing == Framing::Chunks {
                        self.put([b"0\r\n\r\n"]);
                    }
                    self.body = None;
                }
                // An empty chunk would end the body.
                (Some(data), Framing::Chunks) if !data.is_empty() => {
                    write!(self.buffer, "{:x}\r\n", data.len())?;
                    self.buffer.reserve(data.len() + 8);
                    self.put([&data, b"\r\n"]);
                }
                (Some(data), framing) => {
                    if let Framing::Length(left) = framing {
                        *left = left.checked_sub(data.len() as u64).ok_or_else(wrong_length)?;
                    }
                    self.put([&data]);
                }
            }
        }
        Ok(())
    }
}

struct Had {
    length: bool,
    date: bool,
}
