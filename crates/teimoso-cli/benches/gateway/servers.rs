//! The upstream and the three proxies, each configured as its own docs advise for speed.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{Case, binary::binary};

pub const PROXY_CORE: &str = "0";
const LOAD_CORE: &str = "1";

#[derive(Clone, Copy)]
pub enum Proxy {
    Teimoso,
    Nginx,
    Haproxy,
}

impl Proxy {
    pub const ALL: [Self; 3] = [Self::Teimoso, Self::Nginx, Self::Haproxy];
}

pub struct Server {
    child: Child,
    pub port: u16,
}

impl Server {
    pub fn start(core: &str, command: &[&str], port: u16) -> Self {
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut taskset = Command::new("taskset");
        taskset.args(["-c", core]).args(command).env("PATH", path).env_remove("HTTPS_PROXY");
        let child = taskset.env_remove("https_proxy").stderr(Stdio::null()).spawn().unwrap();
        let mut server = Self { child, port };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(server.child.try_wait().unwrap().is_none(), "{command:?} did not start");
            thread::sleep(Duration::from_millis(1));
        }
        server
    }

    pub fn reload(&self) {
        let kill = format!("kill -HUP {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// The time that all its threads have run, in the kernel or not.
    pub fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let ran = |thread: fs::DirEntry| {
            let stat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            stat.split(' ').next()?.parse().ok().map(Duration::from_nanos)
        };
        threads.flatten().filter_map(ran).sum()
    }

    pub fn kib(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Rig {
    upstream: Option<Server>,
    folder: TempDir,
    /// The upstream's ports: healthy, healthy behind TLS, and failing.
    pub ports: [u16; 3],
    /// An upstream that the benchmark itself answers, when it chooses.
    pub silent: TcpListener,
    pub waiting_calls: usize,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Rig {
    pub fn new() -> Self {
        let own = std::process::id().to_string();
        let pinned = Command::new("taskset").args(["-pc", LOAD_CORE, &own]).output().unwrap();
        assert!(pinned.status.success(), "the benchmark needs two cores");
        let descriptors = rlimit::increase_nofile_limit(20_200).unwrap() as usize;
        let mut rig = Self {
            upstream: None,
            folder: TempDir::new().unwrap(),
            ports: [free_port(), free_port(), free_port()],
            silent: TcpListener::bind("127.0.0.1:0").unwrap(),
            waiting_calls: ((descriptors - 200) / 2).min(10_000),
        };
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        rig.write("cert.pem", &made.cert.pem());
        rig.write("key.pem", &made.signing_key.serialize_pem());
        rig.write("both.pem", &(made.cert.pem() + &made.signing_key.serialize_pem()));
        let [plain, tls, failing] = rig.ports;
        let body = "x".repeat(1024);
        let servers = format!(
            "server {{ listen 127.0.0.1:{failing}; return 503; }}
             server {{ listen 127.0.0.1:{plain}; listen 127.0.0.1:{tls} ssl; return 200 {body};
                       ssl_certificate cert.pem; ssl_certificate_key key.pem; }}"
        );
        rig.upstream = Some(rig.nginx(LOAD_CORE, "upstream", 1024, &servers, plain));
        rig
    }

    pub fn describe(&self) -> String {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        format!(
            "{}; the ratio is to the better peer",
            model.map_or("unknown CPU", |(_, name)| name)
        )
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    fn nginx(&self, core: &str, name: &str, connections: usize, http: &str, port: u16) -> Server {
        let config = format!(
            "daemon off; master_process off; pid {name}.pid; error_log stderr;
             events {{ worker_connections {connections}; }}
             http {{ access_log off; keepalive_requests 1000000000; {http}
                     client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
                     uwsgi_temp_path t; scgi_temp_path t; }}"
        );
        let file = self.write(&format!("{name}.conf"), &config);
        let folder = self.folder.path().to_str().unwrap();
        Server::start(core, &["nginx", "-p", folder, "-c", file.to_str().unwrap()], port)
    }

    pub fn start(&self, proxy: Proxy, case: Case) -> Server {
        let port = free_port();
        let (scheme, upstream) = match case {
            Case::Tls => ("https", self.ports[1]),
            Case::Refusal => ("http", self.ports[2]),
            Case::Waiting => ("http", self.silent.local_addr().unwrap().port()),
            _ => ("http", self.ports[0]),
        };
        let calls = if case == Case::Waiting { self.waiting_calls + 16 } else { 512 };
        let refusal = "x".repeat(256);
        match proxy {
            Proxy::Teimoso => self.teimoso(case, port, scheme, upstream),
            Proxy::Nginx => {
                let action = match case {
                    Case::Refusal => format!("return 503 {refusal};"),
                    _ => format!("proxy_pass {scheme}://api;"),
                };
                let tls = match case {
                    Case::Http2 => {
                        "ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem; \
                                    ssl_protocols TLSv1.3"
                    }
                    _ => "",
                };
                let http = format!(
                    "upstream api {{ server 127.0.0.1:{upstream}; keepalive 128;
                                     keepalive_requests 1000000000; }}
                     server {{ listen 127.0.0.1:{port} {tls}; proxy_http_version 1.1;
                               proxy_set_header Connection ''; location / {{ {action} }} }}"
                );
                self.nginx(PROXY_CORE, "proxy", calls * 2 + calls / 4, &http, port)
            }
            Proxy::Haproxy => {
                let tls = if case == Case::Tls { "ssl verify none" } else { "" };
                let action = match case {
                    Case::Refusal => {
                        format!("http-request return status 503 content-type a/b string {refusal}")
                    }
                    _ => format!("server api 127.0.0.1:{upstream} {tls}"),
                };
                let both = self.folder.path().join("both.pem");
                let bind = match case {
                    Case::Http2 => format!("127.0.0.1:{port} ssl crt {} alpn h2", both.display()),
                    _ => format!("127.0.0.1:{port}"),
                };
                let config = format!(
                    "global\n nbthread 1\n maxconn {calls}\n\
                     listen api\n mode http\n bind {bind}\n http-reuse always\n \
                     timeout connect 3s\n timeout client 5m\n timeout server 5m\n {action}\n"
                );
                let file = self.write("haproxy.cfg", &config);
                Server::start(PROXY_CORE, &["haproxy", "-db", "-f", file.to_str().unwrap()], port)
            }
        }
    }

    fn teimoso(&self, case: Case, port: u16, scheme: &str, upstream: u16) -> Server {
        let (host, settings) = match case {
            Case::Tls => ("localhost", "tls.ca_file = 'cert.pem'"),
            Case::Refusal => ("127.0.0.1", "breaker.open_for = '1h'\nretry.max_attempts = 1"),
            Case::Waiting => ("127.0.0.1", "max_in_flight = 10000\ntimeout.attempt = '5m'"),
            _ => ("127.0.0.1", ""),
        };
        let tls = if case == Case::Http2 { "tls.cert_file = 'both.pem'" } else { "" };
        let config = format!(
            "[server]\nlisten = '127.0.0.1:{port}'\nadmin = '127.0.0.1:0'\n{tls}\n\
             [upstreams.api]\nurl = '{scheme}://{host}:{upstream}'\nprefix = '/'\n{settings}"
        );
        let file = self.write("teimoso.toml", &config);
        let command = [&*binary(), "proxy", "--config", file.to_str().unwrap()];
        let server = Server::start(PROXY_CORE, &command, port);
        let began = Instant::now();
        while case == Case::Refusal && !get(port, "/item").contains("teimoso-attempts: 0") {
            assert!(began.elapsed() < Duration::from_secs(30), "the breaker did not open");
        }
        server
    }
}

pub fn get(port: u16, path: &str) -> String {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer
}
