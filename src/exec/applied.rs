//! The maps of a plan, applied to a caller's batch. They are the very nodes that a loader runs.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::{Node, Staged};
use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::expr::index_of;
use crate::format::{Reader, arrays, schema};
use crate::ops::tensor::Stated;
use crate::order::Slot;

pub(crate) struct Applied {
    node: Arc<dyn Node>,
    input: SchemaRef,
    shares_rows: bool,
}

/// Stands in for a stored column.
struct Given(ArrayRef);

impl Reader for Given {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        match rows.iter().copied().eq(0..self.0.len() as u64) {
            true => Ok(Arc::clone(&self.0)),
            false => Ok(arrow::compute::take(&self.0, &UInt64Array::from(rows.to_vec()), None)?),
        }
    }
}

/// Whether a cast would keep the meaning of the values. Arrow would also cut 5.7 to 5, and print numbers as text.
fn is_like(given: &DataType, wanted: &DataType) -> bool {
    use DataType::*;
    match (given, wanted) {
        (Null, _) => true,
        (Dictionary(_, values), _) => is_like(values, wanted),
        (_, Dictionary(_, values)) => is_like(given, values),
        (
            List(given_item) | LargeList(given_item) | FixedSizeList(given_item, _),
            List(item) | LargeList(item) | FixedSizeList(item, _),
        ) => is_like(given_item.data_type(), item.data_type()),
        (Struct(given_fields), Struct(fields)) => fields.iter().all(|field| {
            given_fields.find(field.name()).is_none_or(|(_, found)| is_like(found.data_type(), field.data_type()))
        }),
        _ if wanted.is_floating() => given.is_numeric(),
        _ if wanted.is_integer() => given.is_integer(),
        _ if wanted.is_string() => given.is_string(),
        _ if wanted.is_binary() => given.is_binary(),
        _ => given == wanted,
    }
}

fn fitted(given: &Field, values: &ArrayRef, wanted: &Field) -> Result<ArrayRef> {
    let shape = |field| Ok::<_, Error>(Stated::of(field)?.map(|tensors| tensors.shape));
    if given.extension_type_metadata().is_some() && wanted.extension_type_metadata().is_some() {
        let (given_shape, stated) = (shape(given)?.unwrap_or_default(), shape(wanted)?.unwrap_or_default());
        if given_shape.len() != stated.len()
            || given_shape.iter().zip(&stated).any(|(length, side)| side.is_some() && length != side)
        {
            return Err(Error::invalid("these tensors do not have the shape that the function was compiled for"));
        }
    }
    if !is_like(given.data_type(), wanted.data_type()) {
        let (given, wanted) = (given.data_type(), wanted.data_type());
        return Err(Error::invalid(format!("this is {given}, but the function was compiled for {wanted}; convert it")));
    }
    schema::conform(values, wanted.data_type())
}

impl Applied {
    /// `node` has one leaf, and moves no row.
    pub(crate) fn new(node: Arc<dyn Node>) -> Result<Self> {
        let mut input = None;
        node.trace(&[], &mut |leaf, _| {
            input = Some(Arc::clone(leaf.schema()));
            Ok(())
        })?;
        let input = input.ok_or_else(|| Error::internal("a function has no input"))?;
        Ok(Self { shares_rows: node.cost().is_shared, node, input })
    }

    pub(crate) fn input_schema(&self) -> &SchemaRef {
        &self.input
    }

    /// `batch` with the results in place of their namesakes.
    pub(crate) fn run_over(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (made, (schema, mut columns, rows)) = (self.run(batch)?, batch.clone().into_parts());
        let mut fields = schema.fields().to_vec();
        for (field, column) in made.schema_ref().fields().iter().zip(made.columns()) {
            let place = index_of(&schema, field.name())?;
            (fields[place], columns[place]) = (Arc::clone(field), Arc::clone(column));
        }
        arrays::batch(&Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())), columns, rows)
    }

    pub(crate) fn run(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |wanted: &Arc<Field>| {
            let place = index_of(batch.schema_ref(), wanted.name())?;
            let values = fitted(batch.schema_ref().field(place), batch.column(place), wanted);
            Ok(Arc::new(Given(values.map_err(|error| error.in_column(wanted.name()))?)) as Arc<dyn Reader>)
        };
        let readers = self.input.fields().iter().map(column).collect::<Result<_>>()?;
        let (node, rows) = (Arc::clone(&self.node), batch.num_rows() as u64);
        let staged = Staged::instead(&*node, readers)?;
        let fetch = move || node.fetch(&Slot::in_epoch(0, 0..rows), &staged);
        // Waking a thread would cost a single row more than it saves.
        if self.shares_rows && rows > 1 { Workers::current()?.run(fetch) } else { fetch() }
    }
}
