//! Takes a plan apart, from its source up.
//!
//! The host's plan is the whole plan with helper columns added: the GPU's inputs, and the draws of its operators. Each
//! helper is computed where its operator was written, so that it draws as that would. Only helpers are selected in the
//! end, and so the host computes nothing that the GPU does.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;

use super::Split;
use super::value::{Value, holds_numbers, widens};
use crate::base::error::{Error, Result};
use crate::exec::batching::Batching;
use crate::exec::nodes::map::{helper_name, public_name};
use crate::exec::nodes::padding::tensors_in;
use crate::expr::cast::{Cast, innermost, with_innermost};
use crate::expr::compile;
use crate::format::schema::is_number;
use crate::ops::audio::feature_chain;
use crate::ops::audio::gpu::FeatureChain;
use crate::ops::call_of;
use crate::ops::image::gpu::{Cut, Mixed, Tail};
use crate::ops::image::{decodes_on_gpu, decoding, mixed, tail};
use crate::ops::tensor::{is_tensor, is_variable, item_of};
use crate::plan::verbs::batch::Batch;
use crate::plan::verbs::project::{Outputs, Project, pass_through, project};
use crate::plan::verbs::query::Query;
use crate::plan::verbs::row_numbers::RowNumbers;
use crate::plan::verbs::to_device::{Placement, ToDevice};
use crate::plan::{Plan, Rows, randomness};

pub(crate) const ROW_NUMBERS: &str = "(row numbers)";

pub(super) struct Splitter {
    preloads: bool,
    host: Plan,
    /// How many of the host's columns, at their end, are helpers.
    helpers: usize,
    /// Those that the projection at hand adds.
    added: Outputs,
    /// The host's plan without the steps that reorder the preloaded rows.
    unordered: Option<Plan>,
    /// The columns that the GPU is to have. A failure counts only if its column is used.
    values: HashMap<String, Result<Value>>,
    /// Whether every column is the GPU's by now.
    is_uploaded: bool,
}

fn field_of(expr: &Expr, plan: &Plan) -> Result<FieldRef> {
    let schema = plan.schema();
    Ok(compile(expr, &schema)?.return_field(&schema)?)
}

fn is_dense(data_type: &DataType) -> bool {
    if let DataType::FixedSizeList(item, _) = data_type { is_dense(item.data_type()) } else { is_number(data_type) }
}

fn is_dense_or_ragged(data_type: &DataType) -> bool {
    is_dense(item_of(data_type).map_or(data_type, |item| item.data_type()))
}

fn has_gpu_decode(expr: &Expr) -> bool {
    expr.exists(|part| Ok(decodes_on_gpu(part))).unwrap_or(false)
}

/// Whether `plan` has a chain that asks for the GPU, be it inside a query.
pub(crate) fn asks_for_gpu_decode(plan: &Plan) -> bool {
    let mut asks = false;
    plan.walk(|step| {
        asks |= step.verb.exprs().iter().any(has_gpu_decode)
            || step.downcast::<Query>().is_some_and(|query| query.exprs().iter().any(has_gpu_decode));
        !asks
    });
    asks
}

