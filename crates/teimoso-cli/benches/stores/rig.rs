//! A gateway process, and plain connections to it.

#[path = "../support/binary.rs"]
mod binary;

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use serde_json::Value;
use teimoso_mock::Mock;
use tempfile::TempDir;

pub use self::binary::binary;

/// A gateway's file and its journal. They are under `target`, as /tmp may be memory.
pub struct Site {
    pub folder: TempDir,
}

impl Site {
    /// `settings` continues the keys of the one upstream.
    pub fn new(mock: &Mock, settings: &str) -> Self {
        Self::at_port(0, mock, settings)
    }

    pub fn at_port(port: u16, mock: &Mock, settings: &str) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (config, url) = (folder.path().join("teimoso.toml"), mock.url());
        let head =
            format!("server = {{ listen = {port}, admin = 'off' }}\n[upstreams.api]\nprefix = '/'");
        fs::write(&config, format!("{head}\nurl = '{url}'\n{settings}")).unwrap();
        Self { folder }
    }

    pub fn teimoso(&self, args: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(args).arg("--config").arg(self.folder.path().join("teimoso.toml"));
        command
    }

    /// The entries that `teimoso journal list` gives for these terms.
    pub fn list(&self, terms: &[&str]) -> Vec<Value> {
        let listed = self.teimoso(&["journal", "list", "--json"]).args(terms).output().unwrap();
        serde_json::from_slice(&listed.stdout).unwrap()
    }

    pub fn start(&self) -> Gateway {
        let mut process = self.teimoso(&["proxy"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut gateway = Gateway { process, address: String::new() };
        let event = |line: String| serde_json::from_str::<Value>(&line).expect(&line);
        let listening = log.by_ref().map(event).find(|event| event["event"] == "listening");
        gateway.address = listening.unwrap()["address"].as_str().unwrap().to_owned();
        thread::spawn(|| log.for_each(drop));
        gateway
    }
}

/// Dropping it is a `kill -9`.
pub struct Gateway {
    pub process: Child,
    address: String,
}

impl Gateway {
    pub fn connect(&self) -> Connection {
        Connection::to(&self.address).unwrap()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn to(address: &str) -> io::Result<Self> {
        Self::with_patience(address, Duration::from_secs(90))
    }

    pub fn with_patience(address: &str, patience: Duration) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(patience))?;
        Ok(Self(BufReader::new(socket)))
    }

    /// Posts `name` as the body, the key and the reference. Gives the status of a whole answer.
    pub fn post(&mut self, name: &str) -> io::Result<u16> {
        self.post_for_head(name).map(|head| head[9..12].parse().unwrap())
    }

    /// The same, giving the answer's head in lower case.
    pub fn post_for_head(&mut self, name: &str) -> io::Result<String> {
        self.post_with(name, "", name)
    }

    /// The same, with a body of its own and more lines in its head.
    pub fn post_with(&mut self, name: &str, lines: &str, body: &str) -> io::Result<String> {
        let request = format!(
            "POST /charges HTTP/1.1\r\nHost: localhost\r\nIdempotency-Key: {name}\r\n\
             Teimoso-Reference: {name}\r\n{lines}Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.0.get_mut().write_all(request.as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        head.make_ascii_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        self.0.read_exact(&mut vec![0; length.unwrap().parse().unwrap()])?;
        Ok(head)
    }
}
