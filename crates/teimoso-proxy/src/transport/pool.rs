//! One thread's connections to one upstream.

use std::{
    cell::{Cell, OnceCell, RefCell},
    future::poll_fn,
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use http::{Request, Response};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Mutex,
    task::spawn_local,
    time::{Instant, timeout},
};

use super::{
    Cause, Dialer, Fault,
    dial::Socket,
    fault::{certificate, refuses_stream},
    listening::Listening,
    tether::Tether,
};
use crate::{body::Outgoing, headers::MAX_HEAD, wire::Wire};

/// Below the 60 s after which common load balancers close an idle connection: a write that meets
/// that close has an unknown outcome.
const KEEP_IDLE: Duration = Duration::from_secs(50);
const SUSPECT_AFTER: Duration = Duration::from_millis(250);
const MAX_IDLE: usize = 256;
/// What an HTTP/2 peer may send ahead of a slow caller, per answer and per connection. No answer
/// that is read slowly can stall the others, since the first times `MAX_STREAMS` is the second.
const STREAM_WINDOW: u32 = 512 << 10;
const MAX_STREAMS: usize = 100;

#[derive(Debug)]
pub(crate) struct Pool {
    dialer: Arc<Dialer>,
    idle: RefCell<Vec<(Single, Instant)>>,
    shared: RefCell<Vec<Rc<Multiplexed>>>,
    /// While a new connection may turn out to serve everyone, only one is made at a time.
    dialing: Mutex<()>,
    expects_http2: Cell<bool>,
}

/// An HTTP/1.1 connection.
#[derive(Debug)]
struct Single {
    sender: http1::SendRequest<Outgoing>,
    _task: Tether,
}

/// An HTTP/2 connection. Each `Rc` beyond the pool's is a stream.
#[derive(Debug)]
struct Multiplexed {
    sender: http2::SendRequest<Outgoing>,
    _task: OnThisThread,
    learnt: Rc<Learnt>,
    used: Cell<Instant>,
    answers: Cell<u64>,
}

/// What only an HTTP/2 connection's own task gets to see.
#[derive(Debug)]
struct Learnt {
    max_streams: Cell<usize>,
    rejected_certificate: OnceCell<Fault>,
}

/// A request that is waiting on an HTTP/2 connection. If it is given up after a long time in which
/// the connection answered nobody, that connection may be dead, and must not swallow the retry too.
struct Awaited<'a> {
    pool: &'a Pool,
    connection: &'a Rc<Multiplexed>,
    answers: u64,
    since: Instant,
}

impl<'a> Awaited<'a> {
    fn new(pool: &'a Pool, connection: &'a Rc<Multiplexed>) -> Self {
        Self { pool, connection, answers: connection.answers.get(), since: connection.used.get() }
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if self.connection.answers.get() == self.answers && self.since.elapsed() >= SUSPECT_AFTER {
            self.pool.retire(self.connection);
        }
    }
}

#[derive(Debug)]
enum Sender {
    Http1(Single),
    Http2(Rc<Multiplexed>),
}

/// The right to send one request. Dropped unreleased, an HTTP/1.1 connection closes.
#[derive(Debug)]
pub(crate) struct Lease {
    pool: Rc<Pool>,
    sender: Sender,
    reused: bool,
    keep: Duration,
}

/// A request that got no answer.
#[derive(Debug)]
pub(crate) struct Unanswered {
    pub fault: Fault,
    /// The pool gave a connection that was already closing, which says nothing of the upstream.
    pub stale: bool,
    pub untouched: Option<Outgoing>,
}

/// Runs an HTTP/2 connection's tasks. The first has the socket, and the streams' end with it.
#[derive(Clone, Debug, Default)]
struct OnThisThread(Rc<OnceCell<Tether>>);

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, future: F) {
        match self.0.get() {
            Some(_) => drop(spawn_local(future)),
            None => drop(self.0.set(Tether::spawn(future))),
        }
    }
}

impl Pool {
    pub fn new(dialer: Arc<Dialer>) -> Rc<Self> {
        Rc::new(Self {
            expects_http2: Cell::new(dialer.may_speak_http2()),
            dialer,
            idle: RefCell::default(),
            shared: RefCell::default(),
            dialing: Mutex::new(()),
        })
    }

    /// A connection that is already open.
    pub fn reuse(self: &Rc<Self>, now: Instant) -> Option<Lease> {
        while let Some((single, expires)) = self.idle.borrow_mut().pop() {
            if single.sender.is_ready() && now < expires {
                return Some(self.lease(Sender::Http1(single), true));
            }
        }
        let shared = self.shared.borrow();
        let free = shared.iter().find(|connection| {
            !connection.sender.is_closed()
                && Rc::strong_count(connection) <= connection.learnt.max_streams.get()
        })?;
        free.used.set(now);
        Some(self.lease(Sender::Http2(free.clone()), true))
    }

    /// A new connection, or an HTTP/2 one that opened in the meantime.
    pub async fn connect(self: &Rc<Self>, within: Duration) -> Result<Lease, Fault> {
        timeout(within, self.dial()).await.unwrap_or_else(|_| {
            let within = teimoso_input::units::show_duration(within);
            Err(Fault::not_sent(Cause::ConnectTimeout, format!("no connection within {within}")))
        })
    }

