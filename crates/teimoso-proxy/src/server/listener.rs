//! Listening sockets.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::Workers;

/// Asked of the kernel, which may allow less. A burst beyond it waits a second for each retransmit.
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// Which listener a connection came through.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Entrance {
    /// Every upstream, each under its prefix.
    Main,
    /// The named upstream alone, at `/`, on its configured address.
    Own(Arc<str>, SocketAddr),
}

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows the same option would let two gateways share a port unnoticed.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The next connection. With no descriptor to spare, callers wait in the backlog until one is free.
pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    let mut reported = false;
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut reported, true) {
                    tracing::warn!(event = "accept_failed", %error);
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Gives each connection to a worker, until this is dropped.
pub(crate) async fn hand_out(listener: TcpListener, entrance: Entrance, workers: Arc<Workers>) {
    loop {
        if let Ok(socket) = accept(&listener).await.into_std() {
            workers.assign(entrance.clone(), socket);
        }
    }
}