impl Splitter {
    /// `is_fixed` says that the steps above `plan` take the same rows of it in every epoch.
    pub(super) fn walk(plan: &Plan, preloads: bool, is_fixed: bool) -> Result<Self> {
        let walk_input = |is_fixed| plan.descend(|| Self::walk(plan.input(), preloads, is_fixed));
        if let Some(map) = plan.downcast::<Project>() {
            return walk_input(is_fixed)?.project(map.outputs().collect(), false);
        }
        if plan.is::<ToDevice>() {
            return Ok(Self { is_uploaded: true, ..walk_input(is_fixed)?.project(pass_through(plan), true)? });
        }
        let batching = plan.downcast::<Batch>().map(|batch| &batch.batching);
        // These give some of their input's rows, with all their columns.
        if batching.map_or(plan.effect.rows == Rows::Chosen, |batching| !batching.flatten) {
            let starts_order = !is_fixed && !plan.input().order.is_rearranged();
            let mut below = walk_input(is_fixed || starts_order)?;
            if preloads && starts_order {
                below = below.numbered()?;
            }
            return match batching {
                Some(batching) if preloads => {
                    below.project(pass_through(plan.input()), true)?.padded(batching).step(plan)
                }
                Some(batching) => below.without_padding_of_files(batching).step(plan),
                None => below.step(plan),
            };
        }
        if preloads && !is_fixed {
            return Err(Error::invalid(match plan.effect.rows {
                _ if batching.is_some() => {
                    "flattened batches cannot be preloaded; pad or pack them, or leave out preload"
                }
                Rows::Packed => {
                    "a shuffled pack has other rows in every epoch; to preload, pack first and then shuffle"
                }
                _ => {
                    "preload needs one set of rows under the shuffle; concat first and then shuffle, or leave out preload"
                }
            }));
        }
        if asks_for_gpu_decode(plan) {
            return Err(Error::invalid(
                "decode(device=\"cuda\") cannot come before a step that stores or combines rows, such as cache, \
                 concat, mix, sort or a query; decode after that step, or leave out the device",
            ));
        }
        let (added, values) = Default::default();
        Ok(Self { preloads, host: plan.clone(), helpers: 0, added, unordered: None, values, is_uploaded: false })
    }

    fn helpers(&self) -> Outputs {
        let mut all = pass_through(&self.host);
        all.split_off(all.len() - self.helpers)
    }

    fn numbered(self) -> Result<Self> {
        let host = Plan::new(RowNumbers, vec![self.host])?;
        Ok(Self { unordered: Some(host.clone()), host, helpers: self.helpers + 1, ..self })
    }

    fn step(self, plan: &Plan) -> Result<Self> {
        let fields = plan.fields().iter().cloned().chain(self.helpers().into_iter().map(|(field, _)| field));
        Ok(Self { host: plan.widened(self.host, Arc::new(Schema::new(fields.collect::<Vec<_>>())))?, ..self })
    }

    fn padded(mut self, batching: &Batching) -> Self {
        let masks = batching.masks.iter().flatten().map(|(mask, column)| (mask, column, None));
        let padded = batching.pad.iter().map(|(column, value)| (column, column, Some(*value)));
        let before = self.values.clone();
        for (name, column, value) in masks.chain(padded) {
            let padded = match before.get(column).cloned() {
                Some(Ok(Value::Kept(tensors))) if !matches!(tensors_in(&tensors), Ok(None)) => {
                    Err(self.refusal(Error::invalid("tensors cannot be padded on the GPU"), column))
                }
                Some(Ok(Value::Kept(lists))) => {
                    Ok(Value::Padded { lists, batching: Box::new(batching.clone()), value })
                }
                Some(Err(error)) => Err(error),
                _ => Err(self.refusal(Error::invalid("computed lists cannot be padded on the GPU"), column)),
            };
            self.values.insert(name.clone(), padded);
        }
        for (name, column) in batching.lengths.iter().flatten() {
            let lengths = self.values.get(column).cloned().map(|padded| match padded? {
                Value::Padded { lists, .. } => Ok(Value::Lengths(lists)),
                _ => Err(Error::internal("lengths of a column that is not padded")),
            });
            self.values.extend(lengths.map(|lengths| (name.clone(), lengths)));
        }
        Self { is_uploaded: true, ..self }
    }

    /// Whether the GPU is to decode the column, or what it is made from. Without preload, nothing else can have failed
    /// before the upload.
    fn is_decoded(&self, column: &str) -> bool {
        let is_decoded =
            |value: &Result<Value>| value.as_ref().map_or(!self.preloads, |value| value.involves(Value::is_decoded));
        self.values.get(column).is_some_and(is_decoded)
    }

