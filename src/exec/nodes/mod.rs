//! The interface of a lowered plan, and the ways to read one.

pub(crate) mod collate;
pub(crate) mod flatten;
pub(crate) mod leaf;
pub(crate) mod map;
pub(crate) mod measured;
pub(crate) mod numbered;
pub(crate) mod pack;
pub(crate) mod pack_index;
mod padded_schema;
pub(crate) mod padding;
pub(crate) mod reorder;
pub(crate) mod route;
pub(crate) mod stack_guard;
pub(crate) mod staged_ahead;
pub(crate) mod steps;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use self::leaf::Leaf;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::interrupt::check_cancelled;
use crate::format::{Reader, arrays};
use crate::order::Slot;

/// Batches of about this size stay in the processor's cache from one step to the next.
const SLICE_BYTES: f64 = 1e6;
/// Stored sizes are averages, so the first slice is short enough for rows that are far larger.
const FIRST_SLICE_ROWS: usize = 1024;
/// Beyond this, the slots of narrow rows would be what fills the cache.
const MAX_SLICE_ROWS: usize = 65_536;

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&Leaf, Vec<u64>) -> Result<()>;

pub(crate) type Times<'a> = &'a mut dyn FnMut(&str, std::time::Duration);

/// What reading a node costs.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    /// Stored bytes read for each row.
    pub(crate) row_bytes: f64,
    /// Whether values are computed whose size is not known before, and may be far above that of the stored ones.
    pub(crate) may_enlarge: bool,
    /// What a row takes at its largest on the way here. It is 0 unless the node is [`measured`](measured::measured).
    pub(crate) computed_bytes: f64,
    /// How many rows should be staged together, if that helps.
    pub(crate) stage_rows: Option<u64>,
    /// Whether staging saves decoding, rather than only waiting for the disk.
    pub(crate) stage_decodes: bool,
    /// Whether the rows of one batch are shared out among the threads.
    pub(crate) is_shared: bool,
    pub(crate) is_remote: bool,
    /// If remote rows are shuffled within windows, how many positions one has. It is best fetched at once.
    pub(crate) window: Option<f64>,
    /// Whether some rows should come from [piles](crate::exec::piles).
    pub(crate) is_swept: bool,
}

impl Cost {
    pub(crate) const LEAST: Self = Self {
        row_bytes: 1.0,
        may_enlarge: false,
        computed_bytes: 0.0,
        stage_rows: None,
        stage_decodes: false,
        is_shared: false,
        is_remote: false,
        window: None,
        is_swept: false,
    };

    /// The bytes of a row that steps are sized by.
    pub(crate) fn peak_bytes(self) -> f64 {
        self.row_bytes.max(self.computed_bytes)
    }

    /// For a node that reads from one or the other.
    pub(crate) fn either(self, other: Self) -> Self {
        Self {
            row_bytes: self.row_bytes.max(other.row_bytes),
            may_enlarge: self.may_enlarge || other.may_enlarge,
            computed_bytes: self.computed_bytes.max(other.computed_bytes),
            stage_rows: self.stage_rows.into_iter().chain(other.stage_rows).min(),
            stage_decodes: self.stage_decodes || other.stage_decodes,
            is_shared: self.is_shared || other.is_shared,
            is_remote: self.is_remote || other.is_remote,
            window: self.window.into_iter().chain(other.window).reduce(f64::min),
            is_swept: self.is_swept || other.is_swept,
        }
    }
}

/// Rows as a pure function of epoch and position.
pub(crate) trait Node: Send + Sync {
    fn schema(&self) -> &SchemaRef;

    fn len(&self) -> u64;

    fn cost(&self) -> Cost;

    /// The rows at `slots`, which is not empty.
    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch>;

    /// A stretch of epoch 0 without a slot for each row, if the node only passes stored columns on.
    /// `None` also stands for a failure, which `fetch` can then explain.
    fn scan(&self, _rows: Range<u64>) -> Option<Vec<RecordBatch>> {
        None
    }

    /// Shows `visit` the stored rows that `fetch` would read, without reading them.
    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()>;

    /// For each slot, the key of its random draws. It follows the row, wherever in the epoch that comes.
    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        Ok(slots.iter().map(Slot::key).collect())
    }

    /// Reports the time spent in each stage of this node and those below it.
    fn times(&self, report: Times);
}

/// Tells the leaves of a tree apart, for as long as it lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LeafId(usize);

/// The columns of a leaf that are in a pile, by their places.
#[derive(Clone)]
pub(crate) struct Piled {
    pub(crate) leaf: LeafId,
    pub(crate) readers: Vec<(usize, Arc<dyn Reader>)>,
}

/// For each leaf, the readers that hold rows which were read ahead.
#[derive(Default)]
pub(crate) struct Staged {
    readers: Vec<(LeafId, Vec<Arc<dyn Reader>>)>,
    piles: Vec<Piled>,
}

