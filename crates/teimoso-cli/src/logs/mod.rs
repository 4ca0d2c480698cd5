//! The log on standard error.

mod line;
mod queue;

use std::{
    env,
    io::{self, IsTerminal},
    sync::Arc,
};

use tracing::{Event, Metadata, Subscriber, level_filters::LevelFilter, span};

use line::{Line, Style};
use queue::Queue;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Args {
    /// How to write the log [default: text on a terminal, json elsewhere]
    #[arg(long, global = true, ignore_case = true, value_name = "FORMAT")]
    log_format: Option<Format>,

    /// The least severe events to log [default: info for proxy and mock; other commands log nothing]
    #[arg(long, global = true, ignore_case = true, value_name = "LEVEL")]
    log_level: Option<Level>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Json,
    Text,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

/// Writes out what is left of the log when dropped.
#[derive(Debug)]
pub struct Flush(Arc<Queue>);

impl Drop for Flush {
    fn drop(&mut self) {
        teimoso::internal::observe::ticker::tick_now();
        self.0.flush();
    }
}

/// Starts the log, if the command is a `server` or a level was asked for.
pub fn start(args: &Args, server: bool) -> Option<Flush> {
    let level = match args.log_level.or(server.then_some(Level::Info))? {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    let terminal = io::stderr().is_terminal();
    let style = match (args.log_format, terminal) {
        (Some(Format::Json), _) | (None, false) => Style::Json,
        (_, true) if env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) => Style::Colour,
        _ => Style::Plain,
    };
    let queue = Queue::start(io::stderr(), move |count| Line::dropped(count).render(style)).ok()?;
    tracing::subscriber::set_global_default(Logger { level, style, queue: queue.clone() }).ok()?;
    Some(Flush(queue))
}

/// Takes our own events, and no spans.
struct Logger {
    level: LevelFilter,
    style: Style,
    queue: Arc<Queue>,
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // Other crates' events may quote headers and bodies.
        metadata.target().starts_with("teimoso")
            && !metadata.is_span()
            && *metadata.level() <= self.level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        let line = Line::of(event);
        self.queue.push(&line.render(self.style), line.is_vital());
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
