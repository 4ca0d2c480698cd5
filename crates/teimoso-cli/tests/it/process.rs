//! A running `teimoso proxy` or `teimoso mock`, with its log, and curl to call it.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{stdout, teimoso};

/// Turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A child that is killed when the test ends, however it ends.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub struct Server {
    pub process: Process,
    pub url: String,
    /// The log's events, as far as they have been read.
    pub seen: Vec<Value>,
    log: Receiver<String>,
}

impl Server {
    /// Runs the command, and waits until it listens.
    pub fn start(mut command: Command) -> Self {
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy").stderr(Stdio::piped());
        let mut process = Process(command.spawn().unwrap());
        let lines = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let (sender, log) = mpsc::channel();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut server = Self { process, url: String::new(), seen: Vec::new(), log };
        server.url = format!("http://{}", server.event("listening")["address"].as_str().unwrap());
        server
    }

    /// Waits for the next event of this name.
    pub fn event(&mut self, name: &str) -> Value {
        loop {
            let line = self.log.recv_timeout(PATIENCE);
            let line = line.unwrap_or_else(|_| panic!("no {name} among {:#?}", self.seen));
            let event: Value = serde_json::from_str(&line).expect(&line);
            self.seen.push(event.clone());
            if event["event"] == name {
                return event;
            }
        }
    }

    /// Stops a gateway with SIGTERM, and gives its whole log.
    pub fn stop(mut self) -> Vec<Value> {
        self.process.signal("TERM");
        self.event("stopped");
        assert_eq!(self.process.exit_code(), Some(0));
        self.seen
    }
}

/// A gateway's file, in a folder of its own.
pub struct ConfigFile {
    pub folder: TempDir,
    pub path: PathBuf,
}

impl ConfigFile {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { path: folder.path().join("teimoso.toml"), folder }
    }

    /// Free ports, and the upstream `api` at `/`, whose keys `settings` continues.
    pub fn write(&self, url: &str, settings: &str) -> &Self {
        let text = format!(
            "[server]\nlisten = 0\nadmin = 0\n[upstreams.api]\nurl = '{url}'\nprefix = '/'\n{settings}"
        );
        fs::write(&self.path, text).unwrap();
        self
    }

    pub fn start(&self) -> Server {
        Server::start(teimoso(&["proxy", "--config", self.path.to_str().unwrap()]))
    }
}

/// Prints, for each URL, the status and then the values of `Teimoso-Attempts` and `-Stop`.
pub fn curl(args: &[&str]) -> Command {
    let mut curl = Command::new("curl");
    let summary = "%{http_code} %header{teimoso-attempts} %header{teimoso-stop}\n";
    curl.args(["-s", "--noproxy", "*", "-m", "30", "-o", "/dev/null", "-w", summary]).args(args);
    curl.stdout(Stdio::piped()).stderr(Stdio::null());
    curl
}

pub fn called(curl: Child) -> String {
    stdout(&curl.wait_with_output().unwrap()).trim().to_owned()
}

pub fn call(args: &[&str]) -> String {
    called(curl(args).spawn().unwrap())
}
