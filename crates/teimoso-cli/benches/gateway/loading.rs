//! How long a large configuration takes to load, and whether calls go on meanwhile.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    binary::binary,
    servers::{PROXY_CORE, Rig, Server, free_port, get},
};

pub fn run(rig: &Rig, rounds: usize) {
    for upstreams in [2000, 4000] {
        let samples: Vec<_> = (0..rounds.max(1)).map(|_| measure(rig, upstreams)).collect();
        for (index, name) in ["start", "reload", "slowest call"].into_iter().enumerate() {
            let mut times: Vec<_> = samples.iter().map(|sample| sample[index]).collect();
            times.sort();
            let median = times[times.len() / 2].as_secs_f64() * 1e3;
            println!("{:<34}{median:>10.1}", format!("{upstreams} upstreams, {name} ms"));
        }
    }
}

/// The time from the command to its first answer, from SIGHUP to a new upstream's first answer, and
/// of the slowest call in between, each of which opens a connection.
fn measure(rig: &Rig, upstreams: usize) -> [Duration; 3] {
    let (port, [plain, tls, _]) = (free_port(), rig.ports);
    let mut text = format!("server = {{ listen = {port}, admin = 0 }}\n");
    for number in 1..upstreams {
        text += &format!("[upstreams.u{number}]\nurl = 'https://localhost:{tls}/{number}'\n");
    }
    let called = |name: &str| format!("[upstreams.{name}]\nurl = 'http://127.0.0.1:{plain}'\n");
    text += &called("old");
    let file = rig.write("many.toml", &text);
    let is_served = |path| get(port, path).starts_with("HTTP/1.0 200");

    let began = Instant::now();
    let command = [&*binary(), "proxy", "--config", file.to_str().unwrap()];
    let server = Server::start(PROXY_CORE, &command, port);
    assert!(is_served("/old"));
    let start = began.elapsed();

    rig.write("many.toml", &(text + &called("new")));
    let (began, mut slowest) = (Instant::now(), Duration::ZERO);
    server.reload();
    loop {
        let asked = Instant::now();
        assert!(is_served("/old") && began.elapsed() < Duration::from_secs(60));
        let is_reloaded = is_served("/new");
        // The pair is timed, since either may be the one that waits.
        slowest = slowest.max(asked.elapsed());
        if is_reloaded {
            return [start, began.elapsed(), slowest];
        }
        thread::sleep(Duration::from_millis(5));
    }
}
