//! What the passes of one written step have built, for every dataset that derives from it.

use std::any::Any;
use std::sync::{Arc, OnceLock};

pub(super) type Value = Arc<dyn Any + Send + Sync>;

/// A map from the id of a step to its result. Rules may copy a step into many branches, each with a result of its own.
///
/// It is a binary trie that only grows. So it holds no lock that a fork could leave taken.
#[derive(Default)]
pub(super) struct Results(OnceLock<Box<Entry>>);

pub(super) struct Entry {
    id: u128,
    pub(super) value: Value,
    /// Whether a cluster has built it, where all its nodes can read it.
    pub(super) is_shared: bool,
    children: [Results; 2],
}

impl Results {
    pub(super) fn get(&self, id: u128) -> Option<&Entry> {
        let (mut entry, mut bits) = (self.0.get()?, id);
        while entry.id != id {
            entry = entry.children[(bits & 1) as usize].0.get()?;
            bits >>= 1;
        }
        Some(entry)
    }

    /// The first result for an id stays.
    pub(super) fn insert(&self, id: u128, value: &Value, is_shared: bool) -> &Entry {
        let new = || Box::new(Entry { id, value: Arc::clone(value), is_shared, children: Default::default() });
        let (mut entry, mut bits) = (self.0.get_or_init(new), id);
        while entry.id != id {
            entry = entry.children[(bits & 1) as usize].0.get_or_init(new);
            bits >>= 1;
        }
        entry
    }

    /// A copy with only what a cluster has built.
    pub(super) fn only_shared(&self) -> Self {
        let (copy, mut unvisited) = (Self::default(), vec![self]);
        while let Some(results) = unvisited.pop() {
            let Some(entry) = results.0.get() else { continue };
            if entry.is_shared {
                copy.insert(entry.id, &entry.value, true);
            }
            unvisited.extend(&entry.children);
        }
        copy
    }
}
