//! Rows drawn at random, anew in each epoch.

use std::collections::{HashMap, HashSet};

use arrow::buffer::ScalarBuffer;
use parking_lot::Mutex;

use super::{ROWS_PER_POLL, Shuffle, Slot, cut};
use crate::base::error::{Error, Result};
use crate::base::hash::keyed;
use crate::base::interrupt;
use crate::base::scratch::{Scratch, ScratchSpace};

/// Keeps a sample apart from a shuffle with the same seed.
const PURPOSE: u64 = u64::from_le_bytes(*b"sample\0\0");
/// The draws of earlier epochs are forgotten once they take 128 MiB.
const REMEMBERED_DRAWS: u64 = 16 << 20;

/// Gives the rows that an epoch draws, which the function makes if they are not stored yet.
pub(crate) type DrawStore =
    Box<dyn Fn(u64, &dyn Fn(&ScratchSpace) -> Result<Scratch<u64>>) -> Result<ScalarBuffer<u64>> + Send + Sync>;

/// The weights of a sample, in the form that its draws need.
pub(crate) struct Weights {
    /// With replacement, the sum of the weights up to and including each row. Without it, each row's weight.
    table: ScalarBuffer<f64>,
    /// How many rows have a weight above 0.
    eligible: u64,
    store: DrawStore,
}

impl Weights {
    /// The arrays for [`new`](Self::new). `weights` are finite and not negative.
    pub(crate) fn build(mut weights: Scratch<f64>, replace: bool, space: &ScratchSpace) -> Result<[Scratch<u64>; 2]> {
        let max = weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let mut eligible = space.zeros(1)?;
        let mut sum = 0.0;
        for part in weights.chunks_mut(ROWS_PER_POLL as usize) {
            interrupt::poll()?;
            for weight in part {
                if *weight > 0.0 {
                    // Scaled so that neither a sum nor a waiting time can overflow.
                    *weight = (*weight / max).max(1e-300);
                    eligible[0] += 1;
                }
                if replace {
                    sum += *weight;
                    *weight = sum;
                }
            }
        }
        Ok([weights.into_words(), eligible])
    }

    pub(crate) fn new([table, eligible]: [ScalarBuffer<u64>; 2], store: DrawStore) -> Self {
        Self { table: table.into_inner().into(), eligible: eligible[0], store }
    }
}

pub(crate) struct Sampler {
    key: u64,
    count: u64,
    method: Method,
}

enum Method {
    Permutation(u64),
    Independent(u64),
    /// The sum of the weights up to and including each row.
    Weighted(ScalarBuffer<f64>),
    /// Each row waits for an exponential time at the rate of its weight, and the first to arrive are drawn.
    /// That takes a pass over all weights, so the draws of recent epochs are kept.
    Race(Weights, Mutex<RecentDraws>),
}

#[derive(Default)]
struct RecentDraws {
    by_epoch: HashMap<u64, ScalarBuffer<u64>>,
    /// The epochs that last had to give way.
    forgotten: HashSet<u64>,
    /// How many epochs were seen to be read side by side, as the copies of a shuffled repeat are.
    side_by_side: usize,
}

impl RecentDraws {
    fn of(
        &mut self,
        epoch: u64,
        count: u64,
        draw: impl FnOnce() -> Result<ScalarBuffer<u64>>,
    ) -> Result<ScalarBuffer<u64>> {
        if let Some(drawn) = self.by_epoch.get(&epoch) {
            return Ok(drawn.clone());
        }
        if self.forgotten.remove(&epoch) {
            self.side_by_side = self.side_by_side.max(self.by_epoch.len() + self.forgotten.len()) + 1;
        }
        let kept = self.by_epoch.len();
        if kept > self.side_by_side && kept as u64 * count > REMEMBERED_DRAWS {
            self.forgotten = self.by_epoch.drain().map(|(epoch, _)| epoch).collect();
        }
        let drawn = draw()?;
        self.by_epoch.insert(epoch, drawn.clone());
        Ok(drawn)
    }
}

