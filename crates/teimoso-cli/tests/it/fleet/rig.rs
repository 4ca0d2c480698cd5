//! A real Redis, and gateways that are its fleet. The fleet's benchmark uses them too.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use redis::{Connection, FromRedisValue};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::process::{ConfigFile, PATIENCE, Process, Server};

/// Waits until `done`.
#[track_caller]
pub fn until(what: &str, mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < PATIENCE, "it never came to pass that {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A port that refuses connections, and that nothing else can take while a server there is down.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

pub struct Redis {
    /// None while it is down.
    pub process: Option<Process>,
    pub port: Port,
    pub folder: TempDir,
}

impl Redis {
    pub fn down() -> Self {
        Self { process: None, port: Port::reserve(), folder: TempDir::new().unwrap() }
    }

    pub fn up() -> Self {
        let mut redis = Self::down();
        redis.start(&[]);
        redis
    }

    /// `REDIS_SERVER=valkey-server` runs the same tests on Valkey.
    pub fn start(&mut self, more: &[&str]) {
        let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".to_owned());
        let (mut command, address) = (Command::new(program), self.port.address());
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        command.args(more).current_dir(self.folder.path()).stdout(Stdio::null());
        let mut process = Process(command.spawn().expect("redis-server must be installed"));
        until("Redis listens", || {
            assert!(process.0.try_wait().unwrap().is_none(), "Redis did not start");
            TcpStream::connect(address).is_ok()
        });
        self.process = Some(process);
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port.address())
    }

    /// A gateway's `[fleet]` table.
    pub fn table(&self) -> String {
        format!("\n[fleet]\nurl = '{}'\nname = 'test'\n", self.url())
    }

    pub fn connect(&self) -> Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    pub fn ask<T: FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect()).unwrap()
    }

    /// The exchanges that members have made, and the commands of theirs that it has run.
    pub fn work(&self) -> (u64, u64) {
        let stats: String = self.ask(&["INFO", "commandstats"]);
        let (mut exchanges, mut commands) = (0, 0);
        for (name, figures) in stats.lines().filter_map(|line| line.split_once(":calls=")) {
            let calls: u64 = figures.split(',').next().unwrap().parse().unwrap();
            exchanges += if name == "cmdstat_time" { calls } else { 0 };
            commands += if name == "cmdstat_info" || name.contains("client") { 0 } else { calls };
        }
        (exchanges, commands)
    }

    /// Waits until three members have had this many ticks each, on average, to act on what they know.
    pub fn ticks(&self, ticks: u64) {
        let before = self.work().0;
        until("the members tick", || self.work().0 >= before + 3 * ticks);
    }
}

/// An HTTP answer, as text.
#[derive(Debug)]
pub struct Answer(pub String);

impl Answer {
    pub fn status(&self) -> u16 {
        self.0[9..12].parse().unwrap()
    }

    pub fn stop(&self) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix("teimoso-stop: "))
    }
}

pub struct Member {
    pub server: Server,
    pub file: ConfigFile,
    pub admin: String,
}

impl Member {
    /// `settings` continues the table of the upstream `api`.
    pub fn start(upstream: &str, settings: &str) -> Self {
        let file = ConfigFile::new();
        let server = file.write(upstream, settings).start();
        let listening = server.seen.iter().find(|event| event["event"] == "listening").unwrap();
        Self { admin: listening["admin"].as_str().unwrap().to_owned(), server, file }
    }

    /// Three that have met.
    pub fn three(upstreams: [&str; 3], settings: &str) -> [Self; 3] {
        let members = upstreams.map(|upstream| Self::start(upstream, settings));
        members.iter().for_each(|member| member.sees_members(3));
        members
    }

    pub fn address(&self) -> &str {
        self.server.url.trim_start_matches("http://")
    }

    pub fn get(&self) -> Answer {
        self.get_with("")
    }

    pub fn get_with(&self, headers: &str) -> Answer {
        answer(self.send(headers))
    }

    /// A call whose answer is not waited for.
    pub fn send(&self, headers: &str) -> TcpStream {
        send(self.address(), &format!("GET /item HTTP/1.0\r\n{headers}\r\n"))
    }

    pub fn admin_page(&self, path: &str) -> String {
        answer(send(&self.admin, &format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n"))).0
    }

    pub fn force(&self, state: &str) {
        let body = format!(r#"{{"state": "{state}"}}"#);
        let head = "POST /upstreams/api/breaker HTTP/1.0\r\nHost: localhost\r\nContent-Length:";
        let answer = answer(send(&self.admin, &format!("{head} {}\r\n\r\n{body}", body.len())));
        assert_eq!(answer.status(), 200, "{answer:?}");
    }

    /// The first series of this name that has `label`.
    pub fn series(&self, name: &str, label: &str) -> Option<f64> {
        let (page, name) = (self.admin_page("/metrics"), format!("teimoso_{name}{{"));
        let line = page.lines().find(|line| line.starts_with(&name) && line.contains(label))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    pub fn metric(&self, name: &str) -> f64 {
        self.series(name, "").unwrap()
    }

    pub fn is_closed(&self) -> bool {
        self.series("breaker_state", "\"closed\"") == Some(1.0)
    }

    #[track_caller]
    pub fn sees_members(&self, members: u32) {
        until("the members have met", || {
            let seen = ["fleet_connected", "fleet_members"].map(|name| self.series(name, ""));
            seen == [Some(1.0), Some(members.into())]
        });
    }
}

pub fn send(address: &str, request: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

pub fn answer(mut socket: TcpStream) -> Answer {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    Answer(text)
}
