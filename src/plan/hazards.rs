//! Chains of verbs that could be run, but would train on something other than what was meant.
//!
//! The verbs refuse them. Loading a saved plan does not, as a plan that was saved must go on loading.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::Schema;

use super::filter_chain::run_of;
use super::verbs::concat::Concat;
use super::verbs::gather::Gather;
use super::verbs::mix::Mix as MixVerb;
use super::verbs::project::Project;
use super::verbs::query::Query;
use super::verbs::repeat::Repeat;
use super::verbs::sample::Sample;
use super::verbs::shard::Shard;
use super::verbs::shuffle::{Reshuffle, Shuffle};
use super::verbs::slice::Slice;
use super::{Plan, randomness};
use crate::base::error::{Error, Result};
use crate::exec::batching::{ATTENTION_MASK, INPUT_IDS, LABELS};
use crate::ops::tensor::item_of;
use crate::order::{Mix, Slot};

/// What TRL, transformers and Megatron call a list that says which tokens are trained on.
const LOSS_MASKS: [&str; 3] = ["completion_mask", "assistant_masks", "loss_mask"];
/// The bias of a shard shows within so many of its rows, and within so many shards.
const ROWS_PROBED: u64 = 2048;
const SHARDS_PROBED: u64 = 16;

fn has_lists(schema: &Schema, name: &str) -> bool {
    schema.field_with_name(name).is_ok_and(|field| item_of(field.data_type()).is_some())
}

/// For `pack` and `flatten`, which put several documents in one row and make its labels.
pub(crate) fn refuse_joining(input: &Plan, verb: &str) -> Result<()> {
    let schema = input.schema();
    if has_lists(&schema, ATTENTION_MASK) {
        return Err(Error::invalid(format!(
            "with this column, a model attends across the documents that {verb} joins; \
             drop it, after removing any padding that it marks"
        ))
        .in_column(ATTENTION_MASK));
    }
    match LOSS_MASKS.into_iter().find(|name| has_lists(&schema, name)) {
        Some(mask) if schema.index_of(LABELS).is_err() => Err(Error::invalid(format!(
            "{verb} would label the tokens that this mask leaves out; add labels that are -100 there, \
             in a function given to map"
        ))
        .in_column(mask)),
        _ => Ok(()),
    }
}

pub(crate) fn refuse_packing(input: &Plan) -> Result<()> {
    refuse_joining(input, "pack")?;
    let schema = input.schema();
    let mut lists = schema.fields().iter().map(|field| field.name()).filter(|name| has_lists(&schema, name));
    if has_lists(&schema, LABELS) && input.provenance(LABELS).has_absent_part {
        return Err(Error::invalid("one of the concatenated datasets lacks this; give it labels too").in_column(LABELS));
    }
    match lists.find(|name| {
        (*name == INPUT_IDS || schema.index_of(INPUT_IDS).is_err()) && input.provenance(name).has_absent_part
    }) {
        Some(name) => Err(Error::invalid(
            "one of the concatenated datasets lacks what this is made from, so pack would leave all of it out; \
             give its column the same name as in the others",
        )
        .in_column(name)),
        None => Ok(()),
    }
}

/// The mixes whose pattern shows in the order of `plan`, as their weights, `first` and `stride`. The plan's row `n` is
/// the mix's row `first + n * stride`.
fn interleaved(plan: &Plan) -> Vec<(&[f64], u64, u64)> {
    let (mut mixes, mut seen) = (Vec::new(), HashSet::new());
    let mut unvisited = vec![(plan, 0_u64, 1_u64)];
    while let Some((step, first, stride)) = unvisited.pop() {
        let keeps_pattern = step.is::<Project>()
            || step.is::<Slice>()
            || step.is::<Repeat>()
            || step.is::<Concat>()
            || step.is::<Reshuffle>()
            || (step.effect.moves_beneath_shuffles && step.order.is_rearranged())
            || step.downcast::<Query>().is_some_and(|query| query.passes_order);
        if let Some(mix) = step.downcast::<MixVerb>() {
            mixes.push((&mix.weights[..], first, stride));
        } else if let Some(&Shard { index, count }) = step.downcast() {
            let first = first.saturating_mul(count).saturating_add(index);
            unvisited.push((step.input(), first, stride.saturating_mul(count)));
        } else if keeps_pattern && seen.insert((step.id, first, stride)) {
            unvisited.extend(step.inputs.iter().rev().map(|input| (input, first, stride)));
        }
    }
    mixes
}

