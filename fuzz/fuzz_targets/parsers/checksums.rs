//! Makes checksums right again, so that damage reaches the code behind them. Each stops where the framing ends.

use crc_fast::CrcAlgorithm::{Crc32Cksum, Crc32Iscsi, Crc32IsoHdlc};
use crc_fast::checksum;

pub fn tfrecord(mut rest: &mut [u8]) -> Option<()> {
    let mut seal = |len: usize| {
        let (part, stated) = (rest.split_off_mut(..len)?, rest.split_off_mut(..4)?);
        let sum = (checksum(Crc32Iscsi, part) as u32).rotate_right(15).wrapping_add(0xa282_ead8);
        stated.copy_from_slice(&sum.to_le_bytes());
        Some(part.first_chunk().map_or(0, |length| u64::from_le_bytes(*length)))
    };
    loop {
        let len = seal(8)?;
        seal(len as usize)?;
    }
}

pub fn tar(bytes: &mut [u8]) {
    for header in bytes.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
}

pub fn png(bytes: &mut [u8]) -> Option<()> {
    let mut rest = bytes.starts_with(b"\x89PNG").then_some(bytes)?.get_mut(8..)?;
    loop {
        let len = u32::from_be_bytes(*rest.split_off_mut(..4)?.first_chunk()?) as usize;
        let sum = checksum(Crc32IsoHdlc, rest.split_off_mut(..len + 4)?) as u32;
        rest.split_off_mut(..4)?.copy_from_slice(&sum.to_be_bytes());
    }
}

pub fn ogg(mut rest: &mut [u8]) -> Option<()> {
    loop {
        let sizes = rest.strip_prefix(b"OggS")?.get(23..)?.get(..usize::from(rest[26]))?;
        let len = 27 + sizes.len() + sizes.iter().copied().map(usize::from).sum::<usize>();
        let page = rest.split_off_mut(..len)?;
        page[22..26].fill(0);
        let sum = !(checksum(Crc32Cksum, page) as u32);
        page[22..26].copy_from_slice(&sum.to_le_bytes());
    }
}
