//! What a call or a client can fail with.

use std::{error::Error, fmt, io};

use reqwest::Response;
use teimoso::PolicyError;

/// What a call that did not succeed ended as. It is found inside a [`teimoso::Error`].
#[non_exhaustive]
pub enum HttpError {
    /// The upstream's answer, whole, with a status of 400 or above.
    Answer(Response),
    /// reqwest's error, without the URL, whose query may be a secret.
    Client(reqwest::Error),
    /// One of the request's `Teimoso-*` headers is wrong, so nothing was sent.
    Invalid(io::Error),
}

impl HttpError {
    /// The upstream's answer, if that is what this is.
    pub fn answer(&self) -> Option<&Response> {
        match self {
            Self::Answer(answer) => Some(answer),
            _ => None,
        }
    }

    /// That answer, so that its body can be read.
    pub fn into_answer(self) -> Option<Response> {
        match self {
            Self::Answer(answer) => Some(answer),
            _ => None,
        }
    }
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        Self::Client(error.without_url())
    }
}

/// An answer's own `Debug` would show its URL and its cookies.
impl fmt::Debug for HttpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answer(answer) => f.debug_tuple("Answer").field(&answer.status()).finish(),
            Self::Client(error) => f.debug_tuple("Client").field(error).finish(),
            Self::Invalid(error) => f.debug_tuple("Invalid").field(error).finish(),
        }
    }
}

impl fmt::Display for HttpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answer(answer) => write!(f, "the upstream answered {}", answer.status()),
            Self::Client(error) => error.fmt(f),
            Self::Invalid(error) => error.fmt(f),
        }
    }
}

impl Error for HttpError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Client(error) => error.source(),
            _ => None,
        }
    }
}

/// Why a [`Client`](crate::Client) could not be made.
#[derive(Debug)]
#[non_exhaustive]
pub enum BuildError {
    /// A setting is wrong.
    Policy(PolicyError),
    /// reqwest could not make its client.
    Client(reqwest::Error),
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy(error) => error.fmt(f),
            Self::Client(error) => error.fmt(f),
        }
    }
}

impl Error for BuildError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Policy(_) => None,
            Self::Client(error) => error.source(),
        }
    }
}
