//! Rows as the records of a TFRecord file: each an `Example`, or with lists of lists, a `SequenceExample`.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Float32Type, Int64Type, Schema};

use super::checksum;
use crate::base::error::{Error, Result};
use crate::format::formats::records::protobuf::put_nested;
use crate::format::formats::varint::push_varint;
use crate::format::schema::cast_exactly;
use crate::format::write::{Compression, Encoding, RowEncoder, WriteOptions, WriterSpec};
use crate::ops::tensor::{is_bfloat16, item_of, unlisted};

pub(super) const WRITER: WriterSpec = WriterSpec { check, encoding: Encoding::Rows(|_, _| Box::new(Examples)) };

struct Examples;

impl RowEncoder for Examples {
    fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        records(batch)
    }
}

/// The type that a column's values are written as, and how many lists lie around them.
fn kind_of(field: &Field) -> Result<(DataType, usize)> {
    let (mut value_type, mut depth) = (field.data_type(), 0);
    while let Some(item) = item_of(value_type) {
        (value_type, depth) = (item.data_type(), depth + 1);
    }
    let value_type = if let DataType::Dictionary(_, values) = value_type { values } else { value_type };
    let remedy = match value_type {
        _ if depth > 2 => "flatten its lists",
        _ if is_bfloat16(field) => "make it float32",
        DataType::Float16 | DataType::Float32 => return Ok((DataType::Float32, depth)),
        DataType::Float64 => "cast it to float32, which rounds",
        _ if value_type.is_integer() || *value_type == DataType::Boolean => return Ok((DataType::Int64, depth)),
        _ if value_type.is_string() || value_type.is_binary() || value_type.is_null() => {
            return Ok((DataType::LargeBinary, depth));
        }
        _ => "unnest, cast or drop it",
    };
    let message =
        format!("TFRecord holds int64, float32 and bytes, in up to two lists, not {}; {remedy}", field.data_type());
    Err(Error::invalid(message).in_column(field.name()))
}

fn check(schema: &Schema, options: &WriteOptions) -> Result<()> {
    if options.compression == Some(Compression::Zstd) {
        return Err(Error::invalid("TensorFlow does not read zstd; use gzip, or none"));
    }
    schema.fields().iter().try_for_each(|field| kind_of(field).map(drop))
}

struct FeatureColumn<'a> {
    name: &'a str,
    whole: &'a ArrayRef,
    /// From the outermost list in: its nulls, and where each starts among its items.
    lists: Vec<(ArrayRef, Vec<usize>)>,
    values: ArrayRef,
}

impl<'a> FeatureColumn<'a> {
    fn new(field: &'a Field, whole: &'a ArrayRef) -> Result<Self> {
        let ((data_type, depth), mut values, mut lists) = (kind_of(field)?, whole.clone(), Vec::new());
        for _ in 0..depth {
            let (items, starts) = unlisted(&values)?;
            lists.push((std::mem::replace(&mut values, items), starts));
        }
        if let DataType::FixedSizeBinary(_) | DataType::Dictionary(..) = values.data_type() {
            values = cast_exactly(&values, if data_type.is_binary() { &DataType::LargeBinary } else { &data_type })?;
        }
        Ok(Self {
            name: field.name(),
            whole,
            lists,
            values: cast_exactly(&values, &data_type).map_err(Error::blame_data)?,
        })
    }

    fn feature(&self, items: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        if items.clone().any(|item| self.values.is_null(item)) {
            return Err(Error::data("a list has a null in it, which TFRecord cannot hold; fill or remove it"));
        }
        match self.values.data_type() {
            DataType::Float32 => put_nested(2, out, |out| {
                let values = &self.values.as_primitive::<Float32Type>().values()[items];
                put_nested(1, out, |out| out.extend(values.iter().flat_map(|value| value.to_le_bytes())));
            }),
            DataType::Int64 => put_nested(3, out, |out| {
                let values = &self.values.as_primitive::<Int64Type>().values()[items];
                put_nested(1, out, |out| values.iter().for_each(|&value| push_varint(out, value as u64)));
            }),
            _ => put_nested(1, out, |out| {
                items.for_each(|item| {
                    put_nested(1, out, |out| out.extend_from_slice(self.values.as_binary::<i64>().value(item)))
                });
            }),
        }
        Ok(())
    }

    fn entry(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        put_nested(1, out, |out| out.extend_from_slice(self.name.as_bytes()));
        put_nested(2, out, |out| match &self.lists[..] {
            [] => self.feature(row..row + 1, out),
            [(_, starts)] => self.feature(starts[row]..starts[row + 1], out),
            [(_, outer), (steps, inner), ..] => (outer[row]..outer[row + 1]).try_for_each(|step| {
                put_nested(1, out, |out| {
                    if steps.is_null(step) { Ok(()) } else { self.feature(inner[step]..inner[step + 1], out) }
                })
            }),
        })
    }
}

/// A null is left out of its record.
fn records(batch: &RecordBatch) -> Result<Vec<u8>> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns =
        columns.map(|(field, array)| FeatureColumn::new(field, array).map_err(|error| error.in_column(field.name())));
    let (sequences, plain): (Vec<_>, Vec<_>) =
        columns.collect::<Result<Vec<_>>>()?.into_iter().partition(|column| column.lists.len() == 2);
    let (mut out, mut record) = (Vec::new(), Vec::new());
    for row in 0..batch.num_rows() {
        let is_there = |column: &&FeatureColumn| {
            if column.lists.is_empty() { column.values.is_valid(row) } else { column.whole.is_valid(row) }
        };
        record.clear();
        for (field, columns) in [(1, &plain), (2, &sequences)].into_iter().filter(|(_, columns)| !columns.is_empty()) {
            put_nested(field, &mut record, |out| {
                let mut entries = columns.iter().filter(is_there);
                entries.try_for_each(|column| {
                    put_nested(1, out, |out| column.entry(row, out)).map_err(|error| error.in_column(column.name))
                })
            })?;
        }
        let length = (record.len() as u64).to_le_bytes();
        [&length[..], &checksum(&length), &record, &checksum(&record)]
            .iter()
            .for_each(|part| out.extend_from_slice(part));
    }
    Ok(out)
}
