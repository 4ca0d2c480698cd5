//! Runs any operation, blocking or async: a light first attempt, then the engine's loop if need be.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    Run, blocking,
    light::{self, Failed, Flight},
};
use crate::{
    Attempt, Call, Done, Error, Failure, Report,
    engine::{Fault, Labels, Summary, Verdict},
    key::Key,
};

pub(super) type Ended<T, E> = Result<Done<T>, Error<E>>;

#[inline(always)]
pub(crate) fn run_blocking<'a, T, E>(
    call: Call<'a>,
    mut operation: impl FnMut(Attempt<'a>) -> Result<T, Failure<E>>,
) -> Ended<T, E> {
    #[cfg(feature = "journal")]
    if let Some(journal) = call.journal() {
        return super::journal::run_blocking(call, journal, None, operation);
    }
    let engine = &*call.upstream.0.engine;
    let Some(light) = light::send(&call, engine) else {
        return loop_blocking(&call, None, operation);
    };
    let landed = {
        let mut flight = Flight::new(&call, engine, light);
        let result = operation(flight.attempt());
        flight.land(Some(result))
    };
    match landed {
        Ok((value, summary)) => Ok(done(value, summary, call.key)),
        Err(first) => loop_blocking(&call, Some(first), operation),
    }
}

#[cold]
#[inline(never)]
fn loop_blocking<'a, T, E>(
    call: &Call<'a>,
    first: Option<Failed<E>>,
    mut operation: impl FnMut(Attempt<'a>) -> Result<T, Failure<E>>,
) -> Ended<T, E> {
    let (labels, mut kept) = (call.labels(), None);
    let mut run = begin(call, &labels, first, &mut kept);
    loop {
        let permit = match blocking::turn(&mut run) {
            Continue(permit) => permit,
            Break(summary) => return conclude(call, kept, summary, &labels),
        };
        let (result, verdict) = judged(Some(run.in_attempt(|| operation(call.attempt(&permit)))));
        run.record(permit, verdict, result, &mut kept);
    }
}

#[cfg(feature = "tokio")]
#[inline(always)]
#[allow(clippy::manual_async_fn, reason = "an async fn would copy the call as it starts")]
pub(crate) fn run<'a, T, E, F>(
    call: Call<'a>,
    mut operation: impl FnMut(Attempt<'a>) -> F,
) -> impl Future<Output = Ended<T, E>>
where
    F: Future<Output = Result<T, Failure<E>>>,
{
    async move {
        #[cfg(feature = "journal")]
        if let Some(journal) = call.journal() {
            return Box::pin(super::journal::run(call, journal, None, operation)).await;
        }
        let engine = &*call.upstream.0.engine;
        let first = match light::send(&call, engine) {
            None => None,
            Some(light) => {
                let landed = {
                    let mut flight = Flight::new(&call, engine, light);
                    let result =
                        super::timers::before(|| flight.timer(), operation(flight.attempt())).await;
                    flight.land(result)
                };
                match landed {
                    Ok((value, summary)) => return Ok(done(value, summary, call.key)),
                    Err(first) => Some(first),
                }
            }
        };
        loop_async(&call, first, &mut operation).await
    }
}

#[cfg(feature = "tokio")]
async fn loop_async<'a, T, E, F>(
    call: &Call<'a>,
    first: Option<Failed<E>>,
    operation: &mut impl FnMut(Attempt<'a>) -> F,
) -> Ended<T, E>
where
    F: Future<Output = Result<T, Failure<E>>>,
{
    use super::timers;

    let (labels, mut kept) = (call.labels(), None);
    let mut run = begin(call, &labels, first, &mut kept);
    loop {
        let permit = match timers::turn(&mut run).await {
            Continue(permit) => permit,
            Break(summary) => return conclude(call, kept, summary, &labels),
        };
        let attempt = run.in_attempt(|| operation(call.attempt(&permit)));
        let (result, verdict) = judged(timers::within(&run, &permit, attempt).await);
        run.record(permit, verdict, result, &mut kept);
    }
}

/// Begins the call, or takes it up after its first attempt.
fn begin<'a, T, E>(
    call: &Call<'a>,
    labels: &'a Labels<'a>,
    first: Option<Failed<E>>,
    kept: &mut Option<Result<T, E>>,
) -> Run<'a> {
    let Some((light, failure)) = first else {
        return Run::begin(call.upstream, call.intent(labels));
    };
    let (mut run, permit) = light::take_up(call, labels, light);
    let (result, verdict) = judged(failure.map(Err));
    run.record(permit, verdict, result, kept);
    run
}

#[inline(always)]
fn done<T>(value: T, summary: Summary, key: Key) -> Done<T> {
    Done { value, report: Report::new(summary, key), fallback: false }
}

fn conclude<T, E>(
    call: &Call<'_>,
    kept: Option<Result<T, E>>,
    summary: Summary,
    labels: &Labels<'_>,
) -> Ended<T, E> {
    call.upstream.conclude(kept, Report::new(summary, call.key.clone()), labels)
}

/// What the caller may get of an attempt, and what the engine hears. It has no result if it timed out.
pub(super) fn judged<T, E>(
    result: Option<Result<T, Failure<E>>>,
) -> (Option<Result<T, E>>, Verdict) {
    match result {
        Some(Ok(value)) => (Some(Ok(value)), Verdict::SUCCESS),
        Some(Err(failure)) => (Some(Err(failure.error)), *failure.verdict),
        None => (None, Verdict::fault(Fault::Timeout, true)),
    }
}
