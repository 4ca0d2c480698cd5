//! One caller's connection: a request, its call, its answer, and again, each within its limits.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{Request, StatusCode};
use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout},
};

use super::Caller;
use crate::{
    Answer,
    body::AnswerBody,
    call,
    http1::{Asked, Malformed, Writer},
    problem::Problem,
};

/// From a connection's start, or a request's first byte, to the end of the head.
pub(super) const HEAD_TIME: Duration = Duration::from_secs(10);
/// Longer than clients keep an idle connection, so that no write of theirs meets our close.
const KEEP_IDLE: Duration = Duration::from_secs(15 * 60);
/// Before that, one that has been idle this long is closed if its descriptor is wanted.
const SPARE_AFTER: Duration = Duration::from_secs(1);
/// At shutdown, how long a request that has begun to arrive has to finish doing so.
const LAST_ORDERS: Duration = Duration::from_secs(1);
/// How long a caller who is still sending has to finish, and so to read an early answer.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_millis(250);

/// Serves requests until the connection ends, and the last call with it.
pub(super) async fn serve(caller: &Rc<Caller>) {
    // One poll is enough for this task to be woken when shutdown begins, as its waker never changes.
    let mut drain = pin!(caller.worker.draining());
    let _read_later = poll_fn(|cx| Poll::Ready(drain.as_mut().poll(cx))).await;

    let mut first = true;
    while let Some(request) = next_request(caller, std::mem::take(&mut first)).await {
        let (mut writer, then) = match request {
            Ok((head, asked)) => {
                caller.awaits_continue.set(asked.awaits_continue);
                let call = pin!(call::serve(caller.clone(), head.map(|()| caller.body())));
                reply(caller, watched(caller, call).await, asked)
            }
            Err(why) => {
                // It may have been a write.
                reply(caller, call::turn_away(Problem::malformed(why), true), Asked::default())
            }
        };
        if !deliver(caller, &mut writer).await {
            break;
        }
        if then != Then::GoOn {
            return Box::pin(close(caller, then)).await;
        }
    }
    caller.take_socket();
}

/// None if the caller leaves, stalls or must make room.
async fn next_request(
    caller: &Caller,
    first: bool,
) -> Option<Result<(Request<()>, Asked), Malformed>> {
    let (mut idle_since, mut head_due, mut wanted) = (None, None, None);
    poll_fn(|cx| {
        loop {
            if let Some(request) = caller.reader.borrow_mut().request().transpose() {
                return Poll::Ready(Some(request));
            }
            match caller.poll_feed(cx) {
                Poll::Ready(true) => {}
                Poll::Ready(false) => return Poll::Ready(None),
                Poll::Pending => break,
            }
        }
        let draining = caller.worker.is_draining();
        if first || !caller.reader.borrow().is_empty() {
            let fresh = Instant::now() + if draining { LAST_ORDERS } else { HEAD_TIME };
            let due = *head_due.insert(fresh.min(head_due.unwrap_or(fresh)));
            return caller.poll_until(due, cx).map(|()| None);
        }
        if draining {
            return Poll::Ready(None);
        }
        let since = *idle_since.get_or_insert_with(Instant::now);
        if wanted.is_none() {
            ready!(caller.poll_until(since + SPARE_AFTER, cx));
        }
        let wanted = wanted.get_or_insert_with(|| Box::pin(caller.worker.shared.room.wanted()));
        match wanted.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => caller.poll_until(since + KEEP_IDLE, cx).map(|()| None),
        }
    })
    .await
}

/// If the caller hangs up, the socket is closed and the call goes on to its proper end.
fn watched(
    caller: &Caller,
    mut call: impl Future<Output = Answer> + Unpin,
) -> impl Future<Output = Answer> {
    poll_fn(move |cx| {
        loop {
            let polled = Pin::new(&mut call).poll(cx);
            if polled.is_ready() || caller.is_gone() {
                return polled;
            }
            ready!(caller.poll_hung_up(cx));
            caller.take_socket();
        }
    })
}

/// What becomes of the connection after an answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Then {
    GoOn,
    Close,
    /// The upstream has accepted a body that is still on its way.
    FinishUpload,
}

fn reply(caller: &Caller, answer: Answer, mut asked: Asked) -> (Writer<AnswerBody>, Then) {
    caller.awaits_continue.set(false);
    let (mut reader, worker) = (caller.reader.borrow_mut(), &caller.worker);
    // An upload that is under way may yet be cut, so no next request is invited to follow it.
    let uploading = caller.is_uploading();
    // A body that nobody wanted is no obstacle if all of it is here.
    while !uploading && let Ok(Some(_)) = reader.data() {}
    asked.keep_alive &= reader.allows_another()
        && !(uploading || worker.is_draining() || worker.shared.room.is_full());
    let accepted = answer.status() < StatusCode::BAD_REQUEST;
    let writer = Writer::answer(answer, asked);
    let then = match asked.keep_alive && !writer.ends_with_close() {
        true => Then::GoOn,
        false if uploading && accepted => Then::FinishUpload,
        false => Then::Close,
    };
    (writer, then)
}

/// Whether the whole answer reached the socket.
async fn deliver(caller: &Caller, writer: &mut Writer<AnswerBody>) -> bool {
    let reset_on_close = |reset: bool| {
        let linger = reset.then_some(Duration::ZERO);
        let _ = caller.with_socket(|socket| SockRef::from(&*socket).set_linger(linger).into());
    };
    // Where a close is the end of the body, only a reset can say "cut".
    if writer.ends_with_close() {
        reset_on_close(true);
    }
    let mut blocked = None;
    let whole = poll_fn(|cx| poll_deliver(caller, writer, &mut blocked, cx)).await;
    if whole && writer.ends_with_close() {
        reset_on_close(false);
    }
    if let Some(write) = caller.receipt.take().filter(|_| whole) {
        write.acknowledge();
    }
    whole
}

fn poll_deliver(
    caller: &Caller,
    writer: &mut Writer<AnswerBody>,
    blocked: &mut Option<(u64, Instant)>,
    cx: &mut Context<'_>,
) -> Poll<bool> {
    if let Poll::Ready(sent) = caller.with_socket(|socket| writer.poll_send(socket, cx)) {
        return Poll::Ready(sent.is_ok());
    }
    if caller.poll_hung_up(cx).is_ready() {
        return Poll::Ready(false);
    }
    let Some(at) = writer.blocked_at() else { return Poll::Pending };
    blocked.take_if(|(before, _)| *before != at);
    let (_, since) = blocked.get_or_insert_with(|| (at, Instant::now()));
    caller.poll_until(*since + caller.patience.get(), cx).map(|()| false)
}

/// Closing with bytes unread would reset the connection, and the caller could lose our answer.
async fn close(caller: &Caller, then: Then) {
    if then == Then::FinishUpload {
        let _ = timeout(LINGER, caller.uploaded()).await;
    }
    let Some((mut socket, _seat)) = caller.take_socket() else { return };
    let discard = async {
        let _ = socket.shutdown().await;
        let mut bin = vec![0; 16 << 10];
        while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, socket.read(&mut bin)).await {}
    };
    let _ = timeout(LINGER, discard).await;
}
