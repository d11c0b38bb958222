//! The node that pads and masks. It is always asked for exactly one batch.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, ListArray, MutableArrayData, RecordBatch, make_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::node::{Cost, Node, Staged, Times, Visit, blame};
use crate::base::error::{Error, Result};
use crate::base::stopwatch::Stopwatch;
use crate::format::arrays::{self, Lists};
use crate::order::Slot;
use crate::plan::batch::{Batching, Side, padding};

pub(super) struct Collate {
    pub(super) input: Arc<dyn Node>,
    pub(super) batching: Batching,
    pub(super) schema: SchemaRef,
    pub(super) collating: Stopwatch,
}

impl Collate {
    /// With a `value`, the padded lists. Without one, their mask.
    fn pad(&self, column: &ArrayRef, value: Option<f64>) -> Result<ArrayRef> {
        let (lists, rows) = (Lists::new(column)?, column.len());
        if let Some(row) = (0..rows).find(|&row| column.is_null(row)) {
            return Err(Error::data("a null cannot be padded; filter such rows out").at_element(row, rows));
        }
        let width = self.batching.width((0..rows).map(|row| lists.range(row).len()))?;
        let layouts = (0..rows).map(|row| lists.range(row)).map(|items| match self.batching.pad_side {
            Side::Left => (width - items.len(), items, 0),
            Side::Right => (0, items.clone(), width - items.len()),
        });
        let items: ArrayRef = match value {
            Some(value) => {
                let (own, fill) = (lists.items.to_data(), padding(value, lists.items.data_type(), width)?.to_data());
                let mut padded = MutableArrayData::new(vec![&own, &fill], false, rows * width);
                for (before, items, after) in layouts {
                    padded.try_extend(1, 0, before)?;
                    padded.try_extend(0, items.start, items.end)?;
                    padded.try_extend(1, 0, after)?;
                }
                make_array(padded.freeze())
            }
            None => {
                let mut mask = Vec::with_capacity(rows * width);
                for (before, items, after) in layouts {
                    mask.extend(repeat_n(0, before).chain(repeat_n(1, items.len())).chain(repeat_n(0, after)));
                }
                Arc::new(Int64Array::from(mask))
            }
        };
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(repeat_n(width, rows)), items, None)?))
    }
}

impl Node for Collate {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.input.len()
    }

    fn cost(&self) -> Cost {
        self.input.cost()
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        let input = match &arrays::in_halves(slots, &mut |slots| self.input.fetch(slots, staged))?[..] {
            [whole] => whole.clone(),
            parts => arrays::join_batches(self.input.schema(), parts)?,
        };
        if self.batching.flatten {
            return self
                .collating
                .time(|| super::flatten::flatten(&input, &self.schema))
                .map_err(|error| blame(self, slots, error));
        }
        if self.batching.pad.is_empty() {
            return Ok(input);
        }
        let output = |field: &Arc<Field>| {
            let (masked, value) = (self.batching.masked_by(field.name()), self.batching.pad_value(field.name()));
            let name = masked.unwrap_or(field.name());
            let mut column = Arc::clone(input.column(input.schema_ref().index_of(name)?));
            if masked.is_some() || value.is_some() {
                column = self.pad(&column, value).map_err(|error| blame(self, slots, error).in_column(name))?;
            }
            Ok((Field::clone(field).with_data_type(column.data_type().clone()), column))
        };
        let (fields, columns): (Vec<_>, _) =
            self.collating.time(|| self.schema.fields().iter().map(output).collect::<Result<_>>())?;
        arrays::batch(
            &Arc::new(Schema::new_with_metadata(fields, self.schema.metadata().clone())),
            columns,
            slots.len(),
        )
    }

    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        self.input.keys(slots)
    }

    fn times(&self, report: Times) {
        self.input.times(report);
        report("collate", self.collating.total());
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.input.trace(slots, visit)
    }
}
