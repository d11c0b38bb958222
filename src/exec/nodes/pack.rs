//! The node that makes rows of one length from documents.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::pack_index::{PackIndex, Piece, lengths_at};
use super::{Cost, Node, Staged, Times, Visit, blame};
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::base::stopwatch::Stopwatch;
use crate::exec::batching::{INPUT_IDS, LABELS, POSITION_IDS, padding};
use crate::format::arrays::{self, Lists};
use crate::format::schema::cast_exactly;
use crate::ops::tensor::item_of;
use crate::ops::text::IGNORED;
use crate::order::{Slot, Starts};

/// What the rows are like, however the documents are counted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PackedRows {
    pub(crate) length: usize,
    pub(crate) shift: bool,
    pub(crate) fit: Option<Overflow>,
    pub(crate) pad_id: i64,
}

/// What [`Packing::fit`](crate::Packing::fit) does with a document that is longer than a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Overflow {
    /// It is an error.
    Error,
    /// Its start is kept. If that has none of its labels, it is an error.
    Truncate,
    /// It is left out.
    Drop,
}

/// Which documents of epoch 0 go in each row.
pub(crate) struct Bins {
    pub(crate) starts: Starts,
    pub(crate) documents: ScalarBuffer<u64>,
    pub(crate) lengths: Arc<dyn Node>,
}

/// The list column that labels are made from, if it holds integers.
pub(crate) fn label_source(lists: &Schema) -> Option<usize> {
    let index = lists.index_of(LABELS).or_else(|_| lists.index_of(INPUT_IDS)).unwrap_or(0);
    item_of(lists.field(index).data_type()).filter(|item| item.data_type().is_integer()).map(|_| index)
}

pub(crate) fn is_packed(schema: &Schema) -> bool {
    schema.field_with_name(POSITION_IDS).is_ok_and(|field| matches!(field.data_type(), DataType::FixedSizeList(..)))
}

/// The list column that is padded with `pad_id`. The others get zeros.
pub(crate) fn padded_column(lists: &Schema) -> usize {
    lists.index_of(INPUT_IDS).unwrap_or(0)
}

const COUNTED_WRONG: &str = "a document's length is not its count; correct the column of counts, or clear the cache";
/// A document this many rows long is read by itself, which needs no copy of the part that is not wanted.
const LONG: usize = 8;

pub(crate) enum Placing {
    /// End to end. With the flag, the rows of the input are cut from one stream, and are not documents.
    Split(Arc<PackIndex>, bool),
    Fit(Arc<Bins>),
}

pub(crate) struct Pack {
    lists: Arc<dyn Node>,
    placing: Placing,
    packing: PackedRows,
    /// The column that labels are made from, if there are labels.
    label_source: Option<String>,
    padded_column: String,
    len: u64,
    cost: Cost,
    schema: SchemaRef,
    working: Stopwatch,
}

impl Pack {
    /// `all_lists` are the input's columns, of which `lists` may give only some.
    pub(crate) fn new(
        lists: Arc<dyn Node>,
        all_lists: &SchemaRef,
        placing: Placing,
        packing: PackedRows,
        schema: SchemaRef,
    ) -> Result<Self> {
        let len = match &placing {
            Placing::Split(index, _) => index.sums(0)?.last().map_or(0, |total| total / packing.length as u64),
            Placing::Fit(bins) => bins.starts.parts() as u64,
        };
        let name = |column| all_lists.field(column).name().clone();
        let (label_source, padded_column) = (label_source(all_lists).map(name), name(padded_column(all_lists)));
        let below = lists.cost();
        let documents_per_row = lists.len().max(1) as f64 / len.max(1) as f64;
        let cost = Cost {
            row_bytes: (below.row_bytes * documents_per_row).max(packing.length as f64),
            stage_rows: below.stage_rows.map(|documents| (documents as f64 / documents_per_row) as u64),
            window: below.window.map(|documents| documents / documents_per_row),
            ..below
        };
        let working = Stopwatch::default();
        Ok(Self { lists, placing, packing, label_source, padded_column, len, cost, schema, working })
    }

