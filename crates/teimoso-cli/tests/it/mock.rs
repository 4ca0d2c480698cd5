use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use serde_json::Value;

use crate::{stderr, stdout, teimoso};

struct Running {
    child: Child,
    url: String,
}

impl Running {
    fn start(args: &[&str]) -> Self {
        let mut child = teimoso(&["mock"]).args(args).stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        let event: Value = serde_json::from_str(&line).expect(&line);
        assert_eq!(event["event"], "listening");
        Self { child, url: format!("http://{}", event["address"].as_str().unwrap()) }
    }

    fn curl(&self, path: &str, args: &[&str]) -> String {
        let url = format!("{}{path}", self.url);
        stdout(
            &Command::new("curl").args(["-s", "--noproxy", "*", &url]).args(args).output().unwrap(),
        )
    }

    fn status(&self, args: &[&str]) -> String {
        self.curl("/charges", &[&["-o", "/dev/null", "-w", "%{http_code}"], args].concat())
    }

    fn listed(&self, what: &str) -> usize {
        let list = self.curl(&format!("/_mock/{what}"), &[]);
        serde_json::from_str::<Vec<Value>>(&list).unwrap().len()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn a_script_is_served_on_loopback_until_sigterm() {
    let mut mock = Running::start(&["--script", "504:commit,201"]);
    assert!(mock.url.starts_with("http://127.0.0.1:"));
    let pay = || mock.status(&["-d", "amount=1", "-H", "Idempotency-Key: k"]);
    assert_eq!([pay(), pay()], ["504", "201"]);
    assert_eq!((mock.listed("requests"), mock.listed("resources")), (2, 1));
    Command::new("sh").args(["-c", &format!("kill {}", mock.child.id())]).status().unwrap();
    assert_eq!(mock.child.wait().unwrap().code(), Some(0));
}

#[test]
fn faults_in_front_of_an_upstream_can_be_changed_while_it_runs() {
    let staging = Running::start(&["--script", "202"]);
    let chaos = Running::start(&["--upstream", &staging.url, "--listen", "localhost:0"]);
    assert_eq!(chaos.status(&[]), "202");
    chaos.curl("/_mock/script", &["-d", "503"]);
    assert_eq!(chaos.status(&[]), "503");
    assert_eq!(staging.listed("requests"), 1);
}

#[test]
fn the_seed_flag_overrides_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mock.toml");
    std::fs::write(&file, "failure_rate = '50%'\nseed = 1").unwrap();
    let run = |args: &[&str]| {
        Running::start(&[&["--config", file.to_str().unwrap()], args].concat()).curl("/[1-30]", &[])
    };
    assert_eq!(run(&[]), run(&["--seed", "1"]));
    assert_ne!(run(&[]), run(&["--seed", "2"]));
}

#[test]
fn bad_usage_exits_2_with_the_cause() {
    let cases: [(&[&str], &str); 5] = [
        (&["--script", "503,rest"], "step 2: \"rest\" is not one of"),
        (&["--script", "200:delay=5"], "has no unit"),
        (&["--config", "no-such.toml"], "no-such.toml: cannot read it"),
        (&["--upstream", "staging"], "not a URL"),
        (&["--seed", "1"], "--script"),
    ];
    for (args, cause) in cases {
        let output = teimoso(&["mock"]).args(args).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{args:?}");
        assert!(stderr(&output).contains(cause), "{}", stderr(&output));
    }
}

#[test]
fn a_busy_port_is_named_with_its_flag() {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap().to_string();
    let output = teimoso(&["mock", "--script", "200", "--listen", &address]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains(&address) && stderr(&output).contains("--listen"));
}
