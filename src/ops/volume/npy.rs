//! The header of an `.npy` file, through `npyz`.

use std::cell::RefCell;
use std::collections::HashMap;

use arrow::datatypes::DataType;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr};

use super::strided::{Bytes, Strided};
use crate::base::error::{Error, Result, catching};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy, too, takes a longer header for an attack.
pub(crate) const MAX_HEADER_BYTES: usize = 10_000;
/// The brackets of a dictionary, its list of fields, a field and its shape.
const MAX_DEPTH: i32 = 4;
/// A thread remembers this many parsed headers of up to `MAX_CACHED_LEN` bytes, or about 2 MB.
const MAX_CACHED: usize = 4096;
const MAX_CACHED_LEN: usize = 256;

thread_local! {
    /// Parsing costs more than all else that is done to a small array, and the rows of a column repeat their headers.
    static PARSED: RefCell<HashMap<Vec<u8>, NpyHeader>> = RefCell::default();
}

/// The code of each type of number, and its name.
pub(super) const NUMBERS: [(&str, &str, DataType); 11] = [
    ("f4", "float32", DataType::Float32),
    ("f2", "float16", DataType::Float16),
    ("f8", "float64", DataType::Float64),
    ("u1", "uint8", DataType::UInt8),
    ("u2", "uint16", DataType::UInt16),
    ("u4", "uint32", DataType::UInt32),
    ("u8", "uint64", DataType::UInt64),
    ("i1", "int8", DataType::Int8),
    ("i2", "int16", DataType::Int16),
    ("i4", "int32", DataType::Int32),
    ("i8", "int64", DataType::Int64),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Header {
    /// A number, `Boolean`, `Utf8` for characters of four bytes, or `Binary`.
    pub(crate) data_type: DataType,
    /// The bytes of one element.
    pub(crate) width: usize,
    /// From one element to the next. It is more than `width` for a field of records.
    pub(crate) step: usize,
    pub(crate) is_swapped: bool,
    pub(crate) is_fortran: bool,
    pub(crate) shape: Vec<usize>,
    /// Where the values begin.
    pub(crate) start: usize,
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::data(format!("this NumPy array is damaged or cut short ({why}); restore it, or save it again"))
}

fn has_parts() -> Error {
    Error::data("a field of this NumPy array has parts; save each as an array of an .npz file")
}

/// The type of an element, and its bytes.
fn element(descr: &TypeStr) -> Result<(DataType, usize)> {
    let refuse = |what: &str, remedy: &str| Err(Error::data(format!("this NumPy array holds {what}; {remedy}")));
    let name = descr.to_string();
    let number = NUMBERS.into_iter().find(|number| number.0 == &name[1..]);
    let width = descr.num_bytes().filter(|_| (1..=u64::from(u16::MAX)).contains(&descr.size_field()));
    match (number, descr.type_char(), width) {
        (Some((.., data_type)), _, Some(width)) => Ok((data_type, width)),
        (_, TypeChar::Bool, Some(width)) => Ok((DataType::Boolean, width)),
        (_, TypeChar::UnicodeStr, Some(width)) => Ok((DataType::Utf8, width)),
        (_, TypeChar::ByteStr, Some(width)) => Ok((DataType::Binary, width)),
        (_, TypeChar::Object, _) => refuse(
            "pickled objects, which are never loaded, as that could run code",
            "save arrays of numbers or of str, or write ragged ones as Parquet",
        ),
        (_, TypeChar::Complex, _) => refuse("complex numbers", "save their parts along an axis, as floats"),
        _ => refuse(&format!("the type {name:?}"), "convert it to numbers with astype"),
    }
}

/// The parser's time doubles with each level of brackets, so they are counted first.
fn is_shallow(text: &[u8]) -> bool {
    let (mut bytes, mut quote, mut depth) = (text.iter(), None, 0);
    while let Some(&byte) = bytes.next() {
        match (quote, byte) {
            // The name in a \N{...} escape could hide a quote. NumPy writes none.
            (_, b'\\') if bytes.next() == Some(&b'N') => return false,
            (None, b'\'' | b'"') => quote = Some(byte),
            (Some(open), _) if open == byte => quote = None,
            (None, b'(' | b'[' | b'{') if depth == MAX_DEPTH => return false,
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') => depth -= 1,
            _ => {}
        }
    }
    true
}

/// Parses the dictionary of a header, which is Latin-1 before version 3.
fn parse_dictionary(text: &[u8], version: u8) -> Result<NpyHeader> {
    if let Some(header) = PARSED.with_borrow(|parsed| parsed.get(text).cloned()) {
        return Ok(header);
    }
    if !is_shallow(text) {
        return Err(has_parts());
    }
    // `npyz` takes only UTF-8, and not the L that Python 2 wrote after the sides of the shape, which comes last.
    let unicode: String = if version == 3 {
        String::from_utf8_lossy(text).into()
    } else {
        text.iter().copied().map(char::from).collect()
    };
    let (keys, shape) = unicode.trim_end().split_at(unicode.rfind(['\'', '"']).unwrap_or(0));
    let unicode = format!("{keys}{}", shape.replace('L', ""));
    let file = [MAGIC, &[3, 0], &(unicode.len() as u32).to_le_bytes(), unicode.as_bytes()].concat();
    // Where overflow is checked, `npyz` panics on a huge shape.
    let header = catching(
        |_| damaged("its shape needs more bytes than a file has"),
        || NpyHeader::from_reader(file.as_slice()).map_err(|_| damaged("its header cannot be read")),
    )?;
    if text.len() <= MAX_CACHED_LEN && text.is_ascii() {
        PARSED.with_borrow_mut(|parsed| {
            if parsed.len() == MAX_CACHED {
                parsed.clear();
            }
            parsed.insert(text.to_vec(), header.clone());
        });
    }
    Ok(header)
}

impl Header {
    /// From the first bytes of a file that has `size` in all.
    pub(crate) fn parse(bytes: &[u8], size: usize) -> Result<Self> {
        match Self::of_fields(bytes, size)?.pop() {
            Some((None, whole)) => Ok(whole),
            _ => {
                Err(Error::data("this NumPy array has named fields; open it as an .npy file, or save each field apart"))
            }
        }
    }

    /// Each field of an array of records as an array. Any other array is one field without a name.
    pub(crate) fn of_fields(bytes: &[u8], size: usize) -> Result<Vec<(Option<String>, Self)>> {
        let (length, first) = match *bytes.strip_prefix(MAGIC).unwrap_or_default() {
            [1, _, a, b, ..] => (usize::from(u16::from_le_bytes([a, b])), 10),
            [2 | 3, _, a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]) as usize, 12),
            _ if bytes.is_empty() => return Err(damaged("it is empty")),
            _ if bytes.starts_with(b"\x80") => {
                return Err(Error::data("this is a pickle, which is never loaded; save it with numpy.save"));
            }
            _ => return Err(Error::data("this is not an .npy or .npz file; save the array with numpy.save")),
        };
        let text = bytes.get(first..first + length).filter(|_| length <= MAX_HEADER_BYTES);
        let text = text.ok_or_else(|| damaged("its header is incomplete"))?;
        let parsed = parse_dictionary(text, bytes[MAGIC.len()])?;
        let shape: Vec<usize> = parsed.shape().iter().map(|&side| side as usize).collect();
        let types: Vec<_> = match parsed.dtype() {
            DType::Record(fields) => fields.into_iter().map(|field| (Some(field.name), field.dtype)).collect(),
            plain => vec![(None, plain)],
        };
        let mut fields = Vec::new();
        let mut step = 0;
        let is_fortran = parsed.order() == Order::Fortran;
        for (name, dtype) in types {
            let DType::Plain(descr) = dtype else { return Err(has_parts()) };
            // Aligned records have nameless gaps.
            if let (Some(""), TypeChar::RawData, Ok(gap)) =
                (name.as_deref(), descr.type_char(), u16::try_from(descr.size_field()))
            {
                step += usize::from(gap);
                continue;
            }
            let (data_type, width) = element(&descr)?;
            let start = first + length + step;
            let is_swapped = ![Endianness::Irrelevant, Endianness::of_machine()].contains(&descr.endianness());
            let header = Self { data_type, width, step: 0, is_swapped, is_fortran, shape: shape.clone(), start };
            fields.push((name, header));
            step += width;
        }
        fields.iter_mut().for_each(|(_, header)| header.step = step);
        // An axis of 0 must not hide others whose product overflows.
        let most =
            shape.iter().try_fold(step.max(1) as isize, |all, &side| all.checked_mul(side.max(1).try_into().ok()?));
        let (needed, has) = (most.map(|_| step * shape.iter().product::<usize>()), size.saturating_sub(first + length));
        match needed {
            _ if fields.is_empty() => Err(damaged("its header cannot be read")),
            Some(needed) if needed == has => Ok(fields),
            Some(needed) if needed < has => Err(Error::data(
                "more follows this NumPy array, as when several are saved to one file; save them with numpy.savez",
            )),
            _ => Err(damaged(format!("the shape {shape:?} needs more than its {has} bytes"))),
        }
    }

    pub(crate) fn is_number(&self) -> bool {
        !matches!(self.data_type, DataType::Utf8 | DataType::Binary)
    }

    /// `file` is the whole of what the header came from. Booleans are `uint8`, and texts are their bytes.
    pub(crate) fn view<'a>(&self, file: Bytes<'a>) -> Strided<'a> {
        let data_type = match &self.data_type {
            DataType::Boolean => DataType::UInt8,
            number if self.is_number() => number.clone(),
            _ => DataType::FixedSizeBinary(self.width as i32),
        };
        let mut shape = self.shape.clone();
        let rank = self.shape.len();
        if self.is_fortran {
            shape.reverse();
        }
        let mut view = Strided::new(file, self.start, data_type, shape, self.is_swapped && self.is_number());
        view.spread(self.step);
        if self.is_fortran {
            view.transpose(&(0..rank).rev().collect::<Vec<_>>());
        }
        view
    }
}