    /// The pieces of documents in the rows, and the stretches of the batch that are padding.
    fn pieces(&self, slots: &[Slot]) -> Result<(Vec<Piece>, Vec<Range<usize>>)> {
        let (mut pieces, mut gaps, length) = (Vec::new(), Vec::new(), self.packing.length);
        match &self.placing {
            Placing::Split(index, _) => {
                for same_epoch in slots.chunk_by(|a, b| a.epoch == b.epoch) {
                    let epoch = same_epoch[0].epoch;
                    let sums = index.sums(epoch)?;
                    for run in same_epoch.chunk_by(|a, b| a.position + 1 == b.position) {
                        let start = run[0].position * length as u64;
                        index.locate(epoch, &sums, start..start + (run.len() * length) as u64, &mut pieces)?;
                    }
                }
            }
            Placing::Fit(bins) => {
                for (row, slot) in slots.iter().enumerate() {
                    let (places, mut end) = (bins.starts.range(slot.position as usize), row * length);
                    let documents = Slot::in_epoch(0, places.map(|place| bins.documents[place as usize]));
                    for (&document, &len) in documents.iter().zip(&lengths_at(
                        &*bins.lengths,
                        0,
                        documents.iter().map(|slot| slot.position),
                    )?) {
                        pieces.push(Piece { document, items: 0..length.min(len as usize), document_len: len as usize });
                        end += length.min(len as usize);
                    }
                    gaps.extend(Some(end..(row + 1) * length).filter(|gap| !gap.is_empty()));
                }
            }
        }
        Ok((pieces, gaps))
    }

