//! Passes over a whole input, whose results later reads stand on.

use std::sync::Arc;

use arrow::array::{AsArray, UInt32Array, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, ToByteSlice, UInt32Type};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::lower::lower;
use super::needs::all_columns;
use super::node::blame;
use super::skipping::read_good;
use super::stream::{Sieve, morsel_rows, stream};
use crate::base::error::Result;
use crate::cache::{Cache, Fingerprint, Fingerprinter, cached_blob};
use crate::format::{Demand, MemorySource, Source, arrays, stored};
use crate::ops::Function;
use crate::order::{Selection, SelectionEncoder, cut};
use crate::plan::{Operation, fingerprint, rules, schema_of, view};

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
        let (cost, skipped) = (sieve.cost(None), Arc::clone(&sieve.skipped));
        for slots in sieve.run(cost, Some("Filtering"))? {
            blob.write(&encoder.push(&slots?.iter().map(|slot| slot.position).collect::<Vec<_>>()))?;
        }
        skipped.report();
        blob.write(&encoder.finish())
    })?)
}

/// `input`, which is one column of `uint32`, as an index.
pub(super) fn count(plan: &LogicalPlan, input: &LogicalPlan) -> Result<Arc<dyn Source>> {
    let rows = lower(input, &[], Demand::ALL)?.len();
    let blob = cached_blob(key(plan)?, 4 * rows, |blob| {
        blob.keep_if_costly();
        match with_known_lengths(input) {
            Some((source, column)) => blob.write(source.list_lengths(column)?.to_byte_slice())?,
            None => stream(input, Some("Counting tokens"))?
                .try_for_each(|batch| blob.write(batch?.column(0).as_primitive::<UInt32Type>().values().inner()))?,
        }
        // A blob is never empty.
        blob.write(&[0; 4])
    })?;
    let (schema, lengths) = (schema_of(plan), UInt32Array::new(blob.into(), None).slice(0, rows as usize));
    let batch = arrays::batch(&schema, vec![Arc::new(lengths)], rows as usize)?;
    Ok(Arc::new(MemorySource::new(schema, vec![batch])?))
}

/// The source and its column, if `counts` counts the items of one whose lengths are stored.
pub(super) fn with_known_lengths(counts: &LogicalPlan) -> Option<(&Arc<dyn Source>, usize)> {
    let Operation::Project(projection) = view(counts).ok()? else { return None };
    let Expr::ScalarFunction(call) = &projection.expr[0] else { return None };
    let [Expr::Column(column)] = &call.args[..] else { return None };
    let (mut plan, mut name) = (&*projection.input, &column.name);
    loop {
        let index = schema_of(plan).index_of(name).ok()?;
        match view(plan).ok()? {
            Operation::Scan(source) => return source.knows_lengths(index).then_some((source, index)),
            Operation::Project(own) if let Expr::Column(below) = &own.expr[index] => {
                (plan, name) = (&own.input, &below.name)
            }
            _ => return None,
        }
    }
}

/// The source under `plan`, if that only passes its columns on.
pub(super) fn stored_lists(plan: &LogicalPlan) -> Option<&Arc<dyn Source>> {
    match view(plan).ok()? {
        Operation::Scan(source) => Some(source),
        Operation::Project(projection) if projection.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) => {
            stored_lists(&projection.input)
        }
        _ => None,
    }
}

/// All of `input` in the cache, or what `expand` makes of it. Its filters and maps run in the one pass that writes it.
///
/// If rows may be left out, a last column says where each came from.
pub(super) fn cache(
    plan: &LogicalPlan,
    input: &LogicalPlan,
    expand: Option<&Function>,
    skips: bool,
) -> Result<Arc<dyn Source>> {
    let key = key(plan)?;
    if let Some(entry) = Cache::from_env()?.find(key)? {
        return stored::open(entry);
    }
    let (chain, mut fields) = (rules::chain(input)?, schema_of(plan).fields().to_vec());
    let columns = expand.map_or_else(|| Ok(all_columns(input)), |function| function.inputs_in(&schema_of(input)))?;
    let (sieve, data) = (Sieve::new(&chain, &[])?.skipping(skips), lower(&chain.unfiltered, &columns, Demand::ALL)?);
    let (cost, skipped, expand) = (sieve.cost(Some(&data)), Arc::clone(&sieve.skipped), expand.cloned());
    let names: Vec<_> = fields.iter().take(3).map(|field| field.name().as_str()).collect();
    let (label, has_positions) =
        (format!("Caching {}", names.join(", ")), expand.is_none() && (skips || !sieve.keeps_all()));
    fields.extend(has_positions.then(|| Arc::new(Field::new("(position)", DataType::UInt64, false))));
    let schema = Arc::new(Schema::new_with_metadata(fields, schema_of(plan).metadata().clone()));
    let task = stored::Task { label, schema: Arc::clone(&schema), parts: stored::parts(0..data.len(), cost.row_bytes) };
    let source = stored::build_once(key, task, move |part, sink| {
        let candidates = sieve.ranges.iter().map(|range| range.start.max(part.start)..range.end.min(part.end));
        let mut unaccounted = part.end - part.start;
        for morsel in candidates.flat_map(|range| cut(range, morsel_rows(cost))) {
            read_good(&*data, &sieve.survivors(morsel)?, skips.then_some(&*sieve.skipped), &mut |batch, slots| {
                let made = expand.as_ref().map_or_else(|| Ok(batch.clone()), |function| function.expand(&batch));
                let (_, mut columns, rows) = made.map_err(|error| blame(&*data, slots, error))?.into_parts();
                columns.extend(
                    has_positions
                        .then(|| Arc::new(UInt64Array::from_iter_values(slots.iter().map(|slot| slot.position))) as _),
                );
                unaccounted -= slots.len() as u64;
                sink(arrays::batch(&schema, columns, rows)?, slots.len() as u64)
            })?;
        }
        sink(arrow::array::RecordBatch::new_empty(Arc::clone(&schema)), unaccounted)
    })?;
    skipped.report();
    Ok(source)
}
