//! The gateway's configuration: read from a file or from flags, and checked before anything listens.

mod effective;
mod file;
mod flags;
mod fleet;
mod route;
mod server;
mod stores;
mod upstream;
mod values;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use teimoso::internal::policy::Policy;
use teimoso_input::Document;

pub use effective::Effective;
use file::File;
pub use flags::Flags;
pub(crate) use fleet::FleetConfig;
pub(crate) use route::Route;
pub(crate) use server::ServerConfig;
pub use stores::journal_of;
pub(crate) use stores::{CacheRules, JournalConfig};
pub(crate) use upstream::UpstreamConfig;

/// Where the fault is, its cause, and the remedy.
#[derive(Debug)]
pub struct ConfigError(String);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}

impl From<teimoso_input::Error> for ConfigError {
    fn from(error: teimoso_input::Error) -> Self {
        Self(error.to_string())
    }
}

type Result<T> = std::result::Result<T, ConfigError>;

/// Looks up an environment variable.
type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

fn process_env(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// What the settings were read from: a file, or else flags.
#[derive(Clone, Copy)]
struct Source<'a> {
    document: Option<&'a Document>,
    env: Env<'a>,
}

impl Source<'_> {
    /// An error about the setting at `path`, with its line or its flag.
    fn error(&self, path: &[&str], message: impl fmt::Display) -> ConfigError {
        match self.document {
            Some(document) => document.error_at(path, message).into(),
            None => flags::error(path, message),
        }
    }

    fn has(&self, path: &[&str]) -> bool {
        self.document.is_some_and(|document| document.has(path))
    }

    /// A relative path starts at the file's folder.
    fn resolve(&self, path: &Path) -> PathBuf {
        self.document.map_or_else(|| path.to_owned(), |document| document.resolve(path))
    }
}

/// A checked configuration, with its certificates read.
#[derive(Debug)]
pub struct Config {
    pub(crate) server: ServerConfig,
    pub(crate) upstreams: Vec<UpstreamConfig>,
    pub(crate) fleet: Option<FleetConfig>,
    pub(crate) alerts: teimoso::Alerts,
    pub(crate) journal: Option<JournalConfig>,
    pub(crate) from_flags: bool,
}

impl Config {
    pub fn load(file: impl AsRef<Path>) -> Result<Self> {
        Self::from_document(&Document::open(file)?, &process_env)
    }

    /// `env` gives `${NAME}`, `HTTPS_PROXY` and `NO_PROXY`.
    pub fn from_document(document: &Document, env: Env<'_>) -> Result<Self> {
        Self::check(&document.parse_with(env)?, Source { document: Some(document), env })
    }

    pub fn from_flags(flags: &Flags) -> Result<Self> {
        Self::check(&flags.as_file()?, Source { document: None, env: &process_env })
    }

    /// Each upstream's name, with its policy for the requests that no route matches.
    pub fn policies(&self) -> impl Iterator<Item = (&str, &Policy)> {
        self.upstreams.iter().map(|upstream| (&*upstream.name, &upstream.base.policy))
    }

    fn check(file: &File, source: Source<'_>) -> Result<Self> {
        if file.upstreams.is_empty() {
            let why = "there is no upstream; add [upstreams.NAME] with url = \"https://...\"";
            return Err(source.error(&["upstreams"], why));
        }
        let upstreams = upstream::check_all(file, source)?;
        let server = ServerConfig::check(&file.server, &upstreams, source)?;
        let fleet =
            file.fleet.as_ref().map(|table| FleetConfig::check(table, source)).transpose()?;
        let alerts = file.alerts.clone();
        alerts
            .check()
            .map_err(|error| source.error(&error.key().split('.').collect::<Vec<_>>(), &error))?;
        let journal = JournalConfig::check(file.journal.as_ref(), &upstreams, source)?;
        Ok(Self {
            server,
            upstreams,
            alerts,
            fleet,
            journal,
            from_flags: source.document.is_none(),
        })
    }
}