    fn without_padding_of_files(mut self, batching: &Batching) -> Self {
        for (column, _) in &batching.pad {
            if self.is_decoded(column) {
                let message =
                    "images that the GPU decodes cannot be padded by batch; resize, crop or pad them to one size";
                self.values.insert(column.clone(), Err(Error::invalid(message).in_column(column)));
            }
        }
        self
    }

    /// With `moves_all`, every output goes to the GPU.
    fn project(mut self, mut outputs: Outputs, moves_all: bool) -> Result<Self> {
        if !self.preloads && !self.is_uploaded {
            // What the host needs normalised is not worth making twice.
            let read = outputs.iter().filter(|(_, expr)| !matches!(expr, Expr::Column(_)));
            for column in read.flat_map(|(_, expr)| expr.column_refs()) {
                if !self.is_decoded(&column.name) {
                    self.values.remove(&column.name);
                }
            }
        }
        let mut values = HashMap::new();
        for (field, expr) in &outputs {
            let value = match expr {
                Expr::Column(column) if !moves_all => self.values.get(&column.name).cloned(),
                _ if moves_all || self.must_move(expr, field) => Some(self.value(expr, field.name())),
                _ => self.lifted(expr, field.name()).map(Ok),
            };
            values.extend(value.map(|value| (field.name().clone(), value)));
        }
        outputs.extend(self.helpers());
        self.helpers += self.added.len();
        outputs.append(&mut self.added);
        let unordered = self.unordered.as_ref().map(|unordered| project(unordered, outputs.clone())).transpose()?;
        Ok(Self { host: project(&self.host, outputs)?, unordered, values, ..self })
    }

    /// Preloaded, a random column would have one draw for all epochs. Single numbers are small enough to send.
    fn must_move(&self, expr: &Expr, field: &Field) -> bool {
        self.is_uploaded
            || self.needs_gpu_decode(expr)
            || (self.preloads && field.data_type().is_nested() && randomness::varies(expr, &self.host))
    }

    fn needs_gpu_decode(&self, expr: &Expr) -> bool {
        has_gpu_decode(expr) || expr.column_refs().iter().any(|column| self.is_decoded(&column.name))
    }

    fn refusal(&self, error: Error, column: &str) -> Error {
        let remedy = match self.preloads {
            true => "with preload, all that is random or follows batch runs there; do without that, or without preload",
            false if self.is_uploaded => "move it before to_device",
            false => "it reads what the GPU decodes, so move it before the decode, or leave out the device of decode",
        };
        let error = Error::invalid(format!("{}; {remedy}", error.reason()));
        public_name(&Field::new(column, DataType::Null, true)).into_iter().fold(error, Error::in_column)
    }

    fn helper(&mut self, expr: Expr, column: &str) -> Result<FieldRef> {
        let name = helper_name(self.helpers + self.added.len(), column);
        let field = Arc::new(Field::clone(&*field_of(&expr, &self.host)?).with_name(name).with_nullable(true));
        self.added.push((Arc::clone(&field), expr));
        Ok(field)
    }

    /// The host computes `expr`, for each batch or once.
    fn supplied(&mut self, expr: &Expr, column: &str) -> Result<Value> {
        let field = self.helper(expr.clone(), column)?;
        let column_type = field.data_type();
        if !self.preloads || !holds_numbers(column_type) || randomness::varies(expr, &self.host) {
            return Ok(Value::Sent(field));
        }
        if is_dense_or_ragged(column_type) {
            return Ok(Value::Kept(field));
        }
        let remedy = if is_tensor(&field) { "resize or crop them to one size" } else { "unnest, cast or drop it" };
        let message = format!("preload keeps numbers, tensors of one shape and lists of those; {remedy}");
        Err(Error::invalid(message).in_column(column))
    }

