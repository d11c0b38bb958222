//! Passes over a whole input, whose results later reads stand on.

use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::UInt32Type;
use datafusion::logical_expr::LogicalPlan;

use super::lower::lower;
use super::needs::all_columns;
use super::node::{blame, read};
use super::stream::{Sieve, morsel_rows, stream};
use crate::base::error::Result;
use crate::cache::{Cache, Claim, Fingerprint, Fingerprinter, cached_blob};
use crate::format::{Demand, MemorySource, Source, arrays, stored};
use crate::ops::Function;
use crate::order::{Selection, SelectionEncoder, cut};
use crate::plan::{fingerprint, rules, schema_of};

/// The name of what the step at the top of `plan` leaves in the cache.
pub(super) fn key(plan: &LogicalPlan) -> Result<Fingerprint> {
    Ok(Fingerprinter::new("pass").part(fingerprint(plan)?).finish())
}

/// The rows of its base that a chain of filters keeps.
pub(super) fn select(plan: &LogicalPlan) -> Result<Selection> {
    let chain = rules::chain(plan)?;
    let most_bytes = 4 * lower(&chain.base, &[], Demand::ALL)?.len();
    Selection::decode(&cached_blob(key(plan)?, most_bytes, |blob| {
        blob.keep_if_costly();
        let (sieve, mut encoder) = (Sieve::new(&chain, &[])?, SelectionEncoder::default());
        let cost = sieve.cost(None);
        for slots in sieve.run(cost, Some("Filtering"))? {
            blob.write(&encoder.push(&slots?.iter().map(|slot| slot.position).collect::<Vec<_>>()))?;
        }
        blob.write(&encoder.finish())
    })?)
}

/// `input`, which is one column of `uint32`, as an index.
pub(super) fn count(plan: &LogicalPlan, input: &LogicalPlan) -> Result<Arc<dyn Source>> {
    let rows = lower(input, &[], Demand::ALL)?.len();
    let blob = cached_blob(key(plan)?, 4 * rows, |blob| {
        blob.keep_if_costly();
        stream(input, Some("Counting tokens"))?
            .try_for_each(|batch| blob.write(batch?.column(0).as_primitive::<UInt32Type>().values().inner()))?;
        // A blob is never empty.
        blob.write(&[0; 4])
    })?;
    let (schema, lengths) = (schema_of(plan), UInt32Array::new(blob.into(), None).slice(0, rows as usize));
    let batch = arrays::batch(&schema, vec![Arc::new(lengths)], rows as usize)?;
    Ok(Arc::new(MemorySource::new(schema, vec![batch])?))
}

/// All of `input` in the cache, or what `expand` makes of it. Its filters and maps run in the one pass that writes it.
pub(super) fn cache(plan: &LogicalPlan, input: &LogicalPlan, expand: Option<&Function>) -> Result<Arc<dyn Source>> {
    let draft = match Cache::from_env()?.claim(key(plan)?)? {
        Claim::Ready(entry) => return stored::open(entry),
        Claim::Build(draft) => draft,
    };
    let (chain, schema) = (rules::chain(input)?, schema_of(plan));
    let columns = expand.map_or_else(|| Ok(all_columns(input)), |function| function.inputs_in(&schema_of(input)))?;
    let (sieve, data, expand) =
        (Sieve::new(&chain, &[])?, lower(&chain.unfiltered, &columns, Demand::ALL)?, expand.cloned());
    let cost = sieve.cost(Some(&data));
    let names: Vec<_> = schema.fields().iter().take(3).map(|field| field.name().as_str()).collect();
    let label = format!("Caching {}", names.join(", "));
    let task = stored::Task { label, schema, parts: stored::parts(0..data.len(), cost.row_bytes) };
    stored::open(stored::build(task, &draft, move |part, sink| {
        let candidates = sieve.ranges.iter().map(|range| range.start.max(part.start)..range.end.min(part.end));
        let mut unaccounted = part.end - part.start;
        for morsel in candidates.flat_map(|range| cut(range, morsel_rows(cost))) {
            let (slots, mut done) = (sieve.survivors(morsel)?, 0);
            read(&*data, &slots, &mut |batch| {
                let (rows, own) = (batch.num_rows(), &slots[done..][..batch.num_rows()]);
                (unaccounted, done) = (unaccounted - rows as u64, done + rows);
                let result = expand.as_ref().map_or_else(|| Ok(batch.clone()), |function| function.expand(&batch));
                sink(result.map_err(|error| blame(&*data, own, error))?, rows as u64)
            })?;
        }
        sink(arrow::array::RecordBatch::new_empty(Arc::clone(data.schema())), unaccounted)
    })?)
}
