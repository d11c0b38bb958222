//! Chains of verbs that could be run, but would train on something other than what was meant.
//!
//! The verbs refuse them. Loading a saved plan does not, as a plan that was saved must go on loading.

use arrow::datatypes::Schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::batch::ATTENTION_MASK;
use super::concat::is_absent;
use super::pack::{INPUT_IDS, LABELS};
use super::{Operation, Verb, randomness, rules, schema_of, view};
use crate::base::error::{Error, Result};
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
pub(crate) fn refuse_joining(input: &LogicalPlan, verb: &str) -> Result<()> {
    let schema = schema_of(input);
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

pub(crate) fn refuse_packing(input: &LogicalPlan) -> Result<()> {
    refuse_joining(input, "pack")?;
    let schema = schema_of(input);
    let mut lists = schema.fields().iter().map(|field| field.name()).filter(|name| has_lists(&schema, name));
    if has_lists(&schema, LABELS) && has_absent_part(input, LABELS) {
        return Err(Error::invalid("one of the concatenated datasets lacks this; give it labels too").in_column(LABELS));
    }
    match lists.find(|name| (*name == INPUT_IDS || schema.index_of(INPUT_IDS).is_err()) && has_absent_part(input, name))
    {
        Some(name) => Err(Error::invalid(
            "one of the concatenated datasets lacks what this is made from, so pack would leave all of it out; \
             give its column the same name as in the others",
        )
        .in_column(name)),
        None => Ok(()),
    }
}

/// Whether the column is null in a whole part of a `concat`, because that part lacks it or what it is computed from.
fn has_absent_part(plan: &LogicalPlan, name: &str) -> bool {
    fn of_expr(expr: &Expr, input: &LogicalPlan) -> bool {
        match expr {
            Expr::Column(column) => has_absent_part(input, &column.name),
            Expr::ScalarFunction(call) if ["tokenize", "chat", "encode_text", "get_field"].contains(&call.name()) => {
                of_expr(&call.args[0], input)
            }
            other => is_absent(other),
        }
    }
    match (view(plan), schema_of(plan).index_of(name)) {
        (Ok(Operation::Project(projection)), Ok(index)) => of_expr(&projection.expr[index], &projection.input),
        // A filter may be there to remove those very rows.
        (Ok(Operation::Step(step)), _) if !step.verb.computes_rows() && !matches!(step.verb, Verb::Filter(..)) => {
            step.inputs.iter().any(|input| has_absent_part(input, name))
        }
        _ => false,
    }
}

/// A mix whose pattern shows in the order of a plan. The plan's row `n` is its row `first + n * stride`.
struct Interleaved<'a> {
    weights: &'a [f64],
    first: u64,
    stride: u64,
}

