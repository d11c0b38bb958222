//! The wire format of Protocol Buffers. Values are slices of the message, so that a record's image is never copied
//! to reach its label, as generated code would.

use crate::format::formats::varint::{push_varint, varint};

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Number(u64),
    /// A number of four or eight bytes.
    Fixed(&'a [u8]),
    Bytes(&'a [u8]),
}

/// Shows `visit` each field with its number. `None` if the message is malformed, or `visit` says so.
pub(super) fn fields<'a>(mut rest: &'a [u8], mut visit: impl FnMut(u64, Value<'a>) -> Option<()>) -> Option<()> {
    while !rest.is_empty() {
        let key = varint(&mut rest)?;
        let value = match key & 7 {
            0 => Value::Number(varint(&mut rest)?),
            1 => Value::Fixed(rest.split_off(..8)?),
            5 => Value::Fixed(rest.split_off(..4)?),
            2 => {
                let len = varint(&mut rest)?.try_into().ok()?;
                Value::Bytes(rest.split_off(..len)?)
            }
            _ => return None,
        };
        visit(key >> 3, value)?;
    }
    Some(())
}

impl<'a> Value<'a> {
    pub(super) fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub(super) fn number(self) -> Option<u64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    /// One float of a repeated field, or several that are packed.
    pub(super) fn floats(self, width: usize) -> Option<&'a [u8]> {
        match self {
            Self::Fixed(bytes) | Self::Bytes(bytes) => bytes.len().is_multiple_of(width).then_some(bytes),
            Self::Number(_) => None,
        }
    }

    /// Likewise for integers, of which it adds the lowest `width` bytes to `out`.
    pub(super) fn integers(self, width: usize, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Number(number) => out.extend_from_slice(&number.to_le_bytes()[..width]),
            Self::Bytes(mut rest) => {
                while !rest.is_empty() {
                    out.extend_from_slice(&varint(&mut rest)?.to_le_bytes()[..width]);
                }
            }
            Self::Fixed(_) => return None,
        }
        Some(())
    }
}

/// Adds a field of bytes, or a message, that `write` appends.
pub(crate) fn put_nested<T>(field: u64, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    push_varint(out, field << 3 | 2);
    let (start, written, mut length) = (out.len(), write(out), Vec::new());
    push_varint(&mut length, (out.len() - start) as u64);
    out.splice(start..start, length);
    written
}
