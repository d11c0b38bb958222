//! Formats that users add.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::{Field, Schema};

use super::Format;
use super::spec::{FormatSpec, Opened, Opener};
use crate::base::error::{Error, Result};
use crate::format::files::Files;
use crate::format::read::catalog::{Catalog, CatalogBuilder};
use crate::format::read::decoder::{Decoder, Sink};
use crate::format::read::encoded::Encoded;
use crate::format::{OpenOptions, arrays};

/// A file format of your own. Once it is [registered](Format::register), its files open like any others: by name,
/// folder, glob or URL, for shuffles and for SQL.
///
/// A file is a sequence of chunks, each of which can be decoded by itself. All files that are opened together must
/// have the same columns.
///
/// ```
/// use std::sync::Arc;
/// use arrowfeed::arrow::array::{ArrayRef, UInt16Array};
/// use arrowfeed::arrow::datatypes::{DataType, Field, Schema};
/// use arrowfeed::{Dataset, Error, ErrorKind, FileFormat, FileIndex, Format, Result};
///
/// /// The readings of a sensor, in two bytes each.
/// struct Readings;
///
/// impl FileFormat for Readings {
///     fn name(&self) -> &'static str {
///         "readings"
///     }
///
///     fn extensions(&self) -> &'static [&'static str] {
///         &["rdg"]
///     }
///
///     fn index(&self, file: &[u8]) -> Result<FileIndex> {
///         if file.len() % 2 != 0 {
///             return Err(Error::new(ErrorKind::Data, "the last reading is cut short"));
///         }
///         let mut index = FileIndex::new(Schema::new(vec![Field::new("level", DataType::UInt16, false)]));
///         for start in (0..file.len()).step_by(65_536) {
///             let bytes = start..file.len().min(start + 65_536);
///             index.add_chunk(bytes.len() as u64 / 2, bytes);
///         }
///         Ok(index)
///     }
///
///     fn decode(&self, chunk: &[u8], _column: &Field) -> Result<ArrayRef> {
///         let levels = chunk.chunks(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]]));
///         Ok(Arc::new(UInt16Array::from_iter_values(levels)))
///     }
/// }
///
/// Format::register(Readings)?;
///
/// # let folder = tempfile::tempdir()?;
/// # let folder = folder.path();
/// std::fs::write(folder.join("monday.rdg"), [1, 0, 2, 0])?;
/// std::fs::write(folder.join("tuesday.rdg"), [3, 0])?;
/// let readings = Dataset::open(folder.join("*.rdg"))?;
/// assert_eq!(readings.filter("level > 1")?.shuffle(0)?.len()?, 2);
/// # Ok::<(), arrowfeed::Error>(())
/// ```
pub trait FileFormat: Send + Sync + 'static {
    /// The name that messages show and saved plans hold.
    fn name(&self) -> &'static str;

    /// The endings of the files' names, in lower case and without the dot.
    fn extensions(&self) -> &'static [&'static str];

    /// The bytes that every file starts with, if there are any. A file is then recognised whatever its name.
    fn magic(&self) -> &'static [u8] {
        &[]
    }

    /// Raise this when the same file would give other rows, so that nothing cached from the old ones is used.
    fn version(&self) -> u32 {
        0
    }

    /// The columns and the chunks of a file. The file is mapped, so only the bytes that are looked at are read.
    ///
    /// # Errors
    ///
    /// Give [`ErrorKind::Data`](crate::ErrorKind::Data) for a damaged file. Its name is added to the message.
    fn index(&self, file: &[u8]) -> Result<FileIndex>;

    /// One column of all the rows of a chunk. Many threads call this at once.
    ///
    /// # Errors
    ///
    /// As for [`index`](Self::index).
    fn decode(&self, chunk: &[u8], column: &Field) -> Result<ArrayRef>;
}

/// The columns of one file of a [`FileFormat`], and where its chunks lie.
#[derive(Clone, Debug)]
pub struct FileIndex {
    schema: Schema,
    chunks: Vec<(u64, Range<usize>)>,
}

impl FileIndex {
    /// A file with these columns, and no rows yet.
    pub fn new(schema: Schema) -> Self {
        Self { schema, chunks: Vec::new() }
    }

    /// Says that the next `rows` rows lie in these `bytes` of the file.
    ///
    /// A whole chunk is decoded to reach any of its rows, so keep chunks under about a megabyte.
    pub fn add_chunk(&mut self, rows: u64, bytes: Range<usize>) {
        self.chunks.push((rows, bytes));
    }
}

/// A link of the list of registered formats. The list only grows, so reading it takes no lock.
struct Link {
    spec: FormatSpec,
    next: OnceLock<&'static Link>,
}

static FIRST: OnceLock<&'static Link> = OnceLock::new();

