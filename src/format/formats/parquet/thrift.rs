//! Just enough of Thrift's compact protocol for page headers and offset indices, which the `parquet`
//! crate does not expose without decompressing the pages.

use std::ops::Range;

use crate::format::formats::varint::varint;

/// Parquet's own structs nest less deeply, so only damage reaches this. It bounds the recursion.
const MAX_DEPTH: usize = 8;

/// Reads a struct off the front of `bytes`, showing `visit` each integer and boolean with the field
/// numbers that lead to it. `None` if it is malformed.
pub(super) fn read_struct(bytes: &mut &[u8], visit: &mut dyn FnMut(&[i64], i64)) -> Option<()> {
    value(bytes, 12, &mut Vec::new(), 0, &mut Visitor { number: visit, field: &mut |_, _, _| () })
}

/// Shows `visit` where each field of the struct in `bytes` lies, at any depth, with the numbers that lead to it.
pub(super) fn for_each_field(mut bytes: &[u8], visit: &mut dyn FnMut(&[i64], Range<usize>)) -> Option<()> {
    let len = bytes.len();
    let field = &mut |path: &[i64], before: usize, after: usize| visit(path, len - before..len - after);
    value(&mut bytes, 12, &mut Vec::new(), 0, &mut Visitor { number: &mut |_, _| (), field })
}

/// Takes a field's path, and how many bytes were left before it and after it.
type VisitField<'a> = &'a mut dyn FnMut(&[i64], usize, usize);

struct Visitor<'a> {
    number: &'a mut dyn FnMut(&[i64], i64),
    field: VisitField<'a>,
}

fn signed(bytes: &mut &[u8]) -> Option<i64> {
    varint(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn value(bytes: &mut &[u8], kind: u8, path: &mut Vec<i64>, depth: usize, visit: &mut Visitor) -> Option<()> {
    match kind {
        _ if depth > MAX_DEPTH => return None,
        1..=3 => _ = bytes.split_off_first()?,
        4..=6 => (visit.number)(path, signed(bytes)?),
        7 => _ = bytes.split_off(..8)?,
        8 => {
            let len = varint(bytes)? as usize;
            bytes.split_off(..len)?;
        }
        9 | 10 => {
            let header = *bytes.split_off_first()?;
            let count = if header >> 4 == 15 { varint(bytes)? } else { u64::from(header >> 4) };
            (0..count).try_for_each(|_| value(bytes, header & 15, path, depth + 1, visit))?;
        }
        12 => {
            let mut field = 0_i64;
            while let header @ 1.. = *bytes.split_off_first()? {
                let before = bytes.len() + 1;
                field = if header >> 4 == 0 { signed(bytes)? } else { field.checked_add(i64::from(header >> 4))? };
                path.push(field);
                match header & 15 {
                    // A boolean field has its value in its type.
                    kind @ (1 | 2) => (visit.number)(path, i64::from(kind == 1)),
                    kind => value(bytes, kind, path, depth + 1, visit)?,
                }
                (visit.field)(path, before, bytes.len());
                path.pop();
            }
        }
        _ => return None,
    }
    Some(())
}
