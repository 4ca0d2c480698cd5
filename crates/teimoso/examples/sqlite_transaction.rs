//! A blocking SQLite transaction that is retried while the database is locked, and falls back on
//! an API that takes orders for later.
//!
//! `cargo run --example sqlite_transaction`

use std::{error::Error, time::Duration};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use teimoso::{Attempt, Done, Failure, Fallback, Settings, Upstream};
use teimoso_mock::Mock;

type Cause = Box<dyn Error + Send + Sync>;

fn insert(db: &mut Connection, attempt: &Attempt<'_>) -> rusqlite::Result<&'static str> {
    // Nothing can interrupt a blocking attempt, so it keeps to its time itself.
    db.busy_timeout(attempt.time_left().min(Duration::from_millis(20)))?;
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute("INSERT INTO orders (item) VALUES ('tea')", [])?;
    transaction.commit()?;
    Ok("saved")
}

fn classify(error: rusqlite::Error) -> Failure<Cause> {
    match error.sqlite_error_code() {
        // The transaction is rolled back, so it is safe to run again.
        Some(ErrorCode::DatabaseBusy) => Failure::conflict(error.into()),
        // The commit may have reached the disk.
        Some(ErrorCode::SystemIoFailure) => Failure::transient(error.into()),
        _ => Failure::permanent(error.into()),
    }
}

fn enqueue(queue: &Upstream, url: &str) -> Result<Done<&'static str>, teimoso::Error<Cause>> {
    queue.keyed().run_blocking(|attempt| {
        let request = ureq::post(url).header("Idempotency-Key", attempt.key().unwrap_or_default());
        let request = request.config().timeout_global(Some(attempt.time_left())).build();
        request.send("item=tea").map(|_| "queued").map_err(|error| Failure::transient(error.into()))
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let (folder, api) = (tempfile::tempdir()?, Mock::start("503,202")?);
    let open = || Connection::open(folder.path().join("shop.db"));
    let (mut db, other) = (open()?, open()?);
    db.execute("CREATE TABLE orders (item TEXT)", [])?;

    let quick = Settings::new().base(Duration::from_millis(20));
    let database = Upstream::builder("database").settings(quick.clone()).build()?;
    let queue = Upstream::builder("queue").settings(quick).build()?;
    let mut order = || {
        database
            .write()
            .run_blocking(|attempt| insert(&mut db, &attempt).map_err(classify))
            .fallback_call(|| enqueue(&queue, api.url()))
            .map_err(|error| error.to_string())
    };

    let free = order()?;
    println!("with the database free: {} ({})", *free, free.report());
    other.execute("BEGIN IMMEDIATE", [])?;
    let locked = order()?;
    println!("with it locked: {} ({})", *locked, locked.report());

    assert!(!free.is_fallback() && locked.is_fallback() && api.resources().len() == 1);
    Ok(())
}
