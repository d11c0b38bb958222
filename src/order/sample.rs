//! Rows drawn at random, anew in each epoch.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::{Shuffle, Slot};
use crate::base::error::{Error, Result};
use crate::base::hash::keyed;

/// Keeps a sample apart from a shuffle with the same seed.
const PURPOSE: u64 = u64::from_le_bytes(*b"sample\0\0");
const REMEMBERED_DRAWS: u64 = 16 << 20;

pub(crate) struct Sampler {
    key: u64,
    count: u64,
    method: Method,
}

enum Method {
    Permutation(u64),
    Independent(u64),
    /// The sum of the weights up to and including each row.
    Weighted(Vec<f64>),
    /// Each row waits for an exponential time at the rate of its weight, and the first to arrive are drawn.
    /// That takes a pass over all weights, so the draws of recent epochs are kept.
    Race(Vec<f64>, Mutex<Remembered>),
}

#[derive(Default)]
struct Remembered {
    by_epoch: HashMap<u64, Vec<u64>>,
    /// The epochs that last had to give way.
    forgotten: HashSet<u64>,
    /// How many epochs were seen to be read side by side, as the copies of a shuffled repeat are.
    side_by_side: usize,
}

impl Remembered {
    fn of(&mut self, epoch: u64, count: u64, draw: impl FnOnce() -> Vec<u64>) -> &[u64] {
        if self.forgotten.remove(&epoch) {
            self.side_by_side = self.side_by_side.max(self.by_epoch.len() + self.forgotten.len()) + 1;
        }
        let kept = self.by_epoch.len();
        if !self.by_epoch.contains_key(&epoch) && kept > self.side_by_side && kept as u64 * count > REMEMBERED_DRAWS {
            self.forgotten = self.by_epoch.drain().map(|(epoch, _)| epoch).collect();
        }
        self.by_epoch.entry(epoch).or_insert_with(draw)
    }
}

/// Above 0 and below 1.
fn unit(bits: u64) -> f64 {
    ((bits >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
}

impl Sampler {
    /// `weights` are finite and not negative.
    pub(crate) fn new(len: u64, count: u64, seed: u64, replace: bool, weights: Option<Vec<f64>>) -> Result<Self> {
        let eligible =
            weights.as_ref().map_or(len, |weights| weights.iter().filter(|&&weight| weight > 0.0).count() as u64);
        if count > eligible && (!replace || eligible == 0) {
            let which = if weights.is_some() { " with a weight above 0" } else { "" };
            let remedy = if eligible == 0 { "" } else { "; ask for fewer, or pass replace=True" };
            return Err(Error::invalid(format!("cannot sample {count} of {eligible} rows{which}{remedy}")));
        }
        // Scaled so that neither a sum nor a waiting time can overflow.
        let scaled = |mut weights: Vec<f64>| {
            let most = weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
            weights
                .iter_mut()
                .filter(|weight| **weight > 0.0)
                .for_each(|weight| *weight = (*weight / most).max(1e-300));
            weights
        };
        let method = match (weights.map(scaled), replace) {
            (None, false) => Method::Permutation(len),
            (None, true) => Method::Independent(len),
            (Some(weights), false) => Method::Race(weights, Mutex::default()),
            (Some(mut sums), true) => {
                (1..sums.len()).for_each(|row| sums[row] += sums[row - 1]);
                Method::Weighted(sums)
            }
        };
        Ok(Self { key: keyed(seed, PURPOSE), count, method })
    }

    /// Moves each slot to the row that it draws. Weights are those of epoch 0, so weighted rows are too.
    pub(crate) fn apply(&self, slots: &mut [Slot]) {
        let bits = |slot: &Slot| keyed(keyed(self.key, slot.epoch), slot.position);
        match &self.method {
            Method::Permutation(len) => Shuffle::new(*len, self.key, None).apply(slots),
            Method::Independent(len) => {
                slots
                    .iter_mut()
                    .for_each(|slot| slot.position = ((u128::from(bits(slot)) * u128::from(*len)) >> 64) as u64);
            }
            Method::Weighted(sums) => slots.iter_mut().for_each(|slot| {
                let point = unit(bits(slot)) * sums[sums.len() - 1];
                (slot.position, slot.epoch) = (sums.partition_point(|&sum| sum < point) as u64, 0);
            }),
            Method::Race(weights, known) => slots.chunk_by_mut(|a, b| a.epoch == b.epoch).for_each(|same| {
                let (mut known, epoch) = (known.lock(), same[0].epoch);
                let drawn = known.of(epoch, self.count, || self.race(weights, epoch));
                same.iter_mut().for_each(|slot| (slot.position, slot.epoch) = (drawn[slot.position as usize], 0));
            }),
        }
    }

    fn race(&self, weights: &[f64], epoch: u64) -> Vec<u64> {
        let (key, count, mut first) = (keyed(self.key, epoch), self.count as usize, Vec::new());
        for (row, weight) in (0..).zip(weights).filter(|(_, weight)| **weight > 0.0) {
            // Positive floats sort as their bits do.
            first.push(((-unit(keyed(key, row)).ln() / weight).to_bits(), row));
            if first.len() > 2 * count + 1024 {
                first.select_nth_unstable(count);
                first.truncate(count);
            }
        }
        first.sort_unstable();
        first[..count].iter().map(|&(_, row)| row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epochs_that_are_read_side_by_side_are_drawn_a_few_times_and_old_ones_are_forgotten() {
        let (mut known, copies, mut draws) = (Remembered::default(), 100, 0);
        for outer in 0..10 {
            for read in 0..10_000 {
                known.of(outer * copies + keyed(outer, read) % copies, REMEMBERED_DRAWS / 4, || {
                    draws += 1;
                    Vec::new()
                });
            }
        }
        assert!(draws < 3 * 10 * copies, "{draws}");
        assert!(known.by_epoch.len() < 4 * copies as usize, "{}", known.by_epoch.len());
    }
}
