//! A section is what one stretch of a table adds to one pile. On the disk it is an Arrow stream of one batch.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Fields, Schema};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use arrow_select::dictionary::garbage_collect_any_dictionary;
use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::cache::SpillBlock;
use crate::format::arrays;
use crate::format::dictionaries::are_equal;

/// Beyond this, each section brings the values that it uses.
const MAX_KEPT_DICTIONARY_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) enum Section {
    #[default]
    Empty,
    InMemory(Vec<ArrayRef>),
    Spilled {
        bytes: Range<u64>,
        /// By column, the dictionaries of which only the keys were written.
        dictionaries: Vec<(usize, ArrayRef)>,
    },
    /// The stretch could not be read. Its rows are left to their batches, so that only the damaged ones fail.
    Unread,
}

/// Dictionaries that stay in memory. Writing one with each section would multiply it, and leaving out the values that a
/// section lacks would renumber it.
#[derive(Default)]
pub(super) struct KeptDictionaries(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// The last of each column.
    last: Vec<Option<ArrayRef>>,
    bytes: usize,
}

impl KeptDictionaries {
    fn keep(&self, column: usize, values: &ArrayRef) -> Option<ArrayRef> {
        let Kept { last, bytes } = &mut *self.0.lock();
        last.resize(last.len().max(column + 1), None);
        if !last[column].as_ref().is_some_and(|last| are_equal(last, values)) {
            // The first of a column is likely its only one, and is kept however large it is.
            *bytes += if last[column].is_some() { arrays::logical_bytes(values) } else { 0 };
            (last[column].is_none() || *bytes <= MAX_KEPT_DICTIONARY_BYTES).then_some(())?;
            last[column] = Some(Arc::clone(values));
        }
        last[column].clone()
    }
}

/// Adds `columns` to `block`. The section's bytes count from the start of that.
pub(super) fn write(mut columns: Vec<ArrayRef>, kept: &KeptDictionaries, block: &mut SpillBlock) -> Result<Section> {
    let mut dictionaries = Vec::new();
    for (nth, column) in columns.iter_mut().enumerate() {
        let Some(coded) = column.as_any_dictionary_opt() else { continue };
        *column = match kept.keep(nth, coded.values()) {
            Some(values) => {
                dictionaries.push((nth, values));
                make_array(coded.keys().to_data())
            }
            None => garbage_collect_any_dictionary(coded)?,
        };
    }
    let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
    let (schema, len) = (Arc::new(Schema::new(fields.collect::<Fields>())), columns[0].len());
    let start = block.bytes().len() as u64;
    let mut writer = StreamWriter::try_new(&mut *block, &schema)?;
    writer.write(&arrays::batch(&schema, columns, len)?)?;
    writer.finish()?;
    block.align();
    Ok(Section::Spilled { bytes: start..block.bytes().len() as u64, dictionaries })
}

/// Undoes [`write`]. The columns, which are those of `fields`, share `bytes`.
pub(super) fn read(mut bytes: Buffer, dictionaries: &[(usize, ArrayRef)], fields: &Fields) -> Result<Vec<ArrayRef>> {
    // SAFETY: this process wrote the bytes from valid arrays, to a file that no other can open.
    let batch = unsafe { StreamDecoder::new().with_skip_validation(true) }.decode(&mut bytes)?;
    let mut columns = batch.ok_or_else(|| Error::internal("a section of a pile was lost"))?.into_parts().1;
    for (nth, values) in dictionaries {
        let coded = columns[*nth].to_data().into_builder().data_type(fields[*nth].data_type().clone());
        columns[*nth] = make_array(coded.child_data(vec![values.to_data()]).build()?);
    }
    Ok(columns)
}
