//! Corpora that are tokenised already: Megatron's `.bin` and `.idx`, and flat files of ids. Both are read from the
//! mapping, and widened to `int32` on the way into a batch.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::base::buffers::Pooled;
use crate::base::error::{Error, InFile, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::files::plain::COMPRESSED_ENDINGS;
use crate::format::files::{FileRange, Files};
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::open::listing::Listed;
use crate::format::{Demand, Lookahead, OpenOptions, Origin, Reader, Source};
use crate::order::Starts;
use crate::storage::at_once;

pub(super) static MEGATRON: FormatSpec = FormatSpec {
    has_signature: &|start| start.starts_with(MEGATRON_MAGIC),
    ..FormatSpec::new("megatron", Opener::Files(&open_megatron))
};

pub(super) static RAW: FormatSpec = FormatSpec {
    extensions: &["bin"],
    options: &["dtype", "row_length"],
    ..FormatSpec::new("raw", Opener::Files(&open_raw))
};

const MEGATRON_MAGIC: &[u8] = b"MMIDIDX\0";
const COLUMN: &str = "input_ids";
const DEFAULT_ROW_LENGTH: u64 = 2048;
/// The magic, a version, a type code, and the numbers of sequences and of document borders.
const INDEX_HEADER: usize = 9 + 8 + 1 + 8 + 8;

#[derive(Clone, Copy)]
struct Dtype {
    name: &'static str,
    megatron_code: Option<u8>,
    width: usize,
    /// False if an id does not fit.
    widen: fn(&[u8], &mut [i32]) -> bool,
}

macro_rules! dtype {
    ($name:literal, $code:expr, $native:ty) => {
        Dtype {
            name: $name,
            megatron_code: $code,
            width: size_of::<$native>(),
            widen: |bytes, ids| {
                bytes.as_chunks().0.iter().zip(ids).fold(true, |fits, (stored, id)| {
                    let value = i64::from(<$native>::from_le_bytes(*stored));
                    *id = value as i32;
                    fits & (i64::from(*id) == value)
                })
            },
        }
    };
}

const DTYPES: [Dtype; 7] = [
    dtype!("uint8", Some(1), u8),
    dtype!("int8", Some(2), i8),
    dtype!("int16", Some(3), i16),
    dtype!("uint16", Some(8), u16),
    dtype!("int32", Some(4), i32),
    dtype!("uint32", None, u32),
    dtype!("int64", Some(5), i64),
];

enum TokenRows {
    /// Rows of `length` tokens each, after a header of `start` bytes.
    Even { start: usize, length: u64 },
    /// Documents, by the index of that number among the files.
    Indexed { index: usize, sequences: usize },
}

struct Tokens {
    /// The files of tokens, and then any indices.
    files: Files,
    layouts: Vec<(Dtype, TokenRows)>,
    rows: Starts,
    schema: SchemaRef,
    name: &'static str,
    identity: Fingerprint,
}

/// The Megatron index that belongs to a `.bin`, if there is one.
pub(crate) fn index_of(tokens: &Listed) -> Option<Listed> {
    let name = tokens.path.extension().filter(|&ending| ending == "bin").map(|_| tokens.path.with_extension("idx"))?;
    let index = tokens.beside(name.file_name()?.to_str()?).ok()??;
    (index.start(MEGATRON_MAGIC.len() as u64).ok()? == MEGATRON_MAGIC).then_some(index)
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}

fn damaged() -> Error {
    Error::data("this Megatron index is damaged, or does not belong to its .bin; restore both, or make them again")
}

fn open_megatron(indices: Files, _: &OpenOptions) -> Result<Arc<dyn Source>> {
    let (count, files) = (indices.len(), indices.after_siblings("bin")?);
    let layout = |index: usize| {
        let bytes = files.bytes(index)?;
        let found = (|| {
            let (sequences, borders) = (word(&bytes, 18)?, word(&bytes, 26)?);
            let size =
                sequences.checked_mul(12)?.checked_add(borders.checked_mul(8)?)?.checked_add(INDEX_HEADER as u64)?;
            (bytes.starts_with(MEGATRON_MAGIC) && word(&bytes, 9)? == 1 && size <= bytes.len() as u64).then_some(())?;
            let last = word(&bytes, size as usize - 8).filter(|_| borders > 0)?;
            (last == sequences && word(&bytes, INDEX_HEADER + 12 * sequences as usize)? == 0)
                .then_some((sequences as usize, borders - 1))
        })();
        let (sequences, documents) = found.ok_or_else(damaged).in_file(files.path(index))?;
        let dtype = DTYPES.into_iter().find(|dtype| dtype.megatron_code == Some(bytes[17]));
        let dtype = dtype
            .ok_or_else(|| Error::data("this does not hold integers, so it is not tokens"))
            .in_file(files.path(index))?;
        Ok(((dtype, TokenRows::Indexed { index, sequences }), documents))
    };
    let (layouts, rows): (_, Vec<_>) = at_once((count..2 * count).collect(), layout)?.into_iter().unzip();
    let tokens = Tokens::new(files, layouts, rows, "Megatron", "");
    // A .bin that was cut short shows in its last document.
    (0..count).filter_map(|file| tokens.rows.range(file).last()).try_for_each(|last| tokens.span(last).map(drop))?;
    Ok(Arc::new(tokens))
}

fn open_raw(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let dtype = DTYPES.into_iter().find(|dtype| Some(dtype.name) == options.dtype.as_deref()).ok_or_else(|| {
        Error::invalid(format!("raw tokens need dtype=, one of {}", DTYPES.map(|dtype| dtype.name).join(", ")))
            .in_file(files.path(0))
    })?;
    let length = Some(options.row_length.unwrap_or(DEFAULT_ROW_LENGTH)).filter(|length| (1..=1 << 28).contains(length));
    let length = length.ok_or_else(|| Error::invalid("row_length must be from 1 to 268,435,456"))?;
    let layout = |file: usize| {
        let bytes = files.read(file, 0..files.size(file).min(1024))?;
        // The files of llm.c start with 256 numbers: a magic one, a version, and the count of the tokens.
        let header = bytes.get(..1024).map(|header| [0, 2].map(|nth| u32::from_le_bytes(header.as_chunks().0[nth])));
        let stated =
            header.filter(|[magic, _]| matches!(magic, 20_240_520 | 20_240_801)).map(|[_, count]| count as usize);
        let start = if stated.is_some() { 1024 } else { 0 };
        let name = files.path(file).to_string_lossy().to_ascii_lowercase();
        let problem = match files.size(file) as usize - start {
            // By the name, as any first bytes could be tokens.
            _ if COMPRESSED_ENDINGS.iter().any(|suffix| name.ends_with(suffix)) => {
                "raw tokens are read in place, so they cannot be compressed; unpack this first"
            }
            _ if bytes.starts_with(b"\x93NUMPY") => {
                "this is a .npy file, which has a header; open it with format=\"numpy\""
            }
            size if size % dtype.width != 0 || stated.is_some_and(|count| count * dtype.width != size) => {
                "its size does not fit dtype=, so that is wrong or the file is cut short"
            }
            size => {
                return Ok((
                    (dtype, TokenRows::Even { start, length }),
                    ((size / dtype.width) as u64).div_ceil(length),
                ));
            }
        };
        Err(Error::data(problem).in_file(files.path(file)))
    };
    let (layouts, rows): (_, Vec<_>) = at_once((0..files.len()).collect(), layout)?.into_iter().unzip();
    Ok(Arc::new(Tokens::new(files, layouts, rows, "raw tokens", &format!("{} {length}", dtype.name))))
}

impl Tokens {
    fn new(files: Files, layouts: Vec<(Dtype, TokenRows)>, rows: Vec<u64>, name: &'static str, options: &str) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new(COLUMN, DataType::new_list(DataType::Int32, true), true)]));
        let identity = Fingerprinter::new(name).part(files.fingerprint()).bytes(options).finish();
        Self { files, layouts, rows: Starts::from_lengths(rows), schema, name, identity }
    }

    /// The file of a row, and its bytes there.
    fn span(&self, row: u64) -> Result<(usize, Range<usize>)> {
        let (file, row) = self.rows.find(row);
        let ((dtype, rows), size) = (&self.layouts[file], self.files.size(file) as usize);
        let (index, sequences) = match *rows {
            TokenRows::Even { start, length } => {
                let first = start + (row * length) as usize * dtype.width;
                return Ok((file, first..size.min(first + length as usize * dtype.width)));
            }
            TokenRows::Indexed { index, sequences } => (index, sequences),
        };
        let bytes = self.files.bytes(index)?;
        let border =
            |nth: u64| word(&bytes, INDEX_HEADER + 12 * sequences + 8 * nth as usize).map(|border| border as usize);
        let found = (|| {
            let (first, end, mut span) = (border(row)?, border(row + 1)?, None::<Range<usize>>);
            for sequence in (first <= end && end <= sequences).then_some(first..end)? {
                let length = u32::from_le_bytes(*bytes[INDEX_HEADER + 4 * sequence..].first_chunk()?) as usize;
                let start = word(&bytes, INDEX_HEADER + 4 * sequences + 8 * sequence)? as usize;
                let so_far = span.get_or_insert(start..start);
                so_far.end =
                    start.checked_add(length * dtype.width).filter(|&end| end <= size && so_far.end == start)?;
            }
            Some((file, span.unwrap_or_default()))
        })();
        found.ok_or_else(|| damaged().in_row(row).in_file(self.files.path(index)))
    }

    fn count(&self, (file, bytes): &(usize, Range<usize>)) -> usize {
        bytes.len() / self.layouts[*file].0.width
    }
}

fn in_files(spans: &[(usize, Range<usize>)]) -> Vec<FileRange> {
    spans.iter().map(|(file, bytes)| (*file, bytes.start as u64..bytes.end as u64)).collect()
}

impl Reader for Tokens {
    fn lookahead(&self) -> Option<Lookahead> {
        self.files.lookahead(self.stored_bytes()).filter(|ahead| ahead.is_remote)
    }

    fn stage(self: Arc<Self>, rows: &Arc<[u64]>, _: usize) -> Result<Option<Arc<dyn Reader>>> {
        let spans = rows.iter().map(|&row| self.span(row)).collect::<Result<Vec<_>>>()?;
        self.files.prefetch(in_files(&spans)).map(|()| None)
    }

    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let spans = rows.iter().map(|&row| self.span(row)).collect::<Result<Vec<_>>>()?;
        let total: usize = spans.iter().map(|span| self.count(span)).sum();
        let mut buffer = Pooled::of::<i32>(i32::try_from(total).map_err(|_| Error::too_large())? as usize)?;
        let mut rest = buffer.values::<i32>();
        for ((span, bytes), &row) in spans.iter().zip(self.files.read_all(&in_files(&spans))?).zip(rows) {
            let (ids, later) = rest.split_at_mut(self.count(span));
            if !(self.layouts[span.0].0.widen)(&bytes, ids) {
                return Err(self
                    .origin(row)
                    .blame(Error::data("an id does not fit int32; check dtype=").in_column(COLUMN)));
            }
            rest = later;
        }
        let (item, ids) = (Field::new_list_field(DataType::Int32, true), Int32Array::new(buffer.finish().into(), None));
        let offsets = OffsetBuffer::from_lengths(spans.iter().map(|span| self.count(span)));
        Ok(Arc::new(ListArray::try_new(Arc::new(item), offsets, Arc::new(ids), None)?))
    }
}