fn interleaved(plan: &LogicalPlan) -> Vec<Interleaved<'_>> {
    let below = || -> Vec<_> { plan.inputs().into_iter().flat_map(interleaved).collect() };
    match view(plan) {
        Ok(Operation::Project(_)) => below(),
        Ok(Operation::Step(step)) => match &step.verb {
            Verb::Mix { weights, .. } => vec![Interleaved { weights, first: 0, stride: 1 }],
            Verb::Slice { .. } | Verb::Repeat(_) | Verb::Concat | Verb::Shuffle { after_first: true, .. } => below(),
            Verb::Query(query) if query.passes_order => below(),
            &Verb::Shard { index, count } => below().into_iter().map(|mix| mix.sharded(index, count)).collect(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

impl Interleaved<'_> {
    fn position(&self, row: u64) -> u64 {
        row.saturating_mul(self.stride).saturating_add(self.first)
    }

    fn sharded(&self, index: u64, count: u64) -> Self {
        Self { first: self.position(index), stride: self.stride.saturating_mul(count), ..*self }
    }
}

/// A mix interleaves by a fixed pattern, and every `count`th row may fall in step with it.
pub(crate) fn refuse_biased_shard(input: &LogicalPlan, count: u64) -> Result<()> {
    for whole @ Interleaved { weights, .. } in interleaved(input) {
        let mix = Mix::new(weights, vec![1; weights.len()], u64::MAX);
        for shard in 0..count.min(SHARDS_PROBED) {
            let mut counts = vec![0.0; weights.len()];
            let positions = (0..ROWS_PROBED).map(|row| whole.sharded(shard, count).position(row));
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
pub(crate) fn refuse_filtered_shard(plan: &LogicalPlan, verb: &str) -> Result<()> {
    match view(plan)? {
        _ if !rules::is_rearranged(plan) => Ok(()),
        Operation::Step(step) if matches!(step.verb, Verb::Shard { .. }) => Err(Error::invalid(format!(
            "{verb} after a shuffled shard would bring in rows of the other shards; {verb} before shard"
        ))),
        _ => plan.inputs().into_iter().try_for_each(|input| refuse_filtered_shard(input, verb)),
    }
}

/// A query runs once, so in every epoch it would give the order and the draws that its tables have in the first.
pub(crate) fn refuse_frozen_query(plan: &LogicalPlan, is_shuffled_later: bool) -> Result<()> {
    let Operation::Step(step) = view(plan)? else {
        return plan.inputs().into_iter().try_for_each(|input| refuse_frozen_query(input, is_shuffled_later));
    };
    if let Verb::Query(query) = &step.verb
        && query.is_sql
    {
        if let Some(column) = step.inputs.iter().find_map(randomness::first_random) {
            let message = "sql runs once, but random values are drawn anew in each epoch; draw after the query";
            return Err(Error::invalid(message).in_column(&column));
        }
        if query.passes_order
            && !is_shuffled_later
            && step.inputs.iter().any(|table| rules::find_shuffle(table, None).is_some())
        {
            return Err(Error::invalid(
                "sql runs once, so every epoch would have the order of the first; shuffle after the query, not before",
            ));
        }
    }
    let reorders = matches!(step.verb, Verb::Shuffle { .. } | Verb::Sample { .. } | Verb::Query(_));
    step.inputs.iter().try_for_each(|input| refuse_frozen_query(input, is_shuffled_later || reorders))
}

/// Whether `plan` is `whole`, or some of its rows.
fn is_within(plan: &LogicalPlan, whole: &LogicalPlan) -> bool {
    let makes_rows = matches!(view(plan), Ok(Operation::Step(step)) if step.verb.computes_rows());
    is_same(plan, whole) || (!makes_rows && plan.inputs().into_iter().any(|input| is_within(input, whole)))
}

fn is_same(one: &LogicalPlan, other: &LogicalPlan) -> bool {
    match (view(one), view(other)) {
        (Ok(Operation::Project(projection)), _) => is_same(&projection.input, other),
        (_, Ok(Operation::Project(projection))) => is_same(one, &projection.input),
        (Ok(Operation::Scan(one)), Ok(Operation::Scan(other))) => std::sync::Arc::ptr_eq(one, other),
        (Ok(Operation::Step(one)), Ok(Operation::Step(other))) => one == other,
        _ => false,
    }
}

/// Oversampling before `split` puts copies of one row in both parts.
pub(crate) fn refuse_oversampled(plan: &LogicalPlan) -> Result<()> {
    let repeats = match view(plan)? {
        Operation::Step(step) if step.verb.computes_rows() => return Ok(()),
        Operation::Step(step) => match &step.verb {
            Verb::Gather(indices) => {
                let mut sorted = indices.to_vec();
                sorted.sort_unstable();
                sorted.windows(2).any(|pair| pair[0] == pair[1])
            }
            Verb::Concat => {
                let parts = || step.inputs.iter().enumerate();
                parts().any(|(nth, part)| parts().any(|(other, whole)| nth != other && is_within(part, whole)))
            }
            _ => false,
        },
        _ => false,
    };
    if repeats {
        return Err(Error::invalid(
            "a gather or a concat here takes some rows twice, which would leak between the parts; split first",
        ));
    }
    plan.inputs().into_iter().try_for_each(refuse_oversampled)
}
