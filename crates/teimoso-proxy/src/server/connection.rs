//! One caller's connection: its limits, and what becomes of a call when the caller leaves.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Version, header::CONNECTION};
use http_body::{Body, Frame, SizeHint};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{Entrance, Worker, receipts::Receipts};
use crate::{Answer, body::AnswerBody, call, headers::MAX_HEAD};

/// From a connection's start, or a request's first byte, to the end of the head.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// Longer than clients keep an idle connection, so that no write of theirs meets our close.
const KEEP_IDLE: Duration = Duration::from_secs(15 * 60);
/// Before that, one that has been idle this long is closed if its descriptor is wanted.
const SPARE_AFTER: Duration = Duration::from_secs(1);
/// At shutdown, how long a request that has begun to arrive has to finish doing so.
const LAST_ORDERS: Duration = Duration::from_secs(1);
/// hyper doubles its buffer whenever a read fills it, and a long body has several buffers in flight.
/// Reads that stay below 32 KiB keep them at that size.
const LONGEST_READ: u64 = 31 << 10;
/// How long a caller who is still sending has to finish, and so to read an early answer.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Head,
    Serving,
    Idle,
    Spare,
}

/// The caller at the other end of a connection.
#[derive(Debug)]
pub(crate) struct Caller {
    pub worker: Rc<Worker>,
    pub entrance: Entrance,
    /// How long the caller may leave an answer unread.
    pub patience: Cell<Duration>,
    pub receipts: Receipts,
    /// A streamed body holds a clone until it has ended. The socket's end may come before that, with
    /// the last chunks still in hyper's buffer.
    pub uploading: Rc<()>,
    gone: Cell<bool>,
    phase: Cell<Phase>,
    blocked: Cell<bool>,
    /// Something happened that restarts the connection's timer.
    moved: Cell<bool>,
    /// To an HTTP/1.0 caller a close is the end of the body, so only a reset can say "cut".
    close_ends_body: Cell<bool>,
}

impl Caller {
    /// Whether the caller has hung up. A call is polled again when this becomes true.
    pub fn is_gone(&self) -> bool {
        self.gone.get()
    }

    fn enter(&self, phase: Phase) {
        self.phase.set(phase);
        self.moved.set(true);
    }

    fn time_allowed(&self) -> Option<Duration> {
        match self.phase.get() {
            _ if self.blocked.get() => Some(self.patience.get()),
            Phase::Head if self.worker.is_draining() => Some(LAST_ORDERS),
            Phase::Head => Some(HEAD_TIME),
            Phase::Serving => None,
            Phase::Idle => Some(SPARE_AFTER),
            Phase::Spare => Some(KEEP_IDLE),
        }
    }
}

pub(super) async fn serve(worker: Rc<Worker>, entrance: Entrance, mut socket: TcpStream) {
    let _ = socket.set_nodelay(true);
    let caller = Rc::new(Caller {
        worker,
        entrance,
        patience: Cell::new(HEAD_TIME),
        receipts: Receipts::default(),
        uploading: Rc::default(),
        gone: Cell::new(false),
        phase: Cell::new(Phase::Head),
        blocked: Cell::new(false),
        moved: Cell::new(true),
        close_ends_body: Cell::new(false),
    });
    match converse(&caller, &mut socket).await {
        Some(Ok(())) => linger(&mut socket).await,
        Some(Err(error)) if error.is_parse() => linger(&mut socket).await,
        _ if caller.close_ends_body.get() => {
            let _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
        }
        _ => {}
    }
}

