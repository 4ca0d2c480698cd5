//! A connection that can still be read after the upstream has stopped reading.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// An upstream may turn an upload down with a 401 or a 413, and close. hyper would give up at the
/// failed write with that answer unread, so the write is discarded instead. Reading then finds the
/// answer, or else the same end of the connection.
pub(super) struct Listening<S> {
    socket: S,
    /// A socket reports a reset once, and a body that it cut must not look complete to the reader.
    reset: Option<io::Error>,
}

impl<S> Listening<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, reset: None }
    }

    fn unless_closed<T>(&mut self, result: io::Result<T>, discarded: T) -> io::Result<T> {
        match result {
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {
                self.reset = Some(error)
            }
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            other => return other,
        }
        Ok(discarded)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Listening<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        Poll::Ready(self.reset.take_if(|_| buffer.remaining() == room).map_or(Ok(()), Err))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Listening<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let wrote = ready!(Pin::new(&mut self.socket).poll_write(cx, bytes));
        Poll::Ready(self.unless_closed(wrote, bytes.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let wrote = ready!(Pin::new(&mut self.socket).poll_write_vectored(cx, slices));
        Poll::Ready(self.unless_closed(wrote, slices.iter().map(|slice| slice.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(Pin::new(&mut self.socket).poll_flush(cx));
        Poll::Ready(self.unless_closed(flushed, ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, Interest},
        net::{TcpListener, TcpStream},
    };

    use super::*;

    #[tokio::test]
    async fn what_came_before_a_reset_is_read_after_writing_and_then_the_reset_is() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut upstream = listener.accept().await.unwrap().0;
        socket.write_all(b"left unread").await.unwrap();
        upstream.peek(&mut [0]).await.unwrap();
        upstream.write_all(b"413").await.unwrap();
        drop(upstream);
        socket.ready(Interest::ERROR).await.unwrap();

        let (mut socket, mut answer) = (Listening::new(socket), Vec::new());
        socket.write_all(b"more").await.unwrap();
        socket.write_all(b"and more").await.unwrap();
        let end = socket.read_to_end(&mut answer).await.unwrap_err();
        assert_eq!((&answer[..], end.kind()), (&b"413"[..], io::ErrorKind::ConnectionReset));
    }
}
