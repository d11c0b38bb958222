//! From a placed plan to nodes. Whatever index or table the rows depend on is built on the way.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::filter_chain::FilterChain;
use super::verbs::filter::Filter;
use super::verbs::project::Project;
use super::verbs::scan::Scan;
use super::verbs::slice::Slice;
use super::{Plan, rules};
use crate::base::error::Result;
use crate::exec::nodes::leaf::{Leaf, Upstream};
use crate::exec::nodes::reorder::Reordered;
use crate::exec::nodes::stack_guard::{LEVELS_PER_CHECK, StackGuard};
use crate::exec::passes::filter::RowFilter;
use crate::exec::passes::stream::{self, FilteredRows};
use crate::exec::{Batches, Node, Watched};
use crate::format::{Demand, Reader, Source};

/// A node that gives the ascending `columns` of `plan`, and reads and computes nothing else.
pub(crate) fn lower(plan: &Plan, columns: &[usize], demand: Demand) -> Result<Arc<dyn Node>> {
    let step = rules::optimize(plan, columns, rules::Purpose::Reading)?;
    let node = step.descend(|| step.verb.lower(&step, demand))?;
    Ok(if step.depth < LEVELS_PER_CHECK { node } else { StackGuard::over(node) })
}

/// The node of one input of a step that is being lowered.
pub(super) fn lower_input(step: &Plan, nth: usize, demand: Demand) -> Result<Arc<dyn Node>> {
    let input = &step.inputs[nth];
    let node = input.descend(|| input.verb.lower(input, demand))?;
    Ok(if input.depth / LEVELS_PER_CHECK == step.depth / LEVELS_PER_CHECK { node } else { StackGuard::over(node) })
}

/// All columns of `plan`, with its random operators drawing from `seed` and the epoch.
pub(crate) fn lower_seeded(plan: &Plan, seed: u64, demand: Demand) -> Result<Arc<dyn Node>> {
    Ok(seeded(plan, lower(plan, &plan.all_columns(), demand)?, seed))
}

/// `node`, which gives rows of `plan`, with its random operators drawing from `seed` and the epoch.
pub(crate) fn seeded(plan: &Plan, node: Arc<dyn Node>, seed: u64) -> Arc<dyn Node> {
    if plan.random_places == 0 { node } else { Arc::new(Reordered::seeded(node, seed)) }
}

pub(crate) fn count_rows(plan: &Plan) -> Result<u64> {
    Ok(lower(plan, &[], Demand::ALL)?.len())
}

/// The places of the columns of `step` in the table that it reads.
pub(super) fn stored_columns(step: &Plan) -> Result<Vec<usize>> {
    step.names().map(|name| step.origin().columns.index_of(name)).collect()
}

/// The node of a step whose rows are those of `table`.
pub(super) fn leaf(step: &Plan, table: &Arc<dyn Source>, upstream: Upstream, demand: Demand) -> Result<Arc<dyn Node>> {
    Ok(Arc::new(Leaf::new(Arc::clone(table), &stored_columns(step)?, step.schema(), demand)?.made_from(upstream)))
}

/// For a table that holds rows of `plan`: those that `positions` names, or all.
pub(super) fn rows_of(plan: Plan, positions: Option<Arc<dyn Reader>>) -> Upstream {
    Upstream::Rows { lower: Box::new(move || lower(&plan, &[], Demand::ALL)), positions, node: OnceLock::new() }
}

/// The local files that `plan` reads.
pub(crate) fn watched(plan: &Plan) -> Watched {
    let mut watches = Vec::new();
    plan.walk(|step| {
        watches.extend(step.downcast::<Scan>().and_then(|scan| scan.source.watch()).cloned());
        true
    });
    Watched(watches)
}

/// `columns` of epoch 0, for a pass.
pub(crate) fn all_rows(plan: &Plan, columns: &[usize]) -> Result<FilteredRows> {
    let data = seeded(plan, lower(plan, columns, Demand::ALL)?, plan.order.default_seed());
    Ok(FilteredRows { filter: RowFilter::all(data.len()), data, watched: watched(plan) })
}

/// `plan` without the slices above its last filter, and the positions that those slices keep. `None` if no filter is
/// waiting for its index there.
fn without_slices(plan: &Plan) -> Result<Option<(Plan, Range<u64>)>> {
    if !(plan.is::<Project>() || plan.is::<Slice>()) {
        return Ok((plan.is::<Filter>() && !plan.has_result()).then(|| (plan.clone(), 0..u64::MAX)));
    }
    let Some((input, kept)) = plan.descend(|| without_slices(plan.input()))? else { return Ok(None) };
    Ok(Some(match plan.downcast::<Slice>() {
        Some(Slice { skip, limit }) => {
            let start = kept.start.saturating_add(*skip).min(kept.end);
            (input, start..start.saturating_add(*limit).min(kept.end))
        }
        None => (plan.with_inputs(vec![input]), kept),
    }))
}

/// All of epoch 0. Filters at the top are evaluated as the rows go by, without an index.
///
/// A `label` shows a progress bar if it takes long. With `skips`, rows that cannot be read are left out and reported.
pub(crate) fn stream(plan: &Plan, label: Option<&str>, skips: bool) -> Result<Batches> {
    let columns = plan.all_columns();
    match without_slices(plan)? {
        Some((filtered, kept)) => stream::stream(FilterChain::of(&filtered)?.rows(&columns, &[])?, kept, label, skips),
        None => stream::stream(all_rows(plan, &columns)?, 0..u64::MAX, label, skips),
    }
}
