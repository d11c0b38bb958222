//! A plan in words: first how the rows are chosen, then what is done for each batch.

use std::fmt;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::needs::{all_columns, columns_below, demand_below, window_rows};
use super::passes;
use crate::base::error::Result;
use crate::base::size::{bytes, counted};
use crate::cache::Cache;
use crate::expr::columns_read;
use crate::expr::{annotations, floats};
use crate::format::Demand;
use crate::ops::kernel_of;
use crate::plan::columns::public_name;
use crate::plan::{Operation, Step, Verb, device, rules, schema_of, view};

pub(crate) fn explain(plan: &LogicalPlan) -> Result<String> {
    let (split, whole) = (device::split(plan)?, |plan| tell(plan, &all_columns(plan), Demand::ALL));
    let Story { order, work } = whole(split.as_ref().map_or(plan, |split| &split.host))?;
    let mut parts = vec![("Which rows, in what order".to_owned(), order), ("What each batch holds".to_owned(), work)];
    if let Some(split) = &split {
        if let Some(rows) = &split.preloaded {
            parts.push(("What is preloaded, once".to_owned(), whole(rows)?.work));
        }
        parts.push((format!("On {}", split.placement.device), split.describe()));
    }
    let parts = parts.into_iter().map(|(title, lines)| [vec![format!("{title}:")], indented(lines)].concat());
    Ok(parts.collect::<Vec<_>>().concat().join("\n"))
}

#[derive(Default)]
struct Story {
    order: Vec<String>,
    /// What is read and computed for the rows that are delivered.
    work: Vec<String>,
}

fn indented(lines: Vec<String>) -> Vec<String> {
    lines.into_iter().map(|line| format!("  {line}")).collect()
}

