//! Reading epoch 0 from start to end. Filters are evaluated as the rows go by, without an index.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

use super::lower::{lower, seeded};
use super::needs::all_columns;
use super::node::{Cost, Node};
use super::skipping::{Skipped, read_good};
use super::watched::Watched;
use crate::base::error::Result;
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::expr;
use crate::format::{Demand, Source, arrays};
use crate::order::Slot;
use crate::plan::rules::{self, Chain};
use crate::plan::{Operation, Step, Verb, columns, view};

/// The stored bytes that one task reads: several Parquet pages, so that little is lost at its ends.
const MORSEL_BYTES: f64 = 8e6;
/// Bounds the memory for positions, where rows are tiny.
const MOST_MORSEL_ROWS: u64 = 1 << 15;
const MOST_DECODED_MORSEL_ROWS: u64 = 1 << 18;
/// Morsels start small, so that the first rows come soon.
const FIRST_MORSEL_ROWS: u64 = 64;

/// The filters of a chain, over the positions of its base.
pub(super) struct Sieve {
    /// Each with whether it skips the rows that it fails on.
    conditions: Vec<(Arc<dyn Node>, bool)>,
    pub(super) skipped: Arc<Skipped>,
    /// The positions that statistics could not rule out.
    pub(super) ranges: Vec<Range<u64>>,
}

/// The source under a chain, and what its statistics can be asked of the conditions.
fn pruning<'a>(chain: &'a Chain, hints: &[Expr]) -> Option<(&'a Arc<dyn Source>, Arc<PruningPredicate>)> {
    let Operation::Scan(source) = view(&chain.base).ok()? else { return None };
    let written = chain.conditions.iter().map(|(condition, input, _)| (condition, input));
    let all = written.chain(hints.iter().map(|hint| (hint, &chain.unfiltered)));
    let all = all
        .filter_map(|(condition, input)| rules::in_stored_terms(condition, input))
        .reduce(|all, next| all.and(next))?;
    let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(source.schema()));
    Some((source, Arc::new(builder.try_build(expr::compile(&all, source.schema()).ok()?).ok()?)))
}

/// The maps of a chain, over a source that knows which partitions its filters rule out.
pub(super) fn maps_over_pruned(chain: &Chain) -> Result<LogicalPlan> {
    fn over(plan: &LogicalPlan, base: LogicalPlan) -> Result<LogicalPlan> {
        if let LogicalPlan::Projection(projection) = plan {
            rules::with_input(projection, over(&projection.input, base)?)
        } else {
            Ok(base)
        }
    }
    match pruning(chain, &[]).and_then(|(source, predicate)| source.pruned(&predicate)) {
        Some(pruned) => over(&chain.unfiltered, crate::plan::scan(pruned)?),
        None => Ok(chain.unfiltered.clone()),
    }
}

impl Sieve {
    /// `hints` are conditions that the caller applies itself. They only rule out ranges.
    pub(super) fn new(chain: &Chain, hints: &[Expr]) -> Result<Self> {
        let mut ranges: Vec<_> = std::iter::once(0..lower(&chain.base, &[], Demand::ALL)?.len()).collect();
        if let Some((source, predicate)) = pruning(chain, hints) {
            ranges = source.candidates(&predicate)?;
        }
        let field = Arc::new(Field::new("(condition)", DataType::Boolean, true));
        let conditions = chain.conditions.iter().map(|(condition, input, skips)| {
            Ok((
                lower(&columns::project(input, vec![(Arc::clone(&field), condition.clone())])?, &[0], Demand::ALL)?,
                *skips,
            ))
        });
        Ok(Self { conditions: conditions.collect::<Result<_>>()?, skipped: Arc::default(), ranges })
    }

    /// With `all`, every condition skips the rows that it fails on.
    pub(super) fn skipping(mut self, all: bool) -> Self {
        self.conditions.iter_mut().for_each(|(_, skips)| *skips |= all);
        self
    }

    pub(super) fn keeps_all(&self) -> bool {
        self.conditions.is_empty()
    }

    pub(super) fn candidates(&self) -> u64 {
        self.ranges.iter().map(|range| range.end - range.start).sum()
    }

    /// What a position costs, by the dearest of the conditions and `data`.
    pub(super) fn cost(&self, data: Option<&Arc<dyn Node>>) -> Cost {
        self.conditions.iter().map(|(node, _)| node).chain(data).map(|node| node.cost()).fold(Cost::LEAST, Cost::either)
    }

    /// Each condition sees only the rows that the ones before it kept.
    pub(super) fn survivors(&self, positions: Range<u64>) -> Result<Vec<Slot>> {
        self.conditions.iter().try_fold(Slot::in_epoch(0, positions), |slots, (condition, skips)| {
            let mut kept = Vec::new();
            read_good(&**condition, &slots, skips.then_some(&*self.skipped), &mut |batch, own| {
                let is_true = arrays::holding(batch.column(0).as_boolean());
                kept.extend(is_true.set_indices().map(|index| own[index]));
                Ok(())
            })?;
            Ok(kept)
        })
    }

