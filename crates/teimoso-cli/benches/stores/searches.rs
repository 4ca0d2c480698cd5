//! The commands on a very large journal.

use std::{
    fs,
    io::Read,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::{median, server::Postgres};

/// A journal that SQL has filled, since a gateway would need a quarter of an hour.
struct Filled {
    place: String,
    name: &'static str,
    _keeps: (TempDir, Option<Postgres>),
}

/// A key that sorts at random, as a UUID does, and that both SQL and [`key`] can work out.
const KEY: &str = "CAST(i * 2654435761 % 4294967291 AS text) || '-5f0e-4c1b-9a7d-3b2c1d0e9f8a'";

fn key(number: u64) -> String {
    format!("{}-5f0e-4c1b-9a7d-3b2c1d0e9f8a", number * 2_654_435_761 % 4_294_967_291)
}

impl Filled {
    /// A tenth of the rows are open entries, and the rest are history.
    fn new(rows: u64, on_postgres: bool) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let database = on_postgres.then(Postgres::durable);
        let file = folder.path().join("teimoso.db").display().to_string();
        let place = database.as_ref().map_or(file, |database| database.url("postgres"));
        let location = teimoso_store::Location::file_or_url(place.as_ref()).unwrap();
        drop(teimoso::Journal::at(&location).unwrap());

        let (hash, short_hash, indexes) = match on_postgres {
            true => (
                "sha256(int8send(i))",
                "decode(md5(i::text), 'hex')",
                "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = 'teimoso' AND indexname !~ 'pkey|salts'",
            ),
            false => (
                "randomblob(32)",
                "randomblob(16)",
                "SELECT name, sql FROM sqlite_schema WHERE type = 'index'",
            ),
        };
        let numbers = format!(
            "WITH RECURSIVE n(i) AS (SELECT CAST(1 AS bigint) UNION ALL SELECT i + 1 FROM n WHERE i < {rows})"
        );
        let names = "id, time, upstream, method, path, key, reference, attempts, body_hash, state, last_status";
        let values = format!(
            "(1700000000000 + i * 50) << 20, 1700000000000 + i * 50, 'api', 'POST', '/v1/charges', {KEY}, \
             'order-' || i, 1, {hash}"
        );
        let fill = format!(
            "{numbers} INSERT INTO history ({names}, expires, request_id) SELECT {values}, 'succeeded', 201, \
                9000000000000, 'req_' || i FROM n WHERE i % 10 > 0; \
             {numbers} INSERT INTO writes ({names}, key_hash, identity, request) SELECT {values}, 'unknown', \
                504, {short_hash}, {short_hash}, {short_hash} FROM n WHERE i % 10 = 0;"
        );
        // The indexes are much quicker to make afterwards.
        let without = |indexes: Vec<(String, String)>| {
            let drop = indexes.iter().map(|(name, _)| format!("DROP INDEX {name};"));
            let create = indexes.iter().map(|(_, sql)| format!("{sql};"));
            drop.chain([fill.clone()]).chain(create).collect::<String>()
        };
        if let Some(database) = &database {
            let indexes = database.sql("postgres", indexes);
            let pairs = indexes.lines().filter_map(|line| line.split_once('|'));
            let script = without(pairs.map(|(name, sql)| (name.into(), sql.into())).collect());
            database.sql("postgres", &format!("{script} ANALYZE"));
        } else {
            let db = rusqlite::Connection::open(&place).unwrap();
            let mut query = db.prepare(indexes).unwrap();
            let pairs = query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap);
            db.execute_batch(&without(pairs.collect())).unwrap();
        }
        Self {
            place,
            name: if on_postgres { "PostgreSQL" } else { "SQLite" },
            _keeps: (folder, database),
        }
    }

    fn list(&self, args: &[&str]) -> Command {
        let mut command = Command::new(crate::rig::binary());
        command.args(["journal", "list", "--journal", &self.place]).args(args);
        command
    }

    /// The median milliseconds of whole commands, each for another write.
    fn search(&self, flag: &str, text: fn(u64) -> String, rows: u64) -> f64 {
        let mut rng = fastrand::Rng::with_seed(flag.len() as u64);
        median([(); 21].map(|()| {
            let (text, began) = (text(rng.u64(1..=rows)), Instant::now());
            let output = self.list(&[flag, &text, "--csv"]).output().unwrap();
            let (took, found) = (began.elapsed(), String::from_utf8(output.stdout).unwrap());
            assert!(found.lines().count() == 2 && found.contains(&text), "{text}: {found}");
            took.as_secs_f64() * 1e3
        }))
    }

    /// The peak MiB and the time of a listing of the open entries.
    fn listing(&self, format: &str, entries: u64) -> (f64, Duration) {
        let began = Instant::now();
        let mut list = self.list(&[format]).stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, mut buffer) = (list.stdout.take().unwrap(), vec![0; 1 << 16]);
        let (end, mut count, mut peak) = (if format == "--csv" { b'\n' } else { b'}' }, 0, 0.0);
        while let length @ 1.. = output.read(&mut buffer).unwrap() {
            count += buffer[..length].iter().filter(|byte| **byte == end).count() as u64;
            let status = fs::read_to_string(format!("/proc/{}/status", list.id())).unwrap();
            let kib =
                status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
            peak = kib.map_or(peak, |kib| kib.trim().parse::<f64>().unwrap() / 1024.0);
        }
        assert!(list.wait().unwrap().success() && peak > 0.0);
        assert_eq!(count, entries + u64::from(format == "--csv"));
        (peak, began.elapsed())
    }
}

pub fn run(rows: u64) -> bool {
    let met = [false, true].map(|on_postgres| {
        let journal = Filled::new(rows, on_postgres);
        let by_reference = journal.search("--reference", |number| format!("order-{number}"), rows);
        let (by_key, name) = (journal.search("--key", key, rows), journal.name);
        println!(
            "{name}, {rows} entries: {by_reference:.0} ms by reference, {by_key:.0} ms by key"
        );
        let peaks = ["--json", "--csv"].map(|format| {
            let (peak, took) = journal.listing(format, rows / 10);
            println!("{name}, listing {} with {format}: {peak:.0} MiB, {took:.1?}", rows / 10);
            peak
        });
        by_reference.max(by_key) <= 50.0 && peaks.iter().all(|peak| *peak <= 50.0)
    });
    met == [true; 2]
}
