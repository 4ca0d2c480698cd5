//! Scenarios: a mock, a client, and what should happen between them.
//!
//! `file` reads one, `run` plays it with a command or a `chain` of calls, and `expect` compares what
//! was `seen` with what was expected.

mod chain;
mod expect;
mod file;
mod range;
mod run;
mod seen;
mod template;

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use serde::Serialize;
use teimoso_input::Error;

pub use expect::Comparison;
pub use file::Scenario;
pub use seen::Moment;

use crate::{
    junit::{Case, Verdict},
    words,
};

/// Each running scenario has a thread and a dozen descriptors, of which there may be only 1,024.
const SIDE_BY_SIDE: usize = 48;

/// Reads these files, and the `.toml` files in or below these folders.
pub fn load(paths: &[PathBuf]) -> Result<Vec<Scenario>, Error> {
    let mut files = Vec::new();
    for path in paths {
        let found = files.len();
        let error = |message| Error { file: path.clone(), line: None, message };
        if !path.is_dir() {
            files.push(path.clone());
        } else if let Err(cause) = list(path, &mut files) {
            return Err(error(format!("cannot list it: {cause}; check the path")));
        } else if files.len() == found {
            return Err(error("it has no .toml file; check the path".to_owned()));
        }
    }
    files.iter().map(|file| Scenario::open(file)).collect()
}

fn list(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    let mut entries = folder.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        // This does not follow a link, which could lead in a circle.
        if entry.file_type()?.is_dir() {
            list(&path, files)?;
        } else if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
            files.push(path);
        }
    }
    Ok(())
}

/// Runs scenarios side by side. `ended` hears of each as it ends; the results keep their order.
pub async fn run(scenarios: &[Scenario], mut ended: impl FnMut(&Played)) -> Vec<Played> {
    let play = async |(index, scenario)| (index, run::play(scenario).await);
    let plays = stream::iter(scenarios).enumerate().map(play).buffer_unordered(SIDE_BY_SIDE);
    let played: BTreeMap<_, _> = plays.inspect(|(_, played)| ended(played)).collect().await;
    played.into_values().collect()
}

/// How a scenario went.
#[derive(Debug, Serialize)]
pub struct Played {
    pub name: String,
    pub file: String,
    pub result: Verdict,
    #[serde(rename = "time_ms", serialize_with = "seen::as_millis")]
    pub time: Duration,
    /// Why it could not be played to its end.
    pub error: Option<String>,
    pub expectations: Vec<Comparison>,
    pub timeline: Vec<Moment>,
    /// The end of what a command printed.
    pub output: Option<String>,
}

impl Played {
    pub fn case(&self) -> Case {
        let unmet = self.expectations.iter().filter(|comparison| !comparison.met);
        let unmet = unmet.map(|c| format!("{}: expected {}, saw {}", c.name, c.expected, c.seen));
        Case {
            name: self.name.clone(),
            time: self.time,
            verdict: self.result,
            message: self.error.iter().cloned().chain(unmet).collect::<Vec<_>>().join("; "),
            details: self.to_string(),
        }
    }

    pub fn headline(&self) -> String {
        format!("{} ({})", words::printable(&self.name), words::time(self.time))
    }
}

/// Expected beside seen, then the timeline.
impl fmt::Display for Played {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {}", self.file)?;
        if let Some(error) = &self.error {
            writeln!(f, "  error: {}", words::printable(error))?;
        }
        let rows = self.expectations.iter().map(|c| {
            [if c.met { "" } else { "FAIL" }, c.name.as_str(), c.expected.as_str(), c.seen.as_str()]
        });
        let rows: Vec<_> = [["", "", "expected", "seen"]].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let (names, values) = (width(1).unwrap_or(0), width(2).unwrap_or(0));
        for [mark, name, expected, seen] in rows.iter().filter(|_| rows.len() > 1) {
            writeln!(f, "  {mark:4}  {name:names$}  {expected:values$}  {seen}")?;
        }
        writeln!(f, "  timeline")?;
        for moment in &self.timeline {
            writeln!(f, "  {:8.3} s  {}", moment.at.as_secs_f64(), moment.what)?;
        }
        if let Some(output) = self.output.as_ref().filter(|output| !output.is_empty()) {
            writeln!(f, "  output")?;
            output.lines().try_for_each(|line| writeln!(f, "    | {line}"))?;
        }
        Ok(())
    }
}
