//! `batch`: groups rows, and pads, masks or flattens their lists.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};

use super::cast::cast;
use super::drop::without;
use super::lengths::{explain_counting, lengths};
use crate::base::error::{Error, Result};
use crate::base::size::counted;
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::batching::{Batching, LABELS};
use crate::exec::nodes::collate::{Collate, drawn_lengths};
use crate::exec::nodes::reorder::Reordered;
use crate::exec::nodes::{flatten, spread};
use crate::exec::passes::lengths::buckets;
use crate::exec::passes::skipping::read_good;
use crate::expr::cast::{innermost, with_innermost};
use crate::format::Demand;
use crate::format::arrays::Lists;
use crate::format::schema::check_names;
use crate::ops::tensor::item_of;
use crate::ops::text::IGNORED;
use crate::order::{Buckets, Slot};
use crate::plan::call::{Arguments, Call};
use crate::plan::explain::{Explainer, Explanation};
use crate::plan::filter_chain::run_of;
use crate::plan::lower::{all_rows, lower, lower_input, seeded};
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb, hazards};

/// Drawing so many rows twice shows most columns whose lengths are random. `Collate` catches the rest.
const ROWS_PROBED: u64 = 64;

/// With a budget of tokens, its second input is the lengths.
pub(crate) struct Batch {
    /// With the padding, masks and lengths that the columns imply.
    pub(crate) batching: Batching,
    schema: SchemaRef,
}

impl Dataset {
    /// Groups rows into batches. Only verbs that change columns, `limit` and `skip` may follow.
    pub fn batch(&self, batching: impl Into<Batching>) -> Result<Self> {
        self.then(batching.into())
    }

    /// The rows in a batch, once [`batch`](Self::batch) has been called.
    pub fn batch_size(&self) -> Option<usize> {
        batching_of(self.plan()).map(|batching| batching.size)
    }
}

fn batch_step(plan: &Plan) -> &Plan {
    run_of(plan, |step| step.order.is_batched && !step.is::<Batch>()).1
}

pub(crate) fn batching_of(plan: &Plan) -> Option<&Batching> {
    batch_step(plan).downcast::<Batch>().map(|batch| &batch.batching)
}

/// The batches of a placed plan that ends in `batch_by_tokens`.
pub(crate) fn buckets_of(plan: &Plan) -> Result<Option<Arc<Buckets>>> {
    let Some(batching @ Batching { by_tokens: Some((column, budget)), .. }) = batching_of(plan) else {
        return Ok(None);
    };
    let build = |step: &Plan| {
        refuse_drawn_lengths(step.input(), column)?;
        let lengths = all_rows(&step.inputs[1], &[0]);
        let seed = step.input().order.epoch_seed();
        lengths
            .and_then(|lengths| buckets(step.inputs[1].cache_key()?, lengths, batching, *budget, seed))
            .map_err(|error| error.in_column(column))
    };
    batch_step(plan).result(build).map(Some)
}

fn refuse_drawn_lengths(input: &Plan, column: &str) -> Result<()> {
    if !input.provenance(column).is_random {
        return Ok(());
    }
    let node = lower(input, &[input.columns.index_of(column)?], Demand::ALL.at_most(ROWS_PROBED).scattered())?;
    let lengths = |seed| {
        let (slots, mut found) = (Slot::in_epoch(0, spread(node.len(), ROWS_PROBED)), Vec::new());
        read_good(&*seeded(input, Arc::clone(&node), seed), &slots, None, &mut |batch, _| {
            let lists = Lists::new(batch.column(0))?;
            found.extend((0..batch.num_rows()).map(|row| lists.range(row).len()));
            Ok(())
        })?;
        Ok::<_, Error>(found)
    };
    if lengths(0)? == lengths(1)? { Ok(()) } else { Err(drawn_lengths(column)) }
}