/// A format that [`Format::register`] has added.
#[derive(Clone, Copy)]
pub struct Registered(&'static Link);

impl Registered {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        std::iter::successors(FIRST.get(), |link| link.next.get()).map(|&link| Self(link))
    }

    pub(super) fn spec(self) -> &'static FormatSpec {
        &self.0.spec
    }
}

impl PartialEq for Registered {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Registered {}

impl fmt::Debug for Registered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spec().name)
    }
}

impl Format {
    /// Adds a format for the life of the process. See [`FileFormat`] for an example.
    ///
    /// A saved plan that opens its files loads only after the same call.
    ///
    /// # Errors
    ///
    /// If another format has its name or one of its extensions, or an extension is not a word in lower case.
    pub fn register(format: impl FileFormat) -> Result<Self> {
        let is_unfit = |extension: &&&str| extension.contains(|c: char| c == '.' || c.is_uppercase());
        if let Some(extension) = format.extensions().iter().find(is_unfit) {
            return Err(Error::invalid(format!("write the extension {extension:?} in lower case, with no dot")));
        }
        let link: &'static Link = leak(Link { spec: spec_of(leak(format)), next: OnceLock::new() });
        Self::BUILT_IN.iter().try_for_each(|known| check_distinct(&link.spec, known.spec()))?;
        let mut slot = &FIRST;
        loop {
            let occupant = *slot.get_or_init(|| link);
            if std::ptr::eq(occupant, link) {
                return Ok(Self::Custom(Registered(link)));
            }
            check_distinct(&link.spec, &occupant.spec)?;
            slot = &occupant.next;
        }
    }
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn check_distinct(new: &FormatSpec, known: &FormatSpec) -> Result<()> {
    match std::iter::once(&new.name).chain(new.extensions).find(|word| known.goes_by(word)) {
        Some(word) => Err(Error::invalid(format!("{word:?} already stands for {}; choose another", known.name))),
        None => Ok(()),
    }
}

fn spec_of(format: &'static dyn FileFormat) -> FormatSpec {
    let magic = format.magic();
    FormatSpec {
        extensions: format.extensions(),
        has_signature: leak(move |start: &[u8]| !magic.is_empty() && start.starts_with(magic)),
        ..FormatSpec::new(format.name(), Opener::Files(leak(move |files: Files, _: &OpenOptions| open(format, files))))
    }
}

/// The record of a chunk in the catalog is its first byte and its end.
struct CustomDecoder {
    format: &'static dyn FileFormat,
    catalog: Catalog,
}

fn open(format: &'static dyn FileFormat, files: Files) -> Opened {
    let index = move |files: &Files, file: usize| {
        let bytes: Buffer = files.bytes(file)?;
        let index = format.index(&bytes)?;
        match index.chunks.iter().find(|(_, span)| bytes.get(span.clone()).is_none()) {
            Some((_, span)) => Err(Error::data(format!("a chunk at bytes {span:?} lies outside the file; restore it"))),
            None => Ok(index),
        }
    };
    let kind = format!("custom {} {}", format.name(), format.version());
    Ok(Encoded::source(CustomDecoder { format, catalog: Catalog::open(files, &kind, index, add_file)? }))
}

fn add_file(index: FileIndex, catalog: &mut CatalogBuilder) -> Result<()> {
    catalog.add_schema(&index.schema, |_| false)?;
    if catalog.summary.schemas_differ {
        return Err(Error::invalid("this has other columns than the files before it; open it apart, and concat"));
    }
    let fields = index.schema.fields();
    for (rows, span) in index.chunks {
        for field in fields {
            // Columns of no fixed width are taken to share the chunk evenly.
            let fixed = field.data_type().primitive_width().map(|width| rows.saturating_mul(width as u64));
            catalog.add_bytes(field.name(), rows, fixed.unwrap_or((span.len() / fields.len()) as u64));
        }
        catalog.add_chunk(rows, vec![span.start as u64, span.end as u64])?;
    }
    Ok(())
}

impl Decoder for CustomDecoder {
    fn name(&self) -> &'static str {
        self.format.name()
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn decode(&self, chunk: usize, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
        let catalog = &self.catalog;
        let record = catalog.record(chunk);
        let bytes = catalog.files.read(catalog.file_of(chunk).0, record[0]..record[1])?;
        let field = catalog.schema.field(column);
        let array = self.format.decode(&bytes, field)?;
        let rows = catalog.rows_in(chunk);
        if array.len() as u64 != rows || array.data_type() != field.data_type() {
            return Err(Error::data(format!(
                "the format decoded {} rows of {}, but its index has {rows} of {}",
                array.len(),
                array.data_type(),
                field.data_type()
            )));
        }
        sink(arrays::take_ranges(array, ranges)?)
    }
}
