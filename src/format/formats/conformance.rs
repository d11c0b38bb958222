//! What every format must do, checked on a small file of each one in the registry.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, UInt16Array, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::array_value_to_string;

use super::{FileFormat, FileIndex, Format};
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::write::{WriteOptions, write};
use crate::format::{Access, Demand, OpenOptions, Source, arrays, open};

/// Row `n` of every sample holds the number `n`, which fits in a byte.
const ROWS: u16 = 250;

/// Only their own libraries make these, so the Python tests cover them.
const WITHOUT_SAMPLE: [Format; 5] = [Format::Folder, Format::Coco, Format::Lmdb, Format::MindRecord, Format::Mds];
/// Any start of such a file is a whole file too.
const WITHOUT_END: [Format; 2] = [Format::Csv, Format::Text];

/// `PAIR`, and then numbers of two bytes, in chunks of seven.
struct Pairs(&'static str, &'static [&'static str]);

impl FileFormat for Pairs {
    fn name(&self) -> &'static str {
        self.0
    }

    fn extensions(&self) -> &'static [&'static str] {
        self.1
    }

    fn magic(&self) -> &'static [u8] {
        b"PAIR"
    }

    fn index(&self, file: &[u8]) -> Result<FileIndex> {
        if !file.len().is_multiple_of(2) {
            return Err(Error::new(ErrorKind::Data, "the last number is cut short"));
        }
        let mut index = FileIndex::new(Schema::new(vec![Field::new("n", DataType::UInt16, false)]));
        for start in (4..file.len()).step_by(14) {
            let bytes = start..file.len().min(start + 14);
            index.add_chunk(bytes.len() as u64 / 2, bytes);
        }
        Ok(index)
    }

    fn decode(&self, chunk: &[u8], _: &Field) -> Result<ArrayRef> {
        Ok(Arc::new(UInt16Array::from_iter_values(chunk.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair)))))
    }
}

static PAIRS: LazyLock<Format> = LazyLock::new(|| Format::register(Pairs("pairs", &["prs"])).unwrap());

struct Sample {
    /// The file that holds the rows.
    path: PathBuf,
    options: OpenOptions,
    /// The column that holds the numbers.
    column: &'static str,
}

impl Sample {
    fn new(format: Format, folder: &Path) -> Self {
        let each = |bytes: fn(u16) -> Vec<u8>| (0..ROWS).flat_map(bytes).collect::<Vec<u8>>();
        let pairs = each(|n| n.to_le_bytes().into());
        let mut path = folder.join("sample").with_extension(format.extension());
        let mut options = OpenOptions::default();
        let (column, content) = match format {
            Format::Text => ("text", each(|n| format!("{n}\n").into())),
            Format::Raw => {
                options = options.dtype("uint16").row_length(1);
                ("input_ids", pairs)
            }
            Format::Megatron => {
                fs::write(&path, megatron_index()).unwrap();
                path.set_extension("bin");
                ("input_ids", pairs)
            }
            Format::Idx => {
                path.set_file_name("sample-labels-idx1-ubyte");
                ("label", [vec![0, 0, 8, 1], u32::from(ROWS).to_be_bytes().into(), each(|n| vec![n as u8])].concat())
            }
            Format::Numpy => {
                let header = format!("{{'descr': '<u2', 'fortran_order': False, 'shape': ({ROWS},), }}");
                ("array", [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), &pairs].concat())
            }
            Format::RecordIo => ("id", each(recordio_record)),
            _ if format == *PAIRS => ("n", [&b"PAIR"[..], &pairs].concat()),
            _ => {
                assert!(format.spec().writer.is_some(), "{format} needs a sample here");
                write_numbers(format, &path);
                return Self { path, options, column: if format == Format::WebDataset { "n.cls" } else { "n" } };
            }
        };
        fs::write(&path, content).unwrap();
        Self { path, options, column }
    }

    fn open(&self) -> Result<Arc<dyn Source>> {
        open(std::slice::from_ref(&self.path), &self.options)
    }
}

/// Each document is one sequence of one `uint16`.
fn megatron_index() -> Vec<u8> {
    let rows = u64::from(ROWS);
    let mut index = [&b"MMIDIDX\0\0"[..], &1_u64.to_le_bytes(), &[8]].concat();
    index.extend([rows, rows + 1].into_iter().flat_map(u64::to_le_bytes));
    index.extend((0..rows).flat_map(|_| 1_u32.to_le_bytes()));
    index.extend((0..rows).map(|row| 2 * row).chain(0..=rows).flat_map(u64::to_le_bytes));
    index
}

/// The mark, the length, a header with no labels and the id `n`, and four bytes of data.
fn recordio_record(n: u16) -> Vec<u8> {
    [0xced7_230a, 28, 0, 0, u32::from(n), 0, 0, 0, 7].into_iter().flat_map(u32::to_le_bytes).collect()
}

