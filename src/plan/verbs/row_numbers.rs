//! The step that adds each row's position, by which the GPU finds a preloaded row.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::base::error::Result;
use crate::cache::Fingerprinter;
use crate::exec::Node;
use crate::exec::nodes::numbered::Numbered;
use crate::format::Demand;
use crate::plan::explain::{Explainer, Explanation};
use crate::plan::lower::lower_input;
use crate::plan::rules::device::ROW_NUMBERS;
use crate::plan::{Effect, Order, Plan, Rows, Verb};

#[derive(Debug)]
pub(crate) struct RowNumbers;

impl Verb for RowNumbers {
    fn effect(&self) -> Effect {
        Effect::streaming(Rows::Same)
    }

    fn schema(&self, inputs: &[Plan]) -> Result<SchemaRef> {
        let numbers = Arc::new(Field::new(ROW_NUMBERS, DataType::UInt64, false));
        Ok(Arc::new(Schema::new([inputs[0].fields(), &[numbers]].concat())))
    }

    fn order(&self, input: Order) -> Order {
        input.moved()
    }

    fn columns_needed(&self, step: &Plan, columns: &[usize]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![columns.iter().copied().filter(|&column| column < step.input().fields().len()).collect()])
    }

    fn lower(&self, step: &Plan, demand: Demand) -> Result<Arc<dyn Node>> {
        let input = lower_input(step, 0, demand)?;
        Ok(if step.columns.find(ROW_NUMBERS).is_some() {
            Arc::new(Numbered { input, schema: step.schema() })
        } else {
            input
        })
    }

    fn fingerprint(&self, hasher: &mut Fingerprinter, _: bool) -> Result<()> {
        hasher.debug(self);
        Ok(())
    }

    fn identity(&self, _: &Plan) -> Result<Option<String>> {
        Ok(None)
    }

    fn explain(&self, step: &Plan, demand: Demand, explainer: &mut Explainer) -> Result<Explanation> {
        explainer.step(step.input(), demand)
    }
}
