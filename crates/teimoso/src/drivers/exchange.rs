//! Runs an HTTP call over any client. The tower layer and the reqwest client both come here.

use std::{
    error::Error,
    io,
    ops::ControlFlow::{Break, Continue},
};

use http::{HeaderMap, Method, Response};
use http_body::Body as _;

use super::{
    Run,
    body::{Body, BoxError},
    recording::Recording,
    timers,
};
use crate::{
    Report, Upstream,
    engine::{Fault, Labels, Safety, Verdict},
    http::{Prepared, SMALL_ANSWER, is_stand_in, judge, needs_body, overrule, prepare, stamp},
    key::Key,
    policy::Policy,
};

/// An attempt that got no answer.
#[derive(Debug)]
pub struct Lost<E> {
    pub error: E,
    pub fault: Fault,
    pub may_have_arrived: bool,
}

/// One request, and the client that can send it.
pub trait Transport: Send {
    type Body: http_body::Body<Data: Send, Error: Into<Self::Error> + Into<BoxError> + Send> + Send;
    type Error: Send;

    /// The body, if all of it is at hand, so that the request can be sent more than once.
    fn body(&self) -> Option<&[u8]>;

    /// Those parts of the URL, each empty if it has none.
    fn host_and_query(&self) -> (&str, &str);

    /// Sends the request with these headers.
    fn send(
        &mut self,
        headers: HeaderMap,
    ) -> impl Future<Output = Result<Response<Self::Body>, Lost<Self::Error>>> + Send;

    /// Whether the attempt that just timed out had got as far as the client.
    fn was_handed_over(&self) -> bool {
        true
    }

    /// The error for a request that is wrong in itself.
    fn invalid(error: io::Error) -> Self::Error;
}

/// An answer, stamped and with the [`Report`] among its extensions, or the client's error.
pub type Kept<T> = Result<Response<Body<<T as Transport>::Body>>, <T as Transport>::Error>;

/// Makes the call. `sort` says whether the result is a success or an error to this driver's user.
pub async fn exchange<T: Transport, V, E>(
    upstream: &Upstream,
    (method, path, mut headers): (&Method, &str, HeaderMap),
    mut transport: T,
    sort: impl FnOnce(Kept<T>, bool) -> Result<V, E>,
) -> Result<crate::Done<V>, crate::Error<E>> {
    let policy = upstream.0.engine.policy();
    let prepared = match prepare(method, path, &mut headers, None, &policy) {
        Ok(prepared) => prepared,
        Err(why) => {
            let error = T::invalid(io::Error::new(io::ErrorKind::InvalidInput, why));
            return upstream.refuse(sort(Err(error), false), method);
        }
    };
    let labels = prepared.labels(method, path);
    let identity = upstream.0.parts.identities.of(&headers, &policy, &upstream.0.engine);
    let key = if labels.key.is_empty() { Key::None } else { Key::Given(labels.key.into()) };
    let mut intent = prepared.intent(&policy, identity, &labels);
    let conclude = |kept: Option<Kept<T>>, report: Report| {
        let fallback = matches!(&kept, Some(Ok(answer)) if is_stand_in(answer.headers()));
        let result = kept.map(|kept| sort(kept, report.summary.succeeded));
        upstream.conclude(result, report, &labels).map(|done| crate::Done { fallback, ..done })
    };
    // The journal's futures are boxed, to keep that of a call without one small.
    let mut recording =
        Recording::of(upstream, &policy, (&prepared, &labels, &headers), &transport);
    if let Some(asking) = recording.take() {
        match Box::pin(asking.claim(&policy, &mut intent.timeout, &key)).await {
            Continue(first) => recording = Some(first),
            Break((answer, report)) => return conclude(answer.map(Ok), report),
        }
    }
    let mut run = Run::begin(upstream, intent);
    run.call.set_replayable(transport.body().is_some());
    #[cfg(feature = "opentelemetry")]
    if let Some(spans) = &mut run.spans {
        spans.describe(method, upstream.0.host.as_deref().unwrap_or_default(), path, &headers);
    }

    let mut kept: Option<Kept<T>> = None;
    let summary = loop {
        let permit = match timers::turn(&mut run).await {
            Continue(permit) => permit,
            Break(summary) => break summary,
        };
        let cleared = match &mut recording {
            Some(recording) => Box::pin(recording.clear(&mut run, permit)).await,
            None => Some(permit),
        };
        let Some(permit) = cleared else { continue };
        let large = |kept: &mut Kept<T>| {
            kept.as_ref()
                .is_ok_and(|answer| answer.body().size_hint().lower() > SMALL_ANSWER as u64)
        };
        if kept.take_if(large).is_some() {
            run.call.answer_dropped();
        }
        #[cfg(feature = "opentelemetry")]
        if let Some(spans) = &run.spans {
            spans.inject(&mut headers);
        }
        let attempt = attempt(upstream, &mut transport, headers.clone(), &prepared, &policy);
        let (result, verdict) = match timers::within(&run, &permit, attempt).await {
            Some((result, verdict)) => (Some(result), verdict),
            None => (None, Verdict::fault(Fault::Timeout, transport.was_handed_over())),
        };
        recording.iter_mut().for_each(|recording| recording.attempted(&verdict));
        run.record(permit, verdict, result, &mut kept);
    };

    let mut report = Report::new(summary, key);
    if let Some(Ok(answer)) = &mut kept {
        let status = answer.status();
        stamp(answer.headers_mut(), status, &prepared, &report.summary);
    }
    if let Some(recording) = recording {
        let answer = kept.as_mut().and_then(|kept| kept.as_mut().ok());
        report = Box::pin(recording.finish(report, answer, &policy)).await;
    }
    if let Some(Ok(answer)) = &mut kept {
        answer.extensions_mut().insert(report.clone());
    }
    conclude(kept, report)
}

