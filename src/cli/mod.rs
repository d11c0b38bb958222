//! The `arrowfeed` command. The binary and the Python package both run this.

mod arguments;
mod bench;
mod cache;
mod commands;
mod console;

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Parser;

use self::arguments::{Arguments, CacheCommand, Command};
use self::console::Screen;
use crate::base::error::Result;
use crate::base::{interrupt, notice};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// The first Ctrl-C lets unfinished files be removed, and a second one ends the process at once.
extern "C" fn on_interrupt(signal: libc::c_int) {
    INTERRUPTED.store(true, Ordering::Relaxed);
    // SAFETY: `signal` may be called in a handler.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Runs the command, whose name is the first argument, and gives its exit code.
pub fn run_command_line(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, json } = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(help_or_mistake) => {
            // Help that nobody reads is no failure.
            let _ = help_or_mistake.print();
            return if help_or_mistake.use_stderr() { 2 } else { 0 };
        }
    };
    notice::use_terminal(|message| console::say("warning", message));
    // SAFETY: the handler only stores to an atomic and resets itself.
    let earlier =
        unsafe { libc::signal(libc::SIGINT, on_interrupt as extern "C" fn(libc::c_int) as libc::sighandler_t) };
    let mut screen = Screen { json, is_closed: false };
    let outcome = interrupt::interruptible(|| INTERRUPTED.load(Ordering::Relaxed), || run(&mut screen, command));
    // SAFETY: this is the handler that was there before.
    unsafe { libc::signal(libc::SIGINT, earlier) };
    match outcome {
        Err(_) if INTERRUPTED.swap(false, Ordering::Relaxed) => 130,
        Err(error) if !screen.is_closed => {
            console::say("error", &error.to_string());
            1
        }
        _ => 0,
    }
}

fn run(screen: &mut Screen, command: Command) -> Result<()> {
    match command {
        Command::Info(input) => commands::info(screen, &input),
        Command::Head { input, rows, printing } => screen.rows(&input.open()?, Some(rows), &printing),
        Command::Sql(query) => commands::sql(screen, &query),
        Command::Convert { input, condition, output } => {
            commands::convert(screen, &input, condition.as_deref(), &output)
        }
        Command::Tokenize(job) => commands::tokenize(screen, &job),
        Command::Preview(job) => commands::preview(screen, &job),
        Command::Index(input) => commands::index(screen, &input),
        Command::Bench(bench) => bench::run(screen, &bench),
        Command::Cache(CacheCommand::List) => cache::list(screen),
        Command::Cache(CacheCommand::Clear) => cache::clear(screen),
    }
}
