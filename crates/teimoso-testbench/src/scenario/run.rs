//! Plays one scenario.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use teimoso::BreakerState;
use teimoso_mock::{Counts, Mock};
use tokio::time::timeout;

use super::{
    Comparison, Played, Scenario,
    chain::Chain,
    file::Client,
    seen::{Calls, Ending, Finish, Moment, Seen, timeline},
};
use crate::{Program, junit::Verdict, words};

/// Enough for every attempt of the longest step.
const LOG_LIMIT: usize = 100_000;

/// What a scenario has gathered so far. It outlives a client that runs out of time.
#[derive(Debug, Default)]
pub(super) struct Notes {
    pub moments: Vec<Moment>,
    /// The states that the breaker entered.
    pub breaker: Vec<BreakerState>,
    pub comparisons: Vec<Comparison>,
    output: Option<String>,
}

/// The engine's event hook writes here too.
#[derive(Clone, Debug, Default)]
pub(super) struct Notebook(Arc<Mutex<Notes>>);

impl Notebook {
    pub fn open(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where a scenario or a step began.
pub(super) struct Mark {
    at: Duration,
    counts: Counts,
    changes: usize,
}

impl Mark {
    pub fn new(mock: &Mock, notebook: &Notebook) -> Self {
        let changes = notebook.open().breaker.len();
        Self { at: mock.started().elapsed(), counts: mock.counts(), changes }
    }

    pub fn since(&self, mock: &Mock, notebook: &Notebook, calls: Calls, last: Ending) -> Seen {
        let (time, counts) = (mock.started().elapsed().saturating_sub(self.at), mock.counts());
        let mut requests = mock.requests();
        requests.retain(|request| request.number() > self.counts.requests);
        let entered = notebook.open().breaker.clone();
        Seen {
            time,
            requests,
            // A command may reset the mock.
            attempts: counts.requests.saturating_sub(self.counts.requests),
            resources: counts.resources.saturating_sub(self.counts.resources),
            duplicates: counts.duplicates.saturating_sub(self.counts.duplicates),
            calls,
            last,
            breaker: [BreakerState::Closed].into_iter().chain(entered).skip(self.changes).collect(),
        }
    }
}

pub(super) async fn play(scenario: &Scenario) -> Played {
    let notebook = Notebook::default();
    let (mut requests, mut time) = Default::default();
    let error = match Mock::with(scenario.mock.clone().log_limit(LOG_LIMIT)) {
        Ok(mock) => {
            let error = play_against(&mock, scenario, &notebook).await.err();
            (time, requests) = (mock.started().elapsed(), mock.requests());
            error
        }
        Err(error) => Some(error.to_string()),
    };
    let notes = std::mem::take(&mut *notebook.open());
    let passed = error.is_none() && notes.comparisons.iter().all(|comparison| comparison.met);
    Played {
        name: scenario.name.clone(),
        file: scenario.file.clone(),
        result: if passed { Verdict::Pass } else { Verdict::Fail },
        time,
        error,
        expectations: notes.comparisons,
        timeline: timeline(&requests, notes.moments),
        output: notes.output,
    }
}

async fn play_against(mock: &Mock, scenario: &Scenario, notebook: &Notebook) -> Result<(), String> {
    let start = Mark::new(mock, notebook);
    let ended = match &scenario.client {
        Client::Steps(policy, steps) => {
            let chain = Chain::new(mock, policy, notebook)?;
            timeout(scenario.timeout, chain.run(steps)).await.ok().transpose()?
        }
        Client::Command(program, made) => {
            let ending = run_command(program, mock, scenario.timeout, notebook).await?;
            ending.map(|ending| (Calls { made: *made, ..Calls::default() }, ending))
        }
    };
    let (calls, last) = ended.ok_or_else(|| {
        let limit = words::time(scenario.timeout);
        format!("the client was still running after {limit}, the scenario's `timeout`")
    })?;
    let seen = start.since(mock, notebook, calls, last);
    notebook.open().comparisons.extend(scenario.expect.compare(&seen, ""));
    // A command that is misspelt or crashes would meet most limits.
    if matches!(scenario.client, Client::Command(..))
        && seen.attempts == 0
        && !scenario.expect.wants_no_attempt()
    {
        return Err(
            "the command made no request; if that is meant, expect `attempts = 0`".to_owned()
        );
    }
    Ok(())
}

/// `None` if it ran out of time.
async fn run_command(
    program: &Program,
    mock: &Mock,
    limit: Duration,
    notebook: &Notebook,
) -> Result<Option<Ending>, String> {
    let mut process = program.start(mock.url())?;
    let exit = timeout(limit, process.wait()).await.ok().transpose();
    let exit = exit.map_err(|cause| format!("cannot wait for the command: {cause}"))?;
    let at = mock.started().elapsed();
    let text = process.finish().await;
    let mut notes = notebook.open();
    notes.output = Some(words::last_lines(&text).join("\n"));
    notes
        .moments
        .extend(exit.map(|exit| Moment { at, what: format!("the command ended ({exit})") }));
    Ok(exit.map(|exit| Ending {
        result: if exit.success() { Finish::Success } else { Finish::Failure },
        exit_code: exit.code().map(i32::cast_unsigned),
        text,
        ..Ending::default()
    }))
}