    /// The items of `pieces`, in slices for each list column.
    fn items(&self, pieces: &[Piece], staged: &Staged) -> Result<Vec<Vec<ArrayRef>>> {
        let fields = self.lists.schema().fields();
        let (mut slices, is_short) =
            (vec![Vec::new(); fields.len()], |piece: &Piece| piece.document_len < LONG * self.packing.length);
        for group in pieces.chunk_by(|a, b| is_short(a) && is_short(b)) {
            let documents = self.lists.fetch(&group.iter().map(|piece| piece.document).collect::<Vec<_>>(), staged)?;
            for (column, slices) in documents.columns().iter().zip(&mut slices) {
                let lists = Lists::new(column)?;
                if let Some(row) = (0..group.len()).find(|&row| lists.range(row).len() != group[row].document_len) {
                    return Err(blame(
                        &*self.lists,
                        &[group[row].document],
                        Error::data(COUNTED_WRONG).at_element(0, 1),
                    ));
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
        Ok(slices)
    }

    /// The stretches of the batch within which positions count up: a piece, cut at the ends of rows, or a gap.
    fn segments(&self, pieces: &[Piece], gaps: &[Range<usize>], total: usize) -> Vec<Range<usize>> {
        let (mut segments, mut start, mut gaps) = (Vec::new(), 0, gaps.iter().peekable());
        let is_one_stream = matches!(self.placing, Placing::Split(_, true));
        let lengths = pieces.iter().filter(|_| !is_one_stream).map(|piece| piece.items.len());
        for length in lengths.chain(is_one_stream.then_some(total)) {
            let end = start + length;
            while start < end {
                let next = end.min((start + 1).next_multiple_of(self.packing.length));
                segments.push(std::mem::replace(&mut start, next)..next);
            }
            if let Some(gap) = gaps.next_if(|gap| gap.start == start) {
                segments.push(gap.clone());
                start = gap.end;
            }
        }
        segments
    }

    /// One column's slices as one array, with padding in the gaps.
    fn join(&self, name: &str, slices: &[ArrayRef], gaps: &[Range<usize>]) -> Result<ArrayRef> {
        let items = arrays::join(slices[0].data_type(), slices)?;
        let Some(widest) = gaps.iter().map(Range::len).max() else { return Ok(items) };
        let value = if name == self.padded_column { self.packing.pad_id as f64 } else { 0.0 };
        let fill = padding(value, items.data_type(), widest).map_err(|error| error.in_column(name))?;
        let (mut parts, mut taken, mut end) = (Vec::new(), 0, 0);
        for gap in gaps {
            parts.extend([items.slice(taken, gap.start - end), fill.slice(0, gap.len())]);
            (taken, end) = (taken + gap.start - end, gap.end);
        }
        parts.push(items.slice(taken, items.len() - taken));
        arrays::join(items.data_type(), &parts)
    }

    fn assemble(
        &self,
        pieces: &[Piece],
        gaps: &[Range<usize>],
        slices: &[Vec<ArrayRef>],
        rows: usize,
    ) -> Result<RecordBatch> {
        let (lists, length) = (self.lists.schema(), self.packing.length);
        let items = lists.fields().iter().zip(slices).map(|(field, slices)| self.join(field.name(), slices, gaps));
        let (items, segments) = (items.collect::<Result<Vec<_>>>()?, self.segments(pieces, gaps, rows * length));
        let items_of = |name: &str| Ok::<_, Error>(&items[lists.index_of(name)?]);
        let column = |field: &Arc<Field>| {
            let values = match (field.name().as_str(), &self.label_source) {
                (POSITION_IDS, _) => position_ids(&segments, rows * length)?,
                (LABELS, Some(source)) => labels(items_of(source)?, &segments, gaps, self.packing.shift)
                    .map_err(|error| error.in_column(source))?,
                (name, _) => Arc::clone(items_of(name)?),
            };
            let item = item_of(field.data_type()).ok_or_else(|| Error::internal("not a list"))?;
            Ok(Arc::new(FixedSizeListArray::try_new(Arc::clone(item), length as i32, values, None)?) as _)
        };
        arrays::batch(&self.schema, self.schema.fields().iter().map(column).collect::<Result<_>>()?, rows)
    }
}

pub(crate) fn labels(
    tokens: &ArrayRef,
    segments: &[Range<usize>],
    gaps: &[Range<usize>],
    shift: bool,
) -> Result<ArrayRef> {
    if tokens.null_count() > 0 {
        return Err(Error::data("a token is null, so it has no label; filter such rows out"));
    }
    let (mut buffer, skip) = (Pooled::of::<i64>(tokens.len())?, usize::from(shift));
    let labels = buffer.values::<i64>();
    match tokens.as_primitive_opt::<Int32Type>() {
        Some(ids) => labels.iter_mut().zip(&ids.values()[skip..]).for_each(|(label, &id)| *label = id.into()),
        None => {
            let ids = cast_exactly(tokens, &DataType::Int64)?;
            labels[..tokens.len() - skip].copy_from_slice(&ids.as_primitive::<Int64Type>().values()[skip..]);
        }
    }
    segments.iter().for_each(|segment| labels[if shift { segment.end - 1 } else { segment.start }] = IGNORED);
    gaps.iter().for_each(|gap| labels[gap.clone()].fill(IGNORED));
    Ok(Arc::new(Int64Array::new(buffer.finish().into(), None)))
}

pub(crate) fn position_ids(segments: &[Range<usize>], count: usize) -> Result<ArrayRef> {
    let mut buffer = Pooled::of::<i64>(count)?;
    let ids = buffer.values::<i64>();
    for segment in segments {
        ids[segment.clone()].iter_mut().enumerate().for_each(|(position, id)| *id = position as i64);
    }
    Ok(Arc::new(Int64Array::new(buffer.finish().into(), None)))
}

impl Node for Pack {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.len
    }

    fn cost(&self) -> Cost {
        self.cost
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        // A token takes 4 bytes or more in each column, and as many again before the documents are joined.
        let bytes =
            (8 * self.schema.fields().len() as u64).saturating_mul(slots.len() as u64 * self.packing.length as u64);
        memory::check(bytes, "packing this batch", "use smaller batches or shorter rows")?;
        let (pieces, gaps) = self.working.time(|| self.pieces(slots))?;
        let slices = self.items(&pieces, staged)?;
        self.working.time(|| self.assemble(&pieces, &gaps, &slices, slots.len()))
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.lists.trace(&self.pieces(slots)?.0.iter().map(|piece| piece.document).collect::<Vec<_>>(), visit)
    }

    fn times(&self, report: Times) {
        self.lists.times(report);
        report("pack", self.working.total());
    }
}