/// A number above 0 and below 1.
fn unit(bits: u64) -> f64 {
    ((bits >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
}

impl Sampler {
    /// `weights` were built with the same `replace`.
    pub(crate) fn new(len: u64, count: u64, seed: u64, replace: bool, weights: Option<Weights>) -> Result<Self> {
        let eligible = weights.as_ref().map_or(len, |weights| weights.eligible);
        if count > eligible && (!replace || eligible == 0) {
            let which = if weights.is_some() { " with a weight above 0" } else { "" };
            let remedy = if eligible == 0 { "" } else { "; ask for fewer, or pass replace=True" };
            return Err(Error::invalid(format!("cannot sample {count} of {eligible} rows{which}{remedy}")));
        }
        let method = match (weights, replace) {
            (None, false) => Method::Permutation(len),
            (None, true) => Method::Independent(len),
            (Some(weights), false) => Method::Race(weights, Mutex::default()),
            (Some(weights), true) => Method::Weighted(weights.table),
        };
        Ok(Self { key: keyed(seed, PURPOSE), count, method })
    }

    /// Moves each slot to the row that it draws. Weights are those of epoch 0, so weighted rows are too.
    pub(crate) fn apply(&self, slots: &mut [Slot]) -> Result<()> {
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
            Method::Race(weights, recent) => {
                for same in slots.chunk_by_mut(|a, b| a.epoch == b.epoch) {
                    let epoch = same[0].epoch;
                    let draw = || (weights.store)(epoch, &|space| self.race(&weights.table, epoch, space));
                    let drawn = recent.lock().of(epoch, self.count, draw)?;
                    same.iter_mut().for_each(|slot| (slot.position, slot.epoch) = (drawn[slot.position as usize], 0));
                }
            }
        }
        Ok(())
    }

    /// The first `count` rows to arrive, in that order.
    fn race(&self, weights: &[f64], epoch: u64, space: &ScratchSpace) -> Result<Scratch<u64>> {
        let key = keyed(self.key, epoch);
        let count = self.count as usize;
        // With room for twice the winners, each selection is paid for by as many new rows.
        let mut words = space.zeros::<u64>(2 * (2 * count + 1024).min(weights.len() + 1))?;
        // The time and the row of each arrival that may still win.
        let arrivals = words.as_chunks_mut::<2>().0;
        let mut len = 0;
        for part in cut(0..weights.len() as u64, ROWS_PER_POLL) {
            interrupt::poll()?;
            for row in part.filter(|&row| weights[row as usize] > 0.0) {
                // Positive floats sort as their bits do.
                arrivals[len] = [(-unit(keyed(key, row)).ln() / weights[row as usize]).to_bits(), row];
                len += 1;
                if len == arrivals.len() {
                    arrivals.select_nth_unstable_by_key(count, |&[time, row]| (time, row));
                    len = count;
                }
            }
        }
        arrivals[..len].sort_unstable_by_key(|&[time, row]| (time, row));
        (0..count).for_each(|place| words[place] = words[2 * place + 1]);
        words.truncate(count);
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(weights: &[f64], count: u64, replace: bool, epoch: u64) -> Vec<u64> {
        let space = ScratchSpace::default();
        let mut copy = space.zeros(weights.len()).unwrap();
        copy.copy_from_slice(weights);
        let arrays = Weights::build(copy, replace, &space).unwrap().map(|array| array.to_vec().into());
        let store: DrawStore = Box::new(move |_, draw| Ok(draw(&space)?.to_vec().into()));
        let sampler = Sampler::new(weights.len() as u64, count, 5, replace, Some(Weights::new(arrays, store))).unwrap();
        let mut slots = Slot::in_epoch(epoch, 0..count);
        sampler.apply(&mut slots).unwrap();
        slots.iter().map(|slot| slot.position).collect()
    }

    #[test]
    fn weighted_draws_equal_a_full_sort_and_a_linear_search() {
        // Quarters up to 1, which scaling leaves as they are, and whose sums are exact.
        let weights: Vec<f64> = (0..5000).map(|row| (keyed(1, row) % 5) as f64 / 4.0).collect();
        let key = keyed(keyed(5, PURPOSE), 3);
        let mut rows: Vec<u64> = (0..5000).filter(|&row| weights[row as usize] > 0.0).collect();
        rows.sort_by_key(|&row| (-unit(keyed(key, row)).ln() / weights[row as usize]).to_bits());
        for count in [1, 100, 1400, rows.len()] {
            assert_eq!(drawn(&weights, count as u64, false, 3), rows[..count]);
        }
        let search = |position| {
            let point = unit(keyed(key, position)) * weights.iter().sum::<f64>();
            let mut sum = 0.0;
            let reaches = |weight: &f64| {
                sum += weight;
                sum >= point
            };
            weights.iter().position(reaches).unwrap() as u64
        };
        assert_eq!(drawn(&weights, 200, true, 3), (0..200).map(search).collect::<Vec<_>>());
    }

    #[test]
    fn epochs_that_are_read_side_by_side_are_drawn_a_few_times_and_old_ones_are_forgotten() {
        let (mut recent, copies, mut draws) = (RecentDraws::default(), 100, 0);
        for outer in 0..10 {
            for read in 0..10_000 {
                let draw = || {
                    draws += 1;
                    Ok(Vec::new().into())
                };
                recent.of(outer * copies + keyed(outer, read) % copies, REMEMBERED_DRAWS / 4, draw).unwrap();
            }
        }
        assert!(draws < 3 * 10 * copies, "{draws}");
        assert!(recent.by_epoch.len() < 4 * copies as usize, "{}", recent.by_epoch.len());
    }
}
