//! What the first bytes of a video file tell. FFmpeg reads a cut file as a shorter one, so that is found here.

use crate::base::endian::big_endian;

const MATROSKA: &[u8] = b"\x1a\x45\xdf\xa3";
const TRANSPORT_PACKET: usize = 188;

fn is_mp4(bytes: &[u8]) -> bool {
    matches!(bytes.get(4..8), Some(b"ftyp" | b"moov" | b"mdat" | b"wide" | b"free"))
}

fn is_avi(bytes: &[u8]) -> bool {
    bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"AVI ")
}

fn is_transport_stream(bytes: &[u8]) -> bool {
    (0..3).all(|nth| bytes.get(nth * TRANSPORT_PACKET) == Some(&0x47))
}

pub(super) fn is_video(bytes: &[u8]) -> bool {
    let is_other_mp4 = matches!(bytes.get(8..12), Some(b"M4A " | b"avif" | b"heic" | b"heix" | b"mif1"));
    (is_mp4(bytes) && !is_other_mp4) || is_avi(bytes) || bytes.starts_with(MATROSKA) || is_transport_stream(bytes)
}

/// Where the last box that holds samples or their index ends.
fn mp4_end(bytes: &[u8]) -> Option<u64> {
    let mut at = 0;
    loop {
        let size = match big_endian(bytes.get(at..at + 4)?) {
            1 => big_endian(bytes.get(at + 8..at + 16)?),
            size => size,
        };
        let end = (at as u64).checked_add(size).filter(|_| size >= 8)?;
        if end >= bytes.len() as u64 {
            return matches!(bytes.get(at + 4..at + 8)?, b"mdat" | b"moov" | b"moof").then_some(end);
        }
        at = end as usize;
    }
}

/// The segment follows the header. A recording leaves its size open.
fn matroska_end(bytes: &[u8]) -> Option<u64> {
    let end_of = |element: usize| {
        let width = bytes.get(element + 4)?.leading_zeros() as usize + 1;
        let mask = (width <= 8).then(|| (1_u64 << (7 * width)) - 1)?;
        let size = big_endian(bytes.get(element + 4..element + 4 + width)?) & mask;
        (size != mask).then_some((element + 4 + width) as u64 + size)
    };
    end_of(end_of(0)? as usize)
}

/// How many bytes the file would have if it were whole, where it has fewer.
pub(super) fn cut_from(bytes: &[u8]) -> Option<u64> {
    let stated = if is_mp4(bytes) {
        mp4_end(bytes)?
    } else if is_avi(bytes) {
        // A writer to a pipe leaves all bits set.
        Some(u32::from_le_bytes(*bytes[4..].first_chunk()?)).filter(|&size| size != u32::MAX)?.into()
    } else if bytes.starts_with(MATROSKA) {
        matroska_end(bytes)?
    } else {
        is_transport_stream(bytes).then(|| bytes.len().next_multiple_of(TRANSPORT_PACKET) as u64)?
    };
    (stated > bytes.len() as u64).then_some(stated)
}
