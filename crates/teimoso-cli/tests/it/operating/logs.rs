use std::{
    io::{BufRead, BufReader},
    process::{ChildStderr, Stdio},
};

use serde_json::{Value, json};
use teimoso_mock::Mock;

use super::{QUICK, fetch, force, rig};
use crate::{
    process::{ConfigFile, Process, call},
    teimoso,
};

fn named<'a>(log: &'a [Value], name: &str) -> Vec<&'a Value> {
    log.iter().filter(|event| event["event"] == name).collect()
}

#[test]
fn every_listed_event_is_logged_with_its_fields() {
    let settings = "retry.max_attempts = 2\nfallback.body = 'none'\n\
                    breaker = { consecutive_failures = 3, grace = '0s', open_for = '1ms' }\n\
                    [alerts]\nfailure_streak = 2";
    let (_mock, mut gateway) = rig("200,404,503,200,reset,reset,504,200", settings);
    let url = format!("{}/rates", gateway.url);
    (0..4).for_each(|_| _ = call(&[&url]));
    call(&["-d", "x", "-H", "Teimoso-Reference: order-42", &url]);
    gateway.event("alert_firing");
    call(&[&url]);
    gateway.event("alert_resolved");
    let log = gateway.stop();

    let of_calls = log.iter().filter(|event| event.get("call_id").is_some());
    let of_calls: Vec<_> = of_calls.map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(
        of_calls.join(" "),
        "retry_attempt call_recovered retry_attempt call_failed fallback_used outcome_unknown",
        "a 200 or a 404 at once logs nothing"
    );
    let mut retry = named(&log, "retry_attempt")[0].clone();
    assert_eq!(retry["call_id"], named(&log, "call_recovered")[0]["call_id"]);
    assert_eq!(retry["call_id"].take().as_str().unwrap().len(), 10);
    assert!(retry["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    assert!(retry["wait_ms"].take().is_u64());
    let expected = json!({
        "time": null, "level": "warn", "event": "retry_attempt", "service": "api", "call_id": null,
        "method": "GET", "path": "/rates", "attempt": 2, "max_attempts": 2, "http_status": 503,
        "wait_ms": null, "breaker_state": "closed",
    });
    assert_eq!(retry, expected);
    let unanswered = named(&log, "retry_attempt")[1];
    assert!(
        unanswered["error"] == "connection_terminated" && unanswered.get("http_status").is_none()
    );
    let unknown = named(&log, "outcome_unknown")[0];
    assert!(unknown["level"] == "error" && unknown["reference"] == "order-42");
    for name in ["breaker_opened", "breaker_half_open", "breaker_closed"] {
        assert_eq!(named(&log, name).len(), 1, "{name}");
    }
    let alerts = named(&log, "alert_firing");
    assert!(alerts.iter().any(|event| event["alert"] == "unknown_outcome"), "{alerts:?}");
}

#[test]
fn a_flood_of_refusals_is_summarised_and_counted_when_it_ends() {
    let (_mock, mut gateway) = rig("200", "");
    force(&gateway, "open");
    fetch(&[&format!("{}/[1-500]", gateway.url)]);
    let (mut lines, mut refusals) = (0, 0);
    while refusals < 500 {
        let event = gateway.event("call_failed");
        assert_eq!(event["stop"], "breaker_open");
        (lines, refusals) = (lines + 1, refusals + event["count"].as_u64().unwrap_or(1));
    }
    assert!(refusals == 500 && lines < 50, "{refusals} in {lines} lines");
}

/// A gateway whose log nobody reads beyond the first line, and its address.
fn unread(
    mock: &Mock,
    settings: &str,
    flags: &[&str],
) -> (Process, BufReader<ChildStderr>, String) {
    let file = ConfigFile::new();
    file.write(mock.url(), &format!("{QUICK}{settings}"));
    let mut command = teimoso(&["proxy", "--config", file.path.to_str().unwrap()]);
    let mut process = Process(command.args(flags).stderr(Stdio::piped()).spawn().unwrap());
    let (mut log, mut line) = (BufReader::new(process.0.stderr.take().unwrap()), String::new());
    log.read_line(&mut line).unwrap();
    let port = line.split("127.0.0.1:").nth(1).expect(&line).split(['"', ' ']).next().unwrap();
    (process, log, format!("127.0.0.1:{port}"))
}

#[test]
fn a_stalled_reader_stalls_no_call_and_loses_no_unknown_outcome() {
    let mock = Mock::start("503").unwrap();
    let (process, log, address) = unread(&mock, "breaker.enabled = false", &[]);
    // Over 1.5 MiB of lines, of which the pipe and the queue hold 1.2 at most.
    let (long, reference) = ("x".repeat(500), format!("Teimoso-Reference: {}", "r".repeat(250)));
    fetch(&["-Z", "-H", &reference, &format!("{address}/{long}[1-1600]")]);
    fetch(&["-d", "x", &format!("{address}/[1-20]")]);
    assert_eq!(mock.requests().iter().filter(|request| request.is_write()).count(), 20);
    process.signal("TERM");
    let log: Vec<Value> =
        log.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    assert_eq!(named(&log, "outcome_unknown").len(), 20);
    assert!(named(&log, "logs_dropped")[0]["count"].as_u64().unwrap() > 0);
}

#[test]
fn a_reader_that_has_left_or_never_reads_prevents_neither_calls_nor_the_exit() {
    for close in [true, false] {
        let mock = Mock::start("503").unwrap();
        let (mut process, log, address) = unread(&mock, "breaker.enabled = false", &[]);
        let _open = (!close).then_some(log);
        fetch(&[&format!("{address}/{}[1-40]", "x".repeat(500))]);
        assert!(mock.counts().requests >= 140);
        process.signal("TERM");
        assert_eq!(process.exit_code(), Some(0));
    }
}

#[test]
fn text_at_debug_level_shows_a_first_attempt_404() {
    let mock = Mock::start("404").unwrap();
    let (process, log, address) =
        unread(&mock, "", &["--log-format", "text", "--log-level", "debug"]);
    call(&[&format!("{address}/missing")]);
    process.signal("TERM");
    let line = log.lines().map(Result::unwrap).find(|line| line.contains("call_failed")).unwrap();
    assert!(line.contains("Z DEBUG call_failed service=api call_id="), "{line}");
    assert!(line.contains("path=/missing attempts=1 http_status=404"), "{line}");
}

#[test]
fn a_key_in_the_path_of_a_base_url_is_sent_and_never_shown() {
    let mock = Mock::start("504,cut:size=1MiB").unwrap();
    let config = ConfigFile::new();
    // Cargo sets this variable for every test, and the gateway inherits it.
    config.write(&format!("{}/v3/${{CARGO_PKG_NAME}}", mock.url()), "[journal]");
    let mut gateway = config.start();
    fetch(&["-d", "x", &format!("{}/charges", gateway.url)]);
    fetch(&[&gateway.url]);
    assert_eq!(gateway.event("outcome_unknown")["path"], "/charges");
    assert_eq!(gateway.event("stream_cut")["path"], "/");
    let key = env!("CARGO_PKG_NAME");
    assert_eq!(mock.requests()[0].target(), format!("/v3/{key}/charges"));

    let file = config.path.to_str().unwrap();
    for shown in [
        fetch(&[&format!("{}/status", super::admin(&gateway))]),
        super::run(&mut teimoso(&["journal", "list", "--config", file])),
        super::run(&mut teimoso(&["check", file])),
        json!(gateway.stop()).to_string(),
    ] {
        assert!(shown.contains("api") && !shown.contains(key), "{shown}");
    }
}