fn write_numbers(format: Format, path: &Path) {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS.into()));
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values((0..ROWS).map(|n| "é".repeat(1 + n as usize % 5))));
    let batch = RecordBatch::try_from_iter([("n", numbers), ("words", texts)]).unwrap();
    write(path, batch.schema(), &WriteOptions::new(format), &mut |sink| sink(batch.clone())).unwrap();
}

fn for_each_sample(check: impl Fn(Format, &Sample)) {
    LazyLock::force(&PAIRS);
    for format in Format::all().filter(|format| !WITHOUT_SAMPLE.contains(format)) {
        let folder = tempfile::tempdir().unwrap();
        check(format, &Sample::new(format, folder.path()));
    }
}

fn scan_all(source: &Arc<dyn Source>) -> Result<Vec<ArrayRef>> {
    let fields = source.schema().fields();
    let readers = Arc::clone(source).readers(&Vec::from_iter(0..fields.len()), Demand::ALL)?;
    let columns = readers.iter().zip(fields);
    columns.map(|(reader, field)| arrays::join(field.data_type(), &reader.scan(0..source.len())?)).collect()
}

#[test]
fn a_scan_gives_the_rows_that_were_stored() {
    for_each_sample(|format, sample| {
        let source = sample.open().unwrap();
        let column = &scan_all(&source).unwrap()[source.schema().index_of(sample.column).unwrap()];
        // Tokens come as lists of one.
        let number = |row| array_value_to_string(column, row).unwrap().trim_matches(['[', ']']).parse::<u16>().unwrap();
        assert!((0..column.len()).map(number).eq(0..ROWS), "{format}");
    });
}

#[test]
fn a_gather_of_any_rows_equals_the_scan() {
    let last = u64::from(ROWS) - 1;
    let scattered = (0..400).map(|nth| nth * 97 % (last + 1)).collect();
    let picks = [vec![0], vec![last], vec![5, 5, 5], (3..40).collect(), (0..=last).rev().collect(), scattered];
    for_each_sample(|format, sample| {
        let source = sample.open().unwrap();
        let scanned = scan_all(&source).unwrap();
        for access in [Access::Sequential, Access::Windowed(32), Access::Scattered] {
            let demand = Demand { access, ..Demand::ALL };
            let readers = Arc::clone(&source).readers(&Vec::from_iter(0..scanned.len()), demand).unwrap();
            for (reader, whole) in readers.iter().zip(&scanned) {
                for rows in &picks {
                    let expected = take(whole, &UInt64Array::from(rows.clone()), None).unwrap();
                    assert_eq!(&reader.gather(rows).unwrap(), &expected, "{format}, {access:?}");
                }
                assert!((4..=last).contains(&reader.step_end(3..last, 1)), "{format}, {access:?}");
            }
        }
    });
}

#[test]
fn a_cut_file_is_an_error_that_names_it() {
    for_each_sample(|format, sample| {
        if WITHOUT_END.contains(&format) {
            return;
        }
        let content = fs::read(&sample.path).unwrap();
        // An odd length is never the border of a binary record.
        fs::write(&sample.path, &content[..(content.len() / 2) | 1]).unwrap();
        let error = sample.open().and_then(|source| scan_all(&source)).expect_err(format.spec().name);
        assert!(error.file().is_some_and(|file| file.contains("sample")), "{format}: {error}");
    });
}

#[test]
fn a_format_is_saved_and_found_by_its_name() {
    LazyLock::force(&PAIRS);
    for format in Format::all() {
        let saved = serde_json::to_string(&format).unwrap();
        assert_eq!(serde_json::from_str::<Format>(&saved).unwrap(), format);
        if format != *PAIRS {
            assert_eq!(saved, format!("\"{format:?}\"").to_lowercase());
        }
        for extension in format.spec().extensions {
            assert_eq!(Format::by_name(Path::new(&format!("a.{extension}.gz"))), Some(format));
        }
    }
    assert_eq!(Format::by_name(Path::new("train.tfrecord-00000-of-00004")), Some(Format::TfRecord));
}

#[test]
fn a_registered_format_is_recognised_by_its_first_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let sample = Sample::new(*PAIRS, folder.path());
    let renamed = folder.path().join("no-extension");
    fs::rename(&sample.path, &renamed).unwrap();
    assert_eq!(Sample { path: renamed, ..sample }.open().unwrap().len(), u64::from(ROWS));
}

#[test]
fn a_name_or_an_extension_is_registered_once() {
    LazyLock::force(&PAIRS);
    for clash in [Pairs("pairs", &[]), Pairs("other", &["prs"]), Pairs("other", &["csv"]), Pairs("other", &[".x"])] {
        assert_eq!(Format::register(clash).unwrap_err().kind(), ErrorKind::Invalid);
    }
}
