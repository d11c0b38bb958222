//! Decompressing a part of a Snappy stream.
//!
//! A stream is a sequence of literals and of copies from earlier output. Any stretch of them that copies
//! from nothing before its own start is, behind a new length, a valid stream by itself.

use crate::format::formats::varint::{push_varint, varint};

/// A place between two elements of a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Mark {
    pub(super) input: u32,
    pub(super) output: u32,
    /// The earliest output that the elements from here to the next mark copy from.
    pub(super) reach: u32,
}

/// Marks the start, the first border after every `spacing` bytes of output, and the end, which is the
/// first border at or after `until`. `None` if the stream is malformed.
pub(super) fn marks(stream: &[u8], spacing: usize, until: usize) -> Option<Vec<Mark>> {
    let mut rest = stream;
    let total = u32::try_from(varint(&mut rest)?).ok()? as usize;
    let (mut input, mut output, mut marks) = (stream.len() - rest.len(), 0, Vec::new());
    let number = |at: usize, width: usize| {
        Some(stream.get(at..at + width)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    while output < total.min(until) {
        let mut mark = Mark { input: input as u32, output: output as u32, reach: output as u32 };
        let next = (output + 1).next_multiple_of(spacing).min(total).min(until);
        while output < next {
            let tag = usize::from(*stream.get(input)?);
            let (size, len, back) = match (tag & 3, tag >> 2) {
                (0, short @ ..60) => (short + 2, short + 1, 0),
                (0, long) => number(input + 1, long - 59).map(|len| (long - 58 + len + 1, len + 1, 0))?,
                (1, bits) => (2, (bits & 7) + 4, (bits >> 3) << 8 | number(input + 1, 1)?),
                (2, len) => (3, len + 1, number(input + 1, 2)?),
                (_, len) => (5, len + 1, number(input + 1, 4)?),
            };
            mark.reach = mark.reach.min(output.checked_sub(back)? as u32);
            (input, output) = (input + size, output + len);
        }
        marks.push(mark);
    }
    marks.push(Mark { input: input as u32, output: output as u32, reach: output as u32 });
    (input <= stream.len() && output <= total).then_some(marks)
}

/// Whether the stream has one literal between two neighbouring marks, and nothing else.
pub(super) fn is_literal(stream: &[u8], from: Mark, to: Mark) -> bool {
    let tag = stream[from.input as usize];
    let (len_bytes, rest) =
        (usize::from(tag >> 2).saturating_sub(59), &stream[from.input as usize + 1..to.input as usize]);
    let stated = match rest.get(..len_bytes) {
        Some([]) | None => usize::from(tag >> 2),
        Some(bytes) => bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)),
    };
    tag & 3 == 0 && len_bytes + stated + 1 == rest.len()
}

/// Buffers that are reused from one stretch to the next.
#[derive(Default)]
pub(super) struct Inflater {
    stream: Vec<u8>,
    output: Vec<u8>,
}

impl Inflater {
    /// The output between two marks. Nothing between them may reach before `from`.
    pub(super) fn between(&mut self, stream: &[u8], from: Mark, to: Mark) -> Option<&[u8]> {
        let len = to.output.checked_sub(from.output)? as usize;
        self.stream.clear();
        push_varint(&mut self.stream, len as u64);
        self.stream.extend_from_slice(stream.get(from.input as usize..to.input as usize)?);
        self.output.resize(self.output.len().max(len), 0);
        snap::raw::Decoder::new().decompress(&self.stream, &mut self.output).ok().map(|len| &self.output[..len])
    }

    /// At least the first `len` bytes of output, if there are so many.
    pub(super) fn prefix(&mut self, stream: &[u8], len: usize) -> Option<&[u8]> {
        let marks = marks(stream, len.max(1), len)?;
        self.between(stream, *marks.first()?, *marks.last()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_decompresses_by_itself() {
        let words = (0..60_000_u64).map(|index| format!("word{} ", crate::base::hash::scramble(index) % 900));
        let text = words.collect::<String>().into_bytes();
        let stream = snap::raw::Encoder::new().compress_vec(&text).unwrap();
        let marks = marks(&stream, 8192, usize::MAX).unwrap();
        assert_eq!(marks.last().unwrap().output as usize, text.len());
        for block in (0..marks.len() - 3).step_by(8) {
            let (from, to) = (marks[block], marks[block + 3]);
            let part = Inflater::default().between(&stream, from, to).unwrap().to_vec();
            assert_eq!(part, text[from.output as usize..to.output as usize]);
        }
        assert!(text.starts_with(Inflater::default().prefix(&stream, 100).filter(|part| part.len() >= 100).unwrap()));
        assert!(super::marks(&stream[..stream.len() / 2], 8192, usize::MAX).is_none());
    }
}
