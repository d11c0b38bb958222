//! What all values of a column have in common, and the type that follows from it.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::ops::tensor;

/// More names than this are not columns, but something else taken for them.
pub(super) const MAX_COLUMNS: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum ItemType {
    /// The items of an empty list, which states no type.
    #[default]
    Unknown,
    Bytes,
    Signed(u8),
    Unsigned(u8),
    Float(u8),
}

impl ItemType {
    /// By NumPy's name.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (kind, bits) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
        match (kind, bits.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))?) {
            ("int", bits) => Some(Self::Signed(bits)),
            ("uint", bits) => Some(Self::Unsigned(bits)),
            ("float", bits @ 16..) => Some(Self::Float(bits)),
            _ => None,
        }
    }

    pub(super) fn width(self) -> usize {
        if let Self::Signed(bits) | Self::Unsigned(bits) | Self::Float(bits) = self { usize::from(bits / 8) } else { 1 }
    }

    fn data_type(self) -> DataType {
        use DataType::*;
        let nth = self.width().ilog2() as usize;
        match self {
            Self::Unknown | Self::Bytes => Binary,
            Self::Signed(_) => [Int8, Int16, Int32, Int64][nth].clone(),
            Self::Unsigned(_) => [UInt8, UInt16, UInt32, UInt64][nth].clone(),
            Self::Float(_) => [Float16, Float16, Float32, Float64][nth].clone(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct SeenColumn {
    /// Which of a row's parts holds it.
    pub(super) part: usize,
    /// What its format needs to find it there.
    pub(super) code: Vec<u64>,
    pub(super) name: String,
    pub(super) item: ItemType,
    /// None for one value.
    pub(super) sides: Vec<Option<usize>>,
    /// Whether a list of one is how the format stores one value.
    pub(super) may_be_scalar: bool,
    /// Whether a row is a list of such values.
    pub(super) is_sequence: bool,
    pub(super) is_text: bool,
    /// Whether it is whole records, which were not of the kind that has columns.
    pub(super) is_raw: bool,
    /// Whether all values are whole numbers, though they are stored as floats or as text.
    pub(super) is_whole: bool,
    /// How many have a value, and the size of those.
    pub(super) rows: u64,
    pub(super) bytes: u64,
}

/// UTF-8 with no control characters but those of layout. Raw numbers, too, are often valid UTF-8.
pub(super) fn is_text(bytes: &[u8]) -> bool {
    let is_odd = |&byte: &u8| matches!(byte, 0..=8 | 14..=26 | 28..=31);
    // The first test ends early for nearly all that is not text.
    !bytes.chunks(64).any(|part| part.iter().fold(false, |any, byte| any | is_odd(byte)))
        && simdutf8::basic::from_utf8(bytes).is_ok()
}

impl SeenColumn {
    pub(super) fn new(name: &str, item: ItemType) -> Self {
        Self { name: name.to_owned(), item, rows: 1, ..Self::default() }
    }

    fn describe(&self) -> String {
        let item = self.item.data_type().to_string().to_lowercase();
        format!("{}{item} with {} axes", if self.is_sequence { "a sequence of " } else { "" }, self.sides.len())
    }

    pub(super) fn add(&mut self, other: &Self) -> Result<()> {
        let (rows, bytes) = (self.rows + other.rows, self.bytes.saturating_add(other.bytes));
        if self.item == ItemType::Unknown {
            *self = other.clone();
        } else if other.item != ItemType::Unknown {
            if (self.item, self.sides.len(), self.is_sequence) != (other.item, other.sides.len(), other.is_sequence) {
                let (here, before) = (other.describe(), self.describe());
                let message =
                    format!("this is {here} here, but {before} before; open such files apart, cast, and concat");
                return Err(Error::data(message).in_column(&self.name));
            }
            self.sides
                .iter_mut()
                .zip(&other.sides)
                .for_each(|(side, other_side)| *side = side.filter(|_| side == other_side));
            (self.is_text, self.is_whole) = (self.is_text && other.is_text, self.is_whole && other.is_whole);
        }
        (self.rows, self.bytes) = (rows, bytes);
        Ok(())
    }

    /// The field that values are read as. It is then cast to the type that is `stated`.
    pub(super) fn field(&self, stated: Option<&DataType>) -> Result<Field> {
        let (mut innermost, mut depth) = (stated, 0);
        while let Some(item) = innermost.and_then(tensor::item_of) {
            (innermost, depth) = (Some(item.data_type()), depth + 1);
        }
        let item = match self.item {
            _ if self.is_whole && innermost.is_none_or(DataType::is_integer) => DataType::Int64,
            ItemType::Bytes if innermost.map_or(self.is_text, |stated_type| !stated_type.is_binary()) => DataType::Utf8,
            item => item.data_type(),
        };
        let field = match self.sides[..] {
            [] => Field::new(&self.name, item, true),
            // A cast to a list would turn a missing value into a list of one null.
            [Some(1)] if self.may_be_scalar && depth <= usize::from(self.is_sequence) => {
                Field::new(&self.name, item, true)
            }
            [Some(len @ 1..=0x7fff_ffff)] if item.is_primitive() => {
                Field::new(&self.name, DataType::new_fixed_size_list(item, len as i32, true), true)
            }
            [_] => Field::new(&self.name, DataType::new_list(item, true), true),
            _ => tensor::field(&self.name, item, &self.sides, "")?,
        };
        Ok(if self.is_sequence {
            Field::new(&self.name, DataType::new_list(field.data_type().clone(), true), true)
        } else {
            field
        })
    }
}

/// The columns of records that name their own, in the order of their names.
#[derive(Default)]
pub(super) struct SeenColumns(BTreeMap<String, SeenColumn>);

impl SeenColumns {
    pub(super) fn add(&mut self, seen: SeenColumn) -> Result<()> {
        let is_full = self.0.len() == MAX_COLUMNS;
        match self.0.get_mut(&seen.name) {
            Some(known) => known.add(&seen)?,
            None if is_full => {
                return Err(Error::data(format!("the records have over {MAX_COLUMNS} names of columns; use fewer")));
            }
            None => drop(self.0.insert(seen.name.clone(), seen)),
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Vec<SeenColumn> {
        self.0.into_values().collect()
    }
}
