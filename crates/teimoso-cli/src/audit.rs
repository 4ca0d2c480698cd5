//! `teimoso audit`.

use std::{ffi::OsString, time::Duration};

use teimoso_input::units;
use teimoso_testbench::{
    Program,
    audit::{self, Check, Finding},
};

use crate::{
    error::{Error, Result},
    output, verdicts,
};

/// Grade how a client in any language behaves when its API fails
#[derive(Debug, clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Run only these checks, separated by commas
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    only: Vec<Check>,

    /// How long the client may take to give up, to time out or to end a long wait [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = patience)]
    patience: Option<Duration>,

    #[command(flatten)]
    results: verdicts::Args,

    /// A command that makes one call to $TEIMOSO_URL; {url} in an argument is that URL too
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

const HELP: &str = "\
Examples:
  teimoso audit -- curl --retry 3 --max-time 10 {url}/rates
  teimoso audit --only writes_once,keeps_key -- python3 charge.py

Checks: retries_transient, stops_on_permanent, backs_off, jitters, honours_retry_after_seconds,
honours_retry_after_date, survives_long_retry_after, gives_up, times_out, writes_once, keeps_key

The command is run up to 250 times, several at once, for about a minute at most.";

fn patience(text: &str) -> std::result::Result<Duration, String> {
    Some(units::duration(text)?)
        .filter(|time| *time >= Duration::from_secs(1))
        .ok_or_else(|| "that is too short to judge by; write \"1s\" or more".to_owned())
}

pub fn run(args: Args) -> Result {
    args.results.clear_junit()?;
    let mut checks = Check::ALL.to_vec();
    checks.retain(|check| args.only.is_empty() || args.only.contains(check));
    let (program, patience) =
        (Program::new(args.command), args.patience.unwrap_or(audit::PATIENCE));
    let doing = "auditing; this can take a minute".to_owned();
    let findings = args.results.run(doing, async |_| {
        audit::run(&program, &checks, patience).await.map_err(Error::usage)
    })?;

    if args.results.json {
        output::print(format_args!("{:#}", serde_json::json!({ "checks": findings })))?;
    } else {
        let width = findings.iter().map(|finding| finding.id.len()).max().unwrap_or(0);
        for Finding { id, result, evidence, remedy } in &findings {
            output::print(format_args!("{}  {id:width$}  {evidence}", verdicts::mark(*result)))?;
            if let Some(remedy) = remedy {
                output::print(format_args!("      {:width$}  {remedy}", ""))?;
            }
        }
    }
    let cases: Vec<_> = findings.iter().map(Finding::case).collect();
    args.results.conclude("teimoso audit", "check", &cases)
}
