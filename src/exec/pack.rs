//! The node that cuts the stream of documents into rows of one length.
//!
//! For each epoch, a sparse prefix sum of the lengths in that epoch's order says where any token is.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, SchemaRef, UInt32Type};
use parking_lot::Mutex;

use super::node::{Cost, Node, Staged, Visit};
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{Fingerprint, Fingerprinter, cached_blob};
use crate::format::arrays::{self, Lists};
use crate::format::schema::cast_exactly;
use crate::order::{Slot, cut};
use crate::plan::pack::{IGNORED, LABELS, POSITION_IDS, item_of};

/// Documents to each entry of the prefix sum.
const STRIDE: u64 = 32;
const DOCUMENTS_PER_TASK: u64 = STRIDE << 11;
const REMEMBERED_EPOCHS: usize = 256;
/// A document this many rows long is read by itself, which needs no copy of the part that is not wanted.
const LONG: usize = 8;

/// The length of each document, and the prefix sums made of them.
pub(super) struct PackIndex {
    lengths: Arc<dyn Node>,
    fingerprint: Fingerprint,
    varies: bool,
    sums: Mutex<HashMap<u64, ScalarBuffer<u64>>>,
}

fn lengths_at(lengths: &dyn Node, epoch: u64, documents: Range<u64>) -> Result<ScalarBuffer<u32>> {
    let batch = lengths.fetch(&Slot::in_epoch(epoch, documents), &Staged::default())?;
    Ok(batch.column(0).as_primitive::<UInt32Type>().values().clone())
}

impl PackIndex {
    pub(super) fn new(lengths: Arc<dyn Node>, fingerprint: Fingerprint, varies: bool) -> Self {
        Self { lengths, fingerprint, varies, sums: Mutex::default() }
    }

    /// The tokens before every `STRIDE`th document of the epoch, then the total.
    fn sums(&self, epoch: u64) -> Result<ScalarBuffer<u64>> {
        let epoch = if self.varies { epoch } else { 0 };
        if let Some(sums) = self.sums.lock().get(&epoch) {
            return Ok(sums.clone());
        }
        let (documents, lengths) = (self.lengths.len(), Arc::clone(&self.lengths));
        let key = Fingerprinter::new("pack").part(self.fingerprint).number(epoch).finish();
        let blob = cached_blob(key, documents / STRIDE * 8, |blob| {
            let (progress, mut total) = (Progress::new("Placing documents", documents), 0);
            let add_up = move |documents: Range<u64>| {
                let lengths = lengths_at(&*lengths, epoch, documents)?;
                progress.advance(lengths.len() as u64);
                Ok(lengths.chunks(STRIDE as usize).map(|part| part.iter().copied().map(u64::from).sum()).collect())
            };
            blob.write_words(&[0])?;
            Workers::new(None)?.map(cut(0..documents, DOCUMENTS_PER_TASK), add_up).try_for_each(|sums| {
                let mut sums: Vec<u64> = sums?;
                for sum in &mut sums {
                    total += *sum;
                    *sum = total;
                }
                blob.write_words(&sums)
            })
        })?;
        let mut known = self.sums.lock();
        if known.len() >= REMEMBERED_EPOCHS {
            known.clear();
        }
        Ok(known.entry(epoch).or_insert(blob.into()).clone())
    }

    /// Adds the pieces of the documents that hold `tokens`.
    fn locate(&self, epoch: u64, tokens: Range<u64>, pieces: &mut Vec<Piece>) -> Result<()> {
        let sums = self.sums(epoch)?;
        let (first, end) =
            (sums.partition_point(|&sum| sum <= tokens.start) - 1, sums.partition_point(|&sum| sum < tokens.end));
        let documents = first as u64 * STRIDE..(end as u64 * STRIDE).min(self.lengths.len());
        let mut start = sums[first];
        for (position, &length) in documents.clone().zip(&lengths_at(&*self.lengths, epoch, documents)?) {
            let end = start + u64::from(length);
            let (from, to) = (start.max(tokens.start), end.min(tokens.end));
            if from < to {
                let items = (from - start) as usize..(to - start) as usize;
                pieces.push(Piece { document: Slot { position, epoch }, items, document_len: length as usize });
            }
            start = end;
        }
        Ok(())
    }
}

struct Piece {
    document: Slot,
    items: Range<usize>,
    document_len: usize,
}

pub(super) struct Pack {
    lists: Arc<dyn Node>,
    index: Arc<PackIndex>,
    /// The column that labels are made from, if there are labels.
    label_source: Option<String>,
    length: usize,
    shift: bool,
    len: u64,
    schema: SchemaRef,
}

impl Pack {
    pub(super) fn new(
        lists: Arc<dyn Node>,
        index: Arc<PackIndex>,
        label_source: Option<String>,
        (length, shift): (usize, bool),
        schema: SchemaRef,
    ) -> Result<Self> {
        let len = index.sums(0)?.last().map_or(0, |total| total / length as u64);
        Ok(Self { lists, index, label_source, length, shift, len, schema })
    }

