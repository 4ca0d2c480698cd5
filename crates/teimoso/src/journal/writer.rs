//! The thread that writes the journal. What piles up during one commit goes into the next, so many
//! writes share each sync.

use std::{
    collections::HashMap,
    mem,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_channel::oneshot;
use ring::hmac;
use rusqlite::Connection;

use super::{
    Denied, Duplicate, File, JournalError,
    dedup::{self, Ruling},
    entry::Id,
    file::Presence,
    rows::{self, Ending, Row, Update},
    wall_clock,
};
use crate::{clock, engine::Time};

const UPKEEP_EVERY: Duration = Duration::from_secs(1);
const EXPIRE_AT_ONCE: usize = 500;
/// The bytes that may wait for a disk that has stalled.
const LARGEST_QUEUE: usize = 128 << 20;
const MOST_DUPLICATES_WAITING: usize = 10_000;

pub(super) type Done = Result<(), JournalError>;

#[derive(Debug)]
pub(super) enum Job {
    Claim(Claim),
    Intend(Intent),
    Update(Update),
    /// Answered once the updates before it have been committed.
    Tell(oneshot::Sender<Done>),
    Flush(mpsc::Sender<Done>),
    Stop,
}

#[derive(Debug)]
pub(super) struct Claim {
    pub row: Arc<Row>,
    pub reply: oneshot::Sender<Ruling>,
}

#[derive(Debug)]
pub(super) struct Intent {
    pub row: Arc<Row>,
    pub body: Option<Vec<u8>>,
    pub reply: oneshot::Sender<Done>,
}

impl Job {
    fn weight(&self) -> usize {
        match self {
            Self::Claim(claim) => claim.row.weight(),
            Self::Intend(intent) => intent.row.weight() + intent.body.as_ref().map_or(0, Vec::len),
            Self::Update(update) => update.weight(),
            _ => 0,
        }
    }
}

impl Update {
    fn weight(&self) -> usize {
        let Self::Ended { row, answer, .. } = self else { return 0 };
        row.weight() + answer.as_ref().map_or(0, |answer| answer.len())
    }
}

#[derive(Debug, Default)]
struct Gauges {
    queued: AtomicUsize,
    open: ArcSwap<HashMap<String, u64>>,
}

/// The thread, from outside.
#[derive(Debug)]
pub(super) struct Writer {
    pub path: PathBuf,
    pub salt: hmac::Key,
    id: i64,
    last_tick: AtomicI64,
    jobs: mpsc::Sender<Job>,
    gauges: Arc<Gauges>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(file: File) -> Result<Self, JournalError> {
        let salt = file.db.query_one("SELECT value FROM salt", [], |row| row.get::<_, Vec<u8>>(0));
        let salt = hmac::Key::new(hmac::HMAC_SHA256, &salt.map_err(|error| file.failure(error))?);
        file.db.set_prepared_statement_cache_capacity(32);
        let (presence, path, gauges) = (file.enter()?, file.path.clone(), Arc::<Gauges>::default());
        let id = presence.id;
        let mut desk = Desk {
            inode: file.inode(),
            file,
            presence,
            gauges: gauges.clone(),
            updates: Vec::new(),
            waiting: HashMap::new(),
            upkeep_at: Time::default(),
            syncs: None,
            unsynced: false,
            failing: false,
        };
        desk.upkeep()?;
        let (jobs, inbox) = mpsc::channel();
        let thread = thread::Builder::new().name("teimoso-journal".to_owned());
        let thread = thread.spawn(move || desk.run(&inbox));
        let thread = Some(thread.map_err(|error| JournalError::new(&path, error))?);
        Ok(Self { path, salt, id, last_tick: AtomicI64::new(0), jobs, gauges, thread })
    }

    /// Ids rise with time, which keeps inserts cheap and makes one from another journal unlikely to
    /// name an entry here. The last byte keeps processes that share the file apart.
    pub fn new_id(&self) -> Id {
        let now = wall_clock() << 12;
        let tick = self.last_tick.update(Relaxed, Relaxed, |last| now.max(last + 1));
        Id((now.max(tick + 1) << 8) | (self.id & 0xff))
    }

    /// Whether a write may begin. News of those that have begun is always taken.
    pub fn has_room(&self) -> bool {
        self.gauges.queued.load(Relaxed) < LARGEST_QUEUE
    }

    pub fn send(&self, job: Job) {
        self.gauges.queued.fetch_add(job.weight(), Relaxed);
        let _stopped = self.jobs.send(job);
    }

    pub fn stalled(&self) -> JournalError {
        JournalError::new(&self.path, "the disk is not keeping up")
    }

    pub fn flush(&self) -> Done {
        let (reply, done) = mpsc::channel();
        self.send(Job::Flush(reply));
        done.recv().unwrap_or_else(|_| Err(self.stalled()))
    }

    pub fn open_count(&self, upstream: &str) -> u64 {
        self.gauges.open.load().get(upstream).copied().unwrap_or(0)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.send(Job::Stop);
        // A task that the thread woke may have run there, and held the last clone.
        let thread = self.thread.take().filter(|it| it.thread().id() != thread::current().id());
        let _panicked = thread.map(JoinHandle::join);
    }
}

/// The thread, from inside.
struct Desk {
    file: File,
    inode: Option<u64>,
    presence: Presence,
    gauges: Arc<Gauges>,
    /// Kept until they are committed, or their writes would seem in flight for ever.
    updates: Vec<Update>,
    /// Duplicates, by the write that they wait on, and whether each may share its answer.
    waiting: HashMap<Id, Vec<(Claim, bool)>>,
    upkeep_at: Time,
    /// Whether the connection is set to sync each commit.
    syncs: Option<bool>,
    unsynced: bool,
    failing: bool,
}

impl Desk {
    fn run(mut self, inbox: &mpsc::Receiver<Job>) {
        let mut stop = false;
        while !stop {
            let first = match inbox.recv_timeout(self.upkeep_at - clock::now()) {
                Err(RecvTimeoutError::Disconnected) => Some(Job::Stop),
                first => first.ok(),
            };
            let (mut claims, mut intents) = (Vec::new(), Vec::new());
            let (mut tell, mut flushes) = (Vec::new(), Vec::new());
            for job in first.into_iter().chain(inbox.try_iter().take(4096)) {
                if !matches!(job, Job::Update(_)) {
                    self.gauges.queued.fetch_sub(job.weight(), Relaxed);
                }
                match job {
                    Job::Claim(claim) => claims.push(claim),
                    Job::Intend(intent) => intents.push(intent),
                    Job::Update(update) => self.updates.push(update),
                    Job::Tell(reply) => tell.push(reply),
                    Job::Flush(reply) => flushes.push(reply),
                    Job::Stop => stop = true,
                }
            }
            let mut done = self.commit_updates(claims);
            if done.is_err() {
                self.tell_of(&done);
            }
            tell.into_iter().for_each(|reply| _ = reply.send(done.clone()));
            self.commit_intents(intents);
            if !flushes.is_empty() || clock::now() >= self.upkeep_at {
                done = self.upkeep().and(done);
            }
            flushes.into_iter().for_each(|reply| _ = reply.send(done.clone()));
        }
        drop(self.presence);
        let _left_to_the_next = self.file.bury_the_dead();
    }

    fn commit<T>(
        &mut self,
        sync: bool,
        work: impl FnOnce(&Connection, &Self) -> rusqlite::Result<T>,
    ) -> Result<T, JournalError> {
        if self.syncs != Some(sync) {
            let level = if sync { "FULL" } else { "NORMAL" };
            let set = self.file.db.pragma_update(None, "synchronous", level);
            set.map_err(|error| self.file.failure(error))?;
            self.syncs = Some(sync);
        }
        let commit = self.file.begin().and_then(|transaction| {
            let result = work(&transaction, self)?;
            transaction.commit().map(|()| result)
        });
        self.unsynced = !sync || commit.is_err();
        commit.map_err(|error| self.file.failure(error))
    }

    /// Logs a change between working and failing. Each refusal has its event, but not the cause.
    fn tell_of(&mut self, done: &Done) {
        if mem::replace(&mut self.failing, done.is_err()) != done.is_err() {
            #[cfg(feature = "tracing")]
            match done {
                Err(error) => tracing::error!(event = "journal_failed", %error),
                Ok(()) => tracing::info!(event = "journal_recovered"),
            }
        }
    }

    /// Updates and claims, which need no sync.
    fn commit_updates(&mut self, mut claims: Vec<Claim>) -> Done {
        loop {
            // A caller that gave up has sent its last update, and nothing would remove a new row.
            claims.retain(|claim| !claim.reply.is_canceled());
            if self.updates.is_empty() && claims.is_empty() {
                return Ok(());
            }
            let holders = self.commit(false, |db, desk| {
                let writer = desk.presence.id;
                desk.updates.iter().try_for_each(|update| rows::update(db, writer, update))?;
                let reserve = |claim: &Claim| rows::reserve(db, writer, &claim.row);
                claims.iter().map(reserve).collect::<rusqlite::Result<Vec<_>>>()
            });
            let holders = holders.inspect_err(|error| {
                for claim in claims.drain(..) {
                    let _gone = claim.reply.send(Ruling::Fail(error.clone()));
                }
            })?;
            for (claim, holder) in claims.drain(..).zip(holders) {
                let ruling = dedup::rule(&claim.row.fingerprint, holder);
                self.deliver(claim, ruling);
            }
            claims = self.release_waiting();
        }
    }

    fn deliver(&mut self, claim: Claim, mut ruling: Ruling) {
        if let Ruling::Wait { on, share } = ruling {
            let waiting = self.waiting.entry(on).or_default();
            if waiting.len() < MOST_DUPLICATES_WAITING {
                return waiting.push((claim, share));
            }
            ruling = Ruling::Deny(Denied(Duplicate::InFlight, None));
        }
        let _gone = claim.reply.send(ruling);
    }

    /// Shares the answers of the writes that have ended. Duplicates with none to share claim again.
    fn release_waiting(&mut self) -> Vec<Claim> {
        let mut again = Vec::new();
        for update in mem::take(&mut self.updates) {
            self.gauges.queued.fetch_sub(update.weight(), Relaxed);
            let Update::Ended { row, answer, ending, .. } = update else { continue };
            let (of, applied) = (row.id, ending == Ending::Applied);
            for (claim, share) in self.waiting.remove(&row.id).unwrap_or_default() {
                match answer.clone().filter(|_| share) {
                    Some(answer) => _ = claim.reply.send(Ruling::Replay { of, answer, applied }),
                    None => again.push(claim),
                }
            }
        }
        again
    }

    fn commit_intents(&mut self, mut intents: Vec<Intent>) {
        intents.retain(|intent| !intent.reply.is_canceled());
        if intents.is_empty() {
            return;
        }
        // SQLite would go on writing to a file that nobody can open again.
        let done = if self.file.inode() == self.inode {
            self.commit(true, |db, desk| {
                intents.iter().try_for_each(|intent| {
                    rows::intend(db, desk.presence.id, &intent.row, intent.body.as_deref())
                })
            })
        } else {
            Err(self.file.error("it was removed or replaced while in use; restart to go on"))
        };
        self.tell_of(&done);
        intents.into_iter().for_each(|intent| _ = intent.reply.send(done.clone()));
    }

    /// Takes in what time and other processes have done, and syncs what has not been.
    fn upkeep(&mut self) -> Done {
        self.upkeep_at = clock::now() + UPKEEP_EVERY;
        let mut steps = || {
            self.file.bury_the_dead()?;
            self.gauges.open.store(Arc::new(rows::open_counts(&self.file.db)?));
            if rows::expire(&self.file.db, EXPIRE_AT_ONCE)? == EXPIRE_AT_ONCE {
                self.upkeep_at = clock::now() + UPKEEP_EVERY / 100;
            }
            if mem::take(&mut self.unsynced) {
                self.file.db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
            }
            Ok(())
        };
        steps().map_err(|error| self.file.failure(error))
    }
}
