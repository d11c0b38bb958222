//! The frames of MP3. The format has no mark of its own, and anything may lie before, between and after them.

use std::borrow::Cow;
use std::ops::Range;

use super::tags;

const KILOBITS: [[usize; 14]; 2] = [
    [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
    [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320],
];
/// The counts of a file follow the header and the side information, which have at most this many bytes.
const LATEST_COUNTS: usize = 36;
const LAME_TAG: usize = 36;

/// The end of the frame whose header is at `at`, if one is. It may lie beyond the bytes.
fn frame_end(bytes: &[u8], at: usize) -> Option<usize> {
    let &[0xff, kind, speed] = bytes.get(at..)?.first_chunk()? else { return None };
    let (slowing, is_first_version) = ([4, 0, 2, 1][usize::from(kind >> 3 & 3)], kind & 0x18 == 0x18);
    let rate = [44_100_usize, 48_000, 32_000].get(usize::from(speed >> 2 & 3))?.checked_div(slowing)?;
    let kilobits = KILOBITS[usize::from(is_first_version)].get(usize::from(speed >> 4).checked_sub(1)?)?;
    let size = if is_first_version { 144_000 } else { 72_000 } * kilobits / rate + usize::from(speed >> 1 & 1);
    (kind & 0xe6 == 0xe2).then_some(at + size)
}

/// Other bytes often look like one header, but hardly ever like three in a row.
fn starts_run(bytes: &[u8], at: usize) -> bool {
    let next = |at: usize| if at == bytes.len() { Some(at) } else { frame_end(bytes, at) };
    frame_end(bytes, at).and_then(next).and_then(next).is_some()
}

/// A recording of a stream starts anywhere in a frame.
pub(super) fn is_near_start(bytes: &[u8]) -> bool {
    frame_end(bytes, 0).is_some() || (1..4096).any(|at| starts_run(bytes, at))
}

/// The whole frames alone. Symphonia would take parts of a cover picture between joined files for frames.
pub(super) fn frames(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (mut runs, mut at) = (Vec::<Range<usize>>::new(), 0);
    while at < bytes.len() {
        let start = at;
        if starts_run(bytes, start) {
            while let Some(end) = frame_end(bytes, at).filter(|&end| end <= bytes.len()) {
                at = end;
            }
            runs.push(start..at);
        }
        at = (bytes.len() - tags::after_leading(&bytes[at..]).len()).max(start + 1);
    }
    let mut frames: Cow<[u8]> = match &runs[..] {
        [only] => bytes[only.clone()].into(),
        _ => runs.into_iter().flat_map(|run| &bytes[run]).copied().collect(),
    };
    // FFmpeg's copy of a LAME tag fails its checksum, and Symphonia would then ignore the delay. It accepts 0.
    if let Some(checksum) = lame_checksum(&frames) {
        frames.to_mut()[checksum].fill(0);
    }
    frames
}

/// The place of the checksum of LAME's tag, which follows the counts in a first frame that holds no samples.
fn lame_checksum(frames: &[u8]) -> Option<Range<usize>> {
    let first = frames.get(..frame_end(frames, 0)?)?;
    let counts = first.windows(4).take(LATEST_COUNTS + 1).position(|mark| mark == b"Xing" || mark == b"Info")?;
    let tag = counts + first[counts..].windows(LAME_TAG).position(|tag| tag.starts_with(b"LAME"))?;
    Some(tag + LAME_TAG - 2..tag + LAME_TAG)
}
