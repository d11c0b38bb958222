//! A run of maps and filters, taken apart so that all of it addresses the rows of one base.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

use super::Plan;
use super::lower::{count_rows, lower, seeded, watched};
use super::verbs::filter::Filter;
use super::verbs::project::{Project, pass_through, project};
use super::verbs::scan::{Scan, scan};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::exec::passes::filter::RowFilter;
use crate::exec::passes::stream::FilteredRows;
use crate::expr;
use crate::format::{Demand, Source};
use crate::ops::{FieldKernel, Function, call};

pub(crate) struct FilterChain {
    pub(crate) base: Plan,
    /// The maps alone.
    pub(crate) unfiltered: Plan,
    /// Each filter, with the maps that came before it, first to last.
    pub(crate) filters: Vec<(Filter, Plan)>,
}

/// The steps at the top of `plan` that pass `test`, last first, and the step beneath them.
pub(crate) fn run_of(plan: &Plan, test: impl Fn(&Plan) -> bool) -> (Vec<&Plan>, &Plan) {
    let (mut run, mut base) = (Vec::new(), plan);
    while test(base) {
        run.push(base);
        base = base.input();
    }
    (run, base)
}

/// The steps of a [run](run_of) over another base with the same columns.
pub(crate) fn run_over(run: &[&Plan], base: Plan) -> Plan {
    run.iter().rev().fold(base, |input, step| step.with_inputs(vec![input]))
}

/// `expr` in terms of the stored columns under the maps of `plan`, if it reads only such columns, renamed or not.
pub(super) fn in_stored_terms(expr: &Expr, plan: &Plan) -> Option<Expr> {
    run_of(plan, Plan::is::<Project>).0.into_iter().try_fold(expr.clone(), |expr, map| {
        let renamed = expr.transform_up(|node| match &node {
            Expr::Column(column) => match &map.verb.exprs()[map.columns.index_of(&column.name)?] {
                stored @ Expr::Column(_) => Ok(Transformed::yes(stored.clone())),
                _ => Err(Error::invalid("computed").into()),
            },
            _ => Ok(Transformed::no(node)),
        });
        Some(renamed.ok()?.data)
    })
}

impl FilterChain {
    pub(crate) fn of(plan: &Plan) -> Result<Self> {
        let (run, base) = run_of(plan, |step| step.is::<Project>() || step.is::<Filter>());
        let (mut unfiltered, mut filters) = (base.clone(), Vec::new());
        for step in run.into_iter().rev() {
            unfiltered = match step.downcast::<Filter>() {
                Some(filter) => {
                    filters.push((filter.clone(), unfiltered.clone()));
                    rechecked(unfiltered, &filter.condition)?
                }
                None if filters.is_empty() => step.clone(),
                None => step.with_inputs(vec![unfiltered]),
            };
        }
        Ok(Self { base: base.clone(), unfiltered, filters })
    }

    /// The source under the chain, and what its statistics can be asked of the conditions.
    fn pruning(&self, hints: &[Expr]) -> Option<(&Arc<dyn Source>, PruningPredicate)> {
        let source = &self.base.downcast::<Scan>()?.source;
        let written = self.filters.iter().map(|(filter, input)| (&filter.condition, input));
        let all = written.chain(hints.iter().map(|hint| (hint, &self.unfiltered)));
        let all = all.filter_map(|(condition, input)| in_stored_terms(condition, input));
        let all = all.take(MAX_PRUNING_CONDITIONS).reduce(Expr::and)?;
        let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(source.schema()));
        Some((source, builder.try_build(expr::compile(&all, source.schema()).ok()?).ok()?))
    }

    /// The maps, over a source that knows which partitions the filters rule out.
    pub(super) fn maps_over_pruned(&self) -> Result<Plan> {
        match self.pruning(&[]).and_then(|(source, predicate)| source.pruned(&predicate)) {
            Some(pruned) => Ok(run_over(&run_of(&self.unfiltered, Plan::is::<Project>).0, scan(pruned)?)),
            None => Ok(self.unfiltered.clone()),
        }
    }

    /// `hints` are conditions that the caller applies itself. They only rule out ranges.
    pub(crate) fn row_filter(&self, hints: &[Expr]) -> Result<RowFilter> {
        let mut ranges: Vec<_> = std::iter::once(0..count_rows(&self.base)?).collect();
        if let Some((source, predicate)) = self.pruning(hints) {
            ranges = source.candidates(&predicate)?;
        }
        let field = Arc::new(Field::new("(condition)", DataType::Boolean, true));
        let conditions = self.filters.iter().map(|(filter, input)| {
            let verdicts = project(input, vec![(Arc::clone(&field), filter.condition.clone())])?;
            Ok((lower(&verdicts, &[0], Demand::ALL)?, filter.skips))
        });
        Ok(RowFilter::new(conditions.collect::<Result<_>>()?, ranges))
    }

    /// `columns` of the rows that pass.
    pub(crate) fn rows(&self, columns: &[usize], hints: &[Expr]) -> Result<FilteredRows> {
        let plan = &self.unfiltered;
        let data = seeded(plan, lower(plan, columns, Demand::ALL)?, plan.order.default_seed());
        Ok(FilteredRows { filter: self.row_filter(hints)?, data, watched: watched(plan) })
    }
}

/// Statistics are asked of one conjunction, which is as deep as it is long. More conditions seldom rule out more.
const MAX_PRUNING_CONDITIONS: usize = 64;

/// `rows`, whose columns from functions fail where `condition` no longer holds.
///
/// A filter keeps only the rows' addresses, so a function's column is computed again for the rows that are read. A
/// function that answers otherwise the second time would give rows that the filter should have removed.
fn rechecked(rows: Plan, condition: &Expr) -> Result<Plan> {
    let mut at_risk: Vec<_> = condition.column_refs().into_iter().map(|column| &column.name).collect();
    at_risk.retain(|name| rows.provenance(name).is_from_function);
    if at_risk.is_empty() || Function::is_called_by(condition) {
        return Ok(rows);
    }
    let outputs = pass_through(&rows).into_iter().map(|(field, column)| match at_risk.contains(&field.name()) {
        true => (field, call(Recheck, vec![column, condition.clone()])),
        false => (field, column),
    });
    project(&rows, outputs.collect())
}

struct Recheck;

impl FieldKernel for Recheck {
    fn name(&self) -> &str {
        "recheck"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        Ok(Field::clone(&arguments[0]))
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], _: &Field, rows: usize) -> Result<ArrayRef> {
        match arguments[1].as_boolean().true_count() == rows {
            true => Ok(arguments[0].clone()),
            false => Err(Error::data(
                "the function gave a row another value than the one that a filter kept it for; \
                 call cache() between the two, so that it runs once",
            )
            .fatal()),
        }
    }
}
