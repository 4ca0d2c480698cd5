//! `[journal]`, and the `cache` of an upstream or a route.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use teimoso::{Journal, JournalError};
use teimoso_input::{
    Document, Flag, Size, Span,
    units::{show_duration, show_size},
};

use super::{Result, Source, UpstreamConfig, file::UpstreamTable, process_env};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [journal]")]
pub(super) struct JournalTable {
    path: Option<PathBuf>,
    store_bodies: Flag,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct JournalConfig {
    pub path: PathBuf,
    store_bodies: bool,
}

impl JournalConfig {
    pub(super) fn check(
        table: Option<&JournalTable>,
        upstreams: &[UpstreamConfig],
        source: Source<'_>,
    ) -> Result<Option<Self>> {
        let Some(table) = table else {
            return upstreams.iter().try_for_each(|it| forbid_dedup(it, source)).map(|()| None);
        };
        let path = table.path.as_deref().unwrap_or(Path::new("teimoso.db"));
        if path.as_os_str().is_empty() {
            let why = "the path is empty; name a file, such as \"teimoso.db\"";
            return Err(source.error(&["journal", "path"], why));
        }
        Ok(Some(Self { path: source.resolve(path), store_bodies: table.store_bodies.0 }))
    }

    /// `before` is the journal in use, which a reload that names the same file keeps.
    pub fn open(&self, before: Option<&Journal>) -> std::result::Result<Journal, JournalError> {
        let kept = before.filter(|journal| journal.is_at(&self.path)).cloned();
        Ok(kept.map_or_else(|| Journal::open(&self.path), Ok)?.store_bodies(self.store_bodies))
    }
}

fn forbid_dedup(upstream: &UpstreamConfig, source: Source<'_>) -> Result<()> {
    let mut routes = [&upstream.base].into_iter().chain(&upstream.routes);
    let Some(first) = routes.position(|route| route.policy.idempotency.dedup.0.is_some()) else {
        return Ok(());
    };
    let route = first.saturating_sub(1).to_string();
    let layers: [&[&str]; 3] = [
        &["upstreams", &upstream.name, "routes", &route],
        &["upstreams", &upstream.name],
        &["defaults"],
    ];
    let layers = layers.map(|layer| [layer, &["idempotency", "dedup"]].concat());
    let at = layers.iter().skip(usize::from(first == 0)).find(|path| source.has(path));
    let why =
        "`dedup` keeps keys and answers in the journal; add [journal] with path = \"teimoso.db\"";
    Err(source.error(at.unwrap_or(&layers[1]), why))
}

/// The journal that a configuration names. Whoever checks entries may lack the gateway's secrets
/// and certificates, so nothing else in the file is looked at.
pub fn journal_of(file: &Path) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct File {
        journal: Option<JournalTable>,
    }

    let document = Document::open(file)?;
    let source = Source { document: Some(&document), env: &process_env };
    // No path can hold a NUL, so it marks a variable that is not set.
    let lenient = |name: &str| process_env(name).or_else(|| Some(format!("\0{name}\0")));
    let File { journal } = document.parse_with(&lenient)?;
    let Some(JournalConfig { path, .. }) = JournalConfig::check(journal.as_ref(), &[], source)?
    else {
        return Err(source.error(&[], "it has no [journal]; name the file with --journal"));
    };
    match path.to_string_lossy().split('\0').nth(1) {
        None => Ok(path),
        Some(name) => {
            let why =
                format!("the environment variable {name} is not set; set it, or use --journal");
            Err(source.error(&["journal", "path"], why))
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct CacheTable {
    ttl: Option<Span>,
    stale_if_error: Option<Span>,
    max_size: Option<Size>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CacheRules {
    pub ttl: Duration,
    /// From the end of `ttl`.
    pub stale_if_error: Duration,
    /// For the whole upstream.
    pub max_size: u64,
}

impl CacheRules {
    /// The upstream's rules, with what `route` sets in their place. None if nothing would be kept.
    /// `at` is the table that holds the last of the two.
    pub(super) fn check(
        upstream: &UpstreamTable,
        route: Option<&CacheTable>,
        at: &[&str],
        source: Source<'_>,
    ) -> Result<Option<Self>> {
        let error = |key: &str, why| Err(source.error(&[at, &["cache", key]].concat(), why));
        let layers = || route.into_iter().chain(&upstream.cache);
        if route.is_some_and(|route| route.max_size.is_some()) {
            return error("max_size", "routes share the upstream's cache; set `max_size` there");
        }
        let ttl = layers().find_map(|layer| layer.ttl);
        let stale = layers().find_map(|layer| layer.stale_if_error);
        let only_sizes_routes = upstream.routes.iter().any(|route| route.cache.is_some());
        if ttl.or(stale).is_none()
            && (route.is_some() || (upstream.cache.is_some() && !only_sizes_routes))
        {
            return error(
                "ttl",
                "this cache would keep nothing; set `ttl`, `stale_if_error` or both",
            );
        }
        let max_size = layers().find_map(|layer| layer.max_size).map_or(64 << 20, |size| size.0);
        if max_size < 1024 {
            return error("max_size", "no answer would fit; write a size such as \"64MiB\"");
        }
        let [ttl, stale_if_error] = [ttl, stale].map(|span| span.map_or(Duration::ZERO, |it| it.0));
        let keeps = !(ttl.is_zero() && stale_if_error.is_zero());
        Ok(keeps.then_some(Self { ttl, stale_if_error, max_size }))
    }
}

impl Serialize for CacheRules {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("ttl", &show_duration(self.ttl))?;
        map.serialize_entry("stale_if_error", &show_duration(self.stale_if_error))?;
        map.serialize_entry("max_size", &show_size(self.max_size))?;
        map.end()
    }
}
