//! Passes over a whole input, whose results later reads stand on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, UInt32Array};
use arrow::datatypes::{ToByteSlice, UInt32Type};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::lower::lower;
use super::ranged::Ranged;
use super::stream::{Sieve, stream};
use crate::base::error::Result;
use crate::base::notice;
use crate::cache::{Cache, Fingerprint, Fingerprinter, cached_blob};
use crate::format::{Demand, MemorySource, Source, arrays, stored};
use crate::ops::{Function, kernel_of};
use crate::order::{Selection, SelectionEncoder};
use crate::plan::{Operation, Step, Verb, fingerprint, rules, schema_of, view};

/// The name of what the step at the top of `plan` leaves in the cache.
pub(crate) fn key(plan: &LogicalPlan) -> Result<Fingerprint> {
    Ok(Fingerprinter::new("pass").part(fingerprint(plan)?).finish())
}

/// Runs a pass over `plan`. If it is slow, and only a function's lack of a key keeps later runs from reusing it, says so.
pub(super) fn timed<T>(plan: &LogicalPlan, pass: impl FnOnce() -> Result<T>) -> Result<T> {
    const SLOW: Duration = Duration::from_secs(2);
    let (began, result) = (Instant::now(), pass()?);
    if began.elapsed() >= SLOW
        && !key(plan)?.is_lasting()
        && let Some(name) = function_without_key(plan)
    {
        notice::warn_once(format!(
            "a slow pass ran the function {name}, and every later run will repeat it; \
             to reuse its results, give it key=\"v1\", and change that whenever they would change"
        ));
    }
    Ok(result)
}

fn function_without_key(plan: &LogicalPlan) -> Option<String> {
    let mut found = None;
    match view(plan) {
        Ok(Operation::Step(Step { verb: Verb::FlatMap(function), .. })) if !function.fingerprint().is_lasting() => {
            return Some(format!("{function:?}"));
        }
        Ok(Operation::Step(Step { verb: Verb::Cache { key: Some(_), .. }, .. })) => return None,
        _ => {}
    }
    for expr in plan.expressions() {
        // The visitor cannot fail.
        let _ = expr.apply(|part| {
            if let Expr::ScalarFunction(call) = part
                && kernel_of(&call.func).is_some_and(|kernel| !kernel.fingerprint().is_lasting())
            {
                found = Some(call.name().to_owned());
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    found.or_else(|| plan.inputs().into_iter().find_map(function_without_key))
}

/// The rows of its base that a chain of filters keeps.
pub(super) fn select(plan: &LogicalPlan) -> Result<Selection> {
    let chain = rules::chain(plan)?;
    let most_bytes = 4 * lower(&chain.base, &[], Demand::ALL)?.len();
    Selection::decode(&cached_blob(key(plan)?, most_bytes, |blob| {
        blob.keep_if_costly();
        let (sieve, mut encoder) = (Sieve::new(&chain, &[])?, SelectionEncoder::default());
        let (cost, skipped) = (sieve.cost(None), Arc::clone(&sieve.skipped));
        let candidates = sieve.candidates();
        for slots in sieve.run(cost, Some("Filtering"))? {
            blob.write(&encoder.push(&slots?.iter().map(|slot| slot.position).collect::<Vec<_>>()))?;
        }
        skipped.finish(candidates.saturating_sub(skipped.count()))?;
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
        Ok(())
    })?;
    let (schema, lengths) = (schema_of(plan), UInt32Array::new(blob.into(), None).slice(0, rows as usize));
    let batch = arrays::batch(&schema, vec![Arc::new(lengths)], rows as usize)?;
    Ok(Arc::new(MemorySource::new(schema, vec![batch])?))
}

/// The source and its column, if `counts` counts the items of one whose lengths are stored.
pub(crate) fn with_known_lengths(counts: &LogicalPlan) -> Option<(&Arc<dyn Source>, usize)> {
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

/// All of `input` in the cache, or what `expand` makes of it.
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
    let Ranged { label, schema, len, row_bytes, skipped, make } = Ranged::cached(plan, input, expand, skips)?;
    let source =
        stored::build_once(key, stored::Task { label, schema, parts: stored::parts(0..len, row_bytes) }, make)?;
    if let Err(error) = skipped.finish(source.len()) {
        drop(source);
        Cache::from_env()?.remove(key);
        return Err(error);
    }
    Ok(source)
}
