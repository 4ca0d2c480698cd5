//! Runs a write that the journal records. It is apart from the plain loops so that they pay nothing
//! for it.

use std::ops::ControlFlow::{self, Break, Continue};

use super::{
    Run, blocking,
    operation::{Ended, judged},
};
use crate::{
    Attempt, Call, Failure, Report, clock,
    engine::{Intent, Permit, Stop, Summary, Time},
    handle::journal::Codec,
    journal::{Claimed, Denied, Draft, Journal, Write, block_on},
};

#[cold]
pub(crate) fn run_blocking<'a, T, E>(
    call: Call<'a>,
    journal: &Journal,
    codec: Option<Codec<T>>,
    mut operation: impl FnMut(Attempt<'a>) -> Result<T, Failure<E>>,
) -> Ended<T, E> {
    let (mut write, policy, began) =
        (draft(&call, journal), call.upstream.0.engine.policy(), clock::now());
    let claimed = block_on(policy.time_for_call(call.timeout), write.claim());
    let mut write = match admit(&call, write, claimed, codec.as_ref()) {
        Continue(write) => write,
        Break(ended) => return ended,
    };
    let labels = call.labels();
    let (mut run, mut kept) = (begin(&call, call.intent(&labels), began), None);
    let summary = loop {
        let permit = match blocking::turn(&mut run) {
            Continue(permit) => permit,
            Break(summary) => break summary,
        };
        let written = block_on(permit.deadline - run.now, write.sending());
        let Some(permit) = run.unless_refused(permit, written) else { continue };
        let (result, verdict) = judged(Some(run.in_attempt(|| operation(call.attempt(&permit)))));
        write.attempted(&verdict);
        run.record(permit, verdict, result, &mut kept);
    };
    let entry = finish(&mut write, &summary, kept.as_ref(), codec);
    block_on(Write::RECORDING, write.recorded());
    let report = Report::new(summary, call.key.clone()).holding(write, entry, false);
    call.upstream.conclude(kept, report, &labels)
}

#[cfg(feature = "tokio")]
pub(crate) async fn run<'a, T, E, F>(
    call: Call<'a>,
    journal: &Journal,
    codec: Option<Codec<T>>,
    mut operation: impl FnMut(Attempt<'a>) -> F,
) -> Ended<T, E>
where
    F: Future<Output = Result<T, Failure<E>>>,
{
    use tokio::time::timeout;

    use super::timers;

    let (mut write, policy, began) =
        (draft(&call, journal), call.upstream.0.engine.policy(), clock::now());
    let claimed = timeout(policy.time_for_call(call.timeout), write.claim()).await.ok();
    let mut write = match admit(&call, write, claimed, codec.as_ref()) {
        Continue(write) => write,
        Break(ended) => return ended,
    };
    let labels = call.labels();
    let (mut run, mut kept) = (begin(&call, call.intent(&labels), began), None);
    let summary = loop {
        let permit = match timers::turn(&mut run).await {
            Continue(permit) => permit,
            Break(summary) => break summary,
        };
        let written = timers::within(&run, &permit, write.sending()).await;
        let Some(permit) = run.unless_refused(permit, written) else { continue };
        let attempt = run.in_attempt(|| operation(call.attempt(&permit)));
        let (result, verdict) = judged(timers::within(&run, &permit, attempt).await);
        write.attempted(&verdict);
        run.record(permit, verdict, result, &mut kept);
    };
    let entry = finish(&mut write, &summary, kept.as_ref(), codec);
    let _late = timeout(Write::RECORDING, write.recorded()).await;
    let report = Report::new(summary, call.key.clone()).holding(write, entry, false);
    call.upstream.conclude(kept, report, &labels)
}

fn draft(call: &Call<'_>, journal: &Journal) -> Write {
    let labels = call.labels();
    journal.write(&Draft {
        upstream: call.upstream.name(),
        policy: &call.upstream.0.engine.policy(),
        safety: call.safety,
        labels: &labels,
        key: labels.key.as_bytes(),
        host: None,
        query: "",
        credentials: &[],
        body: Some(&[call.payload]),
    })
}

/// Gives the write back if the call is to be made. `claimed` is none if its time ran out.
fn admit<T, E>(
    call: &Call<'_>,
    write: Write,
    claimed: Option<Result<Claimed, Denied>>,
    codec: Option<&Codec<T>>,
) -> ControlFlow<Ended<T, E>, Write> {
    let replayed = match claimed.unwrap_or(Err(Write::OUTWAITED)) {
        Ok(Claimed::First) => return Continue(write),
        Ok(Claimed::Replay(bytes)) => {
            codec.and_then(|it| (it.decode)(&bytes)).ok_or(Write::UNREADABLE)
        }
        Err(denied) => Err(denied),
    };
    let key = call.key.clone();
    let (value, report) = match replayed {
        Ok(value) => {
            let summary = Summary { succeeded: true, ..Summary::uncalled(None) };
            (Some(Ok(value)), Report::new(summary, key).holding(write, None, true))
        }
        Err(denied) => (None, Report::of_denial(denied, key)),
    };
    Break(call.upstream.conclude(value, report, &call.labels()))
}

/// Begins a call that has been waiting for its key since `began`.
fn begin<'a>(call: &Call<'a>, intent: Intent<'a>, began: Time) -> Run<'a> {
    let timeout = call.upstream.0.engine.policy().limit_after(intent.timeout, clock::now() - began);
    Run::begin(call.upstream, Intent { timeout, ..intent })
}

/// Gives the id of the entry that is left, if one is.
fn finish<T, E>(
    write: &mut Write,
    summary: &Summary,
    kept: Option<&Result<T, E>>,
    codec: Option<Codec<T>>,
) -> Option<String> {
    let entry = write.entry_left_by(summary);
    let value = kept.and_then(|kept| kept.as_ref().ok()).filter(|_| write.is_deduplicated());
    write.finish(summary, value.zip(codec).map(|(value, codec)| (codec.encode)(value)));
    entry
}

impl Run<'_> {
    /// The permit, if the intent was `written` in its time. If not, the call is refused.
    pub(super) fn unless_refused(
        &mut self,
        permit: Permit,
        written: Option<Result<(), crate::JournalError>>,
    ) -> Option<Permit> {
        self.woke();
        if let Some(Ok(())) = written {
            return Some(permit);
        }
        self.call.withdraw(self.now, permit, Stop::StoreUnavailable);
        None
    }
}
