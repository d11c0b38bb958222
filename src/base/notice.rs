//! What arrowfeed tells a person while it works: warnings, and the progress of long builds.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indicatif::HumanDuration;
use parking_lot::Mutex;

use super::process::PerProcess;

/// Where notices go. The default writes to standard error.
pub trait Console: Send + Sync {
    /// Shows a warning.
    fn warn(&self, message: &str);
    /// Shows `text`, which starts with a carriage return, if a person is watching.
    fn progress(&self, text: &str);
}

/// Standard error, with a way to word a warning.
struct Stderr(fn(&str));

impl Console for Stderr {
    fn warn(&self, message: &str) {
        self.0(message);
    }

    fn progress(&self, text: &str) {
        if std::io::stderr().is_terminal() {
            let _ = write!(std::io::stderr(), "{text}");
        }
    }
}

static CONSOLE: OnceLock<Box<dyn Console>> = OnceLock::new();

/// Sends notices elsewhere, such as to a notebook. Only the first call counts.
pub fn set_console(console: Box<dyn Console>) {
    CONSOLE.get_or_init(|| console);
}

static TERMINAL: OnceLock<Stderr> = OnceLock::new();

/// For the command line, which writes to standard error even when Python runs it.
pub(crate) fn use_terminal(warn: fn(&str)) {
    TERMINAL.get_or_init(|| Stderr(warn));
}

fn console() -> &'static dyn Console {
    // A closed standard error is no reason to stop the work.
    static DEFAULT: Stderr = Stderr(|message| drop(writeln!(std::io::stderr(), "arrowfeed: {message}")));
    match (TERMINAL.get(), CONSOLE.get()) {
        (None, Some(console)) => &**console,
        (terminal, _) => terminal.unwrap_or(&DEFAULT),
    }
}

pub(crate) fn warn(message: &str) {
    console().warn(message);
}

pub(crate) fn warn_once(message: String) {
    static SAID: PerProcess<Mutex<HashSet<String>>> = PerProcess::new(Mutex::default);
    if SAID.get().lock().insert(message.clone()) {
        console().warn(&message);
    }
}

/// A bar that appears only when the work turns out to be long. Workers share it.
pub(crate) struct Progress {
    label: String,
    total: u64,
    done: AtomicU64,
    began: Instant,
    drawn: Mutex<Option<Instant>>,
}

impl Progress {
    const QUIET: Duration = Duration::from_secs(1);
    const REDRAW: Duration = Duration::from_millis(200);
    const WIDTH: usize = 24;

    pub(crate) fn new(label: impl Into<String>, total: u64) -> Arc<Self> {
        Arc::new(Self { label: label.into(), total, done: 0.into(), began: Instant::now(), drawn: Mutex::new(None) })
    }

    pub(crate) fn advance(&self, amount: u64) {
        let done = self.done.fetch_add(amount, Ordering::Relaxed) + amount;
        let Some(mut drawn) = self.drawn.try_lock() else { return };
        if self.began.elapsed() >= Self::QUIET && drawn.is_none_or(|last| last.elapsed() >= Self::REDRAW) {
            *drawn = Some(Instant::now());
            console().progress(&self.line(done));
        }
    }

    fn line(&self, done: u64) -> String {
        let share = (done.max(1) as f64 / self.total.max(1) as f64).min(1.0);
        let bar = "#".repeat((share * Self::WIDTH as f64) as usize);
        let (time, word) = match done >= self.total {
            true => (self.began.elapsed(), "in all"),
            false => (self.began.elapsed().mul_f64((1.0 / share - 1.0).min(1e6)), "left"),
        };
        let time = format!("{:#} {word}", HumanDuration(time));
        format!("\r{} [{bar:<width$}] {:3.0}% {time:<12}", self.label, share * 100.0, width = Self::WIDTH)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn.get_mut().is_some() {
            console().progress(&(self.line(self.done.load(Ordering::Relaxed)) + "\n"));
        }
    }
}
