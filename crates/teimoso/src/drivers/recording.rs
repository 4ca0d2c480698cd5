//! The journal's steps in an HTTP call. `no_recording` stands in where the feature is off.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    time::Duration,
};

use http::{HeaderMap, HeaderValue, Response};
use tokio::time::timeout;

use super::{
    Run,
    body::{Body, BoxError},
    exchange::Transport,
    timers,
};
use crate::{
    Outcome, Report, Upstream, clock,
    engine::{Labels, Permit, Summary, Verdict},
    http::{Prepared, names},
    journal::{Claimed, Draft, LARGEST_ANSWER, Write, http as stored},
    key::Key,
    policy::Policy,
};

/// A write on its way through the journal.
pub(super) struct Recording(Box<Write>);

impl Recording {
    /// None for a call that is no write, or an upstream with no journal.
    pub fn of(
        upstream: &Upstream,
        policy: &Policy,
        (request, labels, headers): (&Prepared, &Labels<'_>, &HeaderMap),
        transport: &impl Transport,
    ) -> Option<Self> {
        let parts = &upstream.0.parts;
        let journal = parts.journal.as_ref().filter(|journal| journal.records(request.safety))?;
        let (host, query) = transport.host_and_query();
        Some(Self(Box::new(journal.write(&Draft {
            upstream: upstream.name(),
            policy,
            safety: request.safety,
            labels,
            key: request.key.as_ref().map_or(&[], HeaderValue::as_bytes),
            host: Some(host),
            query,
            credentials: &parts.identities.credentials(headers, policy),
            body: transport.body().as_ref().map(std::slice::from_ref),
        }))))
    }

    /// Takes the write's key, out of the time that `limit` allows the call. It breaks with what a
    /// duplicate gets in place of a call.
    pub async fn claim<B>(
        mut self,
        policy: &Policy,
        limit: &mut Option<Duration>,
        key: &Key,
    ) -> ControlFlow<(Option<Response<Body<B>>>, Report), Self> {
        let began = clock::now();
        let claimed = timeout(policy.time_for_call(*limit), self.0.claim()).await;
        *limit = policy.limit_after(*limit, clock::now() - began);
        let replayed = match claimed.unwrap_or(Err(Write::OUTWAITED)) {
            Ok(Claimed::First) => return Continue(self),
            Ok(Claimed::Replay(bytes)) => stored::replay(&bytes).ok_or(Write::UNREADABLE),
            Err(denied) => Err(denied),
        };
        let mut answer = match replayed {
            Ok(answer) => answer,
            Err(denied) => return Break((None, Report::of_denial(denied, key.clone()))),
        };
        let header = |name| answer.headers().get(name)?.to_str().ok();
        let outcome = Outcome::ALL.iter().find(|it| header(names::OUTCOME) == Some(it.as_str()));
        let entry = header(names::JOURNAL_ID).map(str::to_owned);
        let succeeded = self.0.replays_a_success();
        let summary = Summary { succeeded, ..Summary::uncalled(outcome.copied()) };
        let report = Report::new(summary, key.clone()).holding(*self.0, entry, true);
        answer.extensions_mut().insert(report.clone());
        Break((Some(answer.map(|body| Body::whole(body.into()))), report))
    }

    /// The permit, once the write's intent is on the disk. If it cannot be, the call is refused.
    pub async fn clear(&mut self, run: &mut Run<'_>, permit: Permit) -> Option<Permit> {
        let written = timers::within(run, &permit, self.0.sending()).await;
        run.unless_refused(permit, written)
    }

    pub fn attempted(&mut self, verdict: &Verdict) {
        self.0.attempted(verdict);
    }

    /// Records how the call ended, with its answer already stamped. If duplicates may want that
    /// answer, it has an attempt's time to arrive whole; after that it streams on, and is not kept.
    pub async fn finish<B: http_body::Body<Error: Into<BoxError>>>(
        self,
        report: Report,
        answer: Option<&mut Response<Body<B>>>,
        policy: &Policy,
    ) -> Report {
        let mut write = *self.0;
        let (entry, mut copy) = (write.entry_left_by(&report.summary), None);
        if let Some(answer) = answer {
            if let Some(id) = entry.as_deref().and_then(|id| HeaderValue::from_str(id).ok()) {
                let _full = answer.headers_mut().try_insert(names::JOURNAL_ID, id);
            }
            if write.is_deduplicated() && stored::is_storable(answer.headers()) {
                let read = answer.body_mut().read_ahead(LARGEST_ANSWER);
                let _slow = timeout(policy.timeout.attempt, read).await;
                let whole = answer.body().as_whole();
                copy =
                    whole.and_then(|body| stored::encode(answer.status(), answer.headers(), body));
            }
        }
        write.finish(&report.summary, copy);
        let _late = timeout(Write::RECORDING, write.recorded()).await;
        report.holding(write, entry, false)
    }
}
