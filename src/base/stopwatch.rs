//! Time spent in a stage, added up over threads.

use std::time::{Duration, Instant};

use super::striped::Counter;

#[derive(Default)]
pub(crate) struct Stopwatch {
    nanoseconds: Counter,
}

impl Stopwatch {
    pub(crate) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.nanoseconds.add(began.elapsed().as_nanos() as u64);
        result
    }

    pub(crate) fn total(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.total())
    }
}
