//! Keeping rows of a file that has changed from reaching the user.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayData, MutableArrayData, RecordBatch, make_array};
use arrow::buffer::Buffer;

use super::Node;
use crate::base::error::Result;
use crate::format::{Watch, arrays};
use crate::order::Slot;

/// Checking the files of so few rows, or of rows that each took so long to read, costs little beside the reading.
const FEW_ROWS: usize = 16;
const SLOW_ROW: Duration = Duration::from_micros(20);

/// The local files that a plan reads.
#[derive(Clone, Default)]
pub(crate) struct Watched(pub(crate) Vec<Arc<Watch>>);

impl Watched {
    pub(crate) fn check_all(&self) -> Result<()> {
        self.0.iter().try_for_each(|watch| watch.check_all())
    }

    /// Many files are seldom checked all together, so those of the rows just read are, where that is cheap.
    pub(crate) fn check_rows(&self, node: &dyn Node, slots: &[Slot], reading: Duration) -> Result<()> {
        let is_cheap = slots.len() <= FEW_ROWS || reading >= SLOW_ROW.saturating_mul(slots.len() as u32);
        match is_cheap && Watch::are_many(&self.0) {
            true => node.trace(slots, &mut |leaf, rows| leaf.check_files_of(&rows)),
            false => Ok(()),
        }
    }

    /// `outcome`, unless a file has changed. That also explains a failure better than the garbled row does.
    pub(crate) fn vouch_for<T>(&self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Ok(value) => Watch::check_if_due(&self.0).map(|()| value),
            Err(error) => self.check_all().and(Err(error)),
        }
    }

    /// `batch` with copies of the columns that lie in a mapping, so that a later change of the file cannot reach it.
    pub(crate) fn detach(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.0.is_empty() {
            return Ok(batch);
        }
        let columns = batch.columns().iter().map(|column| Ok(make_array(detached(column.to_data())?)));
        arrays::batch(batch.schema_ref(), columns.collect::<Result<_>>()?, batch.num_rows())
    }
}

fn is_mapped(buffer: &Buffer) -> bool {
    crate::base::mapping::is_guarded(buffer.as_ptr())
}

fn has_mapped(data: &ArrayData) -> bool {
    data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer())).any(is_mapped)
        || data.child_data().iter().any(has_mapped)
}

fn detached(data: ArrayData) -> Result<ArrayData> {
    if !has_mapped(&data) {
        return Ok(data);
    }
    let mut copy = MutableArrayData::new(vec![&data], false, data.len());
    copy.try_extend(0, 0, data.len())?;
    with_own_buffers(copy.freeze())
}

/// Arrow's copy goes on sharing the values of a dictionary and the bytes of string views.
fn with_own_buffers(data: ArrayData) -> Result<ArrayData> {
    if !has_mapped(&data) {
        return Ok(data);
    }
    let data = match data.data_type() {
        arrow::datatypes::DataType::Utf8View => arrow::array::StringViewArray::from(data).gc().into_data(),
        arrow::datatypes::DataType::BinaryView => arrow::array::BinaryViewArray::from(data).gc().into_data(),
        _ => data,
    };
    let children = data.child_data().iter().map(|child| detached(child.clone())).collect::<Result<_>>()?;
    Ok(data.into_builder().child_data(children).build()?)
}
