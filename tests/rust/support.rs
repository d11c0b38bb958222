use std::sync::Arc;

use arrowfeed::Dataset;
use arrowfeed::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrowfeed::arrow::datatypes::Int64Type;

/// Xorshift: a fixed algorithm, so that a failing seed fails everywhere.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self((seed + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15))
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) % bound
    }
}

pub fn numbers(count: i64) -> Dataset {
    Dataset::from_dict([("n", Arc::new(Int64Array::from_iter_values(0..count)) as ArrayRef)]).unwrap()
}

pub fn integers(batches: &[RecordBatch], name: &str) -> Vec<i64> {
    batches.iter().flat_map(|batch| batch[name].as_primitive::<Int64Type>().values().to_vec()).collect()
}

pub fn epoch(dataset: &Dataset, size: usize, threads: usize, epoch: u64) -> Vec<RecordBatch> {
    // Only this lets an epoch be empty when rows were left over.
    let loader = dataset.batch(size).unwrap().loader().remainder(arrowfeed::Remainder::Uneven);
    let loader = loader.threads(threads).build().unwrap();
    loader.epoch(epoch).map(|batch| batch.unwrap().arrow().clone()).collect()
}
