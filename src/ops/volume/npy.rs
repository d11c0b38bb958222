//! The header of an `.npy` file.

use arrow::datatypes::DataType;

use super::strided::{Bytes, Strided};
use crate::base::error::{Error, Result};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy, too, takes a longer header for an attack.
pub(crate) const LONGEST_HEADER: usize = 10_000;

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

fn element(descr: &str) -> Result<(DataType, usize)> {
    let refuse = |what: &str, remedy: &str| Err(Error::data(format!("this NumPy array holds {what}; {remedy}")));
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let count = code.get(1..).and_then(|count| count.parse::<u16>().ok()).filter(|&count| count > 0).map(usize::from);
    match (NUMBERS.into_iter().find(|own| own.0 == code), code.as_bytes().first(), count) {
        (Some((.., data_type)), _, Some(width)) => Ok((data_type, width)),
        (_, Some(b'b'), Some(1)) => Ok((DataType::Boolean, 1)),
        (_, Some(b'U'), Some(characters)) => Ok((DataType::Utf8, 4 * characters)),
        (_, Some(b'S'), Some(bytes)) => Ok((DataType::Binary, bytes)),
        (_, Some(b'O'), _) => refuse(
            "pickled objects, which are never loaded, as that could run code",
            "save arrays of numbers or of str, or write ragged ones as Parquet",
        ),
        (_, Some(b'c'), _) => refuse("complex numbers", "save their parts along an axis, as floats"),
        _ => refuse(&format!("the type {:?}", descr.escape_default().to_string()), "convert it to numbers with astype"),
    }
}

/// The name and the type of each field in `('a', '<f8'), ('b', '<i4')]`, unless one is more than a single value.
fn named_types(mut list: &str) -> Option<Vec<(&str, &str)>> {
    let mut fields = Vec::new();
    while !list.starts_with(']') {
        let (name, rest) = list.strip_prefix("('")?.split_once("', '").filter(|(name, _)| !name.contains('\''))?;
        let (descr, rest) = rest.split_once('\'')?;
        fields.push((name, descr));
        list = rest.strip_prefix(')')?.trim_start_matches([',', ' ']);
    }
    Some(fields).filter(|fields| !fields.is_empty())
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
        let text = bytes.get(first..first + length).filter(|_| length <= LONGEST_HEADER);
        let text = text.ok_or_else(|| damaged("its header is incomplete"))?;
        // Before version 3, it is Latin-1.
        let text: String = match bytes[MAGIC.len()] {
            3 => String::from_utf8_lossy(text).into(),
            _ => text.iter().copied().map(char::from).collect(),
        };
        let text = text.replace('"', "'");
        // A field may be named as a key is, but no colon follows it.
        let value = |key: &str| {
            text.match_indices(&format!("'{key}'"))
                .find_map(|(at, key)| Some(text[at + key.len()..].trim_start().strip_prefix(':')?.trim_start()))
        };
        let within = |key, open, close| Some(value(key)?.strip_prefix(open)?.split_once(close)?.0);
        let nested = || Error::data("a field of this NumPy array has parts; save each as an array of an .npz file");
        let types = match value("descr").and_then(|descr| descr.strip_prefix('[')) {
            Some(list) => Some(
                named_types(list).ok_or_else(nested)?.into_iter().map(|(name, descr)| (Some(name), descr)).collect(),
            ),
            None => within("descr", '\'', '\'').map(|descr| vec![(None, descr)]),
        };
        // Python 2 wrote an L after long integers.
        let sides = within("shape", '(', ')').map(|all| all.split(',').map(|side| side.trim().trim_end_matches('L')));
        let shape: Option<Vec<usize>> =
            sides.and_then(|sides| sides.filter(|side| !side.is_empty()).map(|side| side.parse().ok()).collect());
        let order = value("fortran_order").filter(|order| order.starts_with("True") || order.starts_with("False"));
        let (Some(types), Some(shape), Some(order)) = (types, shape, order) else {
            return Err(damaged("its header cannot be read"));
        };
        let (mut fields, mut step, is_fortran) = (Vec::new(), 0, order.starts_with("True"));
        for (name, descr) in types {
            // Aligned records have nameless gaps.
            if let (Some(""), Some(Ok(gap))) = (name, descr.strip_prefix("|V").map(str::parse::<u16>)) {
                step += usize::from(gap);
                continue;
            }
            let ((data_type, width), start) = (element(descr)?, first + length + step);
            let is_swapped = descr.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' });
            let header = Self { data_type, width, step: 0, is_swapped, is_fortran, shape: shape.clone(), start };
            fields.push((name.map(str::to_owned), header));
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
        let (mut shape, rank) = (self.shape.clone(), self.shape.len());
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
