//! A section is what one stretch of a table adds to one pile. On the disk it is an Arrow stream of one batch.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Fields, Schema};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use arrow_select::dictionary::garbage_collect_any_dictionary;
use parking_lot::Mutex;

use crate::base::error::{Error, ErrorKind, Result};
use crate::cache::{SpillBlock, SpillFile};
use crate::format::arrays;
use crate::format::dictionaries::are_equal;

/// Beyond this, each section brings the values that it uses.
const MAX_KEPT_DICTIONARY_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) enum Section {
    #[default]
    Empty,
    InMemory(Vec<ArrayRef>),
    Spilled(Spilled),
    /// The stretch could not be read. Its rows are left to their batches, so that only the damaged ones fail.
    Unread,
}

impl Section {
    pub(super) fn spilled(&self) -> Option<&Spilled> {
        if let Self::Spilled(spilled) = self { Some(spilled) } else { None }
    }
}

pub(super) struct Spilled {
    pub(super) start: u64,
    pub(super) len: usize,
    checksum: u32,
    /// By column, the dictionaries of which only the keys were written.
    dictionaries: Box<[(usize, ArrayRef)]>,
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

fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

/// Writes the sections of one stretch.
pub(super) struct SectionWriter<'a> {
    kept: &'a KeptDictionaries,
    /// By column, the last dictionary and what is kept for it. The sections of a stretch mostly share one.
    last: HashMap<usize, (ArrayData, Option<ArrayRef>)>,
}

impl<'a> SectionWriter<'a> {
    pub(super) fn new(kept: &'a KeptDictionaries) -> Self {
        Self { kept, last: HashMap::new() }
    }

    fn kept_for(&mut self, column: usize, values: &ArrayRef) -> Option<ArrayRef> {
        let data = values.to_data();
        if !self.last.get(&column).is_some_and(|(last, _)| last.ptr_eq(&data)) {
            self.last.insert(column, (data, self.kept.keep(column, values)));
        }
        self.last[&column].1.clone()
    }

    /// Adds `columns` to `block`. The section's start counts from that of the block.
    pub(super) fn write(&mut self, mut columns: Vec<ArrayRef>, block: &mut SpillBlock) -> Result<Spilled> {
        let mut dictionaries = Vec::new();
        for (nth, column) in columns.iter_mut().enumerate() {
            let Some(coded) = column.as_any_dictionary_opt() else { continue };
            *column = match self.kept_for(nth, coded.values()) {
                Some(values) => {
                    dictionaries.push((nth, values));
                    make_array(coded.keys().to_data())
                }
                None => garbage_collect_any_dictionary(coded)?,
            };
        }
        let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
        let (schema, rows) = (Arc::new(Schema::new(fields.collect::<Fields>())), columns[0].len());
        let start = block.bytes().len();
        let mut writer = StreamWriter::try_new(&mut *block, &schema)?;
        writer.write(&arrays::batch(&schema, columns, rows)?)?;
        writer.finish()?;
        block.align();
        let bytes = &block.bytes()[start..];
        Ok(Spilled {
            start: start as u64,
            len: bytes.len(),
            checksum: checksum(bytes),
            dictionaries: dictionaries.into(),
        })
    }
}

impl Spilled {
    /// Fills `out` with the bytes as they were written.
    pub(super) fn read(&self, file: &SpillFile, out: &mut [u8]) -> Result<()> {
        file.read(self.start, out)?;
        match checksum(out) == self.checksum {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Io, "a pile came back changed from the cache's disk; check that disk")),
        }
    }

    /// The columns, which are those of `fields`, and share `bytes`.
    ///
    /// # Safety
    /// `bytes` are those that [`read`](Self::read) gave.
    pub(super) unsafe fn decode(&self, mut bytes: Buffer, fields: &Fields) -> Result<Vec<ArrayRef>> {
        // SAFETY: this process wrote the bytes from valid arrays.
        let batch = unsafe { StreamDecoder::new().with_skip_validation(true) }.decode(&mut bytes)?;
        let mut columns = batch.ok_or_else(|| Error::internal("a section of a pile was lost"))?.into_parts().1;
        for (nth, values) in &self.dictionaries {
            let coded = columns[*nth].to_data().into_builder().data_type(fields[*nth].data_type().clone());
            columns[*nth] = make_array(coded.child_data(vec![values.to_data()]).build()?);
        }
        Ok(columns)
    }
}