impl Source for Tokens {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.rows.total()
    }

    fn rows_by_file(&self) -> Starts {
        self.rows.clone()
    }

    fn fingerprint(&self) -> Fingerprint {
        self.identity
    }

    fn describe(&self) -> String {
        self.files.describe(self.name)
    }

    fn stored_bytes(&self) -> u64 {
        self.files.total_bytes()
    }

    fn column_bytes(&self, _: usize) -> u64 {
        self.layouts.iter().enumerate().map(|(file, (dtype, _))| 4 * self.files.size(file) / dtype.width as u64).sum()
    }

    fn watch(&self) -> Option<&Arc<crate::format::Watch>> {
        self.files.watch()
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        let (file, row) = self.rows.find(row);
        Origin { file: Some(self.files.path(file)), row }
    }

    fn explain(&self, columns: &[usize], _: Demand) -> Result<Vec<String>> {
        Ok(vec![format!("{}, and widened to int32", self.files.way()); columns.len()])
    }

    fn readers(self: Arc<Self>, columns: &[usize], _: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        Ok(vec![self; columns.len()])
    }

    fn is_remote(&self) -> bool {
        self.files.is_remote()
    }

    fn knows_lengths(&self, _: usize) -> bool {
        true
    }

    fn list_lengths(&self, _: usize) -> Result<Vec<u32>> {
        (0..self.len()).map(|row| u32::try_from(self.count(&self.span(row)?)).map_err(|_| Error::too_large())).collect()
    }

    fn is_one_stream(&self) -> bool {
        matches!(self.layouts[..], [(_, TokenRows::Even { .. }), ..])
    }
}