/// How the operators in `expr` will run, where they have a choice.
fn remarks(expr: &Expr) -> Vec<String> {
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

fn remarks_in(plan: &LogicalPlan) -> Vec<String> {
    let own = plan.expressions().into_iter().flat_map(|expr| remarks(&expr));
    own.chain(plan.inputs().into_iter().flat_map(remarks_in)).collect()
}

fn sql(expr: &Expr) -> String {
    let as_written = |part: Expr| Ok(Transformed::yes(floats::bare(annotations::bare(&part)).clone()));
    let expr = &expr.clone().transform_up(as_written).map_or_else(|_| expr.clone(), |bare| bare.data);
    datafusion::sql::unparser::expr_to_sql(expr)
        .map_or_else(|_| expr.human_display().to_string(), |sql| sql.to_string())
}

/// Whether the result of a pass is at hand.
#[derive(Clone, Copy)]
enum Readiness {
    Done,
    Pending,
    PendingForThisProcess,
    /// Made along with another result.
    Included,
}

impl Readiness {
    fn of(plan: &LogicalPlan, step: &Step) -> Result<Self> {
        if step.is_built() {
            return Ok(Self::Done);
        }
        let key = passes::key(plan)?;
        Ok(match Cache::from_env()?.find(key) {
            Ok(Some(_)) => Self::Done,
            _ if key.is_lasting() => Self::Pending,
            _ => Self::PendingForThisProcess,
        })
    }

    fn needs_pass(self) -> bool {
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

fn tell(plan: &LogicalPlan, columns: &[usize], demand: Demand) -> Result<Story> {
    let schema = schema_of(plan);
    let names = || columns.iter().map(|&column| schema.field(column).name().as_str());
    let step = match view(plan)? {
        Operation::Scan(source) => {
            let work = names().zip(source.explain(columns, demand)?).map(|(name, how)| format!("read {name}: {how}"));
            let rows =
                if source.is_deferred() { "rows not counted yet".to_owned() } else { counted(source.len(), "row") };
            let order = vec![format!("open {}: {rows}", source.describe())];
            return Ok(Story { order, work: work.collect() });
        }
        Operation::Project(projection) => {
            let exprs = columns.iter().map(|&column| &projection.expr[column]);
            let mut story = tell(&projection.input, &columns_read(exprs, &schema_of(&projection.input))?, demand)?;
            for &column in columns {
                story.work.extend(match (public_name(schema.field(column)), &projection.expr[column]) {
                    (name, Expr::Column(same)) if name.is_none_or(|name| name == same.name) => None,
                    (_, Expr::Column(same)) if *schema.field(column).name() == same.name => None,
                    (Some(name), expr) => Some(format!("compute {name} = {}", sql(expr))),
                    (None, expr) => Some(format!("call {}", sql(expr))),
                });
                story.work.extend(indented(remarks(&projection.expr[column])));
            }
            return Ok(story);
        }
        Operation::Step(step) => step,
    };
    let below = columns_below(plan, step, columns)?;
    let tell_input = |input: &LogicalPlan| tell(input, &below, demand_below(step, demand)?);
    let mut story = match &step.verb {
        Verb::Filter(..) => tell_filters(plan, columns, demand, Readiness::of(plan, step)?)?,
        Verb::Cache { .. } => tell_filters(step.input(), &all_columns(plan), Demand::ALL, Readiness::Included)?,
        Verb::FlatMap(_) => Story { work: Vec::new(), ..tell(step.input(), &[], Demand::ALL)? },
        Verb::Concat | Verb::Mix { .. } | Verb::Query(_) => Story::default(),
        _ => tell_input(step.input())?,
    };
    match &step.verb {
        Verb::Filter(..) | Verb::Lengths | Verb::Upload(_) | Verb::Number => {}
        Verb::Shuffle { after_first: true, .. } => story.order.push("reorder those same rows in later epochs".into()),
        Verb::Shuffle { seed, window: None, .. } => story.order.push(format!("shuffle exactly, with seed {seed}")),
        &Verb::Shuffle { seed, window: Some(window), .. } => story.order.push(format!(
            "shuffle blocks, then rows within a window of {} (about {}), with seed {seed}",
            bytes(window),
            counted(window_rows(step.input(), window)?, "row")
        )),
        Verb::Slice { skip, limit: u64::MAX } => story.order.push(format!("skip {}", counted(*skip, "row"))),
        Verb::Slice { limit, .. } => story.order.push(format!("limit to {}", counted(*limit, "row"))),
        Verb::Gather(indices) => story.order.push(format!("gather {}", counted(indices.len() as u64, "row"))),
        Verb::Split { share, seed, stratify } => {
            let within = stratify.map_or(String::new(), |column| format!(" of each {}", schema.field(column).name()));
            story.order.push(format!("split off {:.4}{within}, with seed {seed}", share.end - share.start));
        }
        Verb::Sample { count, seed, replace, weighted } => {
            let (how, by) = (if *replace { "with" } else { "without" }, if *weighted { ", by weight" } else { "" });
            story.order.push(format!("sample {} {how} replacement{by}, with seed {seed}", counted(*count, "row")));
        }
        Verb::FlatMap(function) => {
            story.order.push(format!("flat_map {function:?}, once ({})", Readiness::of(plan, step)?));
            story.work = names().map(|name| format!("read {name}: mapped from the cache")).collect();
        }
        Verb::Repeat(copies) => story.order.push(format!("repeat {}", counted(*copies, "time"))),
        Verb::Shard { index, count } => story.order.push(format!("shard {index} of {count}")),
        Verb::Concat | Verb::Mix { .. } => {
            for (number, input) in (1..).zip(&step.inputs) {
                let part = tell_input(input)?;
                let title = match &step.verb {
                    Verb::Mix { weights, .. } => {
                        format!("mix, part {number}, for {:.2}% of the rows:", 100.0 * weights[number - 1])
                    }
                    _ => format!("concat, part {number}:"),
                };
                story.order.extend([title].into_iter().chain(indented(part.order)));
                story.work.extend([format!("from part {number}:")].into_iter().chain(indented(part.work)));
            }
        }
        Verb::Cache { .. } => {
            let over = if is_remote(plan) { " that fetches all the rows first" } else { "" };
            story.order.push(format!("cache, in one pass{over} ({}):", Readiness::of(plan, step)?));
            story.order.extend(indented(std::mem::take(&mut story.work)));
            story.work = names().map(|name| format!("read {name}: mapped from the cache")).collect();
        }
        Verb::Query(query) => {
            for input in &step.inputs {
                story.order.extend(tell(input, &[], Demand::ALL)?.order);
            }
            story.order.push(format!("query, once ({}): {}", Readiness::of(plan, step)?, query.text));
            story.order.extend(indented(remarks_in(&query.plan)));
            story.work = names().map(|name| format!("read {name}: from the result")).collect();
        }
        Verb::Pack(packing) => {
            let how = if packing.fit.is_some() {
                "whole documents, in best-fit bins"
            } else {
                "placed by an index of the lengths"
            };
            story.order.extend(tell_counting(&step.inputs[1])?);
            story.order.push(format!("pack into rows of {}, {how}", packing.length));
            story.work.push(format!("cut and join into {}", names().collect::<Vec<_>>().join(", ")));
        }
        Verb::Batch(batching) => {
            let short = if batching.drop_last { ", dropping a short last one" } else { "" };
            story.order.extend(step.inputs.get(1).map(tell_counting).transpose()?.into_iter().flatten());
            story.order.push(match &batching.by_tokens {
                Some((column, budget)) => {
                    format!("batch rows of like length in {column}, up to {} at a time", counted(*budget, "token"))
                }
                None => format!("batch {} at a time{short}", counted(batching.size as u64, "row")),
            });
            story.work.extend(batching.flatten.then(|| "flatten into one row".to_owned()));
            story.work.extend(names().filter_map(|name| {
                let padded = batching.pad_value(name).map(|value| format!("pad {name} with {value}"));
                let masked = batching.masked_by(name).map(|column| format!("mask {column} as {name}"));
                padded.or(masked).or(batching.measured_by(name).map(|column| format!("measure {column} as {name}")))
            }));
        }
    }
    Ok(story)
}

/// Whether the rows of `plan` are fetched from a store when they are read.
fn is_remote(plan: &LogicalPlan) -> bool {
    let is_stored =
        |input: &LogicalPlan| matches!(view(input), Ok(Operation::Step(Step { verb: Verb::Cache { .. }, .. })));
    match view(plan) {
        Ok(Operation::Scan(source)) => source.is_remote(),
        _ => plan.inputs().into_iter().any(|input| !is_stored(input) && is_remote(input)),
    }
}

/// The passes over remote data that it takes to know every length. Those over local data are too quick to mention.
fn tell_counting(lengths: &LogicalPlan) -> Result<Vec<String>> {
    let Ok(Operation::Step(step @ Step { verb: Verb::Lengths, .. })) = view(lengths) else {
        return Ok(lengths.inputs().into_iter().map(tell_counting).collect::<Result<Vec<_>>>()?.concat());
    };
    if !is_remote(lengths) || passes::with_known_lengths(step.input()).is_some() {
        return Ok(Vec::new());
    }
    let mut work = tell(step.input(), &[0], Demand::ALL)?.work;
    work.retain(|line| line.trim_start().starts_with("read "));
    let title =
        format!("count tokens, in one pass that fetches all of this first ({}):", Readiness::of(lengths, step)?);
    Ok([vec![title], indented(work)].concat())
}

fn tell_filters(plan: &LogicalPlan, columns: &[usize], demand: Demand, when: Readiness) -> Result<Story> {
    let chain = rules::chain(plan)?;
    let mut story = tell(&super::stream::maps_over_pruned(&chain)?, columns, demand)?;
    for (condition, input, _) in &chain.conditions {
        let how = match when.needs_pass() && is_remote(input) {
            true => ", in one pass that fetches all of this that statistics do not rule out",
            false => "",
        };
        story.order.push(format!("filter {}{how} ({when}):", sql(condition)));
        story.order.extend(indented(remarks(condition)));
        story.order.extend(indented(tell(input, &columns_read([condition], &schema_of(input))?, Demand::ALL)?.work));
    }
    Ok(story)
}
