//! Decoding one field of one row group, in pieces.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::datatypes::{Field, FieldRef, Fields};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::schema::types::{SchemaDescriptor, Type as StoredType};

use super::by_value::FoundValues;
use super::decoded_bytes;
use super::footer::Footer;
use super::page_reader::{LeafColumn, RowGroupSlice};
use crate::base::error::Result;
use crate::format::features;
use crate::format::read::decoder::Sink;

/// Decoded pieces of this size stay in the processor's cache on their way out.
const PIECE_BYTES: u64 = 1 << 20;
/// Bounds a piece of tiny rows, and one of rows that a dictionary hides the size of.
const MAX_PIECE_ROWS: u64 = 65_536;

/// One field of one row group.
pub(super) struct ColumnChunk {
    pub(super) footer: Arc<Footer>,
    pub(super) group: usize,
    pub(super) root: usize,
    /// What the crate decodes the field as.
    pub(super) decoded: FieldRef,
    pub(super) leaves: Vec<LeafColumn>,
}

impl ColumnChunk {
    /// Reads `ranges` by the crate, in pieces of up to `piece_rows`, with all leaves but one that is `left_out`.
    pub(super) fn read_without(
        &self,
        left_out: Option<usize>,
        ranges: &[Range<u64>],
        piece_rows: usize,
        sink: Sink,
    ) -> Result<()> {
        let leaves: Vec<_> = (0..self.leaves.len()).filter(|&leaf| Some(leaf) != left_out).collect();
        let close = |a: &Range<u64>, b: &Range<u64>| {
            let indices = leaves.iter().map(|&leaf| &self.leaves[leaf].index);
            indices.into_iter().all(|index| index.page_of(b.start) <= index.page_of(a.end - 1) + 1)
        };
        for stretch in ranges.chunk_by(close) {
            let wanted: usize = stretch.iter().map(|range| (range.end - range.start) as usize).sum();
            // Pieces of equal size, so that none of them reserves much more memory than it fills.
            self.read(&leaves, stretch, wanted.div_ceil(wanted.div_ceil(piece_rows)), sink)?;
        }
        Ok(())
    }

    /// Reads `ranges`, between which none of `leaves` has a whole page that is not needed.
    fn read(&self, leaves: &[usize], ranges: &[Range<u64>], mut piece_rows: usize, sink: Sink) -> Result<()> {
        // The crate walks all of the schema that it is given, so it is given one of this field alone.
        let root = Arc::clone(&self.footer.metadata.parquet_schema().root_schema().get_fields()[self.root]);
        let alone = StoredType::group_type_builder("schema").with_fields(vec![root]).build()?;
        let fields = Fields::from([Arc::clone(&self.decoded)]);
        let schema = SchemaDescriptor::new(Arc::new(alone));
        let levels = parquet_to_arrow_field_levels(
            &schema,
            ProjectionMask::leaves(&schema, leaves.iter().copied()),
            Some(&fields),
        )?;
        let rows = ranges[0].start..ranges[ranges.len() - 1].end;
        let stretch =
            RowGroupSlice { metadata: self.footer.metadata.metadata(), group: self.group, leaves: &self.leaves, rows };
        let mut delivered = 0;
        'retry: loop {
            let ranges = ranges.iter().map(|range| range.start as usize..range.end as usize);
            let mut selection = RowSelection::from_consecutive_ranges(ranges, stretch.rows.end as usize);
            if delivered > 0 {
                let rest = std::iter::once(delivered..selection.row_count());
                selection = selection.and_then(&RowSelection::from_consecutive_ranges(rest, selection.row_count()));
            }
            for batch in
                ParquetRecordBatchReader::try_new_with_row_groups(&levels, &stretch, piece_rows, Some(selection))?
            {
                // Rows far larger than the average can take a piece past 2 GiB.
                if piece_rows > 1 && batch.as_ref().is_err_and(|error| error.to_string().contains("overflow")) {
                    piece_rows = piece_rows.div_ceil(64);
                    continue 'retry;
                }
                let array = batch?.remove_column(0);
                delivered += array.len();
                sink(array)?;
            }
            return Ok(());
        }
    }
}

/// Without a chunk, the values are null. Those that have been `found` are not left to the crate.
pub(super) fn decode_as(
    chunk: Option<&ColumnChunk>,
    found: Option<FoundValues>,
    field: &Field,
    ranges: &[Range<u64>],
    sink: Sink,
) -> Result<()> {
    let Some(chunk) = chunk else {
        let mut pieces = ranges.iter().flat_map(|range| crate::order::cut(range.clone(), MAX_PIECE_ROWS));
        return pieces
            .try_for_each(|piece| sink(new_null_array(field.data_type(), (piece.end - piece.start) as usize)));
    };
    let bytes = chunk.leaves.iter().map(|leaf| decoded_bytes(&leaf.column)).fold(0, u64::saturating_add);
    let rows = chunk.footer.row_group(chunk.group).num_rows() as u64;
    let translated = chunk.footer.translated.field(chunk.root);
    let piece_rows = (PIECE_BYTES / (bytes / rows).max(1)).clamp(1, MAX_PIECE_ROWS);
    let sink: Sink = &mut |array| sink(features::translate(&array, translated, field)?);
    match found {
        Some(found) => found.decode(ranges, piece_rows as usize, sink),
        None => chunk.read_without(None, ranges, piece_rows as usize, sink),
    }
}
