//! The pages of Ogg. Its readers pass over a damaged or missing one, which would silently shorten the clip.

use std::collections::HashMap;

use symphonia::core::checksum::Crc32;
use symphonia::core::io::Monitor;

const HEADER: usize = 27;
const CHECKSUM: usize = 22;
const STARTS_STREAM: u8 = 2;
const ENDS_STREAM: u8 = 4;

fn first_page(bytes: &[u8]) -> Option<&[u8]> {
    let sizes = bytes.get(HEADER..)?.get(..usize::from(bytes[HEADER - 1]))?;
    bytes.get(..HEADER + sizes.len() + sizes.iter().copied().map(usize::from).sum::<usize>())
}

/// Says what is wrong, unless all pages are whole and in order. Anything may follow the last.
pub(super) fn check_pages(mut bytes: &[u8]) -> Result<(), &'static str> {
    let (mut numbers, mut has_ended) = (HashMap::new(), false);
    while bytes.starts_with(b"OggS") {
        let page = first_page(bytes).ok_or("it ends within a page")?;
        let field = |at: usize| u32::from_le_bytes(std::array::from_fn(|nth| page[at + nth]));
        let mut sum = Crc32::new(0);
        [&page[..CHECKSUM], &[0; 4], &page[CHECKSUM + 4..]].into_iter().for_each(|part| sum.process_buf_bytes(part));
        if sum.crc() != field(CHECKSUM) {
            return Err("a page fails its checksum");
        }
        let (flags, stream, number) = (page[5], field(14), field(18));
        // A recording of a broadcast skips the pages between the headers, which have no position, and its start.
        let is_header = page[6..14].iter().all(|&byte| byte == 0) || page[6..14] == [0xff; 8];
        let before = numbers.insert(stream, (number, is_header)).filter(|_| flags & STARTS_STREAM == 0);
        if before.is_some_and(|(before, was_header)| !was_header && before.wrapping_add(1) != number) {
            return Err("a page is missing");
        }
        (bytes, has_ended) = (&bytes[page.len()..], flags & ENDS_STREAM != 0);
    }
    if has_ended { Ok(()) } else { Err("its last page is missing, or a page has lost its mark") }
}
