//! Mending footers that break the format in ways that other readers pass over.

use super::thrift;

const STRING: u8 = 8;
const STRUCT: u8 = 12;
/// In the upper half of a field's first byte, which says how far its number is from that of the field before.
const ONE_FIELD: u8 = 0x10;
/// The converted type 24, in zigzag form, which parquet-cpp gave a column of nulls before 1.4.
const OLD_NULL_TYPE: u8 = 48;
/// The logical type that took its place: field 11 of a union, an empty struct.
const NULL_TYPE: [u8; 3] = [11 * ONE_FIELD + STRUCT, 0, 0];

/// The footer of `file` without those faults. `None` if it is not even Thrift.
pub(super) fn repaired_footer(file: &[u8]) -> Option<Vec<u8>> {
    let (rest, len) = file.strip_suffix(b"PAR1")?.split_last_chunk::<4>()?;
    let footer = &rest[rest.len().checked_sub(u32::from_le_bytes(*len) as usize)?..];
    let (mut repaired, mut copied) = (Vec::new(), 0);
    thrift::for_each_field(footer, &mut |path, place| {
        let field = &footer[place.clone()];
        let replacement = match (path, field) {
            // Field 6 of a schema's element becomes field 10.
            ([2, 6], &[first @ 0x10..0xc0, OLD_NULL_TYPE]) => {
                [&[(first & 0xf0) + 4 * ONE_FIELD + STRUCT][..], &NULL_TYPE].concat()
            }
            // A note's value must be text, but fastparquet took any value and pyarrow takes any bytes. As a field
            // that the format does not have, it is skipped.
            ([5, 2], &[first @ 0x10..0xf0, ref value @ ..]) if first & 0x0f != STRING || !is_text(value) => {
                [&[first + ONE_FIELD][..], value].concat()
            }
            _ => return,
        };
        repaired.extend_from_slice(&footer[copied.min(place.start)..place.start]);
        repaired.extend(replacement);
        copied = place.end;
    })?;
    repaired.extend_from_slice(&footer[copied..]);
    Some(repaired)
}

/// `value` starts with its length.
fn is_text(mut value: &[u8]) -> bool {
    crate::format::formats::varint::varint(&mut value).is_some() && str::from_utf8(value).is_ok()
}
