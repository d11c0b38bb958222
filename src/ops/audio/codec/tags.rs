//! ID3 and APE tags, which taggers put around any format.

pub(super) fn after_leading(mut bytes: &[u8]) -> &[u8] {
    while let [b'I', b'D', b'3', 2..=4, 0, flags, a, b, c, d, ..] = *bytes {
        let size = [a, b, c, d].iter().fold(0, |size, byte| size << 7 | usize::from(byte & 0x7f));
        bytes = bytes.get(size + if flags & 0x10 == 0 { 10 } else { 20 }..).unwrap_or_default();
    }
    bytes
}

pub(super) fn before_trailing(mut bytes: &[u8]) -> &[u8] {
    // Three letters alone would turn up by chance in a large corpus, so the year has to look like one too.
    if let Some((rest, tag)) = bytes.split_last_chunk::<128>()
        && tag.starts_with(b"TAG")
        && tag[93..97].iter().all(|byte| matches!(byte, 0 | b' '..=b'9'))
    {
        bytes = rest;
    }
    let Some(footer) = bytes.last_chunk::<32>().filter(|footer| footer.starts_with(b"APETAGEX")) else { return bytes };
    let header = if footer[23] & 0x80 == 0 { 0 } else { footer.len() };
    let size = u32::from_le_bytes(std::array::from_fn(|nth| footer[12 + nth])) as usize;
    bytes.len().checked_sub(size + header).map_or(bytes, |end| &bytes[..end])
}
