//! `concat`: one dataset after another.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::prelude::ident;
use serde::{Deserialize, Serialize};

use super::project::Project;
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::exec::Node;
use crate::exec::nodes::route::{Routed, Routing};
use crate::format::schema::{conform_field, merge};
use crate::format::{Demand, class_names};
use crate::ops::{Kernel, call, call_of};
use crate::order::Starts;
use crate::plan::call::{Arguments, Call};
use crate::plan::explain::{Explainer, Explanation, indented};
use crate::plan::lower::lower_input;
use crate::plan::{Dataset, Effect, Order, Plan, Rows, Verb};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Concat;

impl Dataset {
    /// One dataset after another. Columns match by name, and are null where a dataset lacks them.
    ///
    /// Fails if no type can hold a column's values from all of them.
    pub fn concat<'a>(datasets: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        Self::call(Concat, Arguments::new(datasets, Vec::new()))
    }
}

impl Call for Concat {
    const NAME: &str = "concat";

    fn plan(&self, arguments: &mut Arguments) -> Result<Plan> {
        Plan::new(Self, with_all_columns(arguments.all_rows("concat", arguments.inputs.len())?)?)
    }
}

impl Verb for Concat {
    fn effect(&self) -> Effect {
        Effect::streaming(Rows::Combined)
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        Ok(inputs[0].schema())
    }

    fn order(&self, input: Order) -> Order {
        input.moved()
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![columns.to_vec(); step.inputs.len()])
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let inputs = lower_inputs(step, demand)?;
        let starts = Starts::from_lengths(inputs.iter().map(|input| input.len()));
        Ok(Arc::new(Routed::new(inputs, Routing::Concat(starts))))
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(self);
        Ok(())
    }

    fn identity(&self, step: &Plan) -> Result<Option<String>> {
        Ok(Some(format!("concat({})", step.inputs.len())))
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        explain_parts(step, demand, explainer, |number| format!("concat, part {number}:"))
    }
}

pub(super) fn lower_inputs(step: &Plan, demand: Demand) -> Result<Vec<Arc<dyn Node>>> {
    (0..step.inputs.len()).map(|nth| lower_input(step, nth, demand)).collect()
}

/// Each input under the title of its number, which counts from 1.
pub(super) fn explain_parts(
    step: &Plan,
    demand: Demand,
    explainer: &mut Explainer,
    title: impl Fn(usize) -> String,
) -> Result<Explanation> {
    let mut told = Explanation::default();
    for (number, input) in (1..).zip(&step.inputs) {
        let part = explainer.step(input, demand)?;
        told.order.extend([title(number)].into_iter().chain(indented(part.order)));
        told.work.extend([format!("from part {number}:")].into_iter().chain(indented(part.work)));
    }
    Ok(told)
}

/// Each input with the columns of all.
pub(super) fn with_all_columns(inputs: &[Plan]) -> Result<Vec<Plan>> {
    let first = inputs.first().ok_or_else(|| Error::invalid("concat needs at least one dataset"))?;
    let merged = inputs.iter().try_fold(first.schema(), |all, input| merge(&all, &input.schema()).map(Arc::new))?;
    let conformed = |input: &Plan| {
        let present = |field: &FieldRef| input.columns.find(field.name()).map(|place| &*input.fields()[place]);
        let outputs = merged.fields().iter().map(|field| (Arc::clone(field), conformed_to(present(field), field)));
        let map = Project::new(outputs.collect())?;
        if map.is_identity(input) { Ok(input.clone()) } else { Plan::new(map, vec![input.clone()]) }
    };
    inputs.iter().map(conformed).collect()
}

/// The column `present`, or nulls if there is none, in the type and the class numbers of `target`.
pub(super) fn conformed_to(present: Option<&Field>, target: &Field) -> Expr {
    match present {
        Some(present) if present.data_type() == target.data_type() && class_names::are_same(present, target) => {
            ident(present.name())
        }
        _ => {
            let arguments = present.iter().map(|present| ident(present.name())).collect();
            call(Conform { present: present.cloned(), target: target.clone() }, arguments)
        }
    }
}

/// Whether `expr` stands for a column that one of the inputs lacks.
pub(crate) fn is_absent(expr: &Expr) -> bool {
    call_of::<Conform>(expr).is_some_and(|(_, arguments)| arguments.is_empty())
}

/// Unlike a cast, matches struct fields by name. Without an argument it gives nulls.
struct Conform {
    present: Option<Field>,
    target: Field,
}

impl Kernel for Conform {
    fn name(&self) -> &str {
        "conform"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(&self.present).debug(&self.target).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.target.data_type().clone())
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        match self.present.as_ref().zip(arguments.first()) {
            Some((present, array)) => conform_field(present, array, &self.target),
            None => Ok(new_null_array(self.target.data_type(), rows)),
        }
    }
}
