//! An HTTP/1.1 answer, from its bytes in whatever pieces they come (RFC 9112). It does no I/O.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING},
};
use httparse::Status;
use hyper::ext::ReasonPhrase;

use super::{MAX_HEAD, items};

const MAX_HEADERS: usize = 100;

/// What is wrong with an answer. It quotes none of it.
pub type Malformed = &'static str;

/// What comes next. A count is of the bytes that are left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    /// Interim heads share the limit, so that they cannot go on for ever.
    Head {
        room: usize,
        bodiless: bool,
    },
    Bytes(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer {
        room: usize,
    },
}

#[derive(Debug)]
pub struct Reader {
    input: Bytes,
    next: Next,
    keep_alive: bool,
}

impl Reader {
    /// `bodiless` is for the answer to a HEAD, whose length is that of a body which is not sent.
    pub fn new(bodiless: bool) -> Self {
        let next = Next::Head { room: MAX_HEAD, bodiless };
        Self { input: Bytes::new(), next, keep_alive: false }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.input = match self.input.is_empty() {
            true => Bytes::copy_from_slice(bytes),
            false => [&self.input, bytes].concat().into(),
        };
    }

    /// The connection has ended. True if that is how this body ends.
    pub fn close(&mut self) -> bool {
        let ends = self.next == Next::UntilClose;
        if ends {
            self.next = Next::Bytes(0);
        }
        ends
    }

    /// The bytes of the body that are still to be taken, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        if let Next::Bytes(left) = self.next { Some(left) } else { None }
    }

    /// Whether the answer has ended where it said that it would, and another may follow.
    pub fn allows_another(&self) -> bool {
        self.keep_alive && self.next == Next::Bytes(0) && self.input.is_empty()
    }

    /// The final head, once all of it has been fed.
    pub fn head(&mut self) -> Result<Option<Response<()>>, Malformed> {
        while let Next::Head { room, bodiless } = self.next
            && !self.input.is_empty()
        {
            let mut fields = [MaybeUninit::uninit(); MAX_HEADERS];
            let mut parsed = httparse::Response::new(&mut []);
            let start = &self.input[..self.input.len().min(room)];
            let length = match httparse::ParserConfig::default()
                // A gateway must mend these, and what it passes on is written anew.
                .allow_spaces_after_header_name_in_responses(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .parse_response_with_uninit_headers(&mut parsed, start, &mut fields)
            {
                Ok(Status::Complete(length)) => length,
                Ok(Status::Partial) if start.len() < room => break,
                Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                    return Err("its head is too large");
                }
                Err(_) => return Err("its head is not valid HTTP"),
            };
            let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok());
            let status = status.ok_or("its status is not valid")?;
            if status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS {
                self.input.advance(length);
                self.next = Next::Head { room: room - length, bodiless };
                continue;
            }

            let mut head = Response::new(());
            let said = Said::read(parsed.headers, &self.input, head.headers_mut())?;
            *head.status_mut() = status;
            if parsed.reason != status.canonical_reason()
                && let Ok(reason) = ReasonPhrase::try_from(parsed.reason.unwrap_or("").as_bytes())
            {
                head.extensions_mut().insert(reason);
            }
            let modern = parsed.version == Some(1);
            self.next = match said.length {
                _ if bodiless || matches!(status.as_u16(), 101 | 204 | 304) => Next::Bytes(0),
                _ if said.coded && !modern => return Err("HTTP/1.0 has no transfer codings"),
                // Any other coding is refused before the body is read.
                _ if said.coded => Next::ChunkSize,
                Some(length) => Next::Bytes(length.ok_or("its Content-Length is not valid")?),
                None => Next::UntilClose,
            };
            // With two framings, the upstream may believe the other one.
            let doubtful = (said.coded && said.length.is_some()) || status.is_informational();
            self.keep_alive = (modern || said.keep_alive)
                && !(said.close || doubtful || self.next == Next::UntilClose);
            self.input.advance(length);
            return Ok(Some(head));
        }
        Ok(None)
    }

    /// Some of the body. None if more must be fed first, or if none [remains](Self::remaining).
    pub fn data(&mut self) -> Result<Option<Bytes>, Malformed> {
        let input = &mut self.input;
        while !input.is_empty() {
            self.next = match &mut self.next {
                Next::Head { .. } | Next::Bytes(0) => break,
                Next::Chunk(0) => Next::ChunkEnd,
                Next::Bytes(left) | Next::Chunk(left) => {
                    let taken = (*left).min(input.len() as u64);
                    *left -= taken;
                    return Ok(Some(input.split_to(taken as usize)));
                }
                Next::UntilClose => return Ok(Some(std::mem::take(input))),
                Next::ChunkSize => {
                    let Some(line) = line(input, MAX_HEAD)? else { break };
                    let digits = line.split(|&byte| byte == b';').next().unwrap_or_default();
                    match number(digits.trim_ascii_end(), 16)
                        .ok_or("a chunk's size is not valid")?
                    {
                        0 => Next::Trailer { room: MAX_HEAD },
                        size => Next::Chunk(size),
                    }
                }
                Next::ChunkEnd if line(input, 2)?.is_some() => Next::ChunkSize,
                Next::ChunkEnd => break,
                Next::Trailer { room } => match line(input, *room)? {
                    Some(line) if line.is_empty() => Next::Bytes(0),
                    Some(line) => Next::Trailer { room: *room - line.len() - 2 },
                    None => break,
                },
            };
        }
        Ok(None)
    }
}

