//! The node that pads and masks. It is always asked for exactly one batch.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::padding::Unpadded;
use super::{Cost, Node, Staged, Times, Visit, blame};
use crate::base::error::{Error, Result};
use crate::base::stopwatch::Stopwatch;
use crate::exec::batching::Batching;
use crate::format::arrays::{self, Lists};
use crate::order::Slot;

pub(crate) struct Collate {
    pub(crate) input: Arc<dyn Node>,
    pub(crate) batching: Batching,
    /// That of `batch_by_tokens`, if its column is random, and so may outgrow the lengths that the batches were cut by.
    pub(crate) budget: Option<(String, u64)>,
    pub(crate) schema: SchemaRef,
    pub(crate) collating: Stopwatch,
}

pub(crate) fn drawn_lengths(column: &str) -> Error {
    Error::invalid(
        "the lengths of these lists are drawn anew in each epoch, so batch_by_tokens cannot keep its budget; \
         give it a column whose lengths are fixed, such as the one before the random step, and pad this one",
    )
    .in_column(column)
}

impl Collate {
    fn check_lengths(&self, rows: &RecordBatch) -> Result<()> {
        let lengths = |name: &str| {
            let lists = Lists::new(rows.column_by_name(name)?).ok()?;
            Some((0..rows.num_rows()).map(|row| lists.range(row).len()).collect::<Vec<_>>())
        };
        for (mask, column) in &self.batching.stored_masks {
            if let Some((mask_lengths, masked)) = lengths(mask).zip(lengths(column))
                && let Some(row) = (0..mask_lengths.len()).find(|&row| mask_lengths[row] != masked[row])
            {
                let message = format!(
                    "this has {} items, but {column:?} has {}; drop it, or cut both",
                    mask_lengths[row], masked[row]
                );
                return Err(Error::data(message).at_element(row, mask_lengths.len()).in_column(mask));
            }
        }
        if let Some((column, budget)) = &self.budget
            && let Some(lengths) = lengths(column)
            && (self.batching.width(lengths.iter().copied())? * lengths.len()) as u64 > *budget
        {
            return Err(drawn_lengths(column));
        }
        Ok(())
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
        self.check_lengths(&input).map_err(|error| blame(self, slots, error))?;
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
            let (batching, output_name) = (&self.batching, field.name());
            let name = batching.source_of(output_name);
            let index = input.schema_ref().index_of(name)?;
            let unpadded = || Unpadded::new(batching, input.schema_ref().field(index), input.column(index));
            let column = match batching.pad_value(output_name) {
                Some(value) => unpadded().and_then(|rows| rows.padded(value, field.data_type())),
                None if batching.masked_by(output_name).is_some() => unpadded().and_then(|rows| rows.mask()),
                None if batching.measured_by(output_name).is_some() => {
                    unpadded().and_then(|rows| rows.lengths(field.data_type()))
                }
                None => Ok(Arc::clone(input.column(index))),
            };
            let column = column.map_err(|error| blame(self, slots, error).in_column(name))?;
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
