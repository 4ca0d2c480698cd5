//! The caller at the other end of a connection, as its calls and their uploads see it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use teimoso::internal::journal::Write;
use tokio::{
    io::{AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep},
};

use super::{Entrance, Worker, connection::HEAD_TIME, worker::Seat};
use crate::{body::CallerFault, http1::Reader};

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

#[derive(Debug)]
pub(crate) struct Caller {
    pub worker: Rc<Worker>,
    pub entrance: Entrance,
    /// How long the caller may leave an answer unread.
    pub patience: Cell<Duration>,
    /// None once it is closed. A call may run on after that.
    socket: RefCell<Option<(TcpStream, Seat)>>,
    pub(super) reader: RefCell<Reader>,
    pub(super) awaits_continue: Cell<bool>,
    /// Whether there is an [`Incoming`]. While there is, nothing else reads from `socket`.
    uploading: Cell<bool>,
    /// The task that is waiting to read it, which the socket cannot wake once it is taken.
    uploader: RefCell<Option<Waker>>,
    after_upload: RefCell<Option<Waker>>,
    timer: RefCell<Pin<Box<Sleep>>>,
    pub(super) receipt: RefCell<Option<Box<Write>>>,
}

impl Caller {
    pub(super) fn new(
        worker: Rc<Worker>,
        entrance: Entrance,
        socket: TcpStream,
        seat: Seat,
    ) -> Rc<Self> {
        let _ = socket.set_nodelay(true);
        Rc::new(Self {
            worker,
            entrance,
            patience: Cell::new(HEAD_TIME),
            socket: RefCell::new(Some((socket, seat))),
            reader: RefCell::new(Reader::of_requests()),
            awaits_continue: Cell::new(false),
            uploading: Cell::new(false),
            uploader: RefCell::default(),
            after_upload: RefCell::default(),
            timer: RefCell::new(Box::pin(sleep(HEAD_TIME))),
            receipt: RefCell::default(),
        })
    }

    /// Whether the caller has hung up. A call is polled again when this becomes true.
    pub fn is_gone(&self) -> bool {
        self.socket.borrow().is_none()
    }

    /// The answer that is about to be given is this write's. Unless all of that reaches the socket,
    /// its entry stays open.
    pub fn acknowledge_when_answered(&self, write: Write) {
        self.receipt.replace(Some(Box::new(write)));
    }

    /// Ready at `due`. The connection's task has one timer for its waits, one at a time. That is
    /// left alone while it is set for sooner, so a busy connection seldom moves it.
    pub fn poll_until(&self, due: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let mut timer = self.timer.borrow_mut();
        if timer.deadline() < due {
            ready!(timer.as_mut().poll(cx));
        }
        if timer.deadline() != due {
            timer.as_mut().reset(due);
        }
        timer.as_mut().poll(cx)
    }

    pub(super) fn with_socket<T>(
        &self,
        poll: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        match &mut *self.socket.borrow_mut() {
            Some((socket, _)) => poll(Pin::new(socket)),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }

    /// Dropping the socket closes it.
    pub(super) fn take_socket(&self) -> Option<(TcpStream, Seat)> {
        self.uploader.take().into_iter().for_each(Waker::wake);
        self.socket.take()
    }

    /// Gives the reader more bytes. False if there will be none.
    pub(super) fn poll_feed(&self, cx: &mut Context<'_>) -> Poll<bool> {
        let fed = self.with_socket(|socket| self.reader.borrow_mut().poll_feed(socket, cx));
        fed.map(|fed| fed.unwrap_or(false))
    }

    /// Ready if the caller has closed, with nothing that it sent left to read.
    pub(super) fn poll_hung_up(&self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.poll_uploaded(cx));
        match self.with_socket(|socket| socket.poll_peek(cx, &mut ReadBuf::new(&mut [0]))) {
            Poll::Ready(Ok(0) | Err(_)) => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }

    /// The body of the request whose head was just read, if it has one.
    pub(super) fn body(self: &Rc<Self>) -> Option<Incoming> {
        self.uploading.set(self.reader.borrow().remaining() != Some(0));
        self.uploading.get().then(|| Incoming(self.clone()))
    }

    pub(super) fn is_uploading(&self) -> bool {
        self.uploading.get()
    }

    /// Ends once the request's body has been read, or given up.
    pub(super) async fn uploaded(&self) {
        poll_fn(|cx| self.poll_uploaded(cx)).await;
    }

    fn poll_uploaded(&self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.is_uploading() {
            return Poll::Ready(());
        }
        self.after_upload.replace(Some(cx.waker().clone()));
        Poll::Pending
    }
}

/// A request's body, which any task may read from the caller's socket.
#[derive(Debug)]
pub(crate) struct Incoming(Rc<Caller>);

impl Incoming {
    /// The bytes that it still has to give, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        self.0.reader.borrow().remaining()
    }

    /// None at its end.
    pub fn poll_data(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, CallerFault>> {
        let polled = self.poll_socket(cx);
        self.0.uploader.replace(polled.is_pending().then(|| cx.waker().clone()));
        polled
    }

    fn poll_socket(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, CallerFault>> {
        let caller = &self.0;
        if caller.awaits_continue.get() {
            let wrote = ready!(caller.with_socket(|socket| socket.poll_write(cx, CONTINUE)));
            caller.awaits_continue.set(false);
            if wrote.ok() != Some(CONTINUE.len()) {
                // No answer could follow a part of it.
                caller.take_socket();
            }
        }
        loop {
            let data = caller.reader.borrow_mut().data().map_err(|_| CallerFault::Broken)?;
            if data.is_some() || self.remaining() == Some(0) {
                return Poll::Ready(Ok(data));
            }
            if !ready!(caller.poll_feed(cx)) {
                return Poll::Ready(Err(CallerFault::Broken));
            }
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.0.uploading.set(false);
        self.0.uploader.take();
        self.0.after_upload.take().into_iter().for_each(Waker::wake);
    }
}