    fn pieces(&self, slots: &[Slot]) -> Result<Vec<Piece>> {
        let (mut pieces, length) = (Vec::new(), self.length as u64);
        for run in slots.chunk_by(|a, b| a.epoch == b.epoch && a.position + 1 == b.position) {
            let start = run[0].position * length;
            self.index.locate(run[0].epoch, start..start + run.len() as u64 * length, &mut pieces)?;
        }
        Ok(pieces)
    }

    /// The items of `pieces`, one array for each list column.
    fn items(&self, pieces: &[Piece], staged: &Staged) -> Result<Vec<ArrayRef>> {
        let fields = self.lists.schema().fields();
        let (mut slices, is_short) =
            (vec![Vec::new(); fields.len()], |piece: &Piece| piece.document_len < LONG * self.length);
        for group in pieces.chunk_by(|a, b| is_short(a) && is_short(b)) {
            let documents = self.lists.fetch(&group.iter().map(|piece| piece.document).collect::<Vec<_>>(), staged)?;
            for (column, slices) in documents.columns().iter().zip(&mut slices) {
                let lists = Lists::new(column)?;
                if group.iter().enumerate().any(|(row, piece)| lists.range(row).len() != piece.document_len) {
                    return Err(Error::data("a document's length differs from when it was counted; clear the cache"));
                }
                let place = |(row, piece): (usize, &Piece)| {
                    lists.start(row) + piece.items.start..lists.start(row) + piece.items.end
                };
                let ranges: Vec<_> = group.iter().enumerate().map(place).collect();
                for adjacent in ranges.chunk_by(|a, b| a.end == b.start) {
                    slices.push(
                        lists.items.slice(adjacent[0].start, adjacent[adjacent.len() - 1].end - adjacent[0].start),
                    );
                }
            }
        }
        slices.iter().map(|slices| arrays::join(slices[0].data_type(), slices)).collect()
    }

    /// The stretches of the batch within which positions count up: a piece, cut at the ends of rows.
    fn segments(&self, pieces: &[Piece]) -> Vec<Range<usize>> {
        let (mut segments, mut start) = (Vec::new(), 0);
        for piece in pieces {
            let end = start + piece.items.len();
            while start < end {
                let next = end.min((start + 1).next_multiple_of(self.length));
                segments.push(std::mem::replace(&mut start, next)..next);
            }
        }
        segments
    }

    fn labels(&self, tokens: &ArrayRef, segments: &[Range<usize>]) -> Result<ArrayRef> {
        if tokens.null_count() > 0 {
            return Err(Error::data("a token is null, so it has no label; filter such rows out"));
        }
        let (mut buffer, skip) = (Pooled::of::<i64>(tokens.len()), usize::from(self.shift));
        let labels = buffer.values::<i64>();
        match tokens.as_primitive_opt::<Int32Type>() {
            Some(ids) => labels.iter_mut().zip(&ids.values()[skip..]).for_each(|(label, &id)| *label = id.into()),
            None => {
                let ids = cast_exactly(tokens, &DataType::Int64)?;
                labels[..tokens.len() - skip].copy_from_slice(&ids.as_primitive::<Int64Type>().values()[skip..]);
            }
        }
        segments.iter().for_each(|segment| labels[if self.shift { segment.end - 1 } else { segment.start }] = IGNORED);
        Ok(Arc::new(Int64Array::new(buffer.finish().into(), None)))
    }
}

fn position_ids(segments: &[Range<usize>], count: usize) -> ArrayRef {
    let mut buffer = Pooled::of::<i64>(count);
    let ids = buffer.values::<i64>();
    for segment in segments {
        ids[segment.clone()].iter_mut().enumerate().for_each(|(position, id)| *id = position as i64);
    }
    Arc::new(Int64Array::new(buffer.finish().into(), None))
}

impl Node for Pack {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.len
    }

    fn cost(&self) -> Cost {
        let (below, documents_per_row) = (self.lists.cost(), self.lists.len().max(1) as f64 / self.len.max(1) as f64);
        let stage_rows = below.stage_rows.map(|documents| (documents as f64 / documents_per_row) as u64);
        Cost { row_bytes: (below.row_bytes * documents_per_row).max(self.length as f64), stage_rows, ..below }
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        let pieces = self.pieces(slots)?;
        let (items, segments) = (self.items(&pieces, staged)?, self.segments(&pieces));
        let items_of = |name: &str| Ok::<_, Error>(&items[self.lists.schema().index_of(name)?]);
        let column = |field: &Arc<Field>| {
            let values = match (field.name().as_str(), &self.label_source) {
                (POSITION_IDS, _) => position_ids(&segments, slots.len() * self.length),
                (LABELS, Some(source)) => {
                    self.labels(items_of(source)?, &segments).map_err(|error| error.in_column(source))?
                }
                (name, _) => Arc::clone(items_of(name)?),
            };
            let item = item_of(field).ok_or_else(|| Error::internal("not a list"))?;
            Ok(Arc::new(FixedSizeListArray::try_new(Arc::clone(item), self.length as i32, values, None)?) as _)
        };
        arrays::batch(&self.schema, self.schema.fields().iter().map(column).collect::<Result<_>>()?, slots.len())
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.lists.trace(&self.pieces(slots)?.iter().map(|piece| piece.document).collect::<Vec<_>>(), visit)
    }
}
