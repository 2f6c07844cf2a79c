//! pardb's own log: the subscriber of one process, and the logging of errors that cannot be returned.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::panic::Location;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// The filter of `--log` when `PARDB_LOG` is not set.
pub const DEFAULT_FILTER: &str = "debug";

/// For results whose failure the caller cannot act on.
pub trait LogError<T> {
    /// Logs an error with the failed `operation` and the caller's source line. Returns the value of a success.
    fn log_error(self, operation: &str) -> Option<T>;
}

impl<T, E: Display> LogError<T> for Result<T, E> {
    #[track_caller]
    fn log_error(self, operation: &str) -> Option<T> {
        match self {
            Ok(value) => Some(value),
            Err(error) => {
                let caller = Location::caller();
                tracing::warn!(%caller, "cannot {operation}: {error:#}");
                None
            }
        }
    }
}

/// Opens the log for appending, since several processes write to it. Without a `file` it is standard error.
pub fn open_log(file: Option<&Path>) -> Result<File> {
    let Some(path) = file else { return Ok(std::io::stderr().as_fd().try_clone_to_owned()?.into()) };
    let opened = File::options().create(true).append(true).open(path);
    opened.with_context(|| format!("cannot open the log file {}", path.display()))
}

/// Replaces the message of a panic. `describe_job` says what becomes of the job.
pub fn report_panics(describe_job: fn() -> &'static str) {
    std::panic::set_hook(Box::new(move |panic| {
        let backtrace = std::backtrace::Backtrace::force_capture();
        tracing::error!("{panic}\n{backtrace}");
        let location = panic.location().map(Location::to_string).unwrap_or_default();
        let payload = panic.payload();
        let message =
            payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        // `eprintln` would panic again if standard error is closed.
        let _ = writeln!(
            std::io::stderr(),
            "pardb: internal error at {location}: {}\npardb: {}. For a bug report, repeat this with --log FILE",
            message.unwrap_or_default().escape_debug(),
            describe_job()
        );
    }));
}

/// Parses a filter such as `debug` or `warn,pardb_agent=trace`.
fn parse_filter(filter: &str) -> Result<Targets> {
    filter.parse().with_context(|| format!("invalid log filter `{filter}`"))
}

/// Starts this process's log. Each line begins with `source`, and reaches `output` in one write.
pub fn start_log(filter: &str, source: String, output: impl Write + Send + 'static) -> Result<()> {
    let writer = Mutex::new(PrefixedWriter { prefix: source, output });
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
    Ok(tracing_subscriber::registry().with(layer).with(parse_filter(filter)?).try_init()?)
}

struct PrefixedWriter<W> {
    prefix: String,
    output: W,
}

impl<W: Write> Write for PrefixedWriter<W> {
    /// The subscriber writes one whole event at a time.
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        self.output.write_all(&[self.prefix.as_bytes(), b" ", event].concat())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.output.flush()
    }
}
