//! A plan in words: first how the rows are chosen, then what is done for each batch.

use std::collections::HashSet;
use std::fmt;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use datafusion::prelude::placeholder;

use super::filter_chain::FilterChain;
use super::rules::{self, Purpose};
use super::verbs::batch::batching_of;
use super::verbs::cache::Cache as CacheVerb;
use super::verbs::filter::Filter;
use super::verbs::query::Query;
use super::verbs::scan::Scan;
use super::{Dataset, Plan};
use crate::base::error::Result;
use crate::base::launcher;
use crate::cache::Cache;
use crate::expr::{self, annotations, floats};
use crate::format::Demand;
use crate::ops::kernel_of;

#[derive(Default)]
pub(crate) struct Explanation {
    /// How the rows are chosen.
    pub(super) order: Vec<String>,
    /// What is read and computed for the rows that are delivered.
    pub(super) work: Vec<String>,
}

impl Explanation {
    /// With one more line on how the rows are chosen.
    pub(super) fn then(mut self, line: String) -> Self {
        self.order.push(line);
        self
    }

    /// With the columns of `step` as read from the table of its pass, in the place of the work before it.
    pub(super) fn reading(self, step: &Plan, how: &str) -> Self {
        Self { work: step.names().map(|name| format!("read {name}: {how}")).collect(), ..self }
    }
}

#[derive(Default)]
pub(crate) struct Explainer {
    /// The ids of the queries that have been told. Their results may be used any number of times.
    pub(super) queries: HashSet<u128>,
    /// Whether only the work for each row is wanted. The passes beneath are then not told, which would be once for
    /// each pass above them.
    pub(super) skips_passes: bool,
}

impl Explainer {
    /// Of `columns` of a placed plan.
    pub(super) fn plan(&mut self, plan: &Plan, columns: &[usize], demand: Demand) -> Result<Explanation> {
        self.step(&rules::optimize(plan, columns, Purpose::Explaining)?, demand)
    }

    /// What is read and computed for `columns` in a pass over a placed plan.
    pub(super) fn work(plan: &Plan, columns: &[usize]) -> Result<Vec<String>> {
        Ok(Self { skips_passes: true, ..Self::default() }.plan(plan, columns, Demand::ALL)?.work)
    }

    /// Of a step that has been through all the rules.
    pub(super) fn step(&mut self, step: &Plan, demand: Demand) -> Result<Explanation> {
        step.descend(|| step.verb.explain(step, demand, self))
    }
}

fn sections(parts: Vec<(String, Vec<String>)>) -> String {
    let lines = parts.into_iter().flat_map(|(title, lines)| [format!("{title}:")].into_iter().chain(indented(lines)));
    lines.collect::<Vec<_>>().join("\n")
}

pub(crate) fn explain(placed: &Plan) -> Result<String> {
    let split = rules::device::split(placed)?;
    let whole = |plan: &Plan, demand| Explainer::default().plan(plan, &plan.all_columns(), demand);
    // Batches are for a loader.
    let ranks = batching_of(placed).map(|_| launcher::ranks().map_or(1, |(_, world_size)| world_size));
    let Explanation { order, work } =
        whole(split.as_ref().map_or(placed, |split| &split.host), Demand { ranks, ..Demand::ALL })?;
    let mut parts = vec![("Which rows, in what order".to_owned(), order), ("What each batch holds".to_owned(), work)];
    if let Some(split) = &split {
        if let Some(rows) = &split.preloaded {
            parts.push(("What is preloaded, once".to_owned(), whole(rows, Demand::ALL)?.work));
        }
        parts.push((format!("On {}", split.placement.device), split.describe()));
    }
    Ok(sections(parts))
}

/// The steps as they were written and after the rules, and DataFusion's plan of each query.
pub(crate) fn explain_plans(dataset: &Dataset) -> Result<String> {
    let (written, placed) = (dataset.plan(), dataset.placed()?);
    let host = rules::device::split(placed)?.map_or_else(|| placed.clone(), |split| split.host.clone());
    let optimized = rules::optimize(&host, &host.all_columns(), Purpose::Explaining)?;
    let mut parts =
        vec![("Plan as written".to_owned(), tree(written)?), ("Optimized plan".to_owned(), tree(&optimized)?)];
    let mut queries = Vec::new();
    written.walk(|step| {
        queries.extend(step.downcast::<Query>());
        true
    });
    for query in queries.into_iter().rev() {
        let plan = expr::session().optimize(&query.prepared.plan)?.display_indent().to_string();
        parts
            .push((format!("Optimized plan of the query {:?}", query.text), plan.lines().map(str::to_owned).collect()));
    }
    Ok(sections(parts))
}

