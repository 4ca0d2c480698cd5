//! An HTTP/2 connection, which hyper drives in a task of its own and many calls share.

use std::{
    cell::{Cell, OnceCell},
    convert::Infallible,
    future::poll_fn,
    pin::pin,
    rc::Rc,
    time::Duration,
};

use http::{Request, Response};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::oneshot,
    task::spawn_local,
    time::{Instant, sleep},
};

use super::{
    Fault, Unanswered,
    fault::{certificate, refuses_stream},
};
use crate::{body::Outgoing, headers::MAX_HEAD};

/// What a peer may send ahead of a slow caller, per answer and per connection. No answer that is
/// read slowly can stall the others, since the first times `MAX_STREAMS` is the second.
const STREAM_WINDOW: u32 = 512 << 10;
const MAX_STREAMS: usize = 100;
const SUSPECT_AFTER: Duration = Duration::from_millis(250);
/// For a connection that nobody wants to say goodbye.
const GRACE: Duration = Duration::from_millis(250);

/// Each `Rc` beyond the pool's is a stream.
#[derive(Debug)]
pub(super) struct Multiplexed {
    sender: http2::SendRequest<Outgoing>,
    _task: OnThisThread,
    learnt: Rc<Learnt>,
    pub used: Cell<Instant>,
    answers: Cell<u64>,
}

/// What only the connection's own task gets to see.
#[derive(Debug)]
struct Learnt {
    max_streams: Cell<usize>,
    rejected_certificate: OnceCell<Fault>,
}

/// Runs a connection's tasks. The first has the socket, and is ended once this is dropped: hyper
/// would keep it, with its requests' bodies, for as long as the upstream does not read.
#[derive(Clone, Debug, Default)]
struct OnThisThread(Rc<OnceCell<oneshot::Sender<Infallible>>>);

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, task: F) {
        if self.0.get().is_some() {
            return drop(spawn_local(task));
        }
        let (held, dropped) = oneshot::channel();
        let _first = self.0.set(held);
        spawn_local(async move {
            tokio::select! {
                biased;
                _ = task => {}
                () = async { let _ = dropped.await; sleep(GRACE).await } => {}
            }
        });
    }
}

/// A request that is waiting. If it is given up after a long time in which the connection answered
/// nobody, that connection may be dead, and must not swallow the retry too.
struct Awaited<'a, F: Fn()> {
    connection: &'a Multiplexed,
    answers: u64,
    since: Instant,
    retire: F,
}

impl<F: Fn()> Drop for Awaited<'_, F> {
    fn drop(&mut self) {
        if self.connection.answers.get() == self.answers && self.since.elapsed() >= SUSPECT_AFTER {
            (self.retire)();
        }
    }
}

impl Multiplexed {
    pub async fn open<S>(socket: S) -> hyper::Result<Self>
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
        Ok(Self { sender, _task, learnt, used: Cell::new(Instant::now()), answers: Cell::new(0) })
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn has_room(self: &Rc<Self>) -> bool {
        !self.is_closed() && Rc::strong_count(self) <= self.learnt.max_streams.get()
    }

    /// `retire` is called if later requests should keep off this connection.
    pub async fn send(
        &self,
        request: Request<Outgoing>,
        retire: impl Fn(),
    ) -> Result<Response<Incoming>, Box<Unanswered>> {
        let (answers, since) = (self.answers.get(), self.used.get());
        let awaited = Awaited { connection: self, answers, since, retire };
        let result = self.sender.clone().try_send_request(request).await;
        self.answers.update(|answers| answers + 1);
        result.map_err(|mut failed| {
            let untouched = failed.take_message().map(Request::into_body);
            let error = failed.into_error();
            let rejected = self.learnt.rejected_certificate.get().cloned();
            let mut fault = rejected.unwrap_or_else(|| Fault::unanswered(&error));
            fault.not_sent |= untouched.is_some();
            let closing = fault.not_sent && !refuses_stream(&error);
            if closing {
                (awaited.retire)();
            }
            Box::new(Unanswered { fault, closing, untouched })
        })
    }
}
