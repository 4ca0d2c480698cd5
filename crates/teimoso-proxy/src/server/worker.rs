//! The threads that serve calls. Each has its own runtime and its own connections to upstreams, so
//! a call never crosses threads.

use std::{
    cell::{Cell, RefCell},
    io, net,
    num::NonZeroUsize,
    pin::pin,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use tokio::{
    net::TcpStream,
    runtime::{Builder, LocalOptions},
    sync::{Notify, mpsc, oneshot},
    task::spawn_local,
    time::{Instant, interval, timeout},
};

use super::{Caller, Entrance, connection};
use crate::{
    state::{Shared, Snapshot, Upstream},
    transport::Pool,
};

/// Nothing else notices that an upstream has closed an idle connection, and may be waiting for us to.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug)]
enum Order {
    Serve(Entrance, net::TcpStream, Seat),
    Drain,
    Stop,
}

/// Counts a caller's connection for as long as it is open.
#[derive(Debug)]
pub(super) struct Seat(Arc<AtomicUsize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[derive(Debug)]
struct Handle {
    orders: mpsc::UnboundedSender<Order>,
    connections: Arc<AtomicUsize>,
}

/// The workers, from outside. Once this is dropped they stop at once.
#[derive(Debug)]
pub(crate) struct Workers {
    pub(super) shared: Arc<Shared>,
    handles: Vec<Handle>,
    exits: tokio::sync::Mutex<Vec<oneshot::Receiver<usize>>>,
}

impl Workers {
    pub async fn start(threads: NonZeroUsize, shared: &Arc<Shared>) -> io::Result<Self> {
        let (mut handles, mut exits) = (Vec::new(), Vec::new());
        for index in 0..threads.get() {
            let (orders, inbox) = mpsc::unbounded_channel();
            let (started, start) = oneshot::channel();
            let (exited, exit) = oneshot::channel();
            let shared = shared.clone();
            thread::Builder::new().name(format!("teimoso-{index}")).spawn(move || {
                match Builder::new_current_thread()
                    .enable_all()
                    .build_local(LocalOptions::default())
                {
                    Err(error) => drop(started.send(Err(error))),
                    Ok(runtime) => {
                        drop(started.send(Ok(())));
                        let abandoned = runtime.block_on(Worker::new(shared).run(inbox));
                        // A DNS lookup may hang; calls are dropped, and so report, all the same.
                        runtime.shutdown_background();
                        let _ = exited.send(abandoned);
                    }
                }
            })?;
            start.await.map_err(io::Error::other)??;
            handles.push(Handle { orders, connections: Arc::default() });
            exits.push(exit);
        }
        Ok(Self { shared: shared.clone(), handles, exits: exits.into() })
    }

    pub(super) fn connections(&self) -> usize {
        self.handles.iter().map(|handle| handle.connections.load(Relaxed)).sum()
    }

    /// Gives a connection to the worker that has the fewest.
    pub(super) fn assign(&self, entrance: Entrance, socket: net::TcpStream) {
        if let Some(handle) = self.handles.iter().min_by_key(|h| h.connections.load(Relaxed)) {
            handle.connections.fetch_add(1, Relaxed);
            let seat = Seat(handle.connections.clone());
            let _ = handle.orders.send(Order::Serve(entrance, socket, seat));
        }
    }

    /// Lets calls finish for at most `within`, or until `hurry` ends. Counts those that were cut.
    pub async fn drain(&self, within: Duration, hurry: impl Future<Output = ()>) -> usize {
        let order = |order: fn() -> Order| {
            self.handles.iter().for_each(|handle| _ = handle.orders.send(order()));
        };
        order(|| Order::Drain);
        let mut exited = pin!(async {
            let mut cut = 0;
            for exit in self.exits.lock().await.drain(..) {
                cut += exit.await.unwrap_or(0);
            }
            cut
        });
        tokio::select! {
            cut = &mut exited => return cut,
            _ = timeout(within, hurry) => order(|| Order::Stop),
        }
        exited.await
    }
}

/// An upstream, with this thread's connections to it.
#[derive(Debug)]
pub(crate) struct Lane {
    pub upstream: Arc<Upstream>,
    pub pool: Rc<Pool>,
}

/// One configuration, as this thread uses it. A call keeps the lane that it began with.
#[derive(Debug)]
pub(crate) struct View {
    pub snapshot: Arc<Snapshot>,
    pub lanes: Vec<Rc<Lane>>,
}

impl View {
    fn new(snapshot: Arc<Snapshot>) -> Rc<Self> {
        let lane = |upstream: &Arc<Upstream>| {
            let pool = Pool::new(upstream.config.dialer.clone());
            Rc::new(Lane { upstream: upstream.clone(), pool })
        };
        Rc::new(Self { lanes: snapshot.upstreams.iter().map(lane).collect(), snapshot })
    }
}

#[derive(Debug)]
pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    view: RefCell<Rc<View>>,
    /// Connections, and calls whose callers have left.
    tasks: Cell<usize>,
    draining: Cell<bool>,
    drain_began: Notify,
    emptied: Notify,
}

impl Worker {
    fn new(shared: Arc<Shared>) -> Rc<Self> {
        Rc::new(Self {
            view: RefCell::new(View::new(shared.snapshot.load_full())),
            shared,
            tasks: Cell::new(0),
            draining: Cell::new(false),
            drain_began: Notify::new(),
            emptied: Notify::new(),
        })
    }

    async fn run(self: Rc<Self>, mut inbox: mpsc::UnboundedReceiver<Order>) -> usize {
        let mut sweep = interval(SWEEP_EVERY);
        let patient = loop {
            let order = tokio::select! {
                order = inbox.recv() => order,
                _ = sweep.tick() => {
                    self.view().lanes.iter().for_each(|lane| lane.pool.sweep(Instant::now()));
                    continue;
                }
            };
            match order {
                Some(Order::Serve(entrance, socket, seat)) => self.serve(entrance, socket, seat),
                Some(Order::Drain) => break true,
                Some(Order::Stop) | None => break false,
            }
        };
        self.draining.set(true);
        self.drain_began.notify_waiters();
        let emptied = async {
            while patient && self.tasks.get() > 0 {
                self.emptied.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = emptied => {}
            _ = inbox.recv() => {}
        }
        self.tasks.get()
    }

    /// Starts a connection's task, which a drain waits for.
    fn serve(self: &Rc<Self>, entrance: Entrance, socket: net::TcpStream, seat: Seat) {
        struct Counted(Rc<Worker>);

        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.tasks.update(|tasks| tasks - 1);
                if self.0.tasks.get() == 0 {
                    self.0.emptied.notify_one();
                }
            }
        }

        let Ok(socket) = TcpStream::from_std(socket) else { return };
        let caller = Caller::new(self.clone(), entrance, socket, seat);
        self.tasks.update(|tasks| tasks + 1);
        let counted = Counted(self.clone());
        spawn_local(async move {
            connection::serve(&caller).await;
            drop(counted);
        });
    }

    /// The configuration in force.
    pub fn view(&self) -> Rc<View> {
        let mut view = self.view.borrow_mut();
        let current = self.shared.snapshot.load();
        if !Arc::ptr_eq(&current, &view.snapshot) {
            *view = View::new(Arc::clone(&current));
        }
        view.clone()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.get()
    }

    /// Ends when shutdown begins.
    pub async fn draining(&self) {
        if !self.is_draining() {
            self.drain_began.notified().await;
        }
    }
}
