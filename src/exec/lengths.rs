//! The orders that are made from the length of every row: bins of documents, and batches under a budget.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::UInt32Type;
use datafusion::logical_expr::LogicalPlan;

use super::node::{Node, blame};
use super::{lower, passes, stream};
use crate::base::error::{Error, Result};
use crate::cache::cached_blob;
use crate::format::Demand;
use crate::order::{Buckets, Slot, Starts, fill_bins};
use crate::plan::pack::Overflow;
use crate::plan::{Operation, Step, Verb, view};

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

pub(super) fn bins(plan: &LogicalPlan, lengths: &LogicalPlan, capacity: u32, overflow: Overflow) -> Result<Bins> {
    let node = lower(lengths, &[0], Demand::ALL)?;
    let words: ScalarBuffer<u64> = cached_blob(passes::key(plan)?, 8 * node.len(), |blob| {
        blob.keep_if_costly();
        let remedy = "pack into longer rows, or pass overflow=\"truncate\" or overflow=\"drop\"";
        let too_long = |length| format!("this document has {length} tokens, more than a row's {capacity}; {remedy}");
        let mut all =
            all(lengths, |length| (length > capacity && overflow == Overflow::Error).then(|| too_long(length)))?;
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