impl Call for Batching {
    const NAME: &str = "batch";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let (mut input, mut batching) = (arguments.rows("batch")?.clone(), self.clone());
        if arguments.is_loaded {
            // A saved plan may have lengths in the place of a stored column.
            let mut replaced: Vec<_> = self.lengths_in(&input.schema()).into_iter().map(|(new, _)| new).collect();
            replaced.retain(|name| input.columns.find(name).is_some());
            if !replaced.is_empty() {
                input = without(&input, &replaced)?;
            }
        } else {
            if self.flatten {
                hazards::refuse_joining(&input, "flatten")?;
            }
            hazards::refuse_frozen_query(&input)?;
        }
        if batching.size == 0 || batching.pad_multiple == 0 {
            return Err(Error::invalid("the batch size and pad_multiple must be at least 1"));
        }
        if batching.pad.is_empty() && (batching.pad_to.is_some() || batching.pad_multiple > 1) {
            return Err(Error::invalid("pad_to and pad_multiple need pad, which names the columns and their padding"));
        }
        let mut inputs = vec![input.clone()];
        if let Some((column, _)) = &batching.by_tokens {
            let lists = input.field(column)?.data_type();
            if item_of(lists).is_none() {
                return Err(Error::invalid(format!("batch_by_tokens needs lists, not {lists}")).in_column(column));
            }
            let remedy = "fix the rows with limit, combine with concat and repeat, or pack first and use batch";
            input.order.refuse_drawn_rows("batch_by_tokens", remedy)?;
            inputs.push(lengths(&input, "batch_by_tokens", std::slice::from_ref(column))?);
        }
        let schema = if batching.flatten {
            if !batching.pad.is_empty() || batching.masks.iter().chain(&batching.lengths).flatten().next().is_some() {
                return Err(Error::invalid(
                    "a flattened batch has no padding; leave out pad, masks and lengths, or flatten",
                ));
            }
            flatten::schema(&input.schema())?
        } else {
            batching.pad_token_labels(&input.schema());
            if batching.pad_value(LABELS) == Some(IGNORED as f64) {
                inputs[0] = with_int64_labels(&input)?;
            }
            batching.padded_schema(&inputs[0].schema())?
        };
        check_names(&schema)?;
        Plan::new(Batch { batching, schema: Arc::new(schema) }, inputs)
    }
}

/// A loss takes no other type. A type that the user has cast them to stays.
fn with_int64_labels(input: &Plan) -> Result<Plan> {
    let lists = input.field(LABELS)?.data_type();
    if !innermost(lists).is_integer() || innermost(lists) == &DataType::Int64 || input.provenance(LABELS).is_cast {
        return Ok(input.clone());
    }
    cast(input, &[Field::new(LABELS, with_innermost(lists, &DataType::Int64), true)])
}

impl Batch {
    fn input_demand(&self, demand: Demand) -> Demand {
        if self.batching.by_tokens.is_some() { demand.scattered() } else { demand }
    }

    fn describe(&self) -> String {
        let Batching { size, by_tokens, drop_last, .. } = &self.batching;
        match by_tokens {
            Some((column, budget)) => {
                format!("rows of like length in {column}, up to {} at a time", counted(*budget, "token"))
            }
            None => format!(
                "{} at a time{}",
                counted(*size as u64, "row"),
                if *drop_last { ", dropping a short last one" } else { "" }
            ),
        }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch: {}", self.describe())
    }
}

impl Verb for Batch {
    fn effect(&self) -> Effect {
        Effect { has_pass: self.batching.by_tokens.is_some(), ..Effect::streaming(Rows::Same) }
    }

    fn schema(&self, _: &[Plan]) -> Result<SchemaRef> {
        Ok(Arc::clone(&self.schema))
    }

    fn order(&self, input: Order) -> Order {
        Order { is_batched: true, ..input.moved() }
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        if self.batching.flatten {
            return Ok(vec![step.input().all_columns()]);
        }
        let source =
            |&column: &usize| step.input().columns.index_of(self.batching.source_of(step.fields()[column].name()));
        Ok(vec![columns.iter().map(source).collect::<Result<BTreeSet<_>>>()?.into_iter().collect()])
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let mut input = lower_input(step, 0, self.input_demand(demand))?;
        if let Some(buckets) = buckets_of(step.origin())? {
            let len = input.len();
            input = Arc::new(Reordered::new(input, len, move |slots| {
                let mut sorted = slots.to_vec();
                buckets.apply(&mut sorted);
                Ok(sorted)
            }));
        }
        let budget =
            self.batching.by_tokens.clone().filter(|(column, _)| step.origin().input().provenance(column).is_random);
        let (batching, schema) = (self.batching.clone(), step.schema());
        Ok(Arc::new(Collate { input, batching, budget, schema, collating: Default::default() }))
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(&self.batching);
        Ok(())
    }

    fn identity(&self, step: &Plan) -> Result<Option<String>> {
        let by_tokens = self.batching.by_tokens.as_ref().zip(buckets_of(step)?);
        Ok(by_tokens.map(|((_, budget), buckets)| format!("batch_by_tokens({budget}, batches={})", buckets.len())))
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let (mut told, batching) = (explainer.step(step.input(), self.input_demand(demand))?, &self.batching);
        told.order.extend(step.origin().inputs.get(1).map(explain_counting).transpose()?.into_iter().flatten());
        told.work.extend(batching.flatten.then(|| "flatten into one row".to_owned()));
        told.work.extend(step.names().filter_map(|name| {
            let padded = batching.pad_value(name).map(|value| format!("pad {name} with {value}"));
            let masked = batching.masked_by(name).map(|column| format!("mask {column} as {name}"));
            padded.or(masked).or(batching.measured_by(name).map(|column| format!("measure {column} as {name}")))
        }));
        Ok(told.then(format!("batch {}", self.describe())))
    }
}