/// A mix interleaves by a fixed pattern, and every `count`th row may fall in step with it.
pub(crate) fn refuse_biased_shard(input: &Plan, count: u64) -> Result<()> {
    // Only a plan with a mix needs the walk.
    let mixes = if input.order.has_mix { interleaved(input) } else { Vec::new() };
    for (weights, first, stride) in mixes {
        let mix = Mix::new(weights, vec![1; weights.len()], u64::MAX);
        for shard in 0..count.min(SHARDS_PROBED) {
            let mut counts = vec![0.0; weights.len()];
            let rows = (0..ROWS_PROBED).map(|row| row.saturating_mul(count).saturating_add(shard));
            let positions = rows.map(|row| row.saturating_mul(stride).saturating_add(first));
            Slot::in_epoch(0, positions).into_iter().for_each(|slot| counts[mix.find(slot).0] += 1.0);
            // A tenth of the weight, beyond what rounding explains.
            let is_off = |&source: &usize| {
                let expected = weights[source] * ROWS_PROBED as f64;
                (counts[source] - expected).abs() > 0.1 * expected + 8.0
            };
            if let Some(source) = (0..weights.len()).find(is_off) {
                let (found, weight) = (100.0 * counts[source] / ROWS_PROBED as f64, 100.0 * weights[source]);
                return Err(Error::invalid(format!(
                    "shard {shard} of {count} would take {found:.0}% of its rows from the dataset at index {source} of \
                     the mix, not {weight:.0}%; shuffle the mix, shard its datasets, or use the loader's ranks"
                )));
            }
        }
    }
    Ok(())
}

/// A filter goes beneath a shuffle, and so beneath a shard of it, which would then take other rows.
pub(crate) fn refuse_filtered_shard(plan: &Plan, verb: &str) -> Result<()> {
    match plan.order.has_shuffled_shard {
        true => Err(Error::invalid(format!(
            "{verb} after a shuffled shard would bring in rows of the other shards; {verb} before shard"
        ))),
        false => Ok(()),
    }
}

/// A query runs once, so in every epoch it would give the order and the draws that its tables have in the first.
pub(crate) fn refuse_frozen_query(plan: &Plan) -> Result<()> {
    let (mut seen, mut unvisited) = (HashSet::new(), vec![(plan, false)]);
    while let Some((step, is_shuffled_later)) = unvisited.pop() {
        if !seen.insert((step.id, is_shuffled_later)) {
            continue;
        }
        if let Some(query) = step.downcast::<Query>().filter(|query| query.is_sql) {
            if let Some(column) = step.inputs.iter().find_map(randomness::first_random) {
                let message = "sql runs once, but random values are drawn anew in each epoch; draw after the query";
                return Err(Error::invalid(message).in_column(column));
            }
            let has_shuffled_table = step.inputs.iter().any(|table| table.order.shuffle.is_some());
            if query.passes_order && has_shuffled_table && !is_shuffled_later {
                return Err(Error::invalid(
                    "sql runs once, so every epoch would have the order of the first; shuffle after the query, not before",
                ));
            }
        }
        let reorders = step.is::<Shuffle>() || step.is::<Reshuffle>() || step.is::<Sample>() || step.is::<Query>();
        unvisited.extend(step.inputs.iter().rev().map(|input| (input, is_shuffled_later || reorders)));
    }
    Ok(())
}

/// Oversampling before `split` puts copies of one row in both parts.
pub(crate) fn refuse_oversampled(plan: &Plan) -> Result<()> {
    match takes_rows_twice(plan, &mut HashMap::new())? {
        true => Err(Error::invalid(
            "a gather or a concat here takes some rows twice, which would leak between the parts; split first",
        )),
        false => Ok(()),
    }
}

/// `beside` counts, by id, the other parts of the concats above. Some rows of one of those are rows taken twice.
fn takes_rows_twice(step: &Plan, beside: &mut HashMap<u128, usize>) -> Result<bool> {
    if beside.get(&step.id).is_some_and(|&count| count > 0) || step.downcast().is_some_and(Gather::has_duplicates) {
        return Ok(true);
    }
    let rows_id = |part: &Plan| run_of(part, Plan::is::<Project>).1.id;
    let parts: Vec<_> = step.inputs.iter().filter(|_| step.is::<Concat>()).map(rows_id).collect();
    parts.iter().for_each(|&id| *beside.entry(id).or_default() += 1);
    for (nth, input) in step.inputs.iter().enumerate().filter(|_| !step.effect.rows.are_new()) {
        let this_part = parts.get(nth).into_iter();
        this_part.clone().for_each(|&id| *beside.entry(id).or_default() -= 1);
        if step.descend(|| takes_rows_twice(input, beside))? {
            return Ok(true);
        }
        this_part.for_each(|&id| *beside.entry(id).or_default() += 1);
    }
    parts.iter().for_each(|&id| *beside.entry(id).or_default() -= 1);
    Ok(false)
}
