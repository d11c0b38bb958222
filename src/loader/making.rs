//! One batch: its rows, stand-ins for the bad ones, and the mark on padding.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};

use super::metrics::BadRow;
use super::upload::{PreparedBatch, Uploader};
use super::{Batch, Finish, IS_PADDING, LoaderInner};
use crate::base::error::{Error, Result};
use crate::base::hash::keyed;
use crate::base::{interrupt, memory};
use crate::device::Offer;
use crate::exec::nodes::flatten::{WHOLE_BATCH, list_of, marked};
use crate::exec::{self, Node, Staged};
use crate::format::arrays;
use crate::order::{Buckets, Remainder, Share, Slot, Steps};

/// If even half of the rows are bad, this many in a row are never bad by chance.
const STAND_INS_TRIED: u64 = 100;

/// Which batch to make.
pub(super) struct BatchRequest<'a> {
    pub(super) steps: &'a Steps,
    pub(super) step: u64,
    pub(super) epoch: u64,
    pub(super) staged: &'a Staged,
    /// What gives the rows: the loader's own node, or one that reads the same rows in another way.
    pub(super) node: &'a dyn Node,
}

/// The slots of `units`, which are rows or the batches of `batch_by_tokens`.
pub(super) fn slots_of_units(buckets: Option<&Buckets>, units: impl Iterator<Item = u64>, epoch: u64) -> Vec<Slot> {
    match buckets {
        Some(buckets) => Slot::in_epoch(epoch, units.flat_map(|number| buckets.batch(number, epoch))),
        None => Slot::in_epoch(epoch, units),
    }
}

/// The slots of a step, and how many of them are not padding.
pub(super) fn slots_of_step(buckets: Option<&Buckets>, steps: &Steps, step: u64, epoch: u64) -> (Vec<Slot>, usize) {
    let Share { units, padding } = steps.share(step);
    let mut slots = slots_of_units(buckets, units, epoch);
    let real = slots.len();
    slots.extend(slots_of_units(buckets, padding.into_iter(), epoch));
    (slots, real)
}

impl LoaderInner {
    /// About how many rows a batch has.
    pub(super) fn batch_rows(&self) -> u64 {
        self.buckets.as_ref().map_or(self.steps.size, |buckets| self.node.len() / buckets.len().max(1)).max(1)
    }

    pub(super) fn check_batch_fits(&self) -> Result<()> {
        memory::check(self.min_batch_bytes(), "a batch of this many rows", "use a smaller batch")
    }

    /// The slots of a step, and how many of them are not padding.
    pub(super) fn slots(&self, steps: &Steps, step: u64, epoch: u64) -> (Vec<Slot>, usize) {
        slots_of_step(self.buckets.as_deref(), steps, step, epoch)
    }

    /// One batch in the form that its consumer wants, and its size in bytes.
    pub(super) fn finished<T>(
        &self,
        request: BatchRequest,
        uploader: Option<&Uploader>,
        finish: Finish<T>,
    ) -> Result<(T, u64)> {
        let Some(uploader) = uploader else {
            return self.make(request, None, |arrow| finish(Batch { arrow, placed: None }));
        };
        let (prepared, bytes) = self.prepared(uploader, request)?;
        let batch = uploader.deliver(vec![prepared])?.pop().ok_or_else(|| Error::internal("a batch was lost"))?;
        Ok((finish(batch)?, bytes))
    }

    /// One batch that is ready to be queued on the GPU, and its size in bytes.
    pub(super) fn prepared(&self, uploader: &Uploader, request: BatchRequest) -> Result<(PreparedBatch, u64)> {
        let offer = uploader.offer()?;
        let (prepared, bytes) = self.make(request, offer.as_ref(), |batch| uploader.prepare(batch, offer.as_ref()))?;
        let bytes = bytes + prepared.decoded_bytes();
        Ok((prepared, bytes))
    }

