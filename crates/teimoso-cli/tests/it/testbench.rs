//! `teimoso test` and `teimoso audit`, as far as they are the binary's own work.

use std::{
    fs,
    io::Read,
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::{stderr, stdout, teimoso};

/// What an XML parser finds in a JUnit file: each case's name, and the tag inside it.
fn junit_cases(file: &Path) -> Value {
    let script = "import json, sys, xml.etree.ElementTree as x
print(json.dumps([[c.get('name'), c[0].tag] for c in x.parse(sys.argv[1]).iter('testcase')]))";
    let output = Command::new("python3").args(["-c", script]).arg(file).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(&output)))
}

#[test]
fn a_failed_scenario_exits_1_and_is_told_in_text_json_and_junit() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = |name, attempts| {
        format!(
            "name = '{name}'\nmock.script = 200\nexpect.attempts = {attempts}\n\
             client.command = '''test -f a.toml && curl -s {{url}}; printf '\\033[2J<&]]>' '''"
        )
    };
    fs::write(folder.path().join("a.toml"), scenario("good", 1)).unwrap();
    fs::write(folder.path().join("b.toml"), scenario("<bad> & \"worse\"", 2)).unwrap();
    let junit = folder.path().join("junit.xml");
    let run = |args: &[&str]| teimoso(&["test"]).arg(folder.path()).args(args).output().unwrap();

    let text = run(&["--junit", junit.to_str().unwrap()]);
    assert_eq!(text.status.code(), Some(1));
    for part in
        ["pass  good", "FAIL  attempts  2         1", "#1 GET / -> 200", "1 passed, 1 failed"]
    {
        assert!(stdout(&text).contains(part), "{}", stdout(&text));
    }
    assert!(!stdout(&text).contains('\x1b'));
    assert_eq!(
        junit_cases(&junit),
        json!([["good", "system-out"], ["<bad> & \"worse\"", "failure"]])
    );

    let json: Value = serde_json::from_slice(&run(&["--json"]).stdout).unwrap();
    let unmet = json!([{ "name": "attempts", "expected": "2", "seen": "1", "met": false }]);
    assert_eq!(
        (&json["scenarios"][0]["result"], &json["scenarios"][1]["expectations"]),
        (&json!("pass"), &unmet)
    );

    fs::remove_file(folder.path().join("b.toml")).unwrap();
    assert_eq!(run(&[]).status.code(), Some(0));
    fs::write(folder.path().join("c.toml"), "mock = {}\nclient.command = 'true'").unwrap();
    let refused = run(&["--junit", junit.to_str().unwrap()]);
    assert_eq!((refused.status.code(), stdout(&refused).as_str()), (Some(2), ""));
    assert_eq!(fs::read_to_string(&junit).unwrap(), "");

    let good = folder.path().join("a.toml");
    let slip = run(&["--junit", good.to_str().unwrap()]);
    assert!(slip.status.code() == Some(2) && stderr(&slip).contains("results.xml"));
    assert_eq!(fs::read_to_string(good).unwrap(), scenario("good", 1));
}

#[test]
fn the_audit_catches_curl_paying_twice() {
    let folder = tempfile::tempdir().unwrap();
    let junit = folder.path().join("junit.xml");
    let output = teimoso(&["audit", "--json", "--only", "writes_once,keeps_key,retries_transient"])
        .args(["--patience", "1s", "--junit", junit.to_str().unwrap()])
        .args(["--", "curl", "-s", "--retry", "1", "-d", "amount=1", "{url}/charges"])
        .env("http_proxy", "http://127.0.0.1:0")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", stderr(&output));
    let json: Value = serde_json::from_slice(&output.stdout).unwrap();
    let [transient, once, key] = [0, 1, 2].map(|index| &json["checks"][index]);
    assert_eq!(
        [&transient["result"], &once["result"], &key["result"]],
        ["pass", "fail", "skipped"]
    );
    assert!(once["evidence"].as_str().unwrap().contains("after a 504"));
    assert!(once["remedy"].as_str().unwrap().contains("Idempotency-Key"));
    assert_eq!(junit_cases(&junit)[2], json!(["keeps_key", "skipped"]));
}

#[test]
fn an_audit_that_cannot_be_made_exits_2() {
    let cases: [(&[&str], &str); 5] = [
        (&["--", "true"], "never called the mock"),
        (&["--", "no-such-program"], "cannot run"),
        (&["--only", "jitter", "--", "true"], "did you mean \"jitters\"?"),
        (&["--patience", "0s", "--", "true"], "too short"),
        (&["--junit", "no-such-folder/a.xml", "--", "true"], "--junit"),
    ];
    for (args, cause) in cases {
        let output = teimoso(&["audit"]).args(args).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{args:?}");
        assert!(stderr(&output).contains(cause), "{}", stderr(&output));
    }
}

#[test]
fn a_hung_command_is_ended_with_its_children_on_a_timeout_and_on_a_signal() {
    for signal in [None, Some("INT"), Some("HUP")] {
        // Each child holds a connection to us for as long as it lives. `timeout` leaves the group.
        let witness = TcpListener::bind("127.0.0.1:0").unwrap();
        let hang = format!("curl -s http://{}", witness.local_addr().unwrap());
        let script = format!("{hang} & timeout 600 {hang} & curl -s {{url}}; wait");
        let mut audit =
            teimoso(&["audit", "--only", "gives_up", "--patience", "1s", "sh", "-c", &script]);
        let mut audit = audit.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let children: Vec<_> = witness.incoming().take(2).map(Result::unwrap).collect();
        if let Some(signal) = signal {
            Command::new("sh")
                .args(["-c", &format!("kill -{signal} {}", audit.id())])
                .status()
                .unwrap();
        }
        assert_eq!(audit.wait().unwrap().code(), Some(1));
        for mut child in children {
            child.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
            child.read_to_end(&mut Vec::new()).unwrap();
        }
    }
}