    /// A chain whose last `normalize` is left to the GPU, so that bytes are uploaded rather than floats.
    fn lifted(&mut self, expr: &Expr, column: &str) -> Option<Value> {
        let host = self.host.clone();
        let Tail { head, passes, .. } = tail(expr, Cut::LastNormalize, &|expr| field_of(expr, &host)).ok()??;
        Some(Value::Images { pixels: Box::new(self.supplied(&head, column).ok()?), passes, table: None })
    }

    fn value(&mut self, expr: &Expr, column: &str) -> Result<Value> {
        if let Expr::Column(read) = expr
            && let Some(known) = self.values.get(&read.name)
        {
            return known.clone();
        }
        let host = self.host.clone();
        let (field_of, varies) = (|expr: &Expr| field_of(expr, &host), |expr: &Expr| randomness::varies(expr, &host));
        let field = field_of(expr)?;
        if !self.must_move(expr, &field) {
            return self.lifted(expr, column).map_or_else(|| self.supplied(expr, column), Ok);
        }
        if let Some(decoded) = self.decoded(expr, column)? {
            return Ok(decoded);
        }
        if let Some(step) = self.on_uneven_images(expr)? {
            let remedy = "write it in the chain of decode, which takes any sizes";
            return Err(
                Error::invalid(format!("{step} needs images of one size on the GPU; {remedy}")).in_column(column)
            );
        }
        let cut = if self.is_uploaded || self.needs_gpu_decode(expr) { Cut::All } else { Cut::FromFirst(&varies) };
        if let Some(FeatureChain { input, features, draws, check }) =
            feature_chain(expr, cut, &field_of).map_err(|error| self.refusal(error, column))?
        {
            let input = Box::new(self.value(&input, column)?);
            let draws = draws.into_iter().map(|table| self.helper(table, column)).collect::<Result<_>>()?;
            // Preloaded samples are checked once, as they are loaded.
            let check = check
                .filter(|_| input.preloaded().is_none())
                .map(|assertion| self.helper(assertion, column))
                .transpose()?;
            return Ok(Value::Features { input, features, draws, check });
        }
        if let Some(Tail { head, passes, table }) =
            tail(expr, cut, &field_of).map_err(|error| self.refusal(error, column))?
        {
            let pixels = Box::new(self.value(&head, column)?);
            return Ok(Value::Images {
                pixels,
                passes,
                table: table.map(|table| self.helper(table, column)).transpose()?,
            });
        }
        if let Some(Mixed { images, classes, least, table }) = mixed(expr, &field_of)? {
            let table = self.helper(table, column)?;
            let labels = Value::SoftLabels { classes, least, table: Arc::clone(&table) };
            let (Some((images, blend)), DataType::Struct(parts)) = (images, field.data_type()) else {
                return Ok(labels);
            };
            let images = Value::Mixed { images: Box::new(self.value(&images, column)?), blend, table };
            return Ok(Value::Fields(parts.iter().cloned().zip([images, labels]).collect()));
        }
        let name = match expr {
            _ if let Expr::Cast(cast) = crate::expr::annotations::bare(expr) => {
                return self.widened(&cast.expr, field.data_type(), column);
            }
            _ if let Some((_, [input])) = call_of::<Cast>(expr) => {
                return self.widened(input, field.data_type(), column);
            }
            Expr::ScalarFunction(call)
                if let ("get_field", [input, Expr::Literal(name, _)]) = (call.name(), &call.args[..])
                    && let Some(Some(name)) = name.try_as_str()
                    && let whole = field_of(input)?
                    && matches!(whole.data_type(), DataType::Struct(_))
                    && !is_tensor(&whole) =>
            {
                return Ok(match self.value(input, column)? {
                    Value::Fields(ref parts)
                        if let Some((_, part)) = parts.iter().find(|(member, _)| member.name() == name) =>
                    {
                        part.clone()
                    }
                    whole => Value::Field(Box::new(whole), name.to_owned()),
                });
            }
            Expr::ScalarFunction(call) => call.name().to_owned(),
            Expr::Column(_) => "what is drawn before concat, mix or pack".to_owned(),
            other => other.human_display().to_string(),
        };
        Err(self.refusal(Error::invalid(format!("{name} cannot run on the GPU")), column))
    }

