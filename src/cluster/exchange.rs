//! An exact shuffle of more rows than any machine holds, with no read of a single row.
//!
//! Each task reads a range of the unshuffled rows, and writes one file with a section for each part of the output.
//! The file starts with the offset of each section. The task of a part then reads its section of every file.

use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{SchemaRef, UInt64Type};

use super::stage::Layout;
use crate::base::error::Result;
use crate::base::interrupt::check_cancelled;
use crate::exec::passes::ranged::Ranged;
use crate::format::manifest::Written;
use crate::format::write::{Place, Sink};
use crate::format::{arrays, wire};
use crate::order::Shuffle;
use crate::storage::at_once;

const BATCH_BYTES: usize = 4 << 20;

/// A row's position in the output, its batch, and its place in that.
type Pick = (u64, (usize, usize));

fn name(part: usize) -> String {
    format!("{part:05}.sections")
}

fn last_column(batch: &RecordBatch) -> &[u64] {
    batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values()
}

/// Rows whose last column has their positions in the output.
struct Pile {
    batches: Vec<RecordBatch>,
    /// In the order of the output.
    picks: Vec<Pick>,
    batch_rows: usize,
}

impl Pile {
    fn new(batches: Vec<RecordBatch>) -> Self {
        let rows = |(nth, batch)| last_column(batch).iter().enumerate().map(move |(row, &goal)| (goal, (nth, row)));
        let mut picks: Vec<_> = batches.iter().enumerate().flat_map(rows).collect();
        picks.sort_unstable_by_key(|(goal, _)| *goal);
        let bytes: usize = batches.iter().map(arrays::batch_bytes).sum();
        Self { batch_rows: (BATCH_BYTES * picks.len() / bytes.max(1)).max(1), batches, picks }
    }

    /// Gives `sink` these rows, with as many columns as `schema` has.
    fn take(&self, picks: &[Pick], schema: &SchemaRef, sink: Sink) -> Result<()> {
        let column = |place| self.batches.iter().map(|batch| &**batch.column(place)).collect::<Vec<&dyn Array>>();
        let columns: Vec<_> = (0..schema.fields().len()).map(column).collect();
        for some in picks.chunks(self.batch_rows) {
            check_cancelled()?;
            let mut pick = |places: &[(usize, usize)]| {
                let picked = columns.iter().map(|column| arrays::pick(column, places)).collect::<Result<_>>()?;
                arrays::compacted(&arrays::batch(schema, picked, places.len())?)
            };
            let places: Vec<_> = some.iter().map(|(_, place)| *place).collect();
            arrays::in_halves(&places, &mut pick)?.into_iter().try_for_each(&mut *sink)?;
        }
        Ok(())
    }
}

/// `rows` has the position of each row before the shuffle as its last column.
pub(super) fn scatter(rows: &Ranged, seed: u64, layout: Layout, part: usize, folder: &Place) -> Result<Written> {
    let mut batches = Vec::new();
    (rows.make)(layout.part(part), &mut |batch, _| {
        let (mut goals, (schema, mut columns, count)) = (last_column(&batch).to_vec(), batch.into_parts());
        Shuffle::positions_in_first_epoch(layout.len, seed, &mut goals);
        columns.splice(columns.len() - 1.., [Arc::new(UInt64Array::from(goals)) as ArrayRef]);
        arrays::batch(&schema, columns, count).map(|batch| batches.push(batch))
    })?;
    let pile = Pile::new(batches);
    let bytes = folder.put(&name(part), |mut file| {
        let (mut end, mut rest) = (file.seek(SeekFrom::Start(8 * (layout.count() as u64 + 1)))?, &pile.picks[..]);
        let mut offsets = Vec::from(end.to_le_bytes());
        for goal in 0..layout.count() {
            let (picks, mut section) = (rest.partition_point(|pick| pick.0 < layout.part(goal).end), Vec::new());
            pile.take(&rest[..picks], &rows.schema, &mut |batch| {
                section.push(batch);
                Ok(())
            })?;
            let bytes = if picks == 0 { Vec::new() } else { wire::encode(&rows.schema, &section)? };
            file.write_all(&bytes)?;
            (end, rest) = (end + bytes.len() as u64, &rest[picks..]);
            offsets.extend(end.to_le_bytes());
        }
        Ok(file.write_all_at(&offsets, 0)?)
    })?;
    Ok(Written { name: name(part), rows: pile.picks.len() as u64, bytes })
}

/// Gives `sink` one part of the output.
pub(super) fn gather(folder: &Place, layout: Layout, part: usize, schema: &SchemaRef, sink: Sink) -> Result<()> {
    let section = |from: usize| {
        let (file, at) = (folder.open(&name(from))?, 8 * part as u64);
        let offsets = file.read(at..at + 16)?;
        let [start, end] = [0, 1].map(|nth| u64::from_le_bytes(offsets.as_chunks().0[nth]));
        match file.read(start..end)? {
            nothing if nothing.is_empty() => Ok(Vec::new()),
            bytes => Ok(wire::decode(bytes).map_err(|error| error.in_file(file.path()))?.1),
        }
    };
    let pile = Pile::new(at_once((0..layout.count()).collect(), section)?.concat());
    pile.take(&pile.picks, schema, sink)
}
