//! A connection's input, in whatever pieces it comes, and the bodies in it.

use std::{
    cell::RefCell,
    io, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};

use crate::headers::MAX_HEAD;

const LONGEST_READ: usize = 32 << 10;

thread_local! {
    /// Every read lands here first, so that a connection holds no buffer while it waits.
    static LANDING: RefCell<Vec<u8>> = RefCell::new(vec![0; LONGEST_READ]);
}

/// What is wrong with a message. It quotes none of it.
pub type Malformed = &'static str;

/// What comes next. A count is of the bytes that are left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// Empty lines and interim heads before it share its limit, so that they cannot go on for ever.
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
    /// Nothing that follows a fault in the framing can be told apart.
    Lost(Malformed),
}

#[derive(Debug)]
pub struct Reader {
    pub(super) input: Bytes,
    /// How much of it has been searched for the end of a head or a line. A peer that sends a byte at
    /// a time does not have all of it searched again for each.
    searched: usize,
    pub(super) next: Next,
    pub(super) keep_alive: bool,
}

impl Reader {
    pub fn of_requests() -> Self {
        Self { input: Bytes::new(), searched: 0, next: Next::Bytes(0), keep_alive: false }
    }

    /// `bodiless` is for the answer to a HEAD, whose length is that of a body which is not sent.
    pub fn of_answer(bodiless: bool) -> Self {
        Self { next: Next::Head { room: MAX_HEAD, bodiless }, ..Self::of_requests() }
    }

    /// Reads once from `socket`. False at its end.
    pub fn poll_feed(
        &mut self,
        socket: Pin<&mut impl AsyncRead>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<bool>> {
        LANDING.with_borrow_mut(|landing| {
            let mut read = ReadBuf::new(landing);
            ready!(socket.poll_read(cx, &mut read))?;
            self.feed(read.filled());
            Poll::Ready(Ok(!read.filled().is_empty()))
        })
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.input = match self.input.is_empty() {
            true => Bytes::copy_from_slice(bytes),
            false => {
                let mut input = BytesMut::from(mem::take(&mut self.input));
                input.extend_from_slice(bytes);
                input.freeze()
            }
        };
    }

    pub(super) fn skip(&mut self, count: usize) {
        self.searched = 0;
        match count < self.input.len() {
            true => self.input.advance(count),
            // Emptied by `advance`, it would keep its memory.
            false => self.input = Bytes::new(),
        }
    }

    /// The room that the next head has, if the input is worth parsing as one.
    pub(super) fn room_for_head(&mut self) -> Option<usize> {
        let Next::Head { room, .. } = &mut self.next else { return None };
        // Some peers follow a body with an empty line.
        let empty = self.input.iter().take(*room).take_while(|byte| b"\r\n".contains(byte)).count();
        *room -= empty;
        let room = *room;
        if empty > 0 {
            self.skip(empty);
        }
        let searched = mem::replace(&mut self.searched, self.input.len());
        let mut pairs = self.input[searched.saturating_sub(2)..].windows(2);
        // The first look finds what is not HTTP at all, and may never have an empty line.
        let may_end = searched == 0
            || self.input.len() >= room
            || pairs.any(|pair| matches!(pair, b"\n\n" | b"\n\r"));
        (may_end && !self.input.is_empty()).then_some(room)
    }

    /// Whether all that was fed has been taken.
    pub fn is_empty(&self) -> bool {
        self.input.is_empty()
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

    /// Whether the message has ended where it said that it would, and another may follow.
    pub fn allows_another(&self) -> bool {
        self.keep_alive && self.next == Next::Bytes(0)
    }

    /// Some of the body. None if more must be fed first, or if none [remains](Self::remaining).
    pub fn data(&mut self) -> Result<Option<Bytes>, Malformed> {
        self.take_data().inspect_err(|why| self.next = Next::Lost(why))
    }

    fn take_data(&mut self) -> Result<Option<Bytes>, Malformed> {
        while !self.input.is_empty() {
            self.next = match &mut self.next {
                Next::Head { .. } | Next::Bytes(0) => break,
                Next::Lost(why) => return Err(why),
                Next::Chunk(0) => Next::ChunkEnd,
                Next::Bytes(left) | Next::Chunk(left) => {
                    let taken = (*left).min(self.input.len() as u64);
                    *left -= taken;
                    return Ok(Some(self.input.split_to(taken as usize)));
                }
                Next::UntilClose => return Ok(Some(mem::take(&mut self.input))),
                Next::ChunkSize => {
                    let Some(line) = self.line(MAX_HEAD)? else { break };
                    let digits = line.split(|&byte| byte == b';').next().unwrap_or_default();
                    match number(digits.trim_ascii_end(), 16)
                        .ok_or("a chunk's size is not valid")?
                    {
                        0 => Next::Trailer { room: MAX_HEAD },
                        size => Next::Chunk(size),
                    }
                }
                Next::ChunkEnd => match self.line(2)? {
                    Some(_) => Next::ChunkSize,
                    None => break,
                },
                &mut Next::Trailer { room } => match self.line(room)? {
                    Some(line) if line.is_empty() => Next::Bytes(0),
                    Some(line) => Next::Trailer { room: room - line.len() - 2 },
                    None => break,
                },
            };
        }
        Ok(None)
    }

    /// Takes a line of at most `room` bytes with its end, and gives it without.
    fn line(&mut self, room: usize) -> Result<Option<Bytes>, Malformed> {
        let input = &mut self.input;
        let mut unsearched = mem::take(&mut self.searched)..input.len().min(room);
        match unsearched.find(|&at| input[at] == b'\n') {
            None if input.len() < room => {
                self.searched = input.len();
                Ok(None)
            }
            Some(end) if input[..end].ends_with(b"\r") => {
                Ok(Some(input.split_to(end + 1).slice(..end - 1)))
            }
            _ => Err("its chunks are not framed as they say"),
        }
    }
}

pub(super) fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let text = str::from_utf8(digits).ok().filter(|text| !text.starts_with(['+', '-']))?;
    i64::from_str_radix(text, radix).ok().map(i64::unsigned_abs)
}
