//! Rows that stay on the GPU.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, FieldRef};

use super::narrowing::narrowed;
use crate::base::error::{Error, Result};
use crate::base::notice::Progress;
use crate::base::size::counted;
use crate::base::workers::Workers;
use crate::device::{At, UploadStream};
use crate::exec;
use crate::exec::nodes::map::public_name;
use crate::exec::nodes::measured::measured;
use crate::exec::passes::filter::{cut_by_output, morsel_rows};
use crate::format::Demand;
use crate::loader::columns::{BatchColumn, Tensor, into_column};
use crate::ops::audio::gpu::check_clips;
use crate::order::{Slot, cut};
use crate::plan::Plan;
use crate::plan::lower::{count_rows, lower};

/// One column. An item is a row, unless the rows are lists.
pub(super) struct PreloadedColumn {
    pub(super) at: At,
    pub(super) data_type: DataType,
    /// The shape of an item.
    pub(super) shape: Vec<usize>,
    /// Where each list starts among the items, and where the last one ends.
    pub(super) starts: Option<Vec<usize>>,
}

impl PreloadedColumn {
    pub(super) fn value_bytes(&self) -> usize {
        self.data_type.primitive_width().unwrap_or(1)
    }

    pub(super) fn item_len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn item_bytes(&self) -> usize {
        self.item_len() * self.value_bytes()
    }

    /// A row's first value, and its number of values.
    pub(super) fn span(&self, row: usize) -> (usize, usize) {
        let (start, end) = self.starts.as_ref().map_or((row, row + 1), |starts| (starts[row], starts[row + 1]));
        (start * self.item_len(), (end - start) * self.item_len())
    }
}

#[derive(Default)]
pub(super) struct Preloaded(HashMap<String, PreloadedColumn>);

impl Preloaded {
    pub(super) fn table(&self, field: &Field) -> Result<&PreloadedColumn> {
        self.0.get(field.name()).ok_or_else(|| Error::internal("a column was not preloaded"))
    }
}

/// The names of the columns that need more than a copy.
pub(super) struct PreloadOptions {
    /// The columns that are kept in 32 bits.
    pub(super) narrow: Vec<String>,
    /// The columns of audio samples, which must be finite.
    pub(super) audio: Vec<String>,
}

/// Some rows of a column: their values and, if they are lists, their offsets.
type ColumnPart = (Tensor<Buffer>, Option<Buffer>);

fn piece(field: &Field, array: &ArrayRef, options: &PreloadOptions) -> Result<ColumnPart> {
    let name = public_name(field).unwrap_or(field.name());
    let convert = || {
        if options.audio.contains(field.name()) {
            check_clips(field, array, |_| Ok(()))?;
        }
        let (values, offsets) = match into_column(field, array, true)? {
            BatchColumn::Dense(values) => (values, None),
            BatchColumn::Ragged(values, offsets) => (values, Some(offsets.memory)),
            _ => return Err(Error::internal("this column cannot be preloaded")),
        };
        Ok((if options.narrow.contains(field.name()) { narrowed(values, name)? } else { values }, offsets))
    };
    convert().map_err(|error| error.in_column(name))
}

/// Shows `visit` all rows of `columns`, in order, with the place of each column.
fn read(
    plan: &Plan,
    columns: &[usize],
    options: Arc<PreloadOptions>,
    mut visit: impl FnMut(usize, ColumnPart) -> Result<()>,
) -> Result<()> {
    let node = measured(lower(plan, columns, Demand::ALL)?);
    let progress = Progress::new("Preloading", node.len());
    let tasks = cut_by_output(cut(0..node.len(), morsel_rows(node.cost())), &node);
    let mut all = Workers::current()?.map(tasks, move |rows| {
        let slots = Slot::in_epoch(0, rows);
        let mut rest = &slots[..];
        let pieces = |batch: RecordBatch| {
            let slots = rest.split_off(..batch.num_rows()).unwrap_or_default();
            let each = |(field, array): (&FieldRef, _)| piece(field, array, &options);
            let pieces = batch.schema_ref().fields().iter().zip(batch.columns()).map(each).collect::<Result<Vec<_>>>();
            pieces.map_err(|error| exec::blame(&*node, slots, error))
        };
        progress.advance(slots.len() as u64);
        exec::read_all(&*node, &slots)?.into_iter().map(pieces).collect::<Result<Vec<_>>>()
    });
    let remedy = "preload reads every row; leave bad ones out with cache(on_error=\"skip\")";
    all.try_for_each(|batches| {
        let batches = batches.map_err(|error| if error.is_about_a_row() { error.noting(remedy) } else { error })?;
        batches
            .into_iter()
            .flat_map(|pieces| columns.iter().copied().zip(pieces))
            .try_for_each(|(column, part)| visit(column, part))
    })
}

/// Fails with the sizes if the rows do not fit, and does so before any tensor is read.
pub(super) fn load(stream: &UploadStream, plan: &Plan, options: Arc<PreloadOptions>) -> Result<Preloaded> {
    let schema = plan.schema();
    let rows = count_rows(plan)? as usize;
    let empty = |field: &Arc<Field>| {
        let (Tensor { data_type, shape, .. }, offsets) = piece(field, &new_empty_array(field.data_type()), &options)?;
        Ok(PreloadedColumn { at: At::NULL, data_type, shape: shape[1..].to_vec(), starts: offsets.map(|_| vec![0]) })
    };
    let mut tables = schema.fields().iter().map(empty).collect::<Result<Vec<_>>>()?;
    let lists: Vec<_> = (0..tables.len()).filter(|&column| tables[column].starts.is_some()).collect();
    if !lists.is_empty() {
        read(plan, &lists, Arc::clone(&options), |column, (_, offsets)| {
            if let (Some(starts), Some(offsets)) = (&mut tables[column].starts, offsets) {
                let before = starts[starts.len() - 1];
                starts.extend(offsets.typed_data::<i64>()[1..].iter().map(|&end| before + end as usize));
            }
            Ok(())
        })?;
    }
    let items = |table: &PreloadedColumn| table.starts.as_ref().map_or(rows, |starts| starts[rows]);
    let sizes: Vec<_> = tables.iter().map(|table| items(table).saturating_mul(table.item_bytes())).collect();
    let addresses = stream.reserve(&format!("preloading {}", counted(rows as u64, "row")), &sizes)?;
    let mut filled = vec![0; tables.len()];
    let changed = || Error::data("a function gave other lists when it was called again; call cache() before shuffle");
    read(plan, &plan.all_columns(), options, |column, (values, _)| {
        let to = addresses[column] + filled[column];
        filled[column] += values.memory.len();
        // SAFETY: the check keeps the values within their part.
        if filled[column] > sizes[column] { Err(changed()) } else { unsafe { stream.store(values.memory, to) } }
    })?;
    if filled != sizes {
        return Err(changed());
    }
    let placed =
        tables.into_iter().zip(addresses).map(|(table, address)| PreloadedColumn { at: At::Plain(address), ..table });
    Ok(Preloaded(schema.fields().iter().map(|field| field.name().clone()).zip(placed).collect()))
}
