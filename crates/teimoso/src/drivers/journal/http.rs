//! The journal's steps in an HTTP call.

use std::ops::ControlFlow::{self, Break, Continue};

use http::{HeaderMap, HeaderValue, Response};
use tokio::time::timeout;

use crate::{
    Outcome, Report, Upstream, clock,
    drivers::{
        Run,
        body::Body,
        exchange::{Kept, Transport},
        timers,
    },
    engine::{Labels, Permit, Safety, Summary},
    http::{Prepared, names},
    journal::{Claimed, Draft, LARGEST_ANSWER, Write, http as stored},
    key::Key,
    policy::Policy,
};

/// None for a call that is no write, or an upstream with no journal.
pub(in crate::drivers) fn draft(
    upstream: &Upstream,
    policy: &Policy,
    (request, labels, headers): (&Prepared, &Labels<'_>, &HeaderMap),
    transport: &impl Transport,
) -> Option<Box<Write>> {
    let parts = &upstream.0.parts;
    let journal = parts.journal.as_ref().filter(|journal| journal.records(request.safety))?;
    Some(Box::new(journal.write(&Draft {
        upstream: upstream.name(),
        policy,
        safety: request.safety,
        labels,
        key: request.key.as_ref().map_or(&[], HeaderValue::as_bytes),
        query: transport.query(),
        credentials: &parts.identities.credentials(headers, policy),
        body: transport.body().as_ref().map(std::slice::from_ref),
    })))
}

/// What a duplicate gets in place of a call.
type Instead<B> = (Option<Response<Body<B>>>, Report);

/// Takes the write's key, out of the time that `limit` allows the call.
pub(in crate::drivers) async fn claim<B>(
    mut write: Box<Write>,
    policy: &Policy,
    limit: &mut Option<std::time::Duration>,
    key: Key,
) -> ControlFlow<Instead<B>, Box<Write>> {
    let began = clock::now();
    let claimed = timeout(policy.time_for_call(*limit), write.claim()).await;
    *limit = policy.limit_after(*limit, clock::now() - began);
    let replayed = match claimed.unwrap_or(Err(Write::OUTWAITED)) {
        Ok(Claimed::First) => return Continue(write),
        Ok(Claimed::Replay(bytes)) => stored::replay(&bytes).ok_or(Write::UNREADABLE),
        Err(denied) => Err(denied),
    };
    Break(match replayed {
        Err(denied) => (None, Report::of_denial(denied, key)),
        Ok(mut answer) => {
            let header = |name| answer.headers().get(name)?.to_str().ok();
            let outcome =
                Outcome::ALL.iter().find(|it| header(names::OUTCOME) == Some(it.as_str()));
            let entry = header(names::JOURNAL_ID).map(str::to_owned);
            let succeeded = outcome.is_none() && answer.status().as_u16() < 400;
            let summary = Summary { succeeded, ..Summary::uncalled(outcome.copied()) };
            let report = Report::new(summary, key).holding(*write, entry, true);
            answer.extensions_mut().insert(report.clone());
            (Some(answer.map(|body| Body::whole(body.into()))), report)
        }
    })
}

/// The permit, once the write's intent is on the disk. If it cannot be, the call is refused.
pub(in crate::drivers) async fn clear(
    run: &mut Run<'_>,
    permit: Permit,
    write: &mut Write,
) -> Option<Permit> {
    let written = timers::within(run, &permit, write.sending()).await;
    run.unless_refused(permit, written)
}

/// Records how the call ended, with its answer already stamped.
pub(in crate::drivers) async fn finish<T: Transport>(
    mut write: Box<Write>,
    report: Report,
    kept: &mut Option<Kept<T>>,
) -> Report {
    let (entry, mut copy) = (write.entry_left_by(&report.summary), None);
    if let Some(Ok(answer)) = kept {
        if let Some(id) = entry.as_deref().and_then(|id| HeaderValue::from_str(id).ok()) {
            let _full = answer.headers_mut().try_insert(names::JOURNAL_ID, id);
        }
        let whole = answer.body().as_whole().filter(|_| write.is_deduplicated());
        copy = whole.and_then(|body| stored::encode(answer.status(), answer.headers(), body));
    }
    write.finish(&report.summary, copy);
    let _late = timeout(Write::RECORDING, write.recorded()).await;
    report.holding(*write, entry, false)
}

/// How much of an answer to read at once, if duplicates may want it.
pub(in crate::drivers) fn read_ahead(
    request: &Prepared,
    policy: &Policy,
    answer: &HeaderMap,
) -> Option<usize> {
    let keyed_write = request.key.is_some() && request.safety != Safety::Idempotent;
    (policy.idempotency.dedup.0.is_some() && keyed_write && stored::is_storable(answer))
        .then_some(LARGEST_ANSWER)
}