    /// The surviving slots, a morsel at a time and in order.
    pub(super) fn run(
        self,
        cost: Cost,
        label: Option<&str>,
    ) -> Result<impl Iterator<Item = Result<Vec<Slot>>> + use<>> {
        let (workers, progress) = (Workers::current()?, label.map(|label| Progress::new(label, self.candidates())));
        let most = morsel_rows(cost).min(self.candidates().div_ceil(4 * workers.threads() as u64));
        let (mut ranges, mut current, mut size) = (self.ranges.clone().into_iter(), 0..0, FIRST_MORSEL_ROWS.min(most));
        let morsels = std::iter::from_fn(move || {
            while current.is_empty() {
                current = ranges.next()?;
            }
            let morsel = current.start..current.end.min(current.start + size);
            (current.start, size) = (morsel.end, (size * 2).min(most));
            Some(morsel)
        });
        Ok(workers.map(morsels, move |morsel| {
            progress.as_ref().inspect(|progress| progress.advance(morsel.end - morsel.start));
            self.survivors(morsel)
        }))
    }
}

pub(super) fn morsel_rows(cost: Cost) -> u64 {
    let most = if cost.stage_decodes { MOST_DECODED_MORSEL_ROWS } else { MOST_MORSEL_ROWS };
    ((MORSEL_BYTES / cost.row_bytes) as u64).clamp(1, most)
}

/// `plan` without the slices above its filters, and the positions that those slices keep.
/// `None` if no filter is waiting for an index there.
fn peel(plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Range<u64>)>> {
    Ok(match view(plan)? {
        Operation::Project(projection) => match peel(&projection.input)? {
            Some((input, kept)) => Some((rules::with_input(projection, input)?, kept)),
            None => None,
        },
        Operation::Step(step @ &Step { verb: Verb::Slice { skip, limit }, .. }) => {
            peel(step.input())?.map(|(input, kept)| {
                let start = kept.start.saturating_add(skip).min(kept.end);
                (input, start..start.saturating_add(limit).min(kept.end))
            })
        }
        Operation::Step(step @ Step { verb: Verb::Filter(..), .. }) if !step.is_built() => {
            Some((plan.clone(), 0..u64::MAX))
        }
        _ => None,
    })
}

pub(crate) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// All of epoch 0. A `label` shows a progress bar if it takes long.
pub(crate) fn stream(plan: &LogicalPlan, label: Option<&str>) -> Result<Batches> {
    stream_good(plan, label, false)
}

/// The rows that the filters kept, and those of them that could be read.
#[derive(Default)]
struct Counts {
    asked: AtomicU64,
    delivered: AtomicU64,
}

/// With `skips`, rows that cannot be read are left out and reported.
pub(crate) fn stream_good(plan: &LogicalPlan, label: Option<&str>, skips: bool) -> Result<Batches> {
    let (chain, kept) = match peel(plan)? {
        Some((filtered, kept)) => (rules::chain(&filtered)?, kept),
        None => (Chain { base: plan.clone(), unfiltered: plan.clone(), conditions: Vec::new() }, 0..u64::MAX),
    };
    let data = seeded(plan, lower(&chain.unfiltered, &all_columns(plan), Demand::ALL)?, rules::default_seed(plan));
    let sieve = Sieve::new(&chain, &[])?.skipping(skips);
    let (skipped, reported) = (Arc::clone(&sieve.skipped), Arc::clone(&sieve.skipped));
    let (watched, counts) = (Watched::of(plan), Arc::new(Counts::default()));
    let (watched_at_end, counts_at_end) = (watched.clone(), Arc::clone(&counts));
    let (cost, candidates) = (sieve.cost(Some(&data)), sieve.candidates());
    let (mut survivors, mut seen) = (sieve.run(cost, label)?, 0);
    let wanted = std::iter::from_fn(move || {
        (seen < kept.end).then(|| survivors.next())?.map(|slots| {
            let mut slots = slots?;
            let first = seen;
            seen += slots.len() as u64;
            slots.truncate((kept.end - first).min(slots.len() as u64) as usize);
            slots.drain(..kept.start.saturating_sub(first).min(slots.len() as u64) as usize);
            Ok(slots)
        })
    });
    let fetched = Workers::current()?.map(wanted, move |slots: Result<Vec<Slot>>| {
        let mut batches = Vec::new();
        let mut keep = |batch, _: &[Slot]| {
            counts.delivered.fetch_add(RecordBatch::num_rows(&batch) as u64, Ordering::Relaxed);
            watched.detach(batch).map(|batch| batches.push(batch))
        };
        counts.asked.fetch_add(slots.as_ref().map_or(0, Vec::len) as u64, Ordering::Relaxed);
        let outcome = slots.and_then(|slots| match as_stored(&*data, &slots) {
            Some(stored) => stored.into_iter().try_for_each(|batch| keep(batch, &[])),
            None => read_good(&*data, &slots, skips.then_some(&*skipped), &mut keep),
        });
        watched.vouch_for(outcome.map(|()| batches))
    });
    let finish = move || {
        watched_at_end.check_all()?;
        // A filter may rightly keep none of the rows that it could judge.
        reported.finish(match counts_at_end.asked.load(Ordering::Relaxed) {
            0 => candidates.saturating_sub(reported.count()),
            _ => counts_at_end.delivered.load(Ordering::Relaxed),
        })
    };
    let fetched = fetched.chain(std::iter::once_with(finish).filter_map(|outcome| outcome.err().map(Err)));
    Ok(Box::new(
        fetched
            .flat_map(|batches| batches.map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(Ok).collect())),
    ))
}

/// Ascending slots without a gap, in the chunks in which they lie in memory, which saves copying them together.
fn as_stored(data: &dyn Node, slots: &[Slot]) -> Option<Vec<RecordBatch>> {
    let rows = slots.first()?.position..slots.last()?.position + 1;
    (rows.end - rows.start == slots.len() as u64 && data.cost().stage_rows.is_none()).then(|| data.scan(rows))?
}
