//! Who may call. The gateway may hold a client certificate, so it is not open to all.

use std::{fmt, net::IpAddr};

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{HOST, ORIGIN},
};
use subtle::ConstantTimeEq;

use crate::problem::Problem;

const TOKEN: HeaderName = HeaderName::from_static("teimoso-token");
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

#[derive(Clone)]
pub(crate) enum Access {
    /// Programs on this machine, but not the pages in its browser.
    Local,
    Token(String),
    TrustedNetwork,
}

impl Access {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Token(_) => "token",
            Self::TrustedNetwork => "trusted_network",
        }
    }

    pub fn admit(&self, headers: &HeaderMap) -> Result<(), Problem> {
        match self {
            Self::Local if is_web_page(headers) => Err(Problem::web_page()),
            Self::Token(token) => {
                let given = headers.get(TOKEN).map_or(&[][..], HeaderValue::as_bytes);
                bool::from(given.ct_eq(token.as_bytes()))
                    .then_some(())
                    .ok_or_else(Problem::no_token)
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Whether a page from another site made this request, directly or by pointing its own name at us.
pub(crate) fn is_web_page(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).map(HeaderValue::as_bytes);
    let foreign = |origin: &HeaderValue| {
        let origin = origin.as_bytes().strip_prefix(b"http://");
        !origin.zip(host).is_some_and(|(origin, host)| origin.eq_ignore_ascii_case(host))
    };
    host.is_some_and(|host| !str::from_utf8(host).is_ok_and(is_localhost_or_address))
        || headers.get(ORIGIN).is_some_and(foreign)
        // An image or a script is fetched with no Origin.
        || headers.get(FETCH_SITE).is_some_and(|site| site == "cross-site" || site == "same-site")
}

fn is_localhost_or_address(host: &str) -> bool {
    let name = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => host.split(':').next(),
    };
    name.is_some_and(|name| {
        name.parse::<IpAddr>().is_ok() || name.eq_ignore_ascii_case("localhost")
    })
}
