//! `pack`: rows of one length, cut from documents.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use super::cache::cached_if_computed;
use super::lengths::{explain_counting, lengths, stated_lengths};
use super::project::{Project, select};
use super::scan::Scan;
use super::shuffle::Shuffle;
use crate::base::error::{Error, Result};
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::batching::{LABELS, POSITION_IDS, padding};
use crate::exec::nodes::pack::{self, Overflow, PackedRows, Placing, is_packed, label_source, padded_column};
use crate::exec::nodes::pack_index::PackIndex;
use crate::exec::passes::lengths::bins;
use crate::format::Demand;
use crate::ops::tensor::item_of;
use crate::plan::call::{Arguments, Call};
use crate::plan::explain::{Explainer, Explanation};
use crate::plan::filter_chain::run_of;
use crate::plan::lower::{all_rows, lower, lower_input};
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb, hazards, randomness};

/// The options of [`Dataset::pack`]. A plain length converts to it.
#[derive(Clone, Debug)]
pub struct Packing {
    rows: PackedRows,
    counts: Option<String>,
}

impl Packing {
    /// Rows of `length` tokens, cut from the documents laid end to end.
    pub fn new(length: usize) -> Self {
        Self { rows: PackedRows { length, shift: false, fit: None, pad_id: 0 }, counts: None }
    }

    /// Keeps documents whole, in best-fit bins, and pads. The bins are the same in every epoch.
    pub fn fit(self, overflow: Overflow) -> Self {
        Self { rows: PackedRows { fit: Some(overflow), ..self.rows }, ..self }
    }

    /// The token that [`fit`](Self::fit) pads with. The default is 0.
    pub fn pad_id(self, pad_id: i64) -> Self {
        Self { rows: PackedRows { pad_id, ..self.rows }, ..self }
    }

    /// Makes each label the next token, for models that do not shift the labels themselves.
    pub fn shift(self, shift: bool) -> Self {
        Self { rows: PackedRows { shift, ..self.rows }, ..self }
    }

    /// Names the column that holds each row's number of tokens.
    ///
    /// Only that column is read in advance, and the lists are read or computed as they are needed. A row whose count
    /// is wrong fails when it is read, but one that counts 0 is never read.
    pub fn counts(self, column: impl Into<String>) -> Self {
        Self { counts: Some(column.into()), ..self }
    }
}

impl From<usize> for Packing {
    fn from(length: usize) -> Self {
        Self::new(length)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PackCall {
    packing: PackedRows,
    /// The column that holds each row's length, so that the lists need not be read or computed in advance.
    counts: Option<String>,
}

/// Its inputs are the lists and their lengths.
#[derive(Debug)]
pub(crate) struct Pack(PackedRows);

impl Dataset {
    /// Joins the list columns in step and cuts them into rows of one length, dropping the last part-row.
    ///
    /// Adds `position_ids`, which restart at each document and row, and `labels`, which are -100 where a
    /// position restarts. Other columns are dropped. Computed lists are cached, as all lengths are needed.
    pub fn pack(&self, packing: impl Into<Packing>) -> Result<Self> {
        let Packing { rows, counts } = packing.into();
        self.then(PackCall { packing: rows, counts })
    }
}

impl Call for PackCall {
    const NAME: &str = "pack";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        let (input, packing) = (arguments.rows("pack")?, self.packing);
        if !(1..=i32::MAX as usize).contains(&packing.length) {
            return Err(Error::invalid(format!("pack needs a length from 1 to {}", i32::MAX)));
        }
        input.order.refuse_drawn_rows("pack", "pack first")?;
        let schema = input.schema();
        if is_packed(&schema) {
            return Err(Error::invalid(
                "these rows are packed already, and their documents' borders would be lost; pack the documents, or drop position_ids",
            ));
        }
        let lists =
            schema.fields().iter().filter(|field| item_of(field.data_type()).is_some() && field.name() != POSITION_IDS);
        let names: Vec<String> = lists.map(|field| field.name().clone()).collect();
        if names.is_empty() {
            return Err(Error::invalid("pack needs a column of lists; tokenize the text first"));
        }
        let lists = select(input, &names)?;
        randomness::refuse_any("pack", &lists)?;
        input.order.refuse_shuffled_pack("pack")?;
        let inputs = match &self.counts {
            Some(counts) => vec![lists, stated_lengths(input, counts)?],
            None => {
                let tokens = cached_if_computed(lists)?;
                vec![tokens.clone(), lengths(&tokens, "pack", &names)?]
            }
        };
        let packed = Plan::new(Pack(packing), inputs)?;
        if !arguments.is_loaded {
            hazards::refuse_packing(input)?;
        }
        match input.order.epoch_seed().filter(|_| packing.fit.is_some()) {
            // Bins are made once, so it is they that are shuffled.
            Some(seed) => Plan::new(Shuffle { seed, window: None }, vec![packed]),
            None => Ok(packed),
        }
    }
}

impl Pack {
    fn input_demand(&self, demand: Demand) -> Demand {
        // A guess: documents seldom average fewer than 32 tokens.
        let documents = Demand { rows: demand.rows.saturating_mul(self.0.length as u64 / 32 + 2), ..demand };
        if self.0.fit.is_some() { documents.scattered() } else { documents }
    }