    fn make<T>(
        &self,
        request: BatchRequest,
        offer: Option<&Offer>,
        finish: impl FnOnce(RecordBatch) -> Result<T>,
    ) -> Result<(T, u64)> {
        let BatchRequest { steps, step, epoch, .. } = request;
        self.check_batch_fits()?;
        let (mut slots, real) = self.slots(steps, step, epoch);
        let (mut batch, replaced) = match self.remote.get() {
            Some(remote) => self.asked(remote, &request, offer)?,
            None => self.fetched(request.node, &mut slots, request.staged, offer)?,
        };
        if self.replaces {
            self.metrics.count(slots.len(), &replaced)?;
        }
        replaced.into_iter().for_each(|bad| self.metrics.note(bad));
        if steps.remainder == Remainder::Pad {
            batch = self.with_padding_marked(batch, real, slots.len())?;
        }
        let bytes = arrays::batch_bytes(&batch) as u64;
        let finished = self.metrics.converting.time(|| finish(batch));
        Ok((finished.map_err(|error| exec::blame(&*self.node, &slots, error))?, bytes))
    }

    /// The rows at `slots`, and those among them that were bad. Their stand-ins take their places in `slots`.
    pub(super) fn fetched(
        &self,
        node: &dyn Node,
        slots: &mut [Slot],
        staged: &Staged,
        offer: Option<&Offer>,
    ) -> Result<(RecordBatch, Vec<BadRow>)> {
        let fetch = || node.fetch(slots, staged);
        let mut replaced = Vec::new();
        let start = Instant::now();
        let batch = match offer.map_or_else(fetch, |offer| offer.during(fetch)) {
            Err(error) if self.replaces && error.is_about_a_row() => {
                for slot in &mut *slots {
                    *slot = self.readable(node, *slot, staged, &mut replaced)?;
                }
                node.fetch(slots, &Staged::default().with_piles_of(staged))?
            }
            fetched => fetched?,
        };
        self.watched.check_rows(&*self.node, slots, start.elapsed())?;
        Ok((batch, replaced))
    }

    /// `slot`, or its stand-in, which depends on nothing but the slot.
    fn readable(&self, node: &dyn Node, slot: Slot, staged: &Staged, replaced: &mut Vec<BadRow>) -> Result<Slot> {
        let fault = |slot: Slot, staged: &Staged| match interrupt::check_cancelled()
            .and_then(|()| node.fetch(&[slot], staged))
        {
            Err(error) if error.is_about_a_row() => Ok(Some(exec::blame(&*self.node, &[slot], error.at_element(0, 1)))),
            outcome => outcome.map(|_| None),
        };
        let Some(error) = fault(slot, staged)? else { return Ok(slot) };
        for attempt in 1..=STAND_INS_TRIED {
            let position = match self.buckets {
                // A neighbour in the order of length keeps the batch within its budget.
                Some(_) => slot.position.checked_sub(attempt).unwrap_or(attempt),
                None => keyed(keyed(slot.position, slot.epoch), attempt),
            };
            let stand_in = Slot { position: position % self.node.len(), ..slot };
            if fault(stand_in, &Staged::default())?.is_none() {
                replaced.push(BadRow::from(&error));
                return Ok(stand_in);
            }
        }
        Err(error.noting(&format!("{STAND_INS_TRIED} other rows failed too, so none can replace it")))
    }

    fn with_padding_marked(&self, batch: RecordBatch, real: usize, rows: usize) -> Result<RecordBatch> {
        let marks: ArrayRef = Arc::new(BooleanArray::from_iter((0..rows).map(|row| Some(row >= real))));
        let (field, marks) = match self.is_flat {
            true => (marked(list_of(IS_PADDING, &DataType::Boolean), WHOLE_BATCH), exec::one_list(marks)?),
            false => (Field::new(IS_PADDING, DataType::Boolean, true), marks),
        };
        let (schema, mut columns, rows) = batch.into_parts();
        columns.push(marks);
        let fields = [&schema.fields()[..], &[Arc::new(field)]].concat();
        arrays::batch(&Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())), columns, rows)
    }
}
