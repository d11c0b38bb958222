//! State that must not be shared with a forked child.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// A number that changes in the child of every fork. Unlike the process id, it costs no system call.
pub(crate) fn generation() -> u64 {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn forked() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    if !WATCHING.load(Ordering::Relaxed) && !WATCHING.swap(true, Ordering::Relaxed) {
        // SAFETY: the handler only increments an atomic, which is allowed between fork and exec.
        unsafe { libc::pthread_atfork(None, None, Some(forked)) };
    }
    FORKS.load(Ordering::Relaxed)
}

/// A global that is built anew after a fork, where threads are gone and locks may be held for ever.
pub(crate) struct PerProcess<T: 'static> {
    current: AtomicPtr<(u64, T)>,
    build: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub(crate) const fn new(build: fn() -> T) -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), build }
    }

    pub(crate) fn get(&self) -> &'static T {
        let now = generation();
        loop {
            let seen = self.current.load(Ordering::Acquire);
            // SAFETY: a published pointer comes from `Box::into_raw` and is never freed.
            if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(built, _)| *built == now) {
                return value;
            }
            let fresh = Box::into_raw(Box::new((now, (self.build)())));
            if self.current.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread won, so `fresh` was never published.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// How many blocks this process has read from storage. While it stands still, the data is in the page cache.
pub(crate) fn storage_reads() -> i64 {
    // SAFETY: `rusage` is plain integers, and the call only fills it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_inblock + usage.ru_majflt
    }
}

/// The processor time that this thread has used.
pub(crate) fn thread_time() -> std::time::Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Has the allocator give its unused pages back to the system, where it can.
pub(crate) fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The memory that this process and its page cache may use: the machine's, or its cgroup's limit.
pub(crate) fn memory_limit() -> u64 {
    // SAFETY: `sysconf` only reads settings.
    let machine = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) }.unsigned_abs();
    let read = |path: String| std::fs::read_to_string(path).ok();
    let groups = read("/proc/self/cgroup".into()).unwrap_or_default();
    let lines = groups.lines().filter(|line| line.starts_with("0::") || line.contains(":memory:"));
    lines
        .filter_map(|line| line.rsplit(':').next())
        .flat_map(|group| std::path::Path::new(group).ancestors().map(std::path::Path::display))
        .flat_map(|group| {
            [format!("/sys/fs/cgroup{group}/memory.max"), format!("/sys/fs/cgroup/memory{group}/memory.limit_in_bytes")]
        })
        .filter_map(|path| read(path)?.trim().parse().ok())
        .fold(machine, u64::min)
}
