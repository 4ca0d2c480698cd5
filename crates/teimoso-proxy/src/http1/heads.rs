//! The head of a request or of an answer, and how it frames the body that follows.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING},
};
use httparse::Status;
use hyper::ext::ReasonPhrase;

use super::reader::{Malformed, Next, Reader, number};
use crate::headers::{MAX_HEAD, items};

const MAX_HEADERS: usize = 100;

pub const TOO_LARGE: Malformed = "its head is over 64 KiB or 100 headers";
const BAD_HEADER: Malformed = "a header is not valid";

/// What a request's head says about the form of its answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Asked {
    /// HTTP/1.1, where 1.0 knows no chunks.
    pub modern: bool,
    pub head_only: bool,
    pub keep_alive: bool,
    /// The caller may send no body until it is told to go on.
    pub awaits_continue: bool,
}

impl Reader {
    /// The next request's head, once all of it has been fed. The last one's body must have ended.
    pub fn request(&mut self) -> Result<Option<(Request<()>, Asked)>, Malformed> {
        if self.remaining() == Some(0) {
            self.next = Next::Head { room: MAX_HEAD, bodiless: false };
        }
        let Some(room) = self.room_for_head() else { return Ok(None) };
        let mut fields = [MaybeUninit::uninit(); MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut []);
        let start = &self.input[..self.input.len().min(room)];
        let result = parsed.parse_with_uninit_headers(start, &mut fields);
        let Some(length) = length(result, start.len() < room)? else { return Ok(None) };

        let mut head = Request::new(());
        let method = Method::from_bytes(parsed.method.unwrap_or_default().as_bytes());
        *head.method_mut() = method.map_err(|_| "its method is not valid")?;
        let target = self.input.slice_ref(parsed.path.unwrap_or_default().as_bytes());
        *head.uri_mut() = Uri::from_maybe_shared(target).map_err(|_| "its path is not valid")?;
        let said = Said::read(parsed.version, parsed.headers, &self.input, head.headers_mut())?;
        if said.coded && !is_only_chunked(head.headers()) {
            return Err("the only Transfer-Encoding taken here is chunked");
        }
        self.next = said.framing()?.unwrap_or(Next::Bytes(0));
        self.keep_alive = said.allows_another();
        self.skip(length);
        let asked = Asked {
            modern: said.modern,
            head_only: head.method() == Method::HEAD,
            keep_alive: self.keep_alive,
            awaits_continue: said.modern && said.expects_continue,
        };
        Ok(Some((head, asked)))
    }

    /// The answer's final head, once all of it has been fed.
    pub fn answer(&mut self) -> Result<Option<Response<()>>, Malformed> {
        while let Next::Head { bodiless, .. } = self.next
            && let Some(room) = self.room_for_head()
        {
            let mut fields = [MaybeUninit::uninit(); MAX_HEADERS];
            let mut parsed = httparse::Response::new(&mut []);
            let start = &self.input[..self.input.len().min(room)];
            let result = httparse::ParserConfig::default()
                // A gateway must mend these, and what it passes on is written anew.
                .allow_spaces_after_header_name_in_responses(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .parse_response_with_uninit_headers(&mut parsed, start, &mut fields);
            let Some(length) = length(result, start.len() < room)? else { break };
            let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok());
            let status = status.ok_or("its status is not valid")?;
            if status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS {
                self.skip(length);
                self.next = Next::Head { room: room - length, bodiless };
                continue;
            }

            let mut head = Response::new(());
            let said = Said::read(parsed.version, parsed.headers, &self.input, head.headers_mut())?;
            *head.status_mut() = status;
            if parsed.reason != status.canonical_reason()
                && let Ok(reason) = ReasonPhrase::try_from(parsed.reason.unwrap_or("").as_bytes())
            {
                head.extensions_mut().insert(reason);
            }
            self.next = match bodiless || !has_body(status) {
                true => Next::Bytes(0),
                // Any coding but chunks is refused before the body is read.
                false => said.framing()?.unwrap_or(Next::UntilClose),
            };
            self.keep_alive = said.allows_another()
                && !(status.is_informational() || self.next == Next::UntilClose);
            self.skip(length);
            return Ok(Some(head));
        }
        Ok(None)
    }
}

pub(super) fn has_body(status: StatusCode) -> bool {
    !matches!(status.as_u16(), ..200 | 204 | 304)
}

/// The length of a head, if all of it is there.
fn length(parsed: httparse::Result<usize>, has_room: bool) -> Result<Option<usize>, Malformed> {
    match parsed {
        Ok(Status::Complete(length)) => Ok(Some(length)),
        Ok(Status::Partial) if has_room => Ok(None),
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(TOO_LARGE),
        Err(httparse::Error::HeaderName | httparse::Error::HeaderValue) => Err(BAD_HEADER),
        Err(_) => Err("its head is not HTTP/1.1 or 1.0"),
    }
}

fn is_only_chunked(headers: &HeaderMap) -> bool {
    let mut codings = items(headers.get_all(TRANSFER_ENCODING));
    codings.next().is_some_and(|it| it.eq_ignore_ascii_case(b"chunked")) && codings.next().is_none()
}

/// What a head says of its body and its connection.
#[derive(Default)]
struct Said {
    modern: bool,
    /// The inner `None` is a length that cannot be read, or two that differ.
    length: Option<Option<u64>>,
    coded: bool,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
}

impl Said {
    /// Also puts the fields, which lie in `input`, into `headers`.
    fn read(
        minor_version: Option<u8>,
        fields: &[httparse::Header<'_>],
        input: &Bytes,
        headers: &mut HeaderMap,
    ) -> Result<Self, Malformed> {
        let mut said = Self { modern: minor_version == Some(1), ..Self::default() };
        // With room for those that the gateway adds.
        headers.reserve(fields.len() + 2);
        for field in fields {
            let name = HeaderName::from_bytes(field.name.as_bytes()).ok();
            let value =
                HeaderValue::from_maybe_shared(input.slice_ref(field.value)).or_else(|_| {
                    let folded = field.value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
                    HeaderValue::from_bytes(&folded.collect::<Vec<_>>().join(&b' '))
                });
            let (name, value) = name.zip(value.ok()).ok_or(BAD_HEADER)?;
            let has = |word: &[u8]| items([&value]).any(|it| it.eq_ignore_ascii_case(word));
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
                said.close |= has(b"close");
                said.keep_alive |= has(b"keep-alive");
            }
            said.coded |= name == TRANSFER_ENCODING;
            said.expects_continue |= name == EXPECT && has(b"100-continue");
            headers.append(name, value);
        }
        Ok(said)
    }

    /// None if the head does not say where the body ends.
    fn framing(&self) -> Result<Option<Next>, Malformed> {
        Ok(match self.length {
            _ if self.coded && !self.modern => return Err("HTTP/1.0 has no transfer codings"),
            _ if self.coded => Some(Next::ChunkSize),
            Some(length) => Some(Next::Bytes(length.ok_or("its Content-Length is not valid")?)),
            None => None,
        })
    }

    fn allows_another(&self) -> bool {
        // With two framings, the peer may believe the other one.
        (self.modern || self.keep_alive) && !(self.close || (self.coded && self.length.is_some()))
    }
}