    /// The name of the function that `expr` calls, if that is on images of unequal sizes which the GPU decodes.
    fn on_uneven_images<'a>(&self, expr: &'a Expr) -> Result<Option<&'a str>> {
        let Expr::ScalarFunction(call) = expr else { return Ok(None) };
        let Some(images @ Expr::Column(read)) = call.args.first() else { return Ok(None) };
        let is_decoded = matches!(self.values.get(&read.name), Some(Ok(Value::Decoded { .. })));
        Ok((is_decoded && is_variable(&*field_of(images, &self.host)?)).then(|| call.name()))
    }

    /// `None` unless `expr` is a chain that the GPU is to decode.
    fn decoded(&mut self, expr: &Expr, column: &str) -> Result<Option<Value>> {
        let refuse = |message: String| Error::invalid(message).in_column(column);
        let unfit = |error: Error| refuse(format!("{}; drop that step, or the device of decode", error.reason()));
        let Some((decoding, files)) = decoding(expr).map_err(unfit)? else { return Ok(None) };
        if self.preloads {
            return Err(refuse(
                "preload decodes each file only once, on the CPU; leave out the device of decode".into(),
            ));
        }
        Ok(Some(Value::Decoded { files: self.helper(files, column)?, decoding }))
    }

    fn widened(&mut self, input: &Expr, to: &DataType, column: &str) -> Result<Value> {
        let field = field_of(input, &self.host)?;
        let (from, values) = (field.data_type(), innermost(to));
        if !(is_dense_or_ragged(from)
            && widens(innermost(from), values)
            && with_innermost(from, values).equals_datatype(to))
        {
            let problem = format!("the cast from {from} to {to} cannot run on the GPU, which only widens numbers");
            return Err(self.refusal(Error::invalid(problem), column));
        }
        Ok(Value::Widened(Box::new(self.value(input, column)?), values.clone()))
    }

    pub(super) fn finish(mut self, plan: &Plan, placement: Placement) -> Result<Split> {
        let output = |field: &FieldRef| {
            let value = self.values.remove(field.name()).ok_or_else(|| Error::internal("a column was not uploaded"))?;
            Ok((Arc::clone(field), value?))
        };
        let outputs: Vec<_> = plan.fields().iter().map(output).collect::<Result<_>>()?;
        let (mut sent, mut kept) = (Vec::new(), Vec::new());
        for (_, value) in &outputs {
            value.each(&mut |value| match value {
                Value::Kept(field) | Value::Padded { lists: field, .. } | Value::Lengths(field) => {
                    kept.push(field.name().clone())
                }
                Value::Sent(field)
                | Value::Images { table: Some(field), .. }
                | Value::Decoded { files: field, .. }
                | Value::Mixed { table: field, .. }
                | Value::SoftLabels { table: field, .. } => sent.push(field.name().clone()),
                Value::Features { draws, check, .. } => {
                    sent.extend(draws.iter().chain(check).map(|field| field.name().clone()))
                }
                _ => {}
            });
        }
        sent.extend((!kept.is_empty()).then(|| ROW_NUMBERS.to_owned()));
        let only = |plan: &Plan, names: &[String]| {
            let names: HashSet<_> = names.iter().collect();
            project(plan, pass_through(plan).into_iter().filter(|(field, _)| names.contains(field.name())).collect())
        };
        let preloaded = self.unordered.filter(|_| !kept.is_empty()).map(|rows| only(&rows, &kept)).transpose()?;
        Ok(Split { placement, host: only(&self.host, &sent)?, preloaded, outputs })
    }
}
