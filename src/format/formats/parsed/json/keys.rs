//! The keys of a column's objects, in the order of their first appearance.

use std::collections::HashMap;

#[derive(Clone, Default)]
pub(super) struct KeyIndex {
    pub(super) names: Vec<String>,
    places: HashMap<Vec<u8>, usize>,
}

impl KeyIndex {
    /// Objects mostly repeat one order, so `guess` saves hashing.
    #[inline]
    pub(super) fn find(&self, key: &[u8], guess: usize) -> Option<usize> {
        match self.names.get(guess) {
            Some(name) if name.as_bytes() == key => Some(guess),
            _ => self.places.get(key).copied(),
        }
    }

    pub(super) fn add(&mut self, key: &[u8]) -> usize {
        self.places.insert(key.to_vec(), self.names.len());
        self.names.push(String::from_utf8_lossy(key).into_owned());
        self.names.len() - 1
    }
}
