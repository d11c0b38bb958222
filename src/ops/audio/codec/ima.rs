//! IMA ADPCM, with the rounding of the standard.
//!
//! Symphonia rounds otherwise, so it drifts within each block: by up to 61 levels of 16 bits in a public test file,
//! against libsndfile. It also drops a last block that is not whole.

const STEPS: [i32; 89] = [
    7, 8, 9, 10, 11, 12, 13, 14, 16, 17, 19, 21, 23, 25, 28, 31, 34, 37, 41, 45, 50, 55, 60, 66, 73, 80, 88, 97, 107,
    118, 130, 143, 157, 173, 190, 209, 230, 253, 279, 307, 337, 371, 408, 449, 494, 544, 598, 658, 724, 796, 876, 963,
    1060, 1166, 1282, 1411, 1552, 1707, 1878, 2066, 2272, 2499, 2749, 3024, 3327, 3660, 4026, 4428, 4871, 5358, 5894,
    6484, 7132, 7845, 8630, 9493, 10442, 11487, 12635, 13899, 15289, 16818, 18500, 20350, 22385, 24623, 27086, 29794,
    32767,
];
const MOVES: [isize; 8] = [-1, -1, -1, -1, 2, 4, 6, 8];

/// The samples in each channel of a block. The channels take turns with four bytes: first their state, then codes.
pub(super) fn samples_in(size: usize, channels: usize) -> usize {
    (size / 4 / channels).checked_sub(1).map_or(0, |turns| 1 + 8 * turns)
}

/// The block's samples, interleaved. `None` if it is damaged.
pub(super) fn decode(block: &[u8], channels: usize) -> Option<Vec<f32>> {
    let mut out = vec![0.0; samples_in(block.len(), channels) * channels];
    for channel in 0..channels {
        let mut turns = block.as_chunks::<4>().0.iter().skip(channel).step_by(channels);
        let &[low, high, index, _] = turns.next()?;
        let (mut value, mut index) = (i32::from(i16::from_le_bytes([low, high])), usize::from(index));
        let mut codes = turns.flatten().flat_map(|byte| [byte & 15, byte >> 4]);
        for out in out.iter_mut().skip(channel).step_by(channels) {
            *out = value as f32 / 32_768.0;
            let (code, step) = (codes.next().unwrap_or(0), STEPS.get(index)?);
            let parts = (0..3).filter(|shift| code & 4 >> shift != 0).map(|shift| step >> shift);
            let change = (step >> 3) + parts.sum::<i32>();
            value = (value + if code & 8 == 0 { change } else { -change }).clamp(-32_768, 32_767);
            index = index.saturating_add_signed(MOVES[usize::from(code & 7)]).min(STEPS.len() - 1);
        }
    }
    Some(out)
}
