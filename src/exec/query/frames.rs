//! Window aggregates that DataFusion would reverse to save a sort, or slide by subtracting, or not slide at all.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};

/// These slide exactly, in either direction, unless they are `DISTINCT`. Sums of floats have been replaced by then.
const EXACT: [&str; 6] = ["count", "min", "max", "sum", "avg", "median"];

/// The aggregate computed anew for each frame, unless it needs no such care.
pub(super) fn recomputed(function: &Arc<AggregateUDF>, is_distinct: bool) -> Option<Arc<AggregateUDF>> {
    let is_exact = EXACT.contains(&function.name()) && (!is_distinct || function.name() == "count");
    (!is_exact).then(|| Arc::new(AggregateUDF::from(Recomputed(Arc::clone(function)))))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Recomputed(Arc<AggregateUDF>);

impl AggregateUDFImpl for Recomputed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(arguments)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(call)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(call)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let AccumulatorArgs { return_field, ignore_nulls, is_reversed, is_distinct, .. } = call;
        let (function, schema, name) = (Arc::clone(&self.0), call.schema.clone(), call.name.to_owned());
        let (order_bys, exprs, fields) = (call.order_bys.to_vec(), call.exprs.to_vec(), call.expr_fields.to_vec());
        let start = move || {
            function.accumulator(AccumulatorArgs {
                return_field: Arc::clone(&return_field),
                schema: &schema,
                ignore_nulls,
                order_bys: &order_bys,
                is_reversed,
                name: &name,
                is_distinct,
                exprs: &exprs,
                expr_fields: &fields,
            })
        };
        Ok(Box::new(Rows { start: Box::new(start), pieces: VecDeque::new() }))
    }
}

/// The arguments of the rows that are in a frame.
struct Rows {
    start: Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>,
    pieces: VecDeque<Vec<ArrayRef>>,
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pieces.fmt(f)
    }
}

impl Rows {
    fn accumulated(&self) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = (self.start)()?;
        self.pieces.iter().try_for_each(|piece| accumulator.update_batch(piece)).map(|()| accumulator)
    }
}

impl Accumulator for Rows {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.pieces.push_back(arguments.to_vec());
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let mut leaving = arguments[0].len();
        while leaving > 0
            && let Some(piece) = self.pieces.pop_front()
        {
            let rows = piece[0].len();
            if rows > leaving {
                self.pieces.push_front(piece.iter().map(|values| values.slice(leaving, rows - leaving)).collect());
            }
            leaving = leaving.saturating_sub(rows);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.accumulated()?.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.accumulated()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a frame is never merged")
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.pieces.capacity() * size_of::<Vec<ArrayRef>>()
    }
}
