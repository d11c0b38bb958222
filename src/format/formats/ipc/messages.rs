//! Finding the messages of an IPC file. Every length is checked against the file before it is used.

use std::ops::Range;

use arrow::buffer::Buffer;
use arrow::datatypes::Schema;
use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::{self as flat, MessageHeader};

use crate::base::error::{Error, Result};

pub(super) const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: [u8; 4] = [0xff; 4];
/// Above the ratio that Zstandard reaches on a run of one byte.
const HIGHEST_RATIO: u64 = 1 << 16;

pub(super) fn damaged() -> Error {
    Error::data("this is not Arrow IPC, or it is damaged or cut short; restore the file or write it again")
}

/// Where the header of the message at `offset` ends, going by its first eight bytes.
pub(super) fn header_end(file: &[u8], offset: usize) -> Option<usize> {
    let rest = file.get(offset..)?;
    let (len, rest) = rest.strip_prefix(&CONTINUATION).unwrap_or(rest).split_first_chunk::<4>()?;
    Some(file.len() - rest.len() + u32::from_le_bytes(*len) as usize).filter(|&end| end <= file.len())
}

pub(super) struct Message<'a> {
    pub(super) header: flat::Message<'a>,
    pub(super) body: Range<usize>,
    file: &'a [u8],
}

impl<'a> Message<'a> {
    /// `None` at the end of a stream.
    pub(super) fn read(file: &'a [u8], offset: usize) -> Result<Option<Self>> {
        let rest = file.get(offset..).ok_or_else(damaged)?;
        if rest.is_empty() {
            return Ok(None);
        }
        // Writers before 0.15 left the marker out.
        let (len, rest) =
            rest.strip_prefix(&CONTINUATION).unwrap_or(rest).split_first_chunk::<4>().ok_or_else(damaged)?;
        let len = u32::from_le_bytes(*len) as usize;
        if len == 0 {
            return Ok(None);
        }
        let header = flat::root_as_message(rest.get(..len).ok_or_else(damaged)?).map_err(|_| damaged())?;
        let start = file.len() - rest.len() + len;
        let end = usize::try_from(header.bodyLength()).ok().map(|len| start + len).filter(|&end| end <= file.len());
        Ok(Some(Self { header, body: start..end.ok_or_else(damaged)?, file }))
    }

    pub(super) fn expect(file: &'a [u8], offset: usize) -> Result<Self> {
        Self::read(file, offset)?.ok_or_else(damaged)
    }

    pub(super) fn body(&self, file: &Buffer) -> Buffer {
        file.slice_with_length(self.body.start, self.body.len())
    }

    /// Where each buffer lies in the file, and its size once decompressed.
    pub(super) fn buffers(&self, batch: &flat::RecordBatch) -> Result<Vec<(Range<usize>, u64)>> {
        let locate = |buffer: &flat::Buffer| {
            let start = self.body.start.checked_add(usize::try_from(buffer.offset()).ok()?)?;
            let end = start.checked_add(usize::try_from(buffer.length()).ok()?).filter(|&end| end <= self.body.end)?;
            let stored = (end - start) as u64;
            let claimed = batch.compression().and(self.file[start..end].first_chunk::<8>());
            let decoded = claimed.and_then(|bytes| u64::try_from(i64::from_le_bytes(*bytes)).ok());
            // It is 0 where only the headers have been read.
            let decoded = decoded.filter(|&size| size > 0).unwrap_or(stored);
            (decoded <= stored.saturating_mul(HIGHEST_RATIO)).then_some((start..end, decoded))
        };
        batch.buffers().into_iter().flatten().map(|buffer| locate(buffer).ok_or_else(damaged)).collect()
    }
}

pub(super) struct IpcLayout {
    pub(super) schema: Schema,
    pub(super) dictionaries: Vec<usize>,
    /// Each record batch, with how many of the dictionary messages apply to it.
    pub(super) batches: Vec<(usize, usize)>,
}

impl IpcLayout {
    pub(super) fn read(file: &[u8]) -> Result<Self> {
        if file.starts_with(MAGIC) { Self::from_footer(file) } else { Self::from_stream(file) }
    }

    fn from_footer(file: &[u8]) -> Result<Self> {
        let (rest, len) = file.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk::<4>).ok_or_else(damaged)?;
        let start = rest.len().checked_sub(u32::from_le_bytes(*len) as usize).ok_or_else(damaged)?;
        let footer = flat::root_as_footer(&rest[start..]).map_err(|_| damaged())?;
        let dictionaries: Vec<_> = footer.dictionaries().into_iter().flatten().map(|at| at.offset() as usize).collect();
        let batches = footer.recordBatches().into_iter().flatten().map(|at| (at.offset() as usize, dictionaries.len()));
        Ok(Self { schema: schema(footer.schema())?, batches: batches.collect(), dictionaries })
    }

    fn from_stream(file: &[u8]) -> Result<Self> {
        let first = Message::expect(file, 0)?;
        let (schema, mut offset) = (schema(first.header.header_as_schema())?, first.body.end);
        let mut layout = Self { schema, dictionaries: Vec::new(), batches: Vec::new() };
        while let Some(message) = Message::read(file, offset)? {
            match message.header.header_type() {
                MessageHeader::DictionaryBatch => layout.dictionaries.push(offset),
                MessageHeader::RecordBatch => layout.batches.push((offset, layout.dictionaries.len())),
                _ => return Err(damaged()),
            }
            offset = message.body.end;
        }
        // The format lets a writer just stop, but the writers in use do not: this is what a cut file looks like.
        match file.len() - offset {
            4 | 8 => Ok(layout),
            0 => Err(Error::data("the stream has no end marker, so it is cut short or still being written")),
            _ => Err(Error::data("there is data after the end of the stream; keep one stream in each file")),
        }
    }
}

fn schema(flat: Option<flat::Schema>) -> Result<Schema> {
    let flat = flat.ok_or_else(damaged)?;
    if !flat.endianness().equals_to_target_endianness() {
        return Err(Error::data("big-endian Arrow IPC cannot be read; rewrite the file with pyarrow"));
    }
    try_fb_to_schema(flat).map_err(|error| Error::from(error).blame_data())
}
