//! The thread that frees memory.
//!
//! A free waits for the GPU, which a drop must not: it may hold Python's lock, or run within a callback of the driver.

use std::sync::mpsc::{Sender, channel};

use crate::base::error::Result;
use crate::base::interrupt;
use crate::base::process::PerProcess;

type Task = Box<dyn FnOnce() + Send>;

static TASKS: PerProcess<Sender<Task>> = PerProcess::new(|| {
    let (sender, tasks) = channel::<Task>();
    // Without the thread, sending fails.
    let _ =
        std::thread::Builder::new().name("arrowfeed-free".into()).spawn(|| tasks.into_iter().for_each(|task| task()));
    sender
});

pub(super) fn later(task: impl FnOnce() + Send + 'static) {
    if let Err(unsent) = TASKS.get().send(Box::new(task)) {
        unsent.0();
    }
}

/// Waits for what has been handed over so far.
pub(super) fn catch_up() -> Result<()> {
    let (sender, done) = channel::<()>();
    later(move || drop(sender));
    interrupt::receive(&done).map(drop)
}
