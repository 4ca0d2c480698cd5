//! The `blip` scene on real sockets, through the gateway and the mock, beside the simulator.
//!
//! `benches/replay` takes two minutes. Each policy has a gateway and a mock of its own, and one file
//! configures both that gateway and the simulation. It fails if the two disagree, or if held calls
//! miss their target.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::{
    fs,
    io::{BufRead, BufReader},
    ops::Range,
    path::Path,
    process::{Child, Command, ExitCode, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::{Request, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use teimoso_mock::{Config, Mock};
use tokio::{net::TcpStream, task::JoinSet, time::sleep_until};

const RATE: f64 = 200.0;
const DURATION: Duration = Duration::from_secs(120);
const FAULT: Range<Duration> = Duration::from_secs(30)..Duration::from_secs(35);
const POLICIES: [(&str, &str); 3] =
    [("default", ""), ("wait", "breaker.when_open = 'wait'"), ("classic", "preset = 'classic'")];

/// The share served, the load, and the load during the fault.
type Figures = [f64; 3];

fn teimoso(args: &[&str], config: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_teimoso"));
    command.args(args).arg("--config").arg(config);
    command
}

fn simulated(config: &Path) -> Figures {
    let args = ["simulate", "blip", "--rate", &RATE.to_string(), "--policy", "config", "--json"];
    let report: Value =
        serde_json::from_slice(&teimoso(&args, config).output().unwrap().stdout).unwrap();
    ["served", "load", "load_in_fault"].map(|name| report["results"][0][name].as_f64().unwrap())
}

struct Gateway {
    process: Child,
    address: String,
    idle: Mutex<Vec<http1::SendRequest<String>>>,
}

impl Gateway {
    fn start(config: &Path) -> Self {
        let mut process = teimoso(&["proxy"], config).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
        let address = log.find_map(|line| {
            let event: Value = serde_json::from_str(&line).unwrap_or_else(|_| panic!("{line}"));
            (event["event"] == "listening").then(|| event["address"].as_str().unwrap().to_owned())
        });
        thread::spawn(move || log.count());
        Self { process, address: address.expect("it never listened"), idle: Mutex::default() }
    }

    /// Whether one call succeeded. It never waits for a connection that another is using.
    async fn call(self: Arc<Self>) -> bool {
        let idle = self.idle.lock().unwrap().pop().filter(|sender| sender.is_ready());
        let mut sender = match idle {
            Some(sender) => sender,
            None => {
                let stream = TcpStream::connect(&self.address).await.unwrap();
                let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
                tokio::spawn(connection);
                sender
            }
        };
        let request = Request::get("/api/rates").header("host", &self.address);
        let answer = sender.send_request(request.body(String::new()).unwrap()).await.unwrap();
        let succeeded = answer.status().is_success();
        answer.into_body().collect().await.unwrap();
        self.idle.lock().unwrap().push(sender);
        succeeded
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// Makes the very calls that the simulator makes, and counts requests at the mock.
async fn replayed(gateway: Gateway, mock: Mock) -> Figures {
    let (gateway, mut calls, mut in_fault) = (Arc::new(gateway), JoinSet::new(), 0.0);
    mock.reset();
    let start = mock.started();
    for at in teimoso_sim::arrivals(RATE, DURATION, 0) {
        sleep_until((start + at).into()).await;
        calls.spawn(gateway.clone().call());
        in_fault += f64::from(FAULT.contains(&at));
    }
    let results = calls.join_all().await;
    let (calls, served) = (results.len() as f64, results.iter().filter(|ok| **ok).count() as f64);
    let requests = mock.requests();
    let during = requests.iter().filter(|request| FAULT.contains(&request.at())).count();
    [served / calls, mock.counts().requests as f64 / calls, during as f64 / in_fault]
}

fn compare(name: &str, policy: &str) -> [Figures; 2] {
    let upstream = Config::default().outage(FAULT, "503".parse().unwrap());
    let mock = Mock::with(upstream.latency("50ms".parse().unwrap()).log_limit(200_000)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join(format!("{name}.toml"));
    let server = "[server]\nlisten = '127.0.0.1:0'\nadmin = 'off'";
    let file = format!("{server}\n[upstreams.api]\nurl = '{}'\n{policy}", mock.url());
    fs::write(&config, file).unwrap();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    [simulated(&config), runtime.block_on(replayed(Gateway::start(&config), mock))]
}

fn main() -> ExitCode {
    eprintln!("replaying {} s of calls, {RATE} a second for each policy", DURATION.as_secs());
    let runs = POLICIES.map(|(name, policy)| (name, thread::spawn(|| compare(name, policy))));
    let mut met = true;
    println!("policy   run on      served   load  in fault");
    for (name, run) in runs {
        let [simulated, real] = run.join().unwrap();
        for (on, [served, load, in_fault]) in [("simulator", simulated), ("sockets", real)] {
            println!("{name:<8} {on:<10} {:>6.2}% {load:>6.3} {in_fault:>9.3}", served * 100.0);
        }
        met &= (simulated[0] - real[0]).abs() <= 0.02;
        met &= name != "wait" || (real[0] >= 0.99 && real[1] < 1.1);
    }
    let targets = "served within 2 points of the simulator; `wait` serves 99% at a load under 1.1";
    println!("{}: {targets}", if met { "met" } else { "MISSED" });
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
