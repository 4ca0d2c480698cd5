//! The gateway under test, seen from outside.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::Value;
use teimoso_mock::Mock;
use tempfile::NamedTempFile;

use crate::{
    PATIENCE,
    binary::binary,
    caller::{Caller, get},
    settle,
    sheet::Sheet,
};

pub struct Gateway {
    child: Child,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    log: Option<JoinHandle<Log>>,
    descriptors_at_rest: u64,
}

#[derive(Default)]
pub struct Log {
    /// Lines that are no event, as a panic's are.
    stray: u64,
    pub unknown_outcomes: u64,
}

/// The table of an upstream that is served at `/name`.
pub fn upstream(name: &str, mock: &Mock, settings: &str) -> String {
    format!("[upstreams.{name}]\nurl = '{}'\n{settings}\n", mock.url())
}

impl Gateway {
    pub fn start(upstreams: &str) -> Self {
        Self::start_after("true", upstreams)
    }

    /// Starts it from a shell that has run `prelude`.
    pub fn start_after(prelude: &str, upstreams: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, format!("[server]\nlisten = 0\nadmin = 0\n{upstreams}")).unwrap();
        let mut child = Command::new("sh")
            .args(["-c", &format!(r#"{prelude} && exec "$0" proxy --config "$1""#)])
            .arg(binary())
            .arg(file.path())
            .env_clear()
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (listening, addresses) = mpsc::channel();
        let log = thread::spawn(move || {
            let mut log = Log::default();
            for line in lines.map_while(Result::ok) {
                if !line.starts_with('{') {
                    eprintln!("{line}");
                    log.stray += 1;
                } else if line.contains(r#""event":"outcome_unknown""#) {
                    log.unknown_outcomes += 1;
                } else if line.contains(r#""event":"listening""#) {
                    let _ = listening.send(serde_json::from_str::<Value>(&line).unwrap());
                }
            }
            log
        });
        let event = addresses.recv_timeout(PATIENCE).expect("the gateway did not start");
        let [address, admin] =
            ["address", "admin"].map(|field| event[field].as_str().unwrap().parse().unwrap());
        let mut gateway = Self { child, address, admin, log: Some(log), descriptors_at_rest: 0 };
        gateway.descriptors_at_rest = gateway.descriptors();
        gateway
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.child.id())
    }

    fn mib_of(&self, field: &str) -> f64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        kib.map_or(f64::NAN, |kib| kib.trim().parse::<f64>().unwrap() / 1024.0)
    }

    pub fn mib(&self) -> f64 {
        self.mib_of("VmRSS:")
    }

    pub fn peak_mib(&self) -> f64 {
        self.mib_of("VmHWM:")
    }

    pub fn descriptors(&self) -> u64 {
        fs::read_dir(self.proc("fd")).unwrap().count() as u64
    }

    /// The time that all its threads have run.
    pub fn cpu(&self) -> Duration {
        let stat = fs::read_to_string(self.proc("stat")).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        let ticks: u64 = fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum();
        Duration::from_millis(ticks * 10)
    }

    async fn ask(&self, path: &str) -> String {
        let reply = Caller::new(self.admin).call(get(path)).await;
        String::from_utf8(reply.map(|reply| reply.start).unwrap_or_default()).unwrap()
    }

    /// The sum of the series whose lines hold all of `words`.
    pub async fn metric(&self, words: &[&str]) -> u64 {
        let text = self.ask("/metrics").await;
        let series = text.lines().filter(|line| words.iter().all(|word| line.contains(word)));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    }

    /// The calls that its first upstream's breaker holds.
    pub async fn held(&self) -> u64 {
        let status: Value = serde_json::from_str(&self.ask("/status").await).unwrap_or_default();
        status["upstreams"][0]["held"].as_u64().unwrap_or(0)
    }

    /// Stops it, once its callers and upstreams are gone, and checks that they left nothing behind.
    pub async fn finish(mut self, sheet: &mut Sheet) -> Log {
        let leaked = || self.descriptors().saturating_sub(self.descriptors_at_rest);
        settle(async || leaked() == 0).await;
        sheet.exactly("descriptors left open afterwards", leaked(), 0);
        let term = format!("kill {}", self.child.id());
        Command::new("sh").args(["-c", &term]).status().unwrap();
        settle(async || self.child.try_wait().unwrap().is_some()).await;
        let _ = self.child.kill();
        let unclean = !self.child.wait().unwrap().success();
        let log = self.log.take().unwrap().join().unwrap();
        sheet.exactly("lines of panic, and unclean exits", log.stray + u64::from(unclean), 0);
        log
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
