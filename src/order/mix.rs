//! Interleaving sources so that every prefix keeps their weights, by a binary tree of integer splits.

use std::ops::Range;

use super::Slot;
use crate::base::hash::keyed;

/// The bits of a share. They leave 79 for the number of a draw, so that their product fits 128.
const PRECISION: u32 = 48;

pub(crate) struct Mix {
    tree: Tree,
    lens: Vec<u64>,
    rows: u64,
}

enum Tree {
    Source(usize),
    /// Two subtrees, and the share of the draws that go left, in units of 2^-`PRECISION`.
    Fork(u128, Box<[Tree; 2]>),
}

impl Tree {
    fn new(weights: &[f64], sources: Range<usize>) -> Self {
        if sources.len() == 1 {
            return Self::Source(sources.start);
        }
        let middle = sources.start + sources.len() / 2;
        let (left, right) = (sources.start..middle, middle..sources.end);
        let [of_left, of_right] = [&left, &right].map(|side| weights[side.clone()].iter().sum::<f64>());
        let share = (of_left / (of_left + of_right) * (1_u64 << PRECISION) as f64).round() as u128;
        Self::Fork(share, Box::new([Self::new(weights, left), Self::new(weights, right)]))
    }
}

impl Mix {
    /// Every source with a weight has rows.
    pub(crate) fn new(weights: &[f64], lens: Vec<u64>, rows: u64) -> Self {
        Self { tree: Tree::new(weights, 0..weights.len()), lens, rows }
    }

    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    /// The source of a slot, and its slot there. Draws are counted from the start of epoch 0, so that each source goes
    /// on where it stopped.
    pub(crate) fn find(&self, slot: Slot) -> (usize, Slot) {
        let draw = u128::from(slot.epoch) * u128::from(self.rows) + u128::from(slot.position);
        let mut tree = &self.tree;
        let mut draw = draw % (1 << (127 - PRECISION));
        loop {
            match tree {
                &Tree::Source(source) => {
                    let len = u128::from(self.lens[source]);
                    let (epoch, position) = ((draw / len) as u64, (draw % len) as u64);
                    return (source, Slot { position, epoch, variation: keyed(slot.variation, epoch) });
                }
                Tree::Fork(share, sides) => {
                    let went_left = |draws: u128| (draws * share + (1 << (PRECISION - 1))) >> PRECISION;
                    let before = went_left(draw);
                    (tree, draw) =
                        if went_left(draw + 1) > before { (&sides[0], before) } else { (&sides[1], draw - before) };
                }
            }
        }
    }
}
