//! The daemon's own log: to journald with structured fields under systemd, and else to stderr.

use std::{io, os::fd::AsFd};

use parking_lot::RwLock;
use tracing::Level;
use tracing_subscriber::{Layer, filter::dynamic_filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{config, model::LogLevel};

/// Lines with this target are logged at every level.
pub const ALWAYS: &str = config::LOG_ALWAYS;

static LEVEL: RwLock<LogLevel> = RwLock::new(LogLevel::Info);

pub fn level() -> LogLevel {
    *LEVEL.read()
}

pub fn set_level(level: LogLevel) {
    *LEVEL.write() = level;
}

pub fn start(level: LogLevel) {
    set_level(level);
    let journal = if stderr_is_the_journal() { tracing_journald::layer().ok() } else { None };
    let sink = match journal {
        Some(journal) => journal.with_field_prefix(None).with_syslog_identifier("pinfold".into()).boxed(),
        // A log that cannot be written, as on a full disk, must not take the daemon with it.
        None => tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_writer(io::stderr)
            .log_internal_errors(false)
            .boxed(),
    };
    let wanted = dynamic_filter_fn(|line, _| line.target() == ALWAYS || *line.level() <= most_detailed());
    tracing_subscriber::registry().with(sink.with_filter(wanted)).init();
}

fn most_detailed() -> Level {
    match level() {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    }
}

/// The variable alone is not enough: a shell that systemd started passes it on to programs that it redirects.
fn stderr_is_the_journal() -> bool {
    let stderr =
        nix::sys::stat::fstat(io::stderr().as_fd()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stderr.is_ok_and(|stderr| std::env::var("JOURNAL_STREAM") == Ok(stderr))
}
