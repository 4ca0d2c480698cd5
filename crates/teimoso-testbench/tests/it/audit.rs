use std::{process::Command, sync::LazyLock, thread, time::Duration};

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

#[tokio::test]
async fn a_good_client_passes_every_check() {
    let findings = audit::run(&client("POST", "none"), Check::ALL, PATIENCE).await.unwrap();
    assert_eq!(with(&findings, Verdict::Pass).len(), 11, "{findings:#?}");
}

/// The audits run side by side, since each mostly waits, and each has a thread, as in the binary.
#[test]
fn each_check_fails_a_client_with_just_that_flaw() {
    // The last three flaws last as long as the patience, so theirs is short.
    let cases = [
        ("no_retry", Check::RetriesTransient, 60, "sent nothing more after a 503"),
        ("retries_permanent", Check::StopsOnPermanent, 60, "again after a 400"),
        ("no_wait", Check::BacksOff, 60, "mean waits"),
        ("fixed_wait", Check::BacksOff, 60, "do not grow"),
        ("no_jitter", Check::Jitters, 60, "the same each time"),
        ("ignores_seconds", Check::HonoursRetryAfterSeconds, 60, "came back"),
        ("slow_and_deaf", Check::HonoursRetryAfterSeconds, 60, "came back"),
        ("slow_and_deaf_429_only", Check::HonoursRetryAfterSeconds, 60, "came back"),
        ("chokes_on_date_429_only", Check::HonoursRetryAfterDate, 60, "gave up"),
        ("ignores_date", Check::HonoursRetryAfterDate, 60, "came back"),
        ("chokes_on_date", Check::HonoursRetryAfterDate, 60, "gave up"),
        ("shrugs_off_a_day", Check::SurvivesLongRetryAfter, 60, "obeys a short wait"),
        (
            "resends_unkeyed",
            Check::WritesOnce,
            60,
            "a 504, a 503, a 502, a 500, a reset, a timeout",
        ),
        ("new_key", Check::KeepsKey, 60, "then"),
        ("sleeps_a_day", Check::SurvivesLongRetryAfter, 8, "still waiting"),
        ("endless", Check::GivesUp, 8, "still running"),
        ("no_timeout", Check::TimesOut, 8, "still waiting"),
    ];
    let audits = cases.map(|(flaw, check, patience, evidence)| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (program, patience) = (client("POST", flaw), Duration::from_secs(patience));
        let run = move || runtime.block_on(audit::run(&program, &[check], patience));
        (flaw, evidence, thread::spawn(run))
    });
    for (flaw, evidence, running) in audits {
        let finding = running.join().unwrap().unwrap().remove(0);
        assert_eq!(finding.result, Verdict::Fail, "{flaw}: {finding:?}");
        assert!(finding.evidence.contains(evidence) && finding.remedy.is_some(), "{finding:?}");
    }
}

#[tokio::test]
async fn declining_to_retry_an_unkeyed_write_fails_nothing() {
    let program = client("POST", "declines_unkeyed");
    let findings = audit::run(&program, Check::ALL, Duration::from_secs(30)).await.unwrap();
    let passed =
        ["stops_on_permanent", "survives_long_retry_after", "gives_up", "times_out", "writes_once"];
    assert_eq!(with(&findings, Verdict::Pass), passed, "{findings:#?}");
    assert_eq!(with(&findings, Verdict::Skipped).len(), 6, "{findings:#?}");
    assert!(findings[0].evidence.contains("which is right"));
}

#[tokio::test]
async fn the_checks_on_writes_are_skipped_for_a_get() {
    let checks = [Check::WritesOnce, Check::KeepsKey];
    let findings = audit::run(&client("GET", "none"), &checks, PATIENCE).await.unwrap();
    assert_eq!(with(&findings, Verdict::Skipped), ["writes_once", "keeps_key"]);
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