    fn placing(&self, step: &Plan) -> Result<Placing> {
        let (lists, lengths) = (step.input(), &step.inputs[1]);
        let Some(overflow) = self.0.fit else {
            let index = |_: &Plan| {
                Ok(PackIndex::new(lower(lengths, &[0], Demand::ALL)?, lengths.fingerprint()?, lengths.order.varies()))
            };
            let only_passes_on = |step: &Plan| {
                step.is::<Project>() && step.verb.exprs().iter().all(|expr| matches!(expr, Expr::Column(_)))
            };
            let is_one_stream =
                run_of(lists, only_passes_on).1.downcast().is_some_and(|Scan { source }| source.is_one_stream());
            return Ok(Placing::Split(step.result(index)?, is_one_stream));
        };
        let labels = |rows| {
            lists
                .columns
                .find(LABELS)
                .map(|column| lower(lists, &[column], Demand::ALL.at_most(rows).scattered()))
                .transpose()
        };
        let bins =
            |step: &Plan| bins(step.cache_key()?, all_rows(lengths, &[0])?, &labels, self.0.length as u32, overflow);
        step.result(bins).map(Placing::Fit)
    }
}

impl Verb for Pack {
    fn effect(&self) -> Effect {
        Effect::pass(Rows::Packed)
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        let (lists, size) = (inputs[0].schema(), self.0.length as i32);
        let packed = |name: &str, item: &DataType| {
            Field::new_fixed_size_list(name, Field::new_list_field(item.clone(), true), size, true)
        };
        let has_labels = label_source(&lists).is_some();
        let kept = lists.fields().iter().filter(|field| !has_labels || field.name() != LABELS);
        let mut fields: Vec<_> =
            kept.filter_map(|field| Some(packed(field.name(), item_of(field.data_type())?.data_type()))).collect();
        fields.push(packed(POSITION_IDS, &DataType::Int64));
        fields.extend(has_labels.then(|| packed(LABELS, &DataType::Int64)));
        if let Some(item) = item_of(lists.field(padded_column(&lists)).data_type()).filter(|_| self.0.fit.is_some()) {
            padding(self.0.pad_id as f64, item.data_type(), 1)?;
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    fn order(&self, input: Order) -> Order {
        match self.0.fit {
            Some(_) => input.fixed(),
            None => Order { has_shuffled_pack: input.varies(), ..input.moved() },
        }
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        let lists = step.input();
        let source = |name: &String| match label_source(&lists.schema()).filter(|_| name == LABELS) {
            Some(column) => Ok(column),
            None => lists.columns.index_of(name),
        };
        let names = columns.iter().map(|&column| step.fields()[column].name()).filter(|&name| name != POSITION_IDS);
        Ok(vec![names.map(source).collect::<Result<BTreeSet<_>>>()?.into_iter().collect()])
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let placing = self.placing(step.origin())?;
        let lists = lower_input(step, 0, self.input_demand(demand))?;
        Ok(Arc::new(pack::Pack::new(lists, &step.origin().input().schema(), placing, self.0, step.schema())?))
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(self);
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(Some(format!("pack({}, mode={})", self.0.length, if self.0.fit.is_some() { "fit" } else { "split" })))
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        let mut told = explainer.step(step.input(), self.input_demand(demand))?;
        let how = if self.0.fit.is_some() {
            "whole documents, in best-fit bins"
        } else {
            "placed by an index of the lengths"
        };
        told.order.extend(explain_counting(&step.origin().inputs[1])?);
        told.work.push(format!("cut and join into {}", step.names().cloned().collect::<Vec<_>>().join(", ")));
        Ok(told.then(format!("pack into rows of {}, {how}", self.0.length)))
    }
}
