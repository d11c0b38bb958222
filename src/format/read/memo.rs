//! A bounded memo of what is costly to read again, such as the footers of files.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use parking_lot::RwLock;

use crate::base::error::Result;

/// Threads that work on different files or columns then seldom touch one lock.
const SHARDS: usize = 16;

/// A shard that is full starts over, which costs less than tracking the use of each value.
pub(crate) struct Memo<K, V> {
    shards: [RwLock<HashMap<K, V>>; SHARDS],
    shard_capacity: usize,
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    /// Has room for `capacity` values, even if they spread unevenly, and never holds more than twice as many.
    pub(crate) fn new(capacity: usize) -> Self {
        Self { shards: Default::default(), shard_capacity: (2 * capacity).div_ceil(SHARDS) }
    }

    fn shard(&self, key: &K) -> &RwLock<HashMap<K, V>> {
        &self.shards[BuildHasherDefault::<DefaultHasher>::new().hash_one(key) as usize % SHARDS]
    }

    pub(crate) fn has(&self, key: &K) -> bool {
        self.shard(key).read().contains_key(key)
    }

    /// No lock is held during `make`, so two threads may both run it.
    pub(crate) fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let shard = self.shard(&key);
        if let Some(value) = shard.read().get(&key) {
            return Ok(value.clone());
        }
        let value = make()?;
        let mut values = shard.write();
        if values.len() >= self.shard_capacity {
            values.clear();
        }
        Ok(values.entry(key).or_insert(value).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::Error;

    #[test]
    fn keeps_values_but_not_errors_and_stays_bounded() {
        let memo = Memo::new(32);
        assert!(memo.get(1, || Err(Error::data("damaged"))).is_err());
        assert_eq!(memo.get(1, || Ok(10)).unwrap(), 10);
        assert_eq!(memo.get(1, || Ok(20)).unwrap(), 10);
        for key in 2..1000 {
            assert_eq!(memo.get(key, || Ok(key)).unwrap(), key);
        }
        assert!((1..=64).contains(&(0..1000).filter(|key| memo.has(key)).count()));
    }
}
