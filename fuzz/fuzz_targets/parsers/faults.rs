//! What counts as a fault, besides the aborts, sanitiser reports and limits that libFuzzer sees itself.
//!
//! The library turns panics into errors. One in its own code is still a fault, and one in another crate is only if it
//! escapes. So is an array that breaks Arrow's rules.

use std::backtrace::Backtrace;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{LazyLock, OnceLock};

use arrowfeed::arrow::array::RecordBatch;
use arrowfeed::host::{Console, set_console};

/// Where a fault happened, and what it was.
type Fault = (String, String);

static FOUND: OnceLock<Sender<Fault>> = OnceLock::new();

thread_local! {
    static UNREPORTED: Receiver<Fault> = {
        let (sender, receiver) = channel();
        FOUND.get_or_init(|| sender);
        receiver
    };
}

/// If this is set, the first input for each place is saved there and the run goes on.
static FOLDER: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("ARROWFEED_FUZZ_FINDINGS").ok());

struct Silent;

impl Console for Silent {
    fn warn(&self, _: &str) {}

    fn progress(&self, _: &str) {}
}

fn note(place: String, what: String) {
    FOUND.get().inspect(|found| _ = found.send((place, what)));
}

/// The function that called into the standard library, for a panic there.
fn caller() -> Option<String> {
    let trace = Backtrace::force_capture().to_string();
    let names = trace.lines().filter_map(|line| Some(line.split_once(": ")?.1));
    let is_standard = |name: &str| {
        let name = name.trim_start_matches(['<', '&']);
        ["core::", "std::", "alloc::", "__rust"].iter().any(|start| name.starts_with(start))
            || name.split_once(" as core::").is_some_and(|(own, _)| !own.contains("::"))
    };
    names.skip_while(|name| !name.contains("core::panicking")).find(|name| !is_standard(name)).map(str::to_owned)
}

fn own_place(panic: &PanicHookInfo) -> Option<String> {
    let location = panic.location()?;
    match location.file() {
        file if file.contains("/registry/") => None,
        file if file.contains("library/") => caller().filter(|name| name.contains("arrowfeed::")),
        file => Some(format!("{}:{}", file.rsplit_once("src/").map_or(file, |(_, own)| own), location.line())),
    }
}

pub fn watch() {
    set_console(Box::new(Silent));
    UNREPORTED.with(|_| ());
    panic::set_hook(Box::new(|panic| own_place(panic).into_iter().for_each(|place| note(place, panic.to_string()))));
}

pub fn check_arrays(batch: &RecordBatch) {
    for error in batch.columns().iter().filter_map(|column| column.to_data().validate_full().err()) {
        note("an invalid array".into(), error.to_string());
    }
}

/// Runs `work`, and reports its faults as those of `input`.
pub fn during(input: &[u8], work: impl FnOnce()) {
    if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(work)) {
        let what = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let what = what.unwrap_or_default();
        note(format!("uncaught {}", what.replace(char::is_numeric, "")), what.to_owned());
    }
    for (place, what) in UNREPORTED.with(|faults| faults.try_iter().collect::<Vec<_>>()) {
        let name: String =
            place.chars().map(|own| if own.is_ascii_alphanumeric() { own } else { '-' }).take(90).collect();
        let path = FOLDER.as_ref().map(|folder| Path::new(folder).join(format!("{}-{name}", *crate::PARSER)));
        if !path.as_ref().is_some_and(|path| path.exists()) {
            eprintln!("FAULT at {place}: {what}");
            if path.is_none_or(|path| std::fs::write(path, input).is_err()) {
                std::process::abort();
            }
        }
    }
}
