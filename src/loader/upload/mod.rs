//! The last stage of a loader whose batches go to pinned memory or to a GPU.

mod assembly;
mod courier;
mod narrowing;
mod preload;
mod tensors;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
pub(super) use courier::Courier;

use self::assembly::Assembly;
use self::preload::Preloaded;
use super::columns::{Column, Columns, Memory, map_all};
use super::{Batch, IS_PADDING};
use crate::base::error::{Error, Result};
use crate::base::stopwatch::Stopwatch;
use crate::device::{At, Conveyor, Offer, Parcel, Work};
use crate::format::arrays;
use crate::plan::device::{Split, Value};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Pinned,
    /// If it `narrows`, numbers of 64 bits go there in 32.
    Device {
        narrows: bool,
    },
}

pub(super) struct Uploader {
    conveyor: Conveyor,
    target: Target,
    ahead: usize,
    outputs: Vec<(FieldRef, Value)>,
    preloaded: Preloaded,
    pub(super) uploading: Stopwatch,
}

/// A batch that has only to be queued on the GPU.
pub(super) struct Prepared {
    work: Work,
    parcel: Option<Parcel>,
    columns: Columns<At>,
    /// What can still be read as Arrow.
    arrow: RecordBatch,
}

impl Uploader {
    /// Opens the GPU, and preloads.
    pub(super) fn new(split: &Split, target: Target, marks_padding: bool) -> Result<Self> {
        let (narrows, ahead) = (target == Target::Device { narrows: true }, split.placement.ahead);
        let conveyor = Conveyor::open(split.placement.index()?, ahead)?;
        split.outputs.iter().filter(|_| narrows).try_for_each(narrowing::refuse_wide_casts)?;
        let narrow = if narrows { narrowing::given_as_kept(&split.outputs) } else { Vec::new() };
        let preloaded =
            split.preloaded.as_ref().map(|rows| preload::load(&conveyor, rows, narrow.into())).transpose()?;
        let padding = marks_padding.then(|| Arc::new(Field::new(IS_PADDING, DataType::Boolean, true)));
        let outputs = split.outputs.iter().cloned().chain(padding.map(|field| (field.clone(), Value::Sent(field))));
        let (outputs, preloaded) = (outputs.collect(), preloaded.unwrap_or_default());
        Ok(Self { conveyor, target, ahead, outputs, preloaded, uploading: Stopwatch::default() })
    }

    pub(super) fn offer(&self) -> Result<Option<Offer>> {
        self.conveyor.check_process().and_then(|()| self.conveyor.offer())
    }

    /// The bytes that went to pinned memory, and how many of them were copied there rather than made there.
    pub(super) fn bytes(&self) -> (u64, u64) {
        (self.conveyor.sent_bytes.load(Ordering::Relaxed), self.conveyor.copied_bytes.load(Ordering::Relaxed))
    }

    /// The part of the work that any worker can do, in any order.
    pub(super) fn prepare(&self, batch: RecordBatch, offer: Option<&Offer>) -> Result<Prepared> {
        let assembly = Assembly::new(&batch, &self.preloaded, self.target == Target::Device { narrows: true });
        let (mut work, columns) = assembly.all(&self.outputs)?;
        let parcel = self.conveyor.pack_early(&work.sent, offer)?;
        if parcel.is_some() {
            work.sent.clear();
        }
        let arrow = if self.target == Target::Pinned { batch } else { left_on_host(&columns, batch.num_rows())? };
        Ok(Prepared { work, parcel, columns, arrow })
    }

    pub(super) fn deliver(&self, Prepared { work, parcel, columns, arrow }: Prepared) -> Result<Batch> {
        self.uploading.time(|| {
            let parcel = parcel.map_or_else(|| self.conveyor.pack(&work.sent), Ok)?;
            let placed = if self.target == Target::Pinned {
                let pinned = |at| match at {
                    At::Sent(nth) => Ok(Memory::Host(parcel.lent(nth))),
                    _ => Err(Error::internal("a pinned column was computed")),
                };
                map_all(columns, &mut |tensor| tensor.at(pinned))?
            } else {
                let arrival = self.conveyor.run(parcel, &work)?;
                map_all(columns, &mut |tensor| tensor.at(|at| arrival.memory(at).map(Memory::Device)))?
            };
            Ok(Batch { arrow, placed: Some(placed) })
        })
    }
}

fn left_on_host(columns: &Columns<At>, rows: usize) -> Result<RecordBatch> {
    let left = columns.iter().filter_map(|(field, column)| {
        let array = match column {
            Column::Other(array) if array.len() == rows => array.clone(),
            Column::Number(number) => Arc::new(arrow::array::Int64Array::from_value(*number, rows)),
            _ => return None,
        };
        Some((Field::clone(field).with_data_type(array.data_type().clone()), array))
    });
    let (fields, left): (Vec<_>, _) = left.unzip();
    arrays::batch(&Arc::new(Schema::new(fields)), left, rows)
}
