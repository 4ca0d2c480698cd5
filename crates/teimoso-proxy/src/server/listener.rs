//! Listening sockets.

use std::{io, net::SocketAddr, sync::Arc};

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::{Room, Workers};

/// Asked of the kernel, which may allow less. A burst beyond it waits a second for each retransmit.
const BACKLOG: u32 = 4096;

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
pub(crate) async fn accept(listener: &TcpListener, room: &Room) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => room.make(error, || true).await,
        }
    }
}

/// Gives each connection to a worker, until this is dropped.
pub(crate) async fn hand_out(listener: TcpListener, entrance: Entrance, workers: Arc<Workers>) {
    let room = &workers.shared.room;
    loop {
        let socket = accept(&listener, room).await;
        let has_room = || workers.connections() < room.callers;
        if !has_room() {
            room.make(
                "callers hold their whole share of file descriptors; raise ulimit -n",
                has_room,
            )
            .await;
        }
        if let Ok(socket) = socket.into_std() {
            workers.assign(entrance.clone(), socket);
        }
    }
}
