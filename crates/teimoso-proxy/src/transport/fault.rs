//! How an attempt ended without an answer, and whether that proves that nothing arrived.

use std::{error::Error, io, iter};

use rustls::{AlertDescription, CertificateError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Dns,
    Refused,
    Unreachable,
    ConnectTimeout,
    /// This process has no descriptor or memory left for a connection.
    Exhausted,
    Tunnel,
    Handshake,
    Certificate,
    Terminated,
    Malformed,
    Timeout,
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub cause: Cause,
    /// True only on proof that the upstream cannot have acted on the request.
    pub not_sent: bool,
    /// For people. It holds nothing from the request.
    pub detail: String,
}

impl Fault {
    pub fn not_sent(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, not_sent: true, detail: detail.into() }
    }

    pub fn maybe_sent(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, not_sent: false, detail: detail.into() }
    }

    pub(super) fn connecting(error: &io::Error) -> Self {
        // ENFILE and EMFILE, which have these numbers on every Unix and no `ErrorKind`.
        let no_descriptors = cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24));
        let cause = match error.kind() {
            _ if no_descriptors => Cause::Exhausted,
            io::ErrorKind::OutOfMemory => Cause::Exhausted,
            io::ErrorKind::ConnectionRefused => Cause::Refused,
            io::ErrorKind::TimedOut => Cause::ConnectTimeout,
            _ => Cause::Unreachable,
        };
        Self::not_sent(cause, format!("cannot connect: {error}"))
    }

    pub(super) fn handshaking(error: &(dyn Error + 'static)) -> Self {
        certificate(error).unwrap_or_else(|| {
            Self::not_sent(Cause::Handshake, format!("the handshake failed: {}", root(error)))
        })
    }

    /// A fault after the request was given to a connection, which did not hand it back.
    pub(super) fn sending(error: &hyper::Error, http2: bool) -> Self {
        let unprocessed = match http2 {
            true => goes_away(error) || refuses_stream(error),
            false => error.is_canceled(),
        };
        // In TLS 1.3 the verdict on our certificate comes after our side of the handshake.
        certificate(error).unwrap_or_else(|| Self { not_sent: unprocessed, ..Self::reading(error) })
    }

    /// A fault once the answer has begun.
    pub fn reading(error: &hyper::Error) -> Self {
        match error.is_parse() {
            true => Self::maybe_sent(Cause::Malformed, format!("the answer is malformed: {error}")),
            false => Self::maybe_sent(
                Cause::Terminated,
                format!("the connection ended before the answer did: {}", root(error)),
            ),
        }
    }
}

/// h2 gives the peer's GOAWAY only to streams above its last stream id.
fn goes_away(error: &hyper::Error) -> bool {
    find::<h2::Error>(error).is_some_and(|error| error.is_remote() && error.is_go_away())
}

pub(super) fn refuses_stream(error: &hyper::Error) -> bool {
    find::<h2::Error>(error).is_some_and(|error| {
        error.is_remote() && error.is_reset() && error.reason() == Some(h2::Reason::REFUSED_STREAM)
    })
}

fn certificate(error: &(dyn Error + 'static)) -> Option<Fault> {
    use AlertDescription as Alert;
    use CertificateError as Bad;

    const UNTRUSTED: &str = "is self-signed or from an unknown authority; to trust it, name its \
                             authority in tls.ca_file";
    let theirs = |what: &str| format!("the upstream's certificate {what}");
    let detail = match find::<rustls::Error>(error)? {
        rustls::Error::InvalidCertificate(bad) => match bad {
            Bad::Expired | Bad::ExpiredContext { .. } => theirs("has expired"),
            Bad::NotValidYet | Bad::NotValidYetContext { .. } => {
                theirs("is not valid yet; check this machine's clock")
            }
            Bad::NotValidForName | Bad::NotValidForNameContext { .. } => {
                theirs("is for another name; check the host in url")
            }
            Bad::Revoked => theirs("is revoked"),
            Bad::UnknownIssuer | Bad::BadSignature => theirs(UNTRUSTED),
            // What `openssl req -x509` makes: a self-signed certificate marked as an authority.
            Bad::Other(other) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
                theirs("is self-signed and marked as an authority, so it cannot name a server")
            }
            other => theirs(&format!("is not valid: {other}")),
        },
        rustls::Error::AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRequired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate),
        ) => {
            format!("the upstream rejects our client certificate ({alert:?}); check tls.cert_file")
        }
        _ => return None,
    };
    Some(Fault::not_sent(Cause::Certificate, detail))
}

/// The error and its causes. `io::Error::source` skips the error that it wraps.
fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

fn find<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    chain(error).find_map(|error| error.downcast_ref())
}

fn root(error: &(dyn Error + 'static)) -> String {
    match find::<h2::Error>(error).and_then(h2::Error::reason) {
        // h2's own text would quote the peer's debug data.
        Some(reason) => reason.to_string(),
        None => chain(error).last().unwrap_or(error).to_string(),
    }
}