    async fn dial(self: &Rc<Self>) -> Result<Lease, Fault> {
        let mut turn = None;
        if self.expects_http2.get() {
            turn = self.dialing.try_lock().ok();
            if turn.is_none() {
                turn = Some(self.dialing.lock().await).filter(|_| self.expects_http2.get());
                if let Some(lease) = self.reuse(Instant::now()) {
                    return Ok(lease);
                }
            }
        }
        let (socket, http2) = self.dialer.dial().await?;
        self.expects_http2.set(http2);
        let sender = match socket {
            Socket::Plain(socket) => self.greet(socket, http2).await,
            Socket::Tls(socket) => self.greet(socket, http2).await,
        };
        drop(turn);
        Ok(self.lease(sender.map_err(|error| Fault::handshaking(&error))?, false))
    }

    async fn greet<S>(&self, socket: S, http2: bool) -> hyper::Result<Sender>
    where
        S: AsyncRead + AsyncWrite + Unpin + 'static,
    {
        if http2 {
            let connection = Rc::new(Box::pin(multiplex(socket)).await?);
            self.shared.borrow_mut().push(connection.clone());
            return Ok(Sender::Http2(connection));
        }
        let (sender, connection) = http1::Builder::new()
            .max_buf_size(MAX_HEAD)
            .max_header_size(MAX_HEAD)
            // RFC 9112 has a gateway mend these, and what it passes on is written anew.
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .handshake(TokioIo::new(Wire(Listening::new(socket))))
            .await?;
        Ok(Sender::Http1(Single { sender, _task: Tether::spawn(connection) }))
    }

    fn lease(self: &Rc<Self>, sender: Sender, reused: bool) -> Lease {
        Lease { pool: self.clone(), sender, reused, keep: KEEP_IDLE }
    }

    fn keep(&self, single: Single, keep: Duration) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < MAX_IDLE && !keep.is_zero() {
            idle.push((single, Instant::now() + keep));
        }
    }

    fn retire(&self, retired: &Rc<Multiplexed>) {
        self.shared.borrow_mut().retain(|connection| !Rc::ptr_eq(connection, retired));
    }

    /// Closes the connections that have been idle for too long.
    pub fn sweep(&self, now: Instant) {
        self.idle
            .borrow_mut()
            .retain(|(single, expires)| !single.sender.is_closed() && now < *expires);
        self.shared.borrow_mut().retain(|connection| {
            !connection.sender.is_closed() && now < connection.used.get() + KEEP_IDLE
        });
    }
}

async fn multiplex<S>(socket: S) -> hyper::Result<Multiplexed>
where
    S: AsyncRead + AsyncWrite + Unpin + 'static,
{
    let _task = OnThisThread::default();
    let (sender, connection) = http2::Builder::new(_task.clone())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
        .max_send_buf_size(MAX_HEAD)
        .max_header_list_size(MAX_HEAD as u32)
        .handshake(TokioIo::new(socket))
        .await?;
    let learnt = Rc::new(Learnt {
        max_streams: Cell::new(MAX_STREAMS),
        rejected_certificate: OnceCell::new(),
    });
    let seen = learnt.clone();
    spawn_local(async move {
        let mut connection = pin!(connection);
        let ended = poll_fn(|cx| {
            let polled = connection.as_mut().poll(cx);
            seen.max_streams.set(connection.current_max_send_streams().min(MAX_STREAMS));
            polled
        });
        if let Some(fault) = ended.await.err().and_then(|error| certificate(&error)) {
            let _ = seen.rejected_certificate.set(fault);
        }
    });
    Ok(Multiplexed {
        sender,
        _task,
        learnt,
        used: Cell::new(Instant::now()),
        answers: Cell::new(0),
    })
}

impl Lease {
    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub async fn send(
        &mut self,
        request: Request<Outgoing>,
    ) -> Result<Response<Incoming>, Box<Unanswered>> {
        let result = match &mut self.sender {
            Sender::Http1(single) => single.sender.try_send_request(request).await,
            Sender::Http2(connection) => {
                let awaited = Awaited::new(&self.pool, connection);
                let result = connection.sender.clone().try_send_request(request).await;
                connection.answers.update(|answers| answers + 1);
                drop(awaited);
                result
            }
        };
        result.map_err(|mut failed| {
            let untouched = failed.take_message().map(Request::into_body);
            let error = failed.into_error();
            let mut fault = match &self.sender {
                Sender::Http1(_) => Fault::sending(&error, false),
                Sender::Http2(connection) => {
                    (connection.learnt.rejected_certificate.get().cloned())
                        .unwrap_or_else(|| Fault::sending(&error, true))
                }
            };
            fault.not_sent |= untouched.is_some();
            let closing = fault.not_sent && !refuses_stream(&error);
            if closing {
                self.retire();
            }
            Box::new(Unanswered { fault, stale: closing && self.reused, untouched })
        })
    }

    /// Keeps later requests off this connection. Streams that are on it run on.
    pub fn retire(&mut self) {
        self.keep = Duration::ZERO;
        if let Sender::Http2(ours) = &self.sender {
            self.pool.retire(ours);
        }
    }

    /// Heeds an upstream that says when it closes idle connections, with a margin.
    pub fn closes_after(&mut self, idle: Duration) {
        self.keep = self.keep.min(idle.saturating_sub(Duration::from_secs(1)).max(idle / 2));
    }

    /// Gives the connection back, once the answer has been read to its end.
    pub fn release(self) {
        let Self { pool, sender: Sender::Http1(mut single), keep, .. } = self else { return };
        if single.sender.is_ready() {
            pool.keep(single, keep);
        } else if !single.sender.is_closed() {
            spawn_local(async move {
                if let Ok(Ok(())) = timeout(keep, single.sender.ready()).await {
                    pool.keep(single, keep);
                }
            });
        }
    }
}
