//! Where a long-running command's log goes, and how much of it.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::{Level, LogFormat};

pub fn start(level: Level, format: LogFormat) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // Libraries' debugging output has every frame in it.
    let filter = Targets::new().with_target("lockd", level).with_default(level.min(LevelFilter::WARN));
    // openraft logs every call to a sentinel that is down.
    let filter = filter.with_target("openraft", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer()
        .log_internal_errors(false)
        .with_target(false)
        .with_writer(io::stderr);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}