impl Staged {
    /// Has the one leaf under `node` read its columns from `readers`.
    pub(crate) fn instead(node: &dyn Node, mut readers: Vec<Arc<dyn Reader>>) -> Result<Self> {
        let mut staged = Self::default();
        node.trace(&[], &mut |leaf, _| {
            staged.readers.push((leaf.id(), std::mem::take(&mut readers)));
            Ok(())
        })?;
        Ok(staged)
    }

    pub(crate) fn of_piles(piles: Vec<Piled>) -> Self {
        Self { piles, ..Self::default() }
    }

    pub(crate) fn with_piles_of(&self, other: &Self) -> Self {
        Self { readers: self.readers.clone(), piles: other.piles.clone() }
    }

    /// What reads the columns of `leaf` in the place of its `own` readers.
    fn readers_of<'a>(&'a self, leaf: LeafId, own: &'a [Arc<dyn Reader>]) -> Vec<&'a Arc<dyn Reader>> {
        let staged = self.readers.iter().find(|(id, _)| *id == leaf);
        let mut readers: Vec<_> = staged.map_or(own, |(_, readers)| readers).iter().collect();
        for (place, reader) in self.piles.iter().filter(|piled| piled.leaf == leaf).flat_map(|piled| &piled.readers) {
            readers[*place] = reader;
        }
        readers
    }
}

/// Fetches the remote bytes that [`stage`] will decode for `slots`.
pub(crate) fn prefetch(node: &dyn Node, slots: &[Slot]) -> Result<()> {
    node.trace(slots, &mut |leaf, rows| leaf.prefetch(rows))
}

/// Reads ahead for `slots`. The result serves fetches of those slots only.
pub(crate) fn stage(node: &dyn Node, slots: &[Slot], pieces: usize) -> Result<Staged> {
    let mut staged = Staged::default();
    node.trace(slots, &mut |leaf, rows| {
        staged.readers.push((leaf.id(), leaf.stage(rows, pieces)?));
        Ok(())
    })?;
    Ok(staged)
}

/// Gives `sink` the rows at `slots` in batches of modest size, however large the rows turn out to be.
pub(crate) fn read(node: &dyn Node, slots: &[Slot], sink: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    let cost = node.cost();
    let mut slice_rows = ((SLICE_BYTES / cost.peak_bytes()) as usize).clamp(1, FIRST_SLICE_ROWS);
    let stage_rows = cost.stage_rows;
    let steps = steps::steps(node, slots.len(), |nth| slots[nth]);
    let max_rows = stage_rows.map_or(usize::MAX, |rows| rows.max(1) as usize);
    for mut rest in steps.into_iter().flat_map(|step| slots[step].chunks(max_rows)) {
        let staged = if stage_rows.is_some() { stage(node, rest, 1)? } else { Staged::default() };
        while let Some(slice) = rest.split_off(..slice_rows.min(rest.len())).filter(|slice| !slice.is_empty()) {
            check_cancelled()?;
            for batch in arrays::in_halves(slice, &mut |slice| node.fetch(slice, &staged))? {
                let row_bytes =
                    node.cost().peak_bytes().max(arrays::batch_bytes(&batch) as f64 / batch.num_rows() as f64);
                slice_rows = ((SLICE_BYTES / row_bytes) as usize).clamp(1, MAX_SLICE_ROWS);
                sink(batch)?;
            }
        }
    }
    Ok(())
}

pub(crate) fn read_all(node: &dyn Node, slots: &[Slot]) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    read(node, slots, &mut |batch| {
        batches.push(batch);
        Ok(())
    })?;
    Ok(batches)
}

/// Names the file and row behind the element of `slots` that `error` is about.
pub(crate) fn blame(node: &dyn Node, slots: &[Slot], error: Error) -> Error {
    let Some(element) = error.element_of(slots.len()).filter(|&element| element < slots.len()) else { return error };
    let mut blamed = None;
    // A failure to trace only leaves the place unnamed.
    let _ = node.trace(&slots[element..=element], &mut |leaf, rows| {
        blamed = blamed.take().or_else(|| Some(leaf.blame(*rows.first()?, error.clone())));
        Ok(())
    });
    blamed.unwrap_or(error)
}

pub(crate) fn check_indices(indices: &[u64], len: u64) -> Result<()> {
    match indices.iter().find(|&&index| index >= len) {
        Some(index) => {
            Err(Error::new(ErrorKind::Index, format!("index {index} is out of range for a length of {len}")))
        }
        None => Ok(()),
    }
}

/// Up to `count` positions, evenly spaced from the first to the last.
pub(crate) fn spread(len: u64, count: u64) -> Vec<u64> {
    let count = count.min(len);
    (0..count).map(|nth| (u128::from(nth) * u128::from(len - 1) / u128::from(count.max(2) - 1)) as u64).collect()
}
