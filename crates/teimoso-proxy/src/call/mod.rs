//! A request's way through the gateway: `job` accepts it, `run` drives the engine, `attempt` sends.

mod attempt;
mod job;
mod run;
mod spans;

use std::{rc::Rc, time::Duration};

use http::{Method, Request};
use hyper::body::Incoming;
use teimoso::{
    Outcome,
    internal::{
        clock,
        engine::Summary,
        http::{Prepared, names, stamp},
    },
};

use crate::{Answer, problem::Problem, server::Caller};
pub(crate) use job::Job;
pub use spans::make_spans;

/// How a call ended, before our headers are put on its answer.
#[derive(Debug)]
pub(crate) struct Ended {
    pub answer: Answer,
    pub summary: Summary,
}

/// Answers one request. This runs to its end even if the caller hangs up.
pub(crate) async fn serve(caller: Rc<Caller>, request: Request<Incoming>) -> Answer {
    let is_write = !request.method().is_idempotent();
    let job = match Job::accept(caller, request).await {
        Ok(job) => job,
        Err(problem) => return turn_away(problem, is_write),
    };
    let mut ended = run::run(&job).await;
    fall_back(&job, &mut ended);
    let Ended { mut answer, summary } = ended;
    let status = answer.status();
    stamp(answer.headers_mut(), status, &job.prepared, &summary);
    answer
}

/// The answer to a request that never became a call.
fn turn_away(problem: Problem, is_write: bool) -> Answer {
    let summary = Summary {
        attempts: 0,
        elapsed: Duration::ZERO,
        succeeded: false,
        stop: None,
        outcome: is_write.then_some(Outcome::NotSent),
        may_fall_back: false,
        detail: None,
    };
    let mut answer = problem.answer(&summary);
    let status = answer.status();
    stamp(answer.headers_mut(), status, &Prepared::default(), &summary);
    answer
}

fn fall_back(job: &Job, ended: &mut Ended) {
    let Some(fallback) = &job.route().fallback else { return };
    let covered = fallback.any_method || matches!(job.method, Method::GET | Method::HEAD);
    if covered && ended.summary.may_fall_back {
        job.engine().fell_back(clock::now(), &job.labels(), &ended.summary);
        ended.answer = fallback.answer();
        let source = http::HeaderValue::from_static("fallback");
        ended.answer.headers_mut().insert(names::SOURCE, source);
    }
}
