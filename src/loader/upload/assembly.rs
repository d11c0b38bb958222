//! From what the host made for a batch to the buffers that are sent, and the kernels that finish it.

use std::collections::{HashMap, HashSet};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{DataType, FieldRef, Float64Type, UInt64Type};

use super::Uploader;
use super::decoding::decode;
use super::narrowing::narrowed;
use super::preload::PreloadedColumn;
use crate::base::error::{Error, Result};
use crate::device::{At, DeviceLists, Padding, RowNumbers, Signals, Span, Work};
use crate::exec::batching::{Batching, Side, padding};
use crate::loader::batch::Dense;
use crate::loader::columns::{BatchColumn, BatchColumns, Tensor, into_column, map_all, offsets_tensor, tensor};
use crate::ops::audio::gpu::Features;
use crate::plan::rules::device::{ROW_NUMBERS, Value};

pub(super) struct Assembly<'a> {
    batch: &'a RecordBatch,
    uploader: &'a Uploader,
    work: Work,
    /// The host's columns that have been sent. Each goes once, however many operators read it.
    sent: HashMap<&'a str, BatchColumn<At>>,
    sent_rows: Option<RowNumbers>,
}

impl AsMut<Work> for Assembly<'_> {
    fn as_mut(&mut self) -> &mut Work {
        &mut self.work
    }
}

impl<'a> Assembly<'a> {
    pub(super) fn new(batch: &'a RecordBatch, uploader: &'a Uploader) -> Self {
        Self { batch, uploader, work: Work::default(), sent: HashMap::new(), sent_rows: None }
    }

    pub(super) fn all(mut self) -> Result<(Work, BatchColumns<At>)> {
        let columns = self.columns(&self.uploader.settings.outputs)?;
        let mut taken = HashSet::new();
        // A write to one column must not show in another.
        let mut apart = |at| match at {
            At::Sent(nth, _) if !taken.insert(nth) => Ok(self.work.send(self.work.sent[nth].clone())),
            unshared => Ok(unshared),
        };
        let mut columns = map_all(columns, &mut |tensor| tensor.at(&mut apart))?;
        if self.uploader.settings.narrows() {
            let narrow = |(field, column): (FieldRef, BatchColumn<At>)| {
                column.map(&mut |tensor| self.narrow(tensor, field.name())).map(|column| (field, column))
            };
            columns = columns.into_iter().map(narrow).collect::<Result<_>>()?;
        }
        Ok((self.work, columns))
    }

    fn columns(&mut self, values: &'a [(FieldRef, Value)]) -> Result<BatchColumns<At>> {
        Work::side_by_side(self, values, |assembly, (field, value)| {
            Ok((field.clone(), assembly.column(value).map_err(|error| error.in_column(field.name()))?))
        })
    }

    fn host(&self, name: &str) -> Result<(&'a FieldRef, &'a ArrayRef)> {
        let index = self.batch.schema_ref().index_of(name)?;
        Ok((&self.batch.schema_ref().fields()[index], self.batch.column(index)))
    }

    fn send_tensor(&mut self, tensor: Tensor<Buffer>) -> Result<Tensor<At>> {
        tensor.at(|buffer| Ok(self.work.send(buffer)))
    }

    fn send(&mut self, name: &'a str) -> Result<BatchColumn<At>> {
        if let Some(known) = self.sent.get(name) {
            return Ok(known.clone());
        }
        let (field, array) = self.host(name)?;
        let column = into_column(field, array, true)?.map(&mut |tensor| self.send_tensor(tensor))?;
        Ok(self.sent.entry(name).or_insert(column).clone())
    }

    /// What the GPU makes is narrow already.
    fn narrow(&mut self, tensor: Tensor<At>, column: &str) -> Result<Tensor<At>> {
        let (At::Sent(nth, _), Some(8)) = (tensor.memory, tensor.data_type.primitive_width()) else {
            return Ok(tensor);
        };
        let narrow = narrowed(tensor.at(|_| Ok(self.work.sent[nth].clone()))?, column);
        narrow.map_err(|error| error.in_column(column))?.at(|buffer| Ok(self.work.replace(nth, buffer)))
    }

    fn table(&mut self, name: &'a str) -> Result<At> {
        Ok(dense(self.send(name)?)?.memory)
    }

