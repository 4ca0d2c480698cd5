//! An upstream's policy, with short ways to ask what it makes of a request or an answer.

use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};
use teimoso_core::{
    Retryable, Verdict,
    http::{Answer, Prepared, judge, needs_body, prepare},
    policy::{Policy, Settings},
};

use crate::support::wall_clock;

pub type Headers<'a> = &'a [(&'static str, &'a str)];

pub const EVENTS: (&str, &str) = ("content-type", "text/event-stream");

pub struct Provider(pub Arc<Policy>);

pub fn at(host: &str) -> Provider {
    configured("", host)
}

pub fn configured(settings: &str, host: &str) -> Provider {
    let settings: Settings = toml::from_str(settings).unwrap();
    Provider(Arc::new(Policy::new(&settings, Some(host)).unwrap()))
}

pub fn map(headers: &[(&str, &str)]) -> HeaderMap {
    headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

impl Provider {
    pub fn post(&self, path: &str, headers: Headers<'_>) -> (Prepared, HeaderMap) {
        self.request("POST", path, headers, "{}")
    }

    pub fn request(
        &self,
        method: &str,
        target: &str,
        headers: Headers<'_>,
        body: &str,
    ) -> (Prepared, HeaderMap) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (policy, mut headers) = (self.0.for_request(method, path), map(headers));
        let method: Method = method.parse().unwrap();
        let mut request = prepare(&method, &mut headers, None, policy).unwrap();
        request.read_body(&method, query, &headers, Some(&[body]));
        (request, headers)
    }

    pub fn answer(&self, status: u16, headers: Headers<'_>, body: impl AsRef<[u8]>) -> Verdict {
        self.answer_at("/v1/payments", status, headers, body)
    }

    pub fn answer_at(
        &self,
        path: &str,
        status: u16,
        headers: Headers<'_>,
        body: impl AsRef<[u8]>,
    ) -> Verdict {
        let status = StatusCode::from_u16(status).unwrap();
        let policy = self.0.for_request("POST", path);
        let is_read = needs_body(status, policy) || headers.contains(&EVENTS);
        let body = if is_read { body.as_ref() } else { b"" };
        judge(
            Answer { status, headers: &map(headers), body, wall_clock },
            &self.post(path, &[("paypal-request-id", "k")]).0,
            policy,
        )
    }

    pub fn retries(&self, status: u16, headers: Headers<'_>) -> bool {
        self.answer(status, headers, "").retryable == Retryable::Yes
    }

    pub fn wait(&self, status: u16, headers: Headers<'_>) -> Option<f64> {
        self.answer(status, headers, "").hint.map(|wait| wait.as_secs_f64())
    }
}
