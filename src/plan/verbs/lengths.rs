//! The step that keeps each row's number of tokens as an index, for `pack` and `batch_by_tokens`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::prelude::ident;

use super::project::{Project, project};
use super::scan::Scan;
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::exec::Node;
use crate::exec::passes::lengths::{Counts, count};
use crate::format::arrays::Lists;
use crate::format::{Demand, Source};
use crate::ops::{Kernel, call};
use crate::plan::explain::{Explainer, Explanation, Readiness, indented, is_remote};
use crate::plan::filter_chain::{in_stored_terms, run_of};
use crate::plan::lower::{all_rows, count_rows, leaf, rows_of};
use crate::plan::{Effect, Order, Plan, Rows, Verb, randomness};

/// Its input is one column of `uint32`.
#[derive(Debug)]
pub(crate) struct Lengths;

/// The length of each row's lists in the columns `names`.
pub(super) fn lengths(plan: &Plan, verb: &str, names: &[String]) -> Result<Plan> {
    indexed(plan, verb, call(CountItems(names.to_vec()), names.iter().map(ident).collect()))
}

/// The lengths that the column `counts` states.
pub(super) fn stated_lengths(plan: &Plan, counts: &str) -> Result<Plan> {
    let stated = plan.field(counts)?.data_type();
    if !stated.is_integer() {
        return Err(Error::invalid(format!("counts must be whole numbers, not {stated}; cast them")).in_column(counts));
    }
    randomness::refuse("pack", &ident(counts), plan)?;
    indexed(plan, "pack", call(StatedCount, vec![ident(counts)]))
}

fn indexed(plan: &Plan, verb: &str, count: Expr) -> Result<Plan> {
    plan.order.refuse_shuffled_pack(verb)?;
    let field = Arc::new(Field::new("(length)", DataType::UInt32, true));
    Plan::new(Lengths, vec![project(plan, vec![(field, count)])?])
}

/// The source and its column, if `step` counts the items of one whose lengths are stored.
pub(crate) fn stored_lengths(step: &Plan) -> Option<(&Arc<dyn Source>, usize)> {
    let counts = step.input();
    let [Expr::ScalarFunction(call)] = counts.verb.exprs() else { return None };
    let [column] = &call.args[..] else { return None };
    let base = run_of(counts, Plan::is::<Project>).1;
    let source = &base.downcast::<Scan>()?.source;
    let place = base.columns.find(&in_stored_terms(column, counts.input())?.try_as_col()?.name)?;
    source.knows_lengths(place).then_some((source, place))
}

/// The passes over remote data that it takes to know all `lengths`. Those over local data are too quick to mention.
pub(super) fn explain_counting(lengths: &Plan) -> Result<Vec<String>> {
    let (mut steps, mut lines) = (Vec::new(), Vec::new());
    lengths.walk(|step| {
        steps.extend(step.is::<Lengths>().then_some(step));
        !step.is::<Lengths>()
    });
    for step in steps.into_iter().filter(|step| is_remote(step) && stored_lengths(step).is_none()) {
        let mut work = Explainer::work(step.input(), &[0])?;
        work.retain(|line| line.trim_start().starts_with("read "));
        lines.push(format!("count tokens, in one pass that fetches all of this first ({}):", Readiness::of(step)?));
        lines.extend(indented(work));
    }
    Ok(lines)
}

impl Verb for Lengths {
    fn effect(&self) -> Effect {
        Effect::pass_beneath_shuffles(Rows::Stored)
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        Ok(inputs[0].schema())
    }

    fn order(&self, input: Order) -> Order {
        input
    }

    fn columns_needed(&self, _: &Plan, _: &[usize]) -> Result<Vec<Vec<usize>>> {
        Ok(Vec::new())
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let table = step.result(|step| {
            let counts = || match stored_lengths(step) {
                Some((source, column)) => Ok(Counts::Stored(Arc::clone(source), column)),
                None => all_rows(step.input(), &[0]).map(Counts::Computed),
            };
            step.cached_pass(|key| count(key, step.schema(), count_rows(step.input())?, counts))
        })?;
        leaf(step, &table, rows_of(step.origin().input().clone(), None), demand)
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(self);
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn explain(&self, _: &Plan, _: Demand, _: &mut Explainer) -> Result<Explanation> {
        Ok(Explanation::default())
    }
}

/// A count that the user has stored.
struct StatedCount;

impl Kernel for StatedCount {
    fn name(&self) -> &str {
        "stated_count"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt32)
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let counts = arrow::compute::cast(&arguments[0], &DataType::UInt32)?;
        match (0..rows).find(|&row| counts.is_null(row)) {
            Some(row) => Err(Error::data("this count is null, negative or too large; correct it, or filter it out")
                .at_element(row, rows)),
            None => Ok(counts),
        }
    }
}

/// The length of lists that are packed in step. A null counts as empty.
struct CountItems(Vec<String>);

impl Kernel for CountItems {
    fn name(&self) -> &str {
        "count_items"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt32)
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let lists = arguments.iter().map(|array| Lists::new(array)).collect::<Result<Vec<_>>>()?;
        let count = |row: usize| {
            let length =
                |column: usize| if arguments[column].is_null(row) { 0 } else { lists[column].range(row).len() };
            let problem = match (1..lists.len()).find(|&column| length(column) != length(0)) {
                None => return u32::try_from(length(0)).map_err(|_| Error::too_large()),
                Some(other) => {
                    format!("{:?} has {} items and {:?} has {}", self.0[0], length(0), self.0[other], length(other))
                }
            };
            Err(Error::data(format!(
                "pack needs lists of equal length, but {problem}; mend it, or drop one that is not needed"
            ))
            .at_element(row, rows))
        };
        Ok(Arc::new(UInt32Array::from((0..rows).map(count).collect::<Result<Vec<_>>>()?)))
    }
}
