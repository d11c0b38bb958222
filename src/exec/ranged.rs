//! Work that is done a range of positions at a time, so that threads, processes or machines can share it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;

use super::identity::spread;
use super::node::{blame, read_all};
use super::skipping::{Skipped, read_good};
use super::stream::{Sieve, morsel_rows};
use super::{all_columns, lower, seeded, stream};
use crate::base::error::Result;
use crate::format::stored::Sink;
use crate::format::{Demand, arrays};
use crate::ops::Function;
use crate::order::{Slot, cut};
use crate::plan::{rules, schema_of};

const ROWS_WEIGHED: u64 = 16;

type Make = dyn Fn(Range<u64>, Sink) -> Result<()> + Send + Sync;

pub(crate) struct Ranged {
    pub(crate) label: String,
    pub(crate) schema: SchemaRef,
    /// The number of positions, each of which may give any number of rows.
    pub(crate) len: u64,
    /// The stored bytes that a position reads.
    pub(crate) row_bytes: f64,
    pub(crate) skipped: Arc<Skipped>,
    pub(crate) make: Box<Make>,
}

/// `schema` with a last column that says where each row came from.
fn with_positions(schema: &Schema) -> SchemaRef {
    let fields = [&schema.fields()[..], &[Arc::new(Field::new("(position)", DataType::UInt64, false))]].concat();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

fn positions(slots: &[Slot]) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(slots.iter().map(|slot| slot.position)))
}

/// The pieces of `part` in which a row may pass the sieve.
fn morsels(sieve: &Sieve, part: Range<u64>, rows: u64) -> impl Iterator<Item = Range<u64>> {
    sieve.ranges.iter().flat_map(move |range| cut(range.start.max(part.start)..range.end.min(part.end), rows))
}

impl Ranged {
    /// The rows of `input`, or what `expand` makes of them, as the step `plan` caches them. Its filters and maps run
    /// in this one pass. If rows may be left out, a last column has the position of each.
    pub(crate) fn cached(
        plan: &LogicalPlan,
        input: &LogicalPlan,
        expand: Option<&Function>,
        skips: bool,
    ) -> Result<Self> {
        let (chain, plain) = (rules::chain(input)?, schema_of(plan));
        let columns =
            expand.map_or_else(|| Ok(all_columns(input)), |function| function.inputs_in(&schema_of(input)))?;
        let (sieve, data) =
            (Sieve::new(&chain, &[])?.skipping(skips), lower(&chain.unfiltered, &columns, Demand::ALL)?);
        let (cost, skipped, expand) = (sieve.cost(Some(&data)), Arc::clone(&sieve.skipped), expand.cloned());
        let names: Vec<_> = plain.fields().iter().take(3).map(|field| field.name().as_str()).collect();
        let has_positions = expand.is_none() && (skips || !sieve.keeps_all());
        let schema = if has_positions { with_positions(&plain) } else { Arc::clone(&plain) };
        let (own, len) = (Arc::clone(&schema), data.len());
        let make = move |part: Range<u64>, sink: Sink| {
            let mut unaccounted = part.end - part.start;
            for morsel in morsels(&sieve, part, morsel_rows(cost)) {
                read_good(&*data, &sieve.survivors(morsel)?, skips.then_some(&*sieve.skipped), &mut |batch, slots| {
                    let made = expand.as_ref().map_or_else(|| Ok(batch.clone()), |function| function.expand(&batch));
                    let (_, mut columns, rows) = made.map_err(|error| blame(&*data, slots, error))?.into_parts();
                    columns.extend(has_positions.then(|| positions(slots)));
                    unaccounted -= slots.len() as u64;
                    sink(arrays::batch(&own, columns, rows)?, slots.len() as u64)
                })?;
            }
            sink(RecordBatch::new_empty(Arc::clone(&own)), unaccounted)
        };
        let label = format!("Caching {}", names.join(", "));
        Ok(Self { label, schema, len, row_bytes: cost.row_bytes, skipped, make: Box::new(make) })
    }

    /// The positions that the filters at the top of `plan` keep. With `skips`, none of them fails on a bad row.
    pub(crate) fn kept(plan: &LogicalPlan, skips: bool) -> Result<Self> {
        let chain = rules::chain(plan)?;
        let (sieve, len) = (Sieve::new(&chain, &[])?.skipping(skips), lower(&chain.base, &[], Demand::ALL)?.len());
        let (cost, skipped, schema) = (sieve.cost(None), Arc::clone(&sieve.skipped), with_positions(&Schema::empty()));
        let own = Arc::clone(&schema);
        let make = move |part, sink: Sink| {
            morsels(&sieve, part, morsel_rows(cost)).try_for_each(|morsel| {
                let slots = sieve.survivors(morsel.clone())?;
                sink(arrays::batch(&own, vec![positions(&slots)], slots.len())?, morsel.end - morsel.start)
            })
        };
        Ok(Self { label: "Filtering".into(), schema, len, row_bytes: cost.row_bytes, skipped, make: Box::new(make) })
    }

    /// Epoch 0 of `plan`, with the draws of `seed`. If `is_numbered`, a last column has each row's position.
    pub(crate) fn rows(
        label: &str,
        plan: &LogicalPlan,
        seed: u64,
        skips: bool,
        is_numbered: bool,
        demand: Demand,
    ) -> Result<Self> {
        let (data, skipped) = (seeded(plan, lower(plan, &all_columns(plan), demand)?, seed), Arc::<Skipped>::default());
        let schema = if is_numbered { with_positions(&schema_of(plan)) } else { schema_of(plan) };
        let (cost, len, own, noted) = (data.cost(), data.len(), Arc::clone(&schema), Arc::clone(&skipped));
        let make = move |part, sink: Sink| {
            cut(part, morsel_rows(cost)).try_for_each(|morsel| {
                read_good(&*data, &Slot::in_epoch(0, morsel), skips.then_some(&*noted), &mut |batch, slots| {
                    let (_, mut columns, rows) = batch.into_parts();
                    columns.extend(is_numbered.then(|| positions(slots)));
                    sink(arrays::batch(&own, columns, rows)?, rows as u64)
                })
            })
        };
        Ok(Self { label: label.to_owned(), schema, len, row_bytes: cost.row_bytes, skipped, make: Box::new(make) })
    }

    /// All of `plan` as one position, for what cannot be divided.
    pub(crate) fn whole(label: &str, plan: &LogicalPlan) -> Self {
        let (schema, plan) = (schema_of(plan), plan.clone());
        let make = move |_, sink: Sink| stream(&plan, None)?.try_for_each(|batch| sink(batch?, 0));
        Self { label: label.to_owned(), schema, len: 1, row_bytes: 1.0, skipped: Arc::default(), make: Box::new(make) }
    }
}

/// What a row of `plan` takes in memory, going by a few. Bad ones are left for the real pass to report.
pub(crate) fn bytes_in_memory(plan: &LogicalPlan) -> Result<f64> {
    let node = seeded(plan, lower(plan, &all_columns(plan), Demand::ALL.at_most(ROWS_WEIGHED))?, 0);
    let mut sizes = Vec::new();
    for row in spread(node.len(), ROWS_WEIGHED) {
        match read_all(&*node, &Slot::in_epoch(0, [row])) {
            Err(error) if error.is_about_a_row() => {}
            batches => sizes.push(batches?.iter().map(arrays::batch_bytes).sum::<usize>()),
        }
    }
    Ok(sizes.iter().sum::<usize>() as f64 / sizes.len().max(1) as f64)
}