/// Serves requests until the connection ends, or gives `None` if the caller leaves, stalls or must
/// make room.
async fn converse(caller: &Rc<Caller>, socket: &mut TcpStream) -> Option<hyper::Result<()>> {
    let service = service_fn(|request: Request<Incoming>| {
        caller.enter(Phase::Serving);
        caller.close_ends_body.set(request.version() == Version::HTTP_10);
        // Built in its box, as a copy would touch every cache line of a large future.
        let call = Box::write(Box::new_uninit(), call::serve(caller.clone(), request));
        Serving { call: Some(Box::into_pin(call)), caller }
    });
    let socket = &RefCell::new(socket);
    let io = TokioIo::new(Watched { socket, caller });
    let mut connection = pin!(
        http1::Builder::new()
            .max_buf_size(MAX_HEAD)
            .max_header_size(MAX_HEAD)
            // For the usual small message, a copy and a `send` cost less than a `writev`.
            .writev(false)
            // hyper would watch for a hang-up with a second buffer for each request.
            .half_close(true)
            .serve_connection(io, service)
    );
    let mut timer = pin!(sleep(HEAD_TIME));
    let mut drain = pin!(caller.worker.draining());
    let (mut draining, mut closing, mut listening) = (false, false, false);
    let mut wanted = None;
    poll_fn(|cx| {
        // One poll is enough to be woken, as this task's waker never changes.
        if !std::mem::replace(&mut listening, true) {
            let _read_below = drain.as_mut().poll(cx);
        }
        if !draining && caller.worker.is_draining() {
            draining = true;
            caller.moved.set(true);
        }
        let mut polled = connection.as_mut().poll(cx);
        if polled.is_pending() && draining && !closing && caller.phase.get() != Phase::Head {
            closing = true;
            connection.as_mut().graceful_shutdown();
            polled = connection.as_mut().poll(cx);
        }
        if polled.is_ready() {
            return polled.map(Some);
        }
        let waits =
            caller.phase.get() == Phase::Serving && Rc::strong_count(&caller.uploading) == 1;
        if waits && has_hung_up(&socket.borrow(), cx) {
            return Poll::Ready(None);
        }
        loop {
            if caller.phase.get() == Phase::Spare {
                let room = &caller.worker.shared.room;
                let wanted = wanted.get_or_insert_with(|| Box::pin(room.wanted()));
                if wanted.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(None);
                }
            } else {
                wanted = None;
            }
            let Some(allowed) = caller.time_allowed() else { return Poll::Pending };
            if caller.moved.take() {
                timer.as_mut().reset(Instant::now() + allowed);
            }
            ready!(timer.as_mut().poll(cx));
            if caller.phase.get() != Phase::Idle || caller.blocked.get() {
                return Poll::Ready(None);
            }
            caller.enter(Phase::Spare);
        }
    })
    .await
}

fn has_hung_up(socket: &TcpStream, cx: &mut Context<'_>) -> bool {
    matches!(socket.poll_peek(cx, &mut ReadBuf::new(&mut [0])), Poll::Ready(Ok(0) | Err(_)))
}

/// Closing with bytes unread would reset the connection, and the caller could lose our answer.
async fn linger(socket: &mut TcpStream) {
    let discard = async {
        let mut bin = vec![0; 16 << 10];
        while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, socket.read(&mut bin)).await {}
    };
    let _ = Box::pin(timeout(LINGER, discard)).await;
}

/// A call whose caller is waiting. If hyper drops it, the call goes on alone to its proper end.
struct Serving<'a, F: Future<Output = Answer> + 'static> {
    call: Option<Pin<Box<F>>>,
    caller: &'a Rc<Caller>,
}

impl<F: Future<Output = Answer>> Future for Serving<'_, F> {
    type Output = Result<Response<Reply>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(call) = &mut self.call else { return Poll::Pending };
        let mut answer = ready!(call.as_mut().poll(cx));
        self.call = None;
        if self.caller.worker.shared.room.is_full() {
            let _ = answer.headers_mut().try_insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(answer.map(|body| Reply {
            body,
            ended: false,
            caller: self.caller.clone(),
        })))
    }
}

impl<F: Future<Output = Answer>> Drop for Serving<'_, F> {
    fn drop(&mut self) {
        if let Some(call) = self.call.take().filter(|_| !std::thread::panicking()) {
            self.caller.gone.set(true);
            self.caller.worker.spawn(async move { drop(call.await) });
        }
    }
}

/// An answer's body, after which the connection is idle.
struct Reply {
    body: AnswerBody,
    ended: bool,
    caller: Rc<Caller>,
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.caller.enter(Phase::Idle);
        self.caller
            .receipts
            .answer_ended(|| self.ended || self.body.size_hint().exact() == Some(0));
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.ended = frame.is_none();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// The socket, telling the connection's timer what moves.
struct Watched<'a, 's> {
    socket: &'a RefCell<&'s mut TcpStream>,
    caller: &'a Caller,
}

impl AsyncRead for Watched<'_, '_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut (&mut *self.socket.borrow_mut()).take(LONGEST_READ))
            .poll_read(cx, buffer);
        if polled.is_ready() && matches!(self.caller.phase.get(), Phase::Idle | Phase::Spare) {
            self.caller.enter(Phase::Head);
        }
        polled
    }
}

impl AsyncWrite for Watched<'_, '_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut *self.socket.borrow_mut()).poll_write(cx, bytes);
        if self.caller.blocked.replace(polled.is_pending()) != polled.is_pending() {
            self.caller.moved.set(true);
        }
        polled
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        // hyper flushes once it has written all that it had buffered.
        self.caller.receipts.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket.borrow_mut()).poll_shutdown(cx)
    }
}
