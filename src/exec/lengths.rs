//! The orders that are made from the length of every row: bins of documents, and batches under a budget.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Int64Type, UInt32Type};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::ident;

use super::identity::spread;
use super::node::{Node, blame};
use super::skipping::read_good;
use super::{lower, passes, seeded, stream};
use crate::base::error::{Error, Result};
use crate::cache::cached_blob;
use crate::expr::index_of;
use crate::format::Demand;
use crate::format::arrays::Lists;
use crate::format::schema::cast_exactly;
use crate::ops::text::IGNORED;
use crate::order::{Buckets, Slot, Starts, fill_bins};
use crate::plan::pack::{LABELS, Overflow};
use crate::plan::{Operation, Step, Verb, randomness, schema_of, view};

/// The lengths in epoch 0, none of which may fail `check`.
fn all(lengths: &LogicalPlan, check: impl Fn(u32) -> Option<String>) -> Result<Vec<u32>> {
    let mut all = Vec::new();
    for batch in stream(lengths, None)? {
        all.extend_from_slice(batch?.column(0).as_primitive::<UInt32Type>().values());
    }
    match (0..).zip(&all).find_map(|(row, &length)| Some((row, check(length)?))) {
        Some((row, problem)) => {
            let node: Arc<dyn Node> = lower(lengths, &[], Demand::ALL)?;
            Err(blame(&*node, &Slot::in_epoch(0, [row]), Error::data(problem).at_element(0, 1)))
        }
        None => Ok(all),
    }
}

/// Which documents of epoch 0 go in each row.
pub(super) struct Bins {
    pub(super) starts: Starts,
    pub(super) documents: ScalarBuffer<u64>,
    pub(super) lengths: Arc<dyn Node>,
}

/// A document that is cut fills a row. If the cut takes all its labels, a batch of that row has a loss of NaN.
fn check_labels_are_kept(lists: &LogicalPlan, lengths: &[u32], capacity: u32) -> Result<()> {
    let Ok(column) = schema_of(lists).index_of(LABELS) else { return Ok(()) };
    let slots = Slot::in_epoch(0, (0..lengths.len() as u64).filter(|&row| lengths[row as usize] > capacity));
    let node = lower(lists, &[column], Demand::ALL.at_most(slots.len() as u64).scattered())?;
    read_good(&*node, &slots, None, &mut |batch, own| {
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
        Err(blame(&*node, own, Error::data(message).at_element(row, own.len())))
    })
}

pub(super) fn bins(plan: &LogicalPlan, pack: &Step, capacity: u32, overflow: Overflow) -> Result<Bins> {
    let lengths = &pack.inputs[1];
    let node = lower(lengths, &[0], Demand::ALL)?;
    let words: ScalarBuffer<u64> = cached_blob(passes::key(plan)?, 8 * node.len(), |blob| {
        blob.keep_if_costly();
        let remedy = "pack into longer rows, or pass overflow=\"truncate\" or overflow=\"drop\"";
        let too_long = |length| format!("this document has {length} tokens, more than a row's {capacity}; {remedy}");
        let mut all =
            all(lengths, |length| (length > capacity && overflow == Overflow::Error).then(|| too_long(length)))?;
        if overflow == Overflow::Truncate {
            check_labels_are_kept(pack.input(), &all, capacity)?;
        }
        all.iter_mut()
            .filter(|length| **length > capacity)
            .for_each(|length| *length = if overflow == Overflow::Drop { 0 } else { capacity });
        let (starts, documents) = fill_bins(&all, capacity)?;
        [&[starts.len() as u64], &starts[..], &documents].into_iter().try_for_each(|words| blob.write_words(words))
    })?
    .into();
    let count = words[0] as usize;
    Ok(Bins {
        starts: Starts::new(words.slice(1, count)),
        documents: words.slice(1 + count, words.len() - 1 - count),
        lengths: node,
    })
}

pub(super) fn drawn_lengths(column: &str) -> Error {
    Error::invalid(
        "the lengths of these lists are drawn anew in each epoch, so batch_by_tokens cannot keep its budget; \
         give it a column whose lengths are fixed, such as the one before the random step, and pad this one",
    )
    .in_column(column)
}

/// Draws some rows twice, so that most such columns are refused before the first batch. `Collate` catches the rest.
fn refuse_drawn_lengths(input: &LogicalPlan, column: &str) -> Result<()> {
    const ROWS_PROBED: u64 = 64;
    if !randomness::varies(&ident(column), input) {
        return Ok(());
    }
    let node = lower(input, &[index_of(&schema_of(input), column)?], Demand::ALL.at_most(ROWS_PROBED).scattered())?;
    let lengths = |seed| {
        let (slots, mut found) = (Slot::in_epoch(0, spread(node.len(), ROWS_PROBED)), Vec::new());
        read_good(&*seeded(input, Arc::clone(&node), seed), &slots, None, &mut |batch, _| {
            let lists = Lists::new(batch.column(0))?;
            found.extend((0..batch.num_rows()).map(|row| lists.range(row).len()));
            Ok(())
        })?;
        Ok::<_, Error>(found)
    };
    if lengths(0)? == lengths(1)? { Ok(()) } else { Err(drawn_lengths(column)) }
}

/// The batches of a plan that ends in `batch_by_tokens`.
pub(crate) fn buckets(plan: &LogicalPlan) -> Result<Option<Arc<Buckets>>> {
    let (step, batching) = match view(plan)? {
        Operation::Project(projection) => return buckets(&projection.input),
        Operation::Step(step @ Step { verb: Verb::Batch(batching), .. }) => (step, batching),
        Operation::Step(step @ Step { verb: Verb::Upload(_), .. }) => return buckets(step.input()),
        _ => return Ok(None),
    };
    let Some((column, budget)) = &batching.by_tokens else { return Ok(None) };
    let padded = |length: u32| {
        u64::from(length.max(1)).next_multiple_of(batching.pad_multiple as u64).max(batching.pad_to.unwrap_or(0) as u64)
    };
    let too_long = |length| {
        format!("this row takes {length} tokens, more than the budget of {budget}; raise it, or cut with max_length")
    };
    let build = || {
        refuse_drawn_lengths(step.input(), column)?;
        let lengths = all(&step.inputs[1], |length| (padded(length) > *budget).then(|| too_long(padded(length))));
        let seed = crate::plan::rules::last_shuffle(step.input()).map(|(seed, _)| seed);
        Ok(Buckets::new(
            &lengths.map_err(|error| error.in_column(column))?,
            |longest| (budget / padded(longest)).min(batching.size as u64),
            seed,
        ))
    };
    step.built(build).map(Some)
}