/// Takes a line of at most `room` bytes with its end, and gives it without.
fn line(input: &mut Bytes, room: usize) -> Result<Option<Bytes>, Malformed> {
    match input.iter().take(room).position(|&byte| byte == b'\n') {
        None if input.len() < room => Ok(None),
        Some(end) if input[..end].ends_with(b"\r") => {
            Ok(Some(input.split_to(end + 1).slice(..end - 1)))
        }
        _ => Err("its chunks are not framed as they say"),
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let text = str::from_utf8(digits).ok().filter(|text| !text.starts_with(['+', '-']))?;
    i64::from_str_radix(text, radix).ok().map(i64::unsigned_abs)
}

/// What a head's fields say of its body and its connection.
#[derive(Default)]
struct Said {
    /// The inner `None` is a length that cannot be read, or two that differ.
    length: Option<Option<u64>>,
    coded: bool,
    close: bool,
    keep_alive: bool,
}

impl Said {
    /// Also puts the fields, which lie in `input`, into `headers`.
    fn read(
        fields: &[httparse::Header<'_>],
        input: &Bytes,
        headers: &mut HeaderMap,
    ) -> Result<Self, Malformed> {
        let mut said = Self::default();
        // With room for those that the gateway adds.
        headers.reserve(fields.len() + 2);
        for field in fields {
            let name = HeaderName::from_bytes(field.name.as_bytes()).ok();
            let value =
                HeaderValue::from_maybe_shared(input.slice_ref(field.value)).or_else(|_| {
                    let folded = field.value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
                    HeaderValue::from_bytes(&folded.collect::<Vec<_>>().join(&b' '))
                });
            let (name, value) = name.zip(value.ok()).ok_or("a header is not valid")?;
            if name == CONTENT_LENGTH {
                for length in items([&value]).map(|item| number(item, 10)) {
                    said.length =
                        Some(length.filter(|_| said.length.is_none_or(|it| it == length)));
                }
            } else if name == CONNECTION {
                if value.as_bytes().eq_ignore_ascii_case(b"keep-alive") {
                    said.keep_alive = true;
                    // It names no other header, and would only be removed again.
                    continue;
                }
                let has = |word: &[u8]| items([&value]).any(|it| it.eq_ignore_ascii_case(word));
                said.close |= has(b"close");
                said.keep_alive |= has(b"keep-alive");
            }
            said.coded |= name == TRANSFER_ENCODING;
            headers.append(name, value);
        }
        Ok(said)
    }
}