    fn column(&mut self, value: &'a Value) -> Result<BatchColumn<At>> {
        let rows = self.batch.num_rows();
        let made = |data_type, shape: &[usize], memory| {
            BatchColumn::Dense(Tensor { data_type, shape: [&[rows], shape].concat(), memory })
        };
        Ok(match value {
            Value::Sent(field) => self.send(field.name())?,
            Value::Kept(field) => match self.uploader.preloaded.table(field)? {
                table if table.starts.is_some() => self.ragged(table)?,
                table => {
                    let numbers = self.row_numbers()?;
                    let numbers = *self.sent_rows.get_or_insert_with(|| self.work.send_rows(numbers));
                    made(table.data_type.clone(), &table.shape, self.work.gather(table.at, table.item_bytes(), numbers))
                }
            },
            Value::Padded { lists, batching, value } => {
                self.padded(self.uploader.preloaded.table(lists)?, batching, *value)?
            }
            Value::Lengths(lists) => {
                let lengths = self.spans(self.uploader.preloaded.table(lists)?)?.into_iter().map(|(_, len)| len as i64);
                BatchColumn::Dense(self.send_tensor(offsets_tensor(lengths.collect()))?)
            }
            Value::Widened(input, to) => {
                let input = self.column(input)?;
                let mut widen = |tensor: Tensor<At>| match tensor.data_type == *to {
                    true => tensor,
                    false => {
                        let memory =
                            self.work.widen(tensor.memory, tensor.shape.iter().product(), &tensor.data_type, to);
                        Tensor { data_type: to.clone(), memory, ..tensor }
                    }
                };
                match input {
                    BatchColumn::Ragged(values, offsets) => BatchColumn::Ragged(widen(values), offsets),
                    BatchColumn::Number(_) => {
                        return Err(Error::invalid("this number stays on the host; do not cast it"));
                    }
                    other => BatchColumn::Dense(widen(dense(other)?)),
                }
            }
            Value::Images { pixels, passes, table } => {
                let pixels = dense(self.column(pixels)?)?;
                let table = table.as_ref().map_or(Ok(At::NULL), |table| self.table(table.name()))?;
                if pixels.shape.iter().product::<usize>() != rows * passes.size.0 * passes.size.1 * passes.channels {
                    return Err(Error::data("these images do not have the shape that their column states"));
                }
                let (data_type, shape) = passes.result();
                made(data_type, &shape, self.work.images(pixels.memory, rows, passes, table))
            }
            Value::Decoded { files, decoding } => {
                let files = self.host(files.name())?.1;
                decode(&mut self.work, &self.uploader.stream.decoders, files, decoding)?
            }
            Value::Features { input, features, draws, .. } => {
                BatchColumn::Dense(self.features(input, features, draws)?)
            }
            Value::Mixed { images, blend, table } => {
                let images = dense(self.column(images)?)?;
                let table = self.table(table.name())?;
                BatchColumn::Dense(images.at(|images| Ok(self.work.mix(images, rows, blend, table)))?)
            }
            Value::SoftLabels { classes, least, table } => {
                let table = self.table(table.name())?;
                made(DataType::Float32, &[*classes], self.work.soft_labels(rows, *classes, *least, table))
            }
            Value::Fields(fields) => BatchColumn::Fields(self.columns(fields)?),
            Value::Field(whole, name) => match self.column(whole)? {
                BatchColumn::Fields(parts) => {
                    parts.into_iter().find(|(field, _)| field.name() == name).map(|(_, part)| part)
                }
                BatchColumn::Other(parts) => parts.as_struct().column_by_name(name).cloned().map(BatchColumn::Other),
                _ => None,
            }
            .ok_or_else(|| Error::internal("a struct lacks its field"))?,
        })
    }

