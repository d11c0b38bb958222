//! State that many threads use at once, kept in several copies so that they seldom meet.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// At 128 threads eight share a stripe, and each holds it for far less than a hundredth of its time.
pub(crate) const STRIPES: usize = 16;

/// The stripe of this thread. Threads take the stripes in turn.
pub(crate) fn local_stripe() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static STRIPE: usize = NEXT.fetch_add(1, Ordering::Relaxed) % STRIPES;
    }
    STRIPE.with(|stripe| *stripe)
}

#[derive(Default)]
#[repr(align(64))]
struct CacheLine<T>(T);

/// One `T` for each stripe, each in cache lines of its own.
#[derive(Default)]
pub(crate) struct Striped<T>(Box<[CacheLine<T>; STRIPES]>);

impl<T> Striped<T> {
    pub(crate) fn get(&self, stripe: usize) -> &T {
        &self.0[stripe % STRIPES].0
    }

    /// The copy that this thread uses.
    pub(crate) fn local(&self) -> &T {
        self.get(local_stripe())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|line| &line.0)
    }
}

/// A sum that is added to often and read seldom.
#[derive(Default)]
pub(crate) struct Counter(Striped<AtomicU64>);

impl Counter {
    pub(crate) fn add(&self, amount: u64) {
        self.0.local().fetch_add(amount, Ordering::Relaxed);
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|part| part.load(Ordering::Relaxed)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_adds_up_more_threads_than_it_has_stripes() {
        let counter = Counter::default();
        std::thread::scope(|scope| {
            for _ in 0..3 * STRIPES {
                scope.spawn(|| (1..=100).for_each(|amount| counter.add(amount)));
            }
        });
        assert_eq!(counter.total(), 3 * STRIPES as u64 * 5050);
    }
}
