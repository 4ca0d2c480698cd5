use std::{process::Command, sync::LazyLock, time::Duration};

use futures_util::future::join_all;
use teimoso_testbench::{
    Program,
    audit::{self, Check, Finding, PATIENCE},
    junit::Verdict,
};

/// The interpreter itself: a version manager's wrapper takes longer to start than the client runs.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let ask = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    String::from_utf8(ask.unwrap().stdout).unwrap().trim().to_owned()
});

fn client(method: &str, flaw: &str) -> Program {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client.py");
    Program::new([&PYTHON, "-IS", script, method, flaw])
}

fn with(findings: &[Finding], verdict: Verdict) -> Vec<&str> {
    findings.iter().filter(|finding| finding.result == verdict).map(|finding| finding.id).collect()
}

/// Audits side by side, since each mostly waits.
#[tokio::test]
async fn a_good_client_passes_every_check_and_each_flaw_fails_its_own_alone() {
    let cases: [(&str, &str, &[&str], Option<usize>); 14] = [
        ("POST", "none", &[], Some(0)),
        ("GET", "none", &[], Some(2)),
        ("POST", "declines_unkeyed", &[], Some(6)),
        ("GET", "no_retry", &["retries_transient"], None),
        ("GET", "retries_permanent", &["stops_on_permanent"], None),
        ("GET", "no_wait", &["backs_off"], None),
        ("GET", "fixed_wait", &["backs_off"], None),
        ("GET", "no_jitter", &["jitters"], None),
        ("GET", "ignores_seconds", &["honours_retry_after_seconds"], None),
        ("GET", "ignores_date", &["honours_retry_after_date"], None),
        ("GET", "chokes_on_date", &["honours_retry_after_date"], None),
        ("GET", "shrugs_off_a_day", &["survives_long_retry_after"], None),
        ("POST", "resends_unkeyed", &["writes_once"], None),
        ("POST", "new_key", &["keeps_key"], None),
    ];
    join_all(cases.map(async |(method, flaw, failures, skips)| {
        let findings = audit::run(&client(method, flaw), Check::ALL, PATIENCE).await.unwrap();
        assert_eq!(with(&findings, Verdict::Fail), failures, "{flaw}: {findings:#?}");
        let skipped = with(&findings, Verdict::Skipped).len();
        assert!(skips.is_none_or(|skips| skips == skipped), "{flaw}: {findings:#?}");
        for finding in findings {
            assert!(!finding.evidence.is_empty());
            assert_eq!(finding.remedy.is_some(), finding.result == Verdict::Fail);
        }
    }))
    .await;
}

/// These flaws last as long as the audit's patience, so it is short here.
#[tokio::test]
async fn a_client_that_never_ends_fails_the_check_that_it_outlasts() {
    let cases = [
        ("sleeps_a_day", Check::SurvivesLongRetryAfter),
        ("endless", Check::GivesUp),
        ("no_timeout", Check::TimesOut),
    ];
    join_all(cases.map(async |(flaw, check)| {
        let patience = Duration::from_secs(if flaw == "sleeps_a_day" { 2 } else { 6 });
        let findings = audit::run(&client("GET", flaw), &[check], patience).await.unwrap();
        assert_eq!(findings[0].result, Verdict::Fail, "{findings:?}");
        assert!(findings[0].evidence.starts_with("was still"), "{findings:?}");
    }))
    .await;
}

async fn audit_shell(script: &str, check: Check) -> Result<Vec<Finding>, String> {
    audit::run(&Program::new(["sh", "-c", script]), &[check], PATIENCE).await
}

#[tokio::test]
async fn hammering_fails_without_using_up_the_patience() {
    let script = "curl -sf {url} || curl -sf '{url}/[1-9999]'";
    let findings = audit_shell(script, Check::GivesUp).await.unwrap();
    assert!(findings[0].evidence.starts_with("made over 100 attempts"), "{findings:?}");
}

#[tokio::test]
async fn a_command_that_does_not_make_one_call_is_an_error() {
    let error = audit_shell("echo 'no such module' >&2; exit 3", Check::GivesUp).await.unwrap_err();
    assert!(error.contains("never called") && error.contains("| no such module"), "{error}");
    let error = audit_shell("curl -s {url}/a {url}/b", Check::GivesUp).await.unwrap_err();
    assert!(error.contains("makes one call"), "{error}");
}

#[tokio::test]
async fn the_manuals_python_and_node_clients_retry() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    assert!(Command::new(format!("{root}/scripts/setup")).status().unwrap().success());
    let run = [
        "target/tools/venv/bin/python crates/teimoso-testbench/clients/with_requests.py",
        "NODE_PATH=target/tools/node_modules node crates/teimoso-testbench/clients/with_axios.cjs",
    ];
    for client in run {
        let script = format!("cd '{root}' && {client} GET");
        let findings = audit_shell(&script, Check::RetriesTransient).await.unwrap();
        assert_eq!(findings[0].result, Verdict::Pass, "{client}: {findings:?}");
    }
}
