//! One event as one line, in which no value can start another line or steer a terminal.

use std::fmt::{self, Write};

use jiff::Timestamp;
use serde_json::Value;
use tracing::{
    Event, Level,
    field::{Field, Visit},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Json,
    Plain,
    Colour,
}

#[derive(Debug)]
pub struct Line {
    time: Timestamp,
    level: Level,
    event: String,
    fields: Vec<(&'static str, Value)>,
}

impl Line {
    fn new(level: Level, event: &str) -> Self {
        Self { time: Timestamp::now(), level, event: event.to_owned(), fields: Vec::new() }
    }

    pub fn of(event: &Event<'_>) -> Self {
        let mut line = Self::new(*event.metadata().level(), "message");
        event.record(&mut line);
        line
    }

    /// Stands where `count` lines were lost to a slow reader.
    pub fn dropped(count: u64) -> Self {
        Self { fields: vec![("count", count.into())], ..Self::new(Level::WARN, "logs_dropped") }
    }

    /// Whether it may be the only trace of a write that a person must check.
    pub fn is_vital(&self) -> bool {
        self.event == "outcome_unknown"
    }

    pub fn render(&self, style: Style) -> String {
        let mut text = String::with_capacity(256);
        let _infallible = match style {
            Style::Json => self.json(&mut text),
            _ => self.text(&mut text, style == Style::Colour),
        };
        text + "\n"
    }

    fn json(&self, out: &mut String) -> fmt::Result {
        let level = self.level.as_str().to_ascii_lowercase();
        let event = Value::from(self.event.as_str());
        write!(out, r#"{{"time":"{:.3}","level":"{level}","event":{event}"#, self.time)?;
        for (name, value) in &self.fields {
            write!(out, r#","{name}":{value}"#)?;
        }
        out.write_char('}')
    }

    fn text(&self, out: &mut String, colour: bool) -> fmt::Result {
        let tint = match self.level {
            Level::ERROR => "\x1b[31m",
            Level::WARN => "\x1b[33m",
            Level::INFO => "\x1b[32m",
            _ => "\x1b[34m",
        };
        let [tint, dim, bold, reset] =
            if colour { [tint, "\x1b[2m", "\x1b[1m", "\x1b[0m"] } else { [""; 4] };
        let Self { time, level, event, .. } = self;
        let level = level.as_str();
        write!(out, "{dim}{time:.3}{reset} {tint}{level:<5}{reset} {bold}{event}{reset}")?;
        for (name, value) in &self.fields {
            write!(out, " {dim}{name}={reset}")?;
            match value {
                Value::String(word) if is_bare(word) => out.write_str(word),
                Value::String(text) => write!(out, "{text:?}"),
                other => write!(out, "{other}"),
            }?;
        }
        Ok(())
    }

    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("event", Value::String(event)) => self.event = event,
            field => self.fields.push(field),
        }
    }
}

fn is_bare(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"')
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "/a\n{\"level\":\"error\"}\x1b[2J\u{9b}\u{202e}";

    fn line() -> Line {
        let fields =
            vec![("path", HOSTILE.into()), ("attempt", 2.into()), ("method", "GET".into())];
        Line { time: Timestamp::UNIX_EPOCH, fields, ..Line::new(Level::WARN, "retry_attempt") }
    }

    #[test]
    fn json_is_one_object_that_starts_with_time_level_and_event() {
        let text = line().render(Style::Json);
        let start = r#"{"time":"1970-01-01T00:00:00.000Z","level":"warn","event":"retry_attempt","#;
        assert!(text.starts_with(start), "{text}");
        assert_eq!(text.lines().count(), 1);
        let object: Value = serde_json::from_str(&text).unwrap();
        assert_eq!((&object["path"], &object["attempt"]), (&HOSTILE.into(), &2.into()));
    }

    #[test]
    fn text_escapes_whatever_could_steer_a_terminal() {
        assert_eq!(
            line().render(Style::Plain).trim_end(),
            r#"1970-01-01T00:00:00.000Z WARN  retry_attempt path="/a\n{\"level\":\"error\"}\u{1b}[2J\u{9b}\u{202e}" attempt=2 method=GET"#
        );
    }
}
