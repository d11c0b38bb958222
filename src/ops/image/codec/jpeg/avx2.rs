//! The kernels in AVX2.

use std::arch::x86_64::*;

use super::kernels::{
    Block, CB_TO_BLUE, CB_TO_GREEN, CR_TO_GREEN, CR_TO_RED, FIRST_BIAS, FIRST_SHIFT, Kernels, PAIRS, Portable,
    Quantisation, SECOND_BIAS, SECOND_SHIFT, WEIGHTS, ZIGZAG,
};

/// Proof that the processor has AVX2, and the shifts of BMI2 that Huffman decoding gains from.
#[derive(Clone, Copy)]
pub(super) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2")).then_some(Self(()))
    }
}

impl Kernels for Avx2 {
    #[inline(always)]
    fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,bmi2")]
        fn run<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` exists only where both features were detected.
        unsafe { run(work) }
    }

    #[inline(always)]
    fn inverse_dct(self, block: &mut Block, quantisation: &Quantisation, out: &mut [u8], stride: usize) {
        // SAFETY: `self` exists only where AVX2 was detected.
        unsafe { inverse_dct(block, quantisation, out, stride) }
    }

    #[inline(always)]
    fn ycbcr_to_rgb(self, rows: [&[u8]; 3], out: &mut [u8]) {
        // SAFETY: `self` exists only where AVX2 was detected.
        unsafe { ycbcr_to_rgb(rows, out) }
    }
}

#[inline(always)]
fn from_words(words: [i16; 16]) -> __m256i {
    // SAFETY: the types have one size, and any bits are valid in both.
    unsafe { std::mem::transmute(words) }
}

#[inline(always)]
fn from_bytes(bytes: [u8; 32]) -> __m256i {
    // SAFETY: the types have one size, and any bits are valid in both.
    unsafe { std::mem::transmute(bytes) }
}

#[inline(always)]
fn to_bytes(vector: __m256i) -> [u8; 32] {
    // SAFETY: the types have one size, and any bits are valid in both.
    unsafe { std::mem::transmute(vector) }
}

/// The sum of each two neighbouring words, weighted.
#[inline]
#[target_feature(enable = "avx2")]
fn weigh(pairs: __m256i, [first, second]: [i16; 2]) -> __m256i {
    _mm256_madd_epi16(pairs, _mm256_set1_epi32(i32::from(second) << 16 | i32::from(first as u16)))
}

/// Transforms 8 lanes. Returns outputs 0 and 1, 2 and 3, and so on, as words: each half has 4 lanes of both.
#[inline]
#[target_feature(enable = "avx2")]
fn transform<const SHIFT: i32>(pairs: [__m256i; 4], bias: i32) -> [__m256i; 4] {
    let bias = _mm256_set1_epi32(bias);
    let mut outputs = [bias; 8];
    for index in [0, 1] {
        // Outputs `index` and `3 - index` share their even terms, but for a sign.
        let base = _mm256_add_epi32(weigh(pairs[0], WEIGHTS[index][0]), bias);
        let turn = weigh(pairs[1], WEIGHTS[index][1]);
        for (index, even) in [(index, _mm256_add_epi32(base, turn)), (3 - index, _mm256_sub_epi32(base, turn))] {
            let odd = _mm256_add_epi32(weigh(pairs[2], WEIGHTS[index][2]), weigh(pairs[3], WEIGHTS[index][3]));
            outputs[index] = _mm256_srai_epi32::<SHIFT>(_mm256_add_epi32(even, odd));
            outputs[7 - index] = _mm256_srai_epi32::<SHIFT>(_mm256_sub_epi32(even, odd));
        }
    }
    let pack = |index: usize| _mm256_packs_epi32(outputs[index], outputs[index + 1]);
    [pack(0), pack(2), pack(4), pack(6)]
}

/// A byte of a shuffle that gives zero.
const NOTHING: u8 = 0x80;

/// For each pair of rows and each vector of the zigzag, the shuffles of that vector, as it is and with its halves
/// swapped, that interleave the rows. Their columns come in the order of [`PAIRS`], which suits the second pass.
const GATHER: [[[Option<[u8; 32]>; 2]; 4]; 4] = {
    let mut shuffles = [[[None; 2]; 4]; 4];
    let mut at = 0;
    while at < 64 {
        let (pair, word) = (at / 16, at % 16);
        let position = ZIGZAG[PAIRS[pair][word % 2]][PAIRS[word / 4][word / 2 % 2]];
        let entry = &mut shuffles[pair][position / 16][(position / 8 + word / 8) % 2];
        let mut shuffle = if let Some(begun) = *entry { begun } else { [NOTHING; 32] };
        shuffle[2 * word] = (position % 8 * 2) as u8;
        shuffle[2 * word + 1] = (position % 8 * 2 + 1) as u8;
        *entry = Some(shuffle);
        at += 1;
    }
    shuffles
};

#[inline]
#[target_feature(enable = "avx2")]
fn gather<const PAIR: usize>(zigzag: [__m256i; 4]) -> __m256i {
    let pick = |vector, shuffle: Option<_>| match shuffle {
        Some(shuffle) => _mm256_shuffle_epi8(vector, from_bytes(shuffle)),
        None => _mm256_setzero_si256(),
    };
    let part = |vector, [straight, swapped]: [_; 2]| {
        _mm256_or_si256(pick(vector, straight), pick(_mm256_permute2x128_si256::<1>(vector, vector), swapped))
    };
    let shuffles = const { GATHER[PAIR] };
    _mm256_or_si256(
        _mm256_or_si256(part(zigzag[0], shuffles[0]), part(zigzag[1], shuffles[1])),
        _mm256_or_si256(part(zigzag[2], shuffles[2]), part(zigzag[3], shuffles[3])),
    )
}

#[inline]
#[target_feature(enable = "avx2")]
fn inverse_dct(block: &mut Block, quantisation: &Quantisation, out: &mut [u8], stride: usize) {
    let words = |words: &[i16], index: usize| from_words(words.as_chunks().0[index]);
    let scale = |index| _mm256_mullo_epi16(words(&block.0, index), words(quantisation, index));
    let scaled = [scale(0), scale(1), scale(2), scale(3)];
    let pairs = [gather::<0>(scaled), gather::<1>(scaled), gather::<2>(scaled), gather::<3>(scaled)];
    let rows = transform::<FIRST_SHIFT>(pairs, FIRST_BIAS);
    block.0[..64].fill(0);

    // Each 32 bits are a pair of columns in one row. Gather each pair's 8 rows.
    let split = |first, second| {
        let (first, second) = (_mm256_castsi256_ps(first), _mm256_castsi256_ps(second));
        let (even, odd) = (_mm256_shuffle_ps::<0x88>(first, second), _mm256_shuffle_ps::<0xDD>(first, second));
        (_mm256_castps_si256(even), _mm256_castps_si256(odd))
    };
    let (upper, lower) = (split(rows[0], rows[1]), split(rows[2], rows[3]));
    let pairs = [
        _mm256_permute2x128_si256::<0x20>(upper.0, lower.0),
        _mm256_permute2x128_si256::<0x20>(upper.1, lower.1),
        _mm256_permute2x128_si256::<0x31>(upper.0, lower.0),
        _mm256_permute2x128_si256::<0x31>(upper.1, lower.1),
    ];
    let columns = transform::<SECOND_SHIFT>(pairs, SECOND_BIAS);

    // Each half holds a quarter of the block, column by column.
    let transpose = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    let left = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[0], columns[1]), transpose);
    let right = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[2], columns[3]), transpose);
    let halves =
        [(_mm256_unpacklo_epi32(left, right), [0, 1, 4, 5]), (_mm256_unpackhi_epi32(left, right), [2, 3, 6, 7])];
    for (samples, rows) in halves {
        for (samples, y) in to_bytes(samples).as_chunks::<8>().0.iter().zip(rows) {
            out[y * stride..][..8].copy_from_slice(samples);
        }
    }
}

/// For each third of 16 RGB pixels and each channel, the shuffle that puts the channel's bytes in their places.
const INTERLEAVE: [[[u8; 32]; 3]; 3] = {
    let mut shuffles = [[[NOTHING; 32]; 3]; 3];
    let mut at = 0;
    while at < 48 {
        shuffles[at / 16][at % 3][at % 16] = (at / 3) as u8;
        shuffles[at / 16][at % 3][at % 16 + 16] = (at / 3) as u8;
        at += 1;
    }
    shuffles
};

#[target_feature(enable = "avx2")]
fn ycbcr_to_rgb(rows: [&[u8]; 3], out: &mut [u8]) {
    let width = out.len() / 3;
    if width < 32 {
        return Portable.ycbcr_to_rgb(rows, out);
    }
    // The last step overlaps the one before it.
    for x in (0..width).step_by(32).map(|x| x.min(width - 32)) {
        let load = |row: &[u8]| from_bytes(row[x..x + 32].as_chunks().0[0]);
        let (luma, blue, red) = (load(rows[0]), load(rows[1]), load(rows[2]));
        let zero = _mm256_setzero_si256();
        let (low, high) = (|bytes| _mm256_unpacklo_epi8(bytes, zero), |bytes| _mm256_unpackhi_epi8(bytes, zero));
        let (low, high) = (convert(low(luma), low(blue), low(red)), convert(high(luma), high(blue), high(red)));
        let third = |shuffles: [[u8; 32]; 3]| {
            let place = |channel: usize| {
                _mm256_shuffle_epi8(_mm256_packus_epi16(low[channel], high[channel]), from_bytes(shuffles[channel]))
            };
            _mm256_or_si256(_mm256_or_si256(place(0), place(1)), place(2))
        };
        let thirds = [third(INTERLEAVE[0]), third(INTERLEAVE[1]), third(INTERLEAVE[2])];
        let out = out[3 * x..3 * x + 96].as_chunks_mut().0;
        out[0] = to_bytes(_mm256_permute2x128_si256::<0x20>(thirds[0], thirds[1]));
        out[1] = to_bytes(_mm256_permute2x128_si256::<0x30>(thirds[2], thirds[0]));
        out[2] = to_bytes(_mm256_permute2x128_si256::<0x31>(thirds[1], thirds[2]));
    }
}

/// Red, green and blue for 16 pixels, as words. Whole multiples are added apart, so that the weights fit 16 bits.
#[inline]
#[target_feature(enable = "avx2")]
fn convert(luma: __m256i, blue: __m256i, red: __m256i) -> [__m256i; 3] {
    const ONE: i32 = 1 << 16;
    let (blue, red) = (_mm256_sub_epi16(blue, _mm256_set1_epi16(128)), _mm256_sub_epi16(red, _mm256_set1_epi16(128)));
    let scale = |chroma, weight: i32| _mm256_mulhrs_epi16(chroma, _mm256_set1_epi16((weight / 2) as i16));
    let green = |pairs| {
        let sum = weigh(pairs, [CB_TO_GREEN as i16, (CR_TO_GREEN + ONE) as i16]);
        _mm256_srai_epi32::<16>(_mm256_add_epi32(sum, _mm256_set1_epi32(ONE / 2)))
    };
    let green = _mm256_packs_epi32(green(_mm256_unpacklo_epi16(blue, red)), green(_mm256_unpackhi_epi16(blue, red)));
    [
        _mm256_add_epi16(_mm256_add_epi16(luma, red), scale(red, CR_TO_RED - ONE)),
        _mm256_add_epi16(_mm256_sub_epi16(luma, red), green),
        _mm256_add_epi16(_mm256_add_epi16(luma, _mm256_add_epi16(blue, blue)), scale(blue, CB_TO_BLUE - 2 * ONE)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transform_equals_the_portable_one_even_where_it_overflows() {
        let Some(avx2) = Avx2::detect() else { return };
        let mut state = 1_u32;
        let mut random = |shift: u32| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 16) as i16 >> shift
        };
        for round in 0..4000 {
            let mut block = Block::ZERO;
            block.0[..64].fill_with(|| random(round % 16));
            let quantisation = std::array::from_fn(|_| random(round / 16 % 16));
            let (mut copy, mut expected, mut actual) = (block, [0; 80], [0; 80]);
            Portable.inverse_dct(&mut copy, &quantisation, &mut expected, 10);
            avx2.inverse_dct(&mut block, &quantisation, &mut actual, 10);
            assert_eq!((actual, block.0), (expected, Block::ZERO.0));
        }
    }

    #[test]
    fn every_chroma_converts_as_in_the_portable_kernel() {
        let Some(avx2) = Avx2::detect() else { return };
        let blue: Vec<u8> = (0..=255).chain(0..7).collect();
        for (luma, red) in [0, 128, 255].into_iter().flat_map(|luma| (0..=255).map(move |red| (luma, red))) {
            let rows = [&[luma; 263], &blue[..], &[red; 263]];
            let (mut expected, mut actual) = ([0; 789], [0; 789]);
            Portable.ycbcr_to_rgb(rows, &mut expected);
            avx2.ycbcr_to_rgb(rows, &mut actual);
            assert_eq!(actual, expected);
        }
    }
}
