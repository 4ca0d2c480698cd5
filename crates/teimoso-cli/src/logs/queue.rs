//! Stands between those who log and a reader who may be slow or gone.

use std::{
    io::{self, Write},
    mem,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use teimoso::internal::observe::lock;

/// Bytes that may wait for the reader. Beyond them, only vital lines are kept.
const ROOM: usize = 1 << 20;
/// How long an exit waits for a reader that takes nothing.
const PATIENCE: Duration = Duration::from_secs(2);
/// Little enough that a slow reader is seen to make progress.
const CHUNK: usize = 4096;
const FULL_PIPE_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    progressed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    waiting: String,
    dropped: u64,
    writing: bool,
}

impl Queue {
    /// Starts the thread that writes to `out`. `gap` words the line that counts dropped ones.
    pub fn start(
        mut out: impl Write + Send + 'static,
        gap: impl Fn(u64) -> String + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let shared = queue.clone();
        thread::Builder::new().name("teimoso-log".into()).spawn(move || {
            loop {
                let (mut lines, dropped) = shared.take();
                if dropped > 0 {
                    lines += &gap(dropped);
                }
                shared.write(&mut out, lines.as_bytes());
            }
        })?;
        Ok(queue)
    }

    /// Never waits for the reader.
    pub fn push(&self, line: &str, vital: bool) {
        let mut state = lock(&self.state);
        if vital || state.waiting.len() < ROOM {
            state.waiting += line;
        } else {
            state.dropped += 1;
        }
        if !mem::replace(&mut state.writing, true) {
            self.filled.notify_one();
        }
    }

    /// Waits until all is written, for as long as the reader keeps reading.
    pub fn flush(&self) {
        let mut state = lock(&self.state);
        while state.writing {
            match self.progressed.wait_timeout(state, PATIENCE) {
                Ok((later, wait)) if !wait.timed_out() => state = later,
                _ => return,
            }
        }
    }

    fn take(&self) -> (String, u64) {
        let mut state = lock(&self.state);
        while state.waiting.is_empty() {
            state.writing = false;
            self.progressed.notify_all();
            state = self.filled.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        (mem::take(&mut state.waiting), mem::take(&mut state.dropped))
    }

    fn write(&self, out: &mut impl Write, mut rest: &[u8]) {
        while !rest.is_empty() {
            // Whole lines, so that processes which share a pipe do not cut into each other's.
            let chunk = rest.get(..CHUNK).unwrap_or(rest);
            let end =
                chunk.iter().rposition(|&byte| byte == b'\n').map_or(chunk.len(), |at| at + 1);
            match out.write(chunk.get(..end).unwrap_or(chunk)).map_err(|error| error.kind()) {
                Ok(written @ 1..) => {
                    rest = rest.get(written..).unwrap_or_default();
                    self.progressed.notify_all();
                }
                // Node, for one, hands its children pipes that do not block.
                Err(io::ErrorKind::WouldBlock) => thread::sleep(FULL_PIPE_PAUSE),
                Err(io::ErrorKind::Interrupted) => {}
                _ => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_stalled_reader_loses_counted_lines_but_no_vital_one() {
        let (reader, writer) = io::pipe().unwrap();
        let queue = Queue::start(writer, |count| format!("dropped {count}\n")).unwrap();
        let filler = "x".repeat(999) + "\n";
        for _ in 0..5000 {
            queue.push(&filler, false);
            queue.push("vital\n", true);
        }
        let (mut kept, mut vital, mut dropped) = (0, 0, 0);
        let mut lines = BufReader::new(reader).lines();
        while kept + dropped < 5000 || vital < 5000 {
            let line = lines.next().unwrap().unwrap();
            match line.strip_prefix("dropped ") {
                Some(count) => dropped += count.parse::<u32>().unwrap(),
                None if line == "vital" => vital += 1,
                None => kept += 1,
            }
        }
        assert_eq!(kept + dropped, 5000);
        assert!(dropped > 2000, "{dropped}");
    }

    #[test]
    fn a_closed_reader_holds_up_nothing() {
        let (_, writer) = io::pipe().unwrap();
        let queue = Queue::start(writer, |_| String::new()).unwrap();
        queue.push("vital\n", true);
        queue.flush();
        assert!(lock(&queue.state).waiting.is_empty());
    }
}
