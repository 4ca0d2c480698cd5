//! The real Prometheus and Alertmanager.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{admin, eventually, fetch, rig, root, run};
use crate::process::{Process, call};

/// Starts either on a free port, and gives that address.
fn start(command: &mut Command, folder: &Path, config: &Value) -> (Process, String) {
    fs::write(folder.join("config.yml"), config.to_string()).unwrap();
    command.args(["--config.file=config.yml", "--web.listen-address=127.0.0.1:0"]);
    command.current_dir(folder).stderr(File::create(folder.join("log")).unwrap());
    let process = Process(command.spawn().unwrap());
    let address = eventually("it listens", || {
        let log = fs::read_to_string(folder.join("log")).unwrap();
        let line =
            log.lines().find(|line| line.contains("Listening on") && line.contains("address="))?;
        Some(line.split("address=").nth(1)?.split(' ').next()?.to_owned())
    });
    (process, address)
}

fn ask(args: &[&str]) -> Value {
    serde_json::from_str(&fetch(args)).unwrap_or_default()
}

#[test]
fn prometheus_scrapes_the_gateway_and_answers_the_rules_and_every_grafana_panel() {
    let (_mock, gateway) = rig("200,503,200,503", "breaker.enabled = false");
    let folder = TempDir::new().unwrap();
    let rules = fs::read_to_string(root().join("deploy/prometheus-rules.yml")).unwrap();
    fs::write(folder.path().join("rules.yml"), rules.replace("interval: 15s", "interval: 1s"))
        .unwrap();
    let config = json!({
        "global": { "scrape_interval": "250ms" },
        "rule_files": ["rules.yml"],
        "scrape_configs": [{ "job_name": "teimoso", "static_configs": [{ "targets": [admin(&gateway)] }] }],
    });
    let mut command = Command::new("prometheus");
    let (_prometheus, address) =
        start(command.arg("--storage.tsdb.path=data"), folder.path(), &config);
    (0..5).for_each(|_| _ = call(&[&gateway.url]));

    let query = |query: &str| {
        let url = format!("{address}/api/v1/query");
        eventually(query, || {
            let answer = ask(&["--data-urlencode", &format!("query={query}"), &url]);
            assert_ne!(answer["status"], "error", "{answer}");
            answer["data"]["result"][0].as_object().cloned()
        })
    };
    // It has scraped the last call.
    query("sum(teimoso_calls_total) == 5");
    assert_eq!(query("sum(teimoso_attempts_total)")["value"][1], "15");
    assert_eq!(query("ALERTS{alertname='TeimosoFailureStreak'}")["metric"]["upstream"], "api");

    // Rates need something to have changed between two scrapes.
    call(&[&gateway.url]);
    let grafana = fs::read_to_string(root().join("deploy/grafana-dashboard.json")).unwrap();
    let grafana: Value = serde_json::from_str(&grafana).unwrap();
    let panels = grafana["panels"].as_array().unwrap();
    assert!(panels.len() > 10);
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let text = target["expr"].as_str().unwrap().replace("$upstream", ".*");
        let found = query(&text.replace("$__rate_interval", "5m").replace("$__range", "5m"));
        assert_eq!(found["metric"]["upstream"], "api", "{text}");
    }
}

#[test]
fn promtool_accepts_the_metrics_and_the_rules_name_only_those_that_exist() {
    let (_mock, gateway) = rig("503,200", "");
    call(&[&gateway.url]);
    let (folder, metrics) =
        (TempDir::new().unwrap(), fetch(&[&format!("{}/metrics", admin(&gateway))]));
    fs::write(folder.path().join("metrics"), &metrics).unwrap();
    let input = File::open(folder.path().join("metrics")).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(input));

    let rules = fs::read_to_string(root().join("deploy/prometheus-rules.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("teimoso_")) {
        assert!(metrics.contains(&format!("\n{name}{{")), "{name}");
    }
    let manual = fs::read_to_string(root().join("docs/operating.md")).unwrap();
    for line in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        assert!(manual.contains(&format!("`{}`", line.split(' ').next().unwrap())), "{line}");
    }
}

#[test]
fn the_rules_fire_and_resolve_under_promtool() {
    let tests = root().join("deploy/prometheus-rules.test.yml");
    run(Command::new("promtool").args(["test", "rules"]).arg(tests));
}

#[test]
fn alertmanager_has_an_alert_from_its_firing_to_its_resolving() {
    let folder = TempDir::new().unwrap();
    let config = json!({ "route": { "receiver": "nobody" }, "receivers": [{ "name": "nobody" }] });
    let mut command = Command::new("prometheus-alertmanager");
    command.args(["--storage.path=data", "--cluster.listen-address="]);
    let (_alertmanager, address) = start(&mut command, folder.path(), &config);
    let settings = format!("[alerts]\nfailure_streak = 3\nalertmanager = 'http://{address}/'");
    let (_mock, gateway) = rig("503:times=4,200", &settings);
    let alerts = || ask(&[&format!("{address}/api/v2/alerts")]);

    call(&[&gateway.url]);
    let alert = eventually("it fires", || alerts().get(0).cloned());
    assert_eq!(alert["labels"]["alertname"], "TeimosoFailureStreak");
    assert_eq!(alert["labels"]["upstream"], "api");
    assert_eq!(alert["annotations"]["summary"], "api: 4 failures in a row");
    call(&[&gateway.url]);
    eventually("it resolves", || (alerts() == json!([])).then_some(()));
}
