//! A connection's task, which must not outlive its use.

use std::{convert::Infallible, time::Duration};

use tokio::{sync::oneshot, task::spawn_local, time::sleep};

/// For a connection to say goodbye.
const GRACE: Duration = Duration::from_millis(250);

/// Once this is dropped, the task ends. hyper would first send all that it holds, and so keep the
/// socket, the request's body and that body's caller for as long as the upstream does not read.
#[derive(Debug)]
pub(super) struct Tether {
    _held: oneshot::Sender<Infallible>,
}

impl Tether {
    pub fn spawn(connection: impl Future + 'static) -> Self {
        let (_held, dropped) = oneshot::channel();
        let given_up = async {
            let _ = dropped.await;
            sleep(GRACE).await;
        };
        // Boxed, since an async block would reserve room for it twice.
        let connection = Box::pin(connection);
        spawn_local(async move {
            tokio::select! {
                biased;
                _ = connection => {}
                () = given_up => {}
            }
        });
        Self { _held }
    }
}