    /// The input of `features`. Preloaded samples of one channel are read where they lie.
    fn signals(&mut self, input: &'a Value, features: &Features) -> Result<Signals> {
        let rows = self.batch.num_rows();
        let uneven = || {
            Error::invalid(format!(
                "{} needs clips of one length on the GPU; give batch a pad for them",
                features.names[0]
            ))
        };
        let (Tensor { data_type, shape, memory: values }, spans) = match input {
            Value::Kept(field) if features.takes_samples() && !features.has_channels => {
                let table = self.uploader.preloaded.table(field)?;
                let shape = [&[rows], &table.shape[..]].concat();
                (Tensor { data_type: table.data_type.clone(), shape, memory: table.at }, Some(self.spans(table)?))
            }
            _ => match self.column(input)? {
                BatchColumn::Dense(tensor) => (tensor, None),
                BatchColumn::Ragged(values, Tensor { memory: At::Sent(nth, _), .. }) if values.shape.len() == 1 => {
                    let ends = self.work.sent[nth].typed_data::<i64>().windows(2);
                    (values, Some(ends.map(|ends| (ends[0] as usize, (ends[1] - ends[0]) as usize)).collect()))
                }
                _ => return Err(uneven()),
            },
        };
        let channels = if features.has_channels { shape[1] } else { 1 };
        let bins = if features.takes_samples() { 1 } else { shape[shape.len() - 2] };
        let longest = |spans: &Vec<Span>| spans.iter().map(|(_, len)| *len).max().unwrap_or(0);
        let length = spans.as_ref().map_or(shape[shape.len() - 1], longest);
        if !features.takes_any_lengths() && spans.iter().flatten().any(|(_, len)| *len != length) {
            return Err(uneven());
        }
        let is_empty = |&row: &usize| spans.as_ref().map_or(channels * bins * length, |spans| spans[row].1) == 0;
        match (0..rows).find(is_empty) {
            Some(row) => Err(Error::data("no samples are left of this clip; leave it out").at_element(row, rows)),
            None => Ok(Signals { values, data_type, spans, rows, channels, bins, length }),
        }
    }

    fn features(&mut self, input: &'a Value, features: &Features, draws: &[FieldRef]) -> Result<Tensor<At>> {
        let signals = self.signals(input, features)?;
        let rows = self.batch.num_rows();
        let drawn = |table: &FieldRef| {
            Ok(&self.host(table.name())?.1.as_fixed_size_list().values().as_primitive::<Float64Type>().values()[..])
        };
        let drawn = draws.iter().map(drawn).collect::<Result<Vec<_>>>()?;
        let Signals { values, channels, bins, length, .. } = self.work.features(signals, &features.steps, &drawn)?;
        let shape = if features.has_channels { vec![rows, channels, bins, length] } else { vec![rows, bins, length] };
        Ok(Tensor { data_type: DataType::Float32, shape, memory: values })
    }

    fn row_numbers(&self) -> Result<&'a ScalarBuffer<u64>> {
        Ok(self.host(ROW_NUMBERS)?.1.as_primitive::<UInt64Type>().values())
    }

    /// The first value and the number of values of each of the batch's rows.
    fn spans(&self, table: &PreloadedColumn) -> Result<Vec<Span>> {
        Ok(self.row_numbers()?.iter().map(|&row| table.span(row as usize)).collect())
    }

    fn ragged(&mut self, table: &PreloadedColumn) -> Result<BatchColumn<At>> {
        let spans = self.spans(table)?;
        let mut offsets = vec![0];
        spans
            .iter()
            .for_each(|(_, len)| offsets.push(offsets[offsets.len() - 1] + (len / table.item_len().max(1)) as i64));
        let shape = [&[offsets[spans.len()] as usize], &table.shape[..]].concat();
        let lists = DeviceLists { values: Some(table.at), value_bytes: table.value_bytes(), spans };
        let values = Tensor { data_type: table.data_type.clone(), shape, memory: self.work.spread(lists, None) };
        Ok(BatchColumn::Ragged(values, self.send_tensor(offsets_tensor(offsets))?))
    }

    /// With a `value`, the padded lists. Without one, their mask.
    fn padded(&mut self, table: &PreloadedColumn, batching: &Batching, value: Option<f64>) -> Result<BatchColumn<At>> {
        let spans = self.spans(table)?;
        let shape = vec![spans.len(), batching.width(spans.iter().map(|&(_, len)| len))?];
        let (data_type, values) = match value {
            Some(_) => (table.data_type.clone(), Some(table.at)),
            None => (if self.uploader.settings.narrows() { DataType::Int32 } else { DataType::Int64 }, None),
        };
        let value_bytes = data_type.primitive_width().unwrap_or(1);
        let fill = tensor(Dense { values: padding(value.unwrap_or(0.0), &data_type, 1)?, shape: Vec::new() }).memory;
        let bits = fill[..value_bytes].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let padding = Padding { width: shape[1], is_left: batching.pad_side == Side::Left, bits };
        let memory = self.work.spread(DeviceLists { values, value_bytes, spans }, Some(padding));
        Ok(BatchColumn::Dense(Tensor { data_type, shape, memory }))
    }
}

fn dense(column: BatchColumn<At>) -> Result<Tensor<At>> {
    if let BatchColumn::Dense(tensor) = column {
        Ok(tensor)
    } else {
        Err(Error::internal("an operator was given no tensor"))
    }
}
