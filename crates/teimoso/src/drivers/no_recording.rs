//! `recording` without the `journal` feature. No value of its type exists, so its steps compile away.

use std::{ops::ControlFlow, time::Duration};

use http::Response;

use super::{Run, body::Body};
use crate::{
    Report, Upstream,
    engine::{Permit, Verdict},
    key::Key,
    policy::Policy,
};

pub(super) enum Recording {}

impl Recording {
    pub fn of<R, T>(_: &Upstream, _: &Policy, _: R, _: &T) -> Option<Self> {
        None
    }

    pub async fn claim<B>(
        self,
        _: &Policy,
        _: &mut Option<Duration>,
        _: &Key,
    ) -> ControlFlow<(Option<Response<Body<B>>>, Report), Self> {
        match self {}
    }

    pub async fn clear(&mut self, _: &mut Run<'_>, _: Permit) -> Option<Permit> {
        match *self {}
    }

    pub fn attempted(&mut self, _: &Verdict) {
        match *self {}
    }

    pub async fn finish<A>(self, _: Report, _: A, _: &Policy) -> Report {
        match self {}
    }
}
