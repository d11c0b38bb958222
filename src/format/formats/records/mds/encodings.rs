//! The encodings of MDS columns. Those that are not known here, and pickles, are read as bytes.

use crate::base::error::{Error, Result};
use crate::format::formats::records::seen::ItemType;
use crate::format::formats::records::{Cell, SeenColumn, damaged, number};

const PLAIN: u64 = 0;
const SHAPED: u64 = 1;
const TYPED_AND_SHAPED: u64 = 2;
const PIXELS: u64 = 3;
const FILES: u64 = 4;
/// The same after four spare bytes.
const LIST: u64 = 5;

/// An array's type, shape and values.
fn array(encoding: u64, mut item: ItemType, mut rest: &[u8]) -> Option<(ItemType, Vec<usize>, &[u8])> {
    if encoding == TYPED_AND_SHAPED {
        let code = *rest.split_off_first()?;
        item = ItemType::named(&format!("{}{}", ["uint", "int", "float"].get(usize::from(code % 8))?, code / 8 * 8))?;
    }
    let rank_and_width = *rest.split_off_first()?;
    let (rank, width) = (usize::from(rank_and_width >> 2), 1 << (rank_and_width & 3));
    let side = |bytes: &[u8]| bytes.iter().rev().fold(0, |side, &byte| side << 8 | usize::from(byte));
    let shape: Vec<_> = rest.split_off(..rank * width)?.chunks(width).map(side).collect();
    let size = shape.iter().try_fold(item.width(), |size, &side| size.checked_mul(side))?;
    (size == rest.len()).then_some((item, shape, rest))
}

/// `seen`, with what the encoding says. `first` gives a value of the column, for what only the values say.
pub(super) fn plan(
    encoding: &str,
    mut seen: SeenColumn,
    first: impl FnOnce() -> Result<Option<Vec<u8>>>,
) -> Result<SeenColumn> {
    let parts: Vec<_> = encoding.split(':').collect();
    let unknown = || Error::data(format!("the encoding {encoding:?} is damaged; restore the index"));
    let (code, item, sides) = match parts[..] {
        ["int"] => (PLAIN, ItemType::Signed(64), Vec::new()),
        ["ndarray", name, shape] => {
            let sides: Option<_> = shape.split(',').map(|side| side.trim().parse().ok().map(Some)).collect();
            (PLAIN, ItemType::named(name).ok_or_else(unknown)?, sides.ok_or_else(unknown)?)
        }
        ["ndarray"] | ["ndarray", _] => {
            let (code, item) = parts
                .get(1)
                .and_then(|name| ItemType::named(name))
                .map_or((TYPED_AND_SHAPED, ItemType::Unknown), |item| (SHAPED, item));
            let found =
                first()?.and_then(|value| array(code, item, &value).map(|(item, shape, _)| (item, shape.len())));
            let (item, rank) = found.unwrap_or((ItemType::Unknown, 0));
            (code, item, vec![None; rank])
        }
        ["pil"] => (PIXELS, ItemType::Unsigned(8), vec![None; 3]),
        ["jpeg_array" | "jpegarray"] => (FILES, ItemType::Bytes, vec![None]),
        ["list[jpeg]" | "list[png]" | "list[pil]"] => (LIST, ItemType::Bytes, vec![None]),
        _ => (PLAIN, ItemType::named(encoding).unwrap_or(ItemType::Bytes), Vec::new()),
    };
    seen.code[0] = code;
    Ok(SeenColumn { item, sides, is_text: encoding == "json" || encoding.starts_with("str"), ..seen })
}

fn files(mut rest: &[u8]) -> Option<Cell<'_>> {
    let count = number::<4>(rest.split_off(..4)?, 0)? as usize;
    let sizes = rest.split_off(..4 * count)?.as_chunks().0.iter();
    sizes
        .map(|&size| rest.split_off(..u32::from_le_bytes(size) as usize).map(Cell::from))
        .collect::<Option<_>>()
        .map(Cell::List)
}

fn pixels(value: &[u8]) -> Result<Option<Cell<'_>>> {
    let [Some(width), Some(height), Some(len)] = [0, 4, 8].map(|at| number::<4>(value, at).map(|word| word as usize))
    else {
        return Ok(None);
    };
    let Some((mode, pixels)) = value[12..].split_at_checked(len) else { return Ok(None) };
    let channels = [&b"L"[..], b"LA", b"RGB", b"RGBA"].iter().position(|known| *known == mode).ok_or_else(|| {
        let mode = mode[..len.min(8)].escape_ascii();
        Error::data(format!("this image has the mode {mode}, and only L, LA, RGB and RGBA are read; store it as png"))
    })?;
    Ok(Some(Cell::Shaped(pixels.into(), vec![height, width, channels + 1])))
}

pub(super) fn decode<'a>(column: &SeenColumn, value: &'a [u8]) -> Result<Cell<'a>> {
    let cell = match column.code[0] {
        PLAIN => Some(value.into()),
        PIXELS => pixels(value)?,
        FILES => files(value),
        LIST => value.get(4..).and_then(files),
        encoding => match array(encoding, column.item, value) {
            Some((item, shape, _)) if (item, shape.len()) != (column.item, column.sides.len()) => {
                return Err(Error::data(
                    "this array has another type or rank than its shard's first; write them alike",
                ));
            }
            found => found.map(|(_, shape, values)| Cell::Shaped(values.into(), shape)),
        },
    };
    cell.ok_or_else(|| damaged("this value is damaged"))
}