async fn attempt<T: Transport>(
    upstream: &Upstream,
    transport: &mut T,
    headers: HeaderMap,
    request: &Prepared,
    policy: &Policy,
) -> (Kept<T>, Verdict) {
    let mut answer = match transport.send(headers).await {
        Ok(answer) => answer.map(Body::unread),
        Err(lost) => return (Err(lost.error), Verdict::fault(lost.fault, lost.may_have_arrived)),
    };
    if (answer.body().fits(SMALL_ANSWER) || needs_body(answer.status(), policy))
        && let Err(error) = answer.body_mut().read(SMALL_ANSWER).await
    {
        return (Err(error.into()), Verdict::fault(Fault::Broken, true));
    }
    answer.body_mut().limit_silence(policy.timeout.idle);
    let (status, headers) = (answer.status(), answer.headers());
    let mut verdict = judge(status, headers, answer.body().start(), request, policy);
    if let Some(class) =
        upstream.0.parts.classifier.as_ref().and_then(|classify| classify(status, headers))
    {
        verdict = overrule(verdict, class, headers, policy);
    }
    (Ok(answer), verdict)
}

impl Upstream {
    /// Ends a call whose request could not be put together, so that nothing was sent.
    #[doc(hidden)]
    pub fn refuse<V, E>(
        &self,
        result: Result<V, E>,
        method: &Method,
    ) -> Result<crate::Done<V>, crate::Error<E>> {
        let labels = Labels { method: method.as_str(), ..Labels::NONE };
        let safety = if method.is_idempotent() { Safety::Idempotent } else { Safety::Write };
        let mut run = Run::begin(self, crate::engine::Intent { labels: &labels, ..safety.into() });
        let summary = run.call.cancel(run.now);
        self.conclude(Some(result), Report::new(summary, Key::None), &labels)
    }
}

/// What a client's error says went wrong. Clients hide their TLS library's types, so a certificate
/// is known by that library's words.
pub fn fault_in(error: &(dyn Error + 'static)) -> Fault {
    const CERTIFICATE: [&str; 6] = [
        "invalid peer certificate",
        "certificate verify failed",
        "certificate was not trusted",
        "alert: CertificateRequired",
        "alert: BadCertificate",
        "alert: UnknownCA",
    ];
    let chain = || std::iter::successors(Some(error), |error| (*error).source());
    let refused = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if chain().any(|error| CERTIFICATE.iter().any(|words| error.to_string().contains(words))) {
        Fault::Certificate
    } else if chain().any(|error| error.downcast_ref().is_some_and(refused)) {
        Fault::Connect
    } else {
        Fault::Broken
    }
}