/// A line for each step, the last first. Only the inputs of a step that has several are indented.
fn tree(plan: &Plan) -> Result<Vec<String>> {
    let (mut lines, mut seen) = (Vec::new(), HashSet::new());
    let mut unvisited = vec![(plan, 0, false)];
    while let Some((step, indent, starts_input)) = unvisited.pop() {
        let margin = if starts_input { format!("{}- ", "  ".repeat(indent - 1)) } else { "  ".repeat(indent) };
        // A step with fewer columns has no inputs of its own if it reads the table of a pass.
        let inputs = if step.effect.rows.are_materialized() { &step.origin().inputs } else { &step.inputs };
        let is_repeated = !inputs.is_empty() && step.effect.has_pass && !seen.insert(step.origin().id);
        let remark = match () {
            () if is_repeated => ", as above".to_owned(),
            () if inputs.is_empty() => format!(" [{}]", step.names().cloned().collect::<Vec<_>>().join(", ")),
            () => String::new(),
        };
        crate::base::interrupt::poll_if_due()?;
        lines.push(format!("{margin}{step:?}{remark}"));
        // After the rules, one filter stands for all of its run.
        if step.is::<Filter>() && step.origin() != step {
            let earlier = FilterChain::of(step.origin())?.filters.into_iter().rev().skip(1);
            lines.extend(earlier.map(|(filter, _)| format!("{}{filter:?}, in the same pass", "  ".repeat(indent))));
        }
        let has_several = inputs.len() > 1;
        let inputs = inputs.iter().rev().filter(|_| !is_repeated);
        unvisited.extend(inputs.map(|input| (input, indent + usize::from(has_several), has_several)));
    }
    Ok(lines)
}

pub(super) fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

/// How the operators in `expr` will run, where they have a choice.
pub(super) fn remarks(expr: &Expr) -> Vec<String> {
    let mut found = Vec::new();
    // The visitor cannot fail.
    let _ = expr.apply(|part| {
        if let Expr::ScalarFunction(call) = part {
            found.extend(kernel_of(&call.func).and_then(|kernel| kernel.remark()));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

pub(super) fn sql(expr: &Expr) -> String {
    let as_written = |part: Expr| Ok(Transformed::yes(floats::bare(annotations::bare(&part)).clone()));
    // The unparser copies the name of a placeholder as it is.
    let spelt_out = |part: Expr| {
        let Expr::ScalarFunction(call) = &part else { return Ok(Transformed::no(part)) };
        let text = kernel_of(&call.func).and_then(|kernel| kernel.show_call(&call.args, sql));
        Ok(text.map_or(Transformed::no(part), |text| Transformed::yes(placeholder(text))))
    };
    let shown = expr.clone().transform_down_up(spelt_out, as_written);
    let expr = &shown.map_or_else(|_| expr.clone(), |shown| shown.data);
    datafusion::sql::unparser::expr_to_sql(expr)
        .map_or_else(|_| expr.human_display().to_string(), |sql| sql.to_string())
}

/// Whether the result of a pass is at hand.
#[derive(Clone, Copy)]
pub(super) enum Readiness {
    Done,
    Pending,
    PendingForThisProcess,
    /// Made along with another result.
    Included,
}

impl Readiness {
    pub(super) fn of(step: &Plan) -> Result<Self> {
        if step.has_result() {
            return Ok(Self::Done);
        }
        let key = step.cache_key()?;
        Ok(match Cache::from_env()?.find(key) {
            Ok(Some(_)) => Self::Done,
            _ if key.is_lasting() => Self::Pending,
            _ => Self::PendingForThisProcess,
        })
    }

    pub(super) fn needs_pass(self) -> bool {
        matches!(self, Self::Pending | Self::PendingForThisProcess)
    }
}

impl fmt::Display for Readiness {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Done => "already done",
            Self::Pending => "not done yet",
            Self::PendingForThisProcess => {
                "not done yet, and kept for this run only, as a function or a source has no key"
            }
            Self::Included => "in the pass below",
        })
    }
}

/// Whether the rows of `plan` are fetched from a store when they are read.
pub(super) fn is_remote(plan: &Plan) -> bool {
    let mut is_remote = false;
    plan.walk(|step| {
        is_remote |= step.downcast::<Scan>().is_some_and(|scan| scan.source.is_remote());
        step == plan || !step.is::<CacheVerb>()
    });
    is_remote
}
