//! The orders that are made from the length of every row: bins of documents, and batches under a budget.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, ToByteSlice, UInt32Type};

use super::skipping::read_good;
use super::stream::FilteredRows;
use crate::base::error::{Error, Result};
use crate::base::scratch::{Scratch, ScratchSpace};
use crate::cache::{Fingerprint, Fingerprinter, cached_arrays, cached_blob};
use crate::exec::batching::Batching;
use crate::exec::nodes::pack::{Bins, Overflow};
use crate::exec::nodes::{Node, blame};
use crate::format::arrays::{self, Lists};
use crate::format::schema::cast_exactly;
use crate::format::{MemorySource, Source};
use crate::ops::text::IGNORED;
use crate::order::{Buckets, ROWS_PER_POLL, Slot, Starts, cut, fill_bins};

/// Where the length of each row comes from.
pub(crate) enum Counts {
    /// A column of a source that stores them.
    Stored(Arc<dyn Source>, usize),
    /// One column of `uint32`.
    Computed(FilteredRows),
}

/// The index of `rows` lengths, as a table of one column.
pub(crate) fn count(
    key: Fingerprint,
    schema: SchemaRef,
    rows: u64,
    counts: impl FnOnce() -> Result<Counts>,
) -> Result<Arc<dyn Source>> {
    let blob = cached_blob(key, 4 * rows, |blob| {
        blob.keep_if_costly();
        match counts()? {
            Counts::Stored(source, column) => blob.write(source.list_lengths(column)?.to_byte_slice()),
            Counts::Computed(counts) => counts
                .stream(Some("Counting tokens"))?
                .try_for_each(|batch| blob.write(batch?.column(0).as_primitive::<UInt32Type>().values().inner())),
        }
    })?;
    let lengths = UInt32Array::new(blob.into(), None).slice(0, rows as usize);
    let batch = arrays::batch(&schema, vec![Arc::new(lengths)], rows as usize)?;
    Ok(Arc::new(MemorySource::new(schema, vec![batch])?))
}

/// The lengths in epoch 0, none of which may fail `check`.
fn read_lengths(
    lengths: FilteredRows,
    space: &ScratchSpace,
    check: impl Fn(u32) -> Option<String>,
) -> Result<Scratch<u32>> {
    lengths.collect::<UInt32Type>(None, space, |lengths| {
        lengths.values().iter().enumerate().find_map(|(row, &length)| Some((row, check(length)?)))
    })
}

/// Gives a node of the documents' labels, of which so many rows will be read. `None` if they have no labels.
pub(crate) type LowerLabels<'a> = &'a dyn Fn(u64) -> Result<Option<Arc<dyn Node>>>;

/// A document that is cut fills a row. If the cut takes all its labels, a batch of that row has a loss of NaN.
fn check_labels_are_kept(labels: LowerLabels, lengths: &[u32], capacity: u32) -> Result<()> {
    let is_cut = |row: &u64| lengths[*row as usize] > capacity;
    let rows = 0..lengths.len() as u64;
    let Some(node) = labels(rows.clone().filter(is_cut).count() as u64)? else { return Ok(()) };
    let mut check = |batch: RecordBatch, slots: &[Slot]| {
        let labels = Lists::new(batch.column(0))?;
        let Ok(values) = cast_exactly(&labels.items, &DataType::Int64) else { return Ok(()) };
        let loses_all = |&row: &usize| {
            let values = &values.as_primitive::<Int64Type>().values()[labels.range(row)];
            let first_label = values.iter().skip(1).position(|&label| label != IGNORED);
            first_label.is_some_and(|first| first + 1 >= capacity as usize)
        };
        let Some(row) = (0..batch.num_rows()).find(loses_all) else { return Ok(()) };
        let message = format!(
            "cutting this document to {capacity} tokens would leave it no label; pack into longer rows, pass \
             overflow=\"drop\", or leave such rows out with chat(max_length={capacity}) and cache(on_error=\"skip\")"
        );
        Err(blame(&*node, slots, Error::data(message).at_element(row, slots.len())))
    };
    cut(rows, ROWS_PER_POLL)
        .try_for_each(|rows| read_good(&*node, &Slot::in_epoch(0, rows.filter(is_cut)), None, &mut check))
}

/// The best-fit bins of documents with these `lengths`.
pub(crate) fn bins(
    key: Fingerprint,
    lengths: FilteredRows,
    labels: LowerLabels,
    capacity: u32,
    overflow: Overflow,
) -> Result<Bins> {
    let node = Arc::clone(&lengths.data);
    let [starts, documents] = cached_arrays(key, node.len().saturating_mul(16), |space| {
        let remedy = "pack into longer rows, or pass overflow=\"truncate\" or overflow=\"drop\"";
        let too_long = |length| format!("this document has {length} tokens, more than a row's {capacity}; {remedy}");
        let mut all = read_lengths(lengths, space, |length| {
            (length > capacity && overflow == Overflow::Error).then(|| too_long(length))
        })?;
        if overflow == Overflow::Truncate {
            check_labels_are_kept(labels, &all, capacity)?;
        }
        all.iter_mut()
            .filter(|length| **length > capacity)
            .for_each(|length| *length = if overflow == Overflow::Drop { 0 } else { capacity });
        fill_bins(&all, capacity, space)
    })?;
    Ok(Bins { starts: Starts::new(starts), documents, lengths: node })
}

/// The batches of rows with these `lengths`, each of at most `budget` tokens. With a `seed` they are shuffled.
/// `lengths_key` is the fingerprint of the lengths.
pub(crate) fn buckets(
    lengths_key: Fingerprint,
    lengths: FilteredRows,
    batching: &Batching,
    budget: u64,
    seed: Option<u64>,
) -> Result<Buckets> {
    let padded = |length: u32| {
        u64::from(length.max(1)).next_multiple_of(batching.pad_multiple as u64).max(batching.pad_to.unwrap_or(0) as u64)
    };
    let too_long = |length| {
        format!("this row takes {length} tokens, more than the budget of {budget}; raise it, or cut with max_length")
    };
    let options = (budget, batching.size, batching.pad_multiple, batching.pad_to);
    let key = Fingerprinter::new("buckets").part(lengths_key).debug(options).finish();
    let arrays = cached_arrays(key, lengths.data.len().saturating_mul(16), |space| {
        let lengths =
            read_lengths(lengths, space, |length| (padded(length) > budget).then(|| too_long(padded(length))))?;
        Buckets::build(&lengths, |longest| (budget / padded(longest)).min(batching.size as u64), space)
    })?;
    Ok(Buckets::new(arrays, seed))
}
