//! `sum`, `avg` and the variances of floats, on [`Moments`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, LargeBinaryArray, LargeBinaryBuilder};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use super::moments::{Distinct, Moments, Squares, Statistic, Sum};
use crate::base::prefetch::prefetch;
use crate::format::arrays;

/// Our stand-in for DataFusion's aggregate of this name, over `float64`.
pub(super) fn named(name: &str) -> Option<Arc<AggregateUDF>> {
    let statistic = match name {
        "sum" => Statistic::Sum,
        "avg" => Statistic::Mean,
        "var" => Statistic::Variance(1),
        "var_pop" => Statistic::Variance(0),
        "stddev" => Statistic::Deviation(1),
        "stddev_pop" => Statistic::Deviation(0),
        _ => return None,
    };
    let signature = Signature::exact(vec![DataType::Float64], Volatility::Immutable);
    Some(Arc::new(AggregateUDF::from(FloatAggregate { name: name.to_owned(), statistic, signature })))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FloatAggregate {
    name: String,
    statistic: Statistic,
    signature: Signature,
}

impl FloatAggregate {
    fn needs_squares(&self) -> bool {
        !matches!(self.statistic, Statistic::Sum | Statistic::Mean)
    }

    fn framed(&self, is_distinct: bool, slides: bool) -> Box<dyn Accumulator> {
        match (is_distinct, self.needs_squares()) {
            (true, _) => Box::new(Frame::<Distinct>::new(self.statistic, slides)),
            (_, true) => Box::new(Frame::<Squares>::new(self.statistic, slides)),
            _ => Box::new(Frame::<Sum>::new(self.statistic, slides)),
        }
    }
}

impl AggregateUDFImpl for FloatAggregate {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[moments]", call.name), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.framed(call.is_distinct, false))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.framed(call.is_distinct, true))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match self.needs_squares() {
            true => Box::new(Groups::<Squares> { statistic: self.statistic, groups: Vec::new() }),
            false => Box::new(Groups::<Sum> { statistic: self.statistic, groups: Vec::new() }),
        })
    }
}

/// A queue made of two stacks, so that a value leaves a moving frame without being subtracted.
#[derive(Debug)]
struct Frame<M> {
    statistic: Statistic,
    /// The moments of the oldest values: the last has all of them, and each one before it lacks one more.
    oldest: Vec<M>,
    newest: M,
    /// The values in `newest`, if the frame moves.
    values: Option<Vec<Option<f64>>>,
}

impl<M: Moments> Frame<M> {
    fn new(statistic: Statistic, slides: bool) -> Self {
        Self { statistic, oldest: Vec::new(), newest: M::default(), values: slides.then(Vec::new) }
    }
}

impl<M: Moments> Accumulator for Frame<M> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let floats = arguments[0].as_primitive::<Float64Type>();
        floats.iter().flatten().for_each(|value| self.newest.add(value));
        self.values.iter_mut().for_each(|values| values.extend(floats));
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for _ in 0..arguments[0].len() {
            if self.oldest.is_empty() {
                let mut suffix = M::default();
                for value in self.values.iter_mut().flat_map(|values| values.drain(..).rev()) {
                    value.into_iter().for_each(|value| suffix.add(value));
                    self.oldest.push(suffix.clone());
                }
                self.newest = M::default();
            }
            self.oldest.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.values.is_some()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut all = self.newest.clone();
        self.oldest.last().inspect(|oldest| all.merge(oldest));
        Ok(ScalarValue::Float64(all.finish(self.statistic)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let mut bytes = Vec::new();
        self.newest.write(&mut bytes);
        Ok(vec![ScalarValue::LargeBinary(Some(bytes))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_binary::<i64>().iter().flatten().for_each(|mut bytes| self.newest.merge(&M::read(&mut bytes)));
        Ok(())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.newest.bytes() + self.oldest.capacity() * size_of::<M>()
    }
}

struct Groups<M> {
    statistic: Statistic,
    groups: Vec<M>,
}

impl<M: Moments> Groups<M> {
    /// Calls `update` with each of `rows` and its group. Many groups outgrow the caches, so they are fetched ahead.
    #[inline(always)]
    fn update(&mut self, rows: impl Iterator<Item = usize>, groups: &[usize], update: impl Fn(&mut M, usize)) {
        const CACHED_BYTES: usize = 1 << 20;
        const AHEAD: usize = 16;
        if size_of_val(&self.groups[..]) <= CACHED_BYTES {
            return rows.for_each(|row| update(&mut self.groups[groups[row]], row));
        }
        for row in rows {
            if let Some(&later) = groups.get(row + AHEAD) {
                let start = self.groups.as_ptr().wrapping_add(later).cast::<u8>();
                [0, size_of::<M>() - 1].into_iter().for_each(|offset| prefetch(start.wrapping_add(offset)));
            }
            update(&mut self.groups[groups[row]], row);
        }
    }
}

/// A group's state is what [`Moments::write`] wrote, or the bytes of one value, which are fewer.
#[inline(always)]
fn merge_state<M: Moments>(moments: &mut M, mut state: &[u8]) {
    match state.try_into() {
        Ok(value) => moments.add(f64::from_ne_bytes(value)),
        Err(_) => moments.merge(&M::read(&mut state)),
    }
}

/// The rows that are not null and that pass the filter, unless all do.
fn counted(values: &dyn Array, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    NullBuffer::union(values.nulls(), filter.map(|filter| NullBuffer::new(arrays::holding(filter))).as_ref())
}

fn states<M: Moments>(all: impl ExactSizeIterator<Item = M>) -> Vec<ArrayRef> {
    let (mut states, mut bytes) =
        (LargeBinaryBuilder::with_capacity(all.len(), all.len() * size_of::<M>()), Vec::new());
    for moments in all {
        bytes.clear();
        moments.write(&mut bytes);
        states.append_value(&bytes);
    }
    vec![Arc::new(states.finish())]
}

impl<M: Moments> GroupsAccumulator for Groups<M> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.groups.resize_with(count, M::default);
        let values = arguments[0].as_primitive::<Float64Type>().values();
        let add = |moments: &mut M, row: usize| moments.add(values[row]);
        match counted(&arguments[0], filter) {
            None => self.update(0..groups.len(), groups, add),
            Some(rows) => self.update(rows.valid_indices(), groups, add),
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.groups.resize_with(count, M::default);
        let states = states[0].as_binary::<i64>();
        let present = (0..states.len()).filter(|&row| states.is_valid(row));
        self.update(present, groups, |moments, row| merge_state(moments, states.value(row)));
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let finished = emit.take_needed(&mut self.groups).into_iter().map(|moments| moments.finish(self.statistic));
        Ok(Arc::new(finished.collect::<Float64Array>()))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(states(emit.take_needed(&mut self.groups).into_iter()))
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = arguments[0].as_primitive::<Float64Type>().values();
        let offsets = OffsetBuffer::from_repeated_length(size_of::<f64>(), values.len());
        Ok(vec![Arc::new(LargeBinaryArray::try_new(offsets, values.inner().clone(), counted(&arguments[0], filter))?)])
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<M>()
    }
}
