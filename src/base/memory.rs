//! How much memory this process can still have.
//!
//! The system grants allocations that it cannot back, and kills the process when they are used. So a large one is
//! checked here first.

use super::error::{Error, ErrorKind, Result};
use super::process::memory_limit;
use super::size;

/// A check reads a few files, in about 100 µs. Touching this many fresh bytes takes a hundred times as long.
const MIN_CHECKED_BYTES: u64 = 64 << 20;

/// The bytes that are left under the machine's memory, the cgroup's limit, `RLIMIT_AS` and `RLIMIT_DATA`.
pub(crate) fn available() -> u64 {
    // SAFETY: `sysconf` only reads a setting.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.unsigned_abs();
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let mut fields = statm.split(' ').map(|pages| pages.parse().unwrap_or(0) * page_bytes);
    let [mapped, resident, shared, _, _, data] = std::array::from_fn(|_| fields.next().unwrap_or(0));
    let soft_limit = |resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the call only fills `limit`.
        unsafe { libc::getrlimit(resource, &raw mut limit) };
        limit.rlim_cur
    };
    memory_limit()
        .saturating_sub(resident.saturating_sub(shared))
        .min(soft_limit(libc::RLIMIT_AS).saturating_sub(mapped))
        .min(soft_limit(libc::RLIMIT_DATA).saturating_sub(data))
}

/// What one query, or the piles of a shuffle, may take.
pub(crate) fn budget() -> Result<u64> {
    Ok(size::from_env("ARROWFEED_MEMORY_LIMIT")?.unwrap_or_else(|| memory_limit() / 4))
}

/// Fails if `bytes` more cannot be had. `what` needs them, and `remedy` says how to need fewer.
pub(crate) fn check(bytes: u64, what: &str, remedy: &str) -> Result<()> {
    if bytes < MIN_CHECKED_BYTES {
        return Ok(());
    }
    let left = available();
    if bytes <= left {
        return Ok(());
    }
    let sizes = format!("{what} needs {}, and {} is left", size::bytes(bytes), size::bytes(left));
    Err(Error::new(ErrorKind::Io, format!("there is not enough memory: {sizes}; {remedy}, or raise the limit")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_fit_is_refused() {
        assert!(available() <= memory_limit());
        check(MIN_CHECKED_BYTES, "this", "ask for less").unwrap();
        let error = check(1 << 60, "this", "ask for less").unwrap_err().to_string();
        assert!(error.contains("this needs 1152921.5 TB") && error.contains("ask for less"), "{error}");
    }
}
