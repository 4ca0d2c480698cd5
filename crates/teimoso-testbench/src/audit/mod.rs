//! Grades a client by what it sends to mocks that each fail in one way.
//!
//! `trial` runs the client once, `checks` says which trials each check needs and what they prove,
//! and `waits` tells growth and jitter from chance.

mod checks;
mod trial;
mod waits;

use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Serialize;

pub use checks::Check;
use trial::Bench;

use crate::{
    Program,
    junit::{Case, Verdict},
};

/// How long a client gets to give up, to time out, or to end a long wait.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub result: Verdict,
    pub evidence: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<&'static str>,
}

impl Finding {
    pub fn case(&self) -> Case {
        let remedy = self.remedy.map_or(String::new(), |remedy| format!("\nRemedy: {remedy}"));
        Case {
            name: self.id.to_owned(),
            time: Duration::ZERO,
            verdict: self.result,
            message: self.evidence.clone(),
            details: format!("{}{remedy}", self.evidence),
        }
    }
}

/// Runs these checks side by side. The error says why the command cannot be audited at all.
pub async fn run(
    program: &Program,
    checks: &[Check],
    patience: Duration,
) -> Result<Vec<Finding>, String> {
    let bench = Bench::open(program, patience).await?;
    // The later checks are those that can last a minute, so they start first.
    let findings = try_join_all(checks.iter().rev().map(|check| check.run(&bench))).await?;
    Ok(findings.into_iter().rev().collect())
}
