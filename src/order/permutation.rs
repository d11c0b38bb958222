//! A keyed Feistel network with cycle walking: any position of a permutation in O(1) time and memory.

use crate::base::hash::keyed;

/// A network over fewer bits reaches too few of the permutations.
const MIN_BITS: u32 = 8;
/// Narrow halves mix slowly, and at such sizes the extra rounds cost nothing that matters.
const NARROW_BITS: u32 = 14;
const NARROW_ROUNDS: usize = 24;
const WIDE_ROUNDS: usize = 6;

pub(super) struct Permutation {
    len: u64,
    low_bits: u32,
    high_mask: u32,
    low_mask: u32,
    keys: Vec<[u32; 2]>,
}

impl Permutation {
    pub(super) fn new(len: u64, key: u64) -> Self {
        let bits = (u64::BITS - len.saturating_sub(1).leading_zeros()).max(MIN_BITS);
        let rounds = if bits <= NARROW_BITS { NARROW_ROUNDS } else { WIDE_ROUNDS };
        let low_bits = bits / 2;
        let keys = (0..rounds as u64 / 2).map(|pair| keyed(key, pair)).map(|k| [k as u32, (k >> 32) as u32]).collect();
        Self {
            len,
            low_bits,
            high_mask: u32::MAX >> (32 - (bits - low_bits)),
            low_mask: u32::MAX >> (32 - low_bits),
            keys,
        }
    }

    /// Replaces each position, which must be below `len`, by its image.
    pub(super) fn apply(&self, positions: &mut [u64]) {
        self.walk(positions, Self::encrypt);
    }

    /// Undoes [`apply`](Self::apply).
    pub(super) fn invert(&self, images: &mut [u64]) {
        self.walk(images, Self::decrypt);
    }

    #[inline(always)]
    fn walk(&self, positions: &mut [u64], step: impl Fn(&Self, &mut [u64])) {
        if self.len == 1 {
            return;
        }
        step(self, positions);
        // Walking all stragglers together keeps the rounds vectorised and free of branches.
        let mut outside: Vec<usize> = (0..positions.len()).collect();
        let mut values = positions.to_vec();
        loop {
            let mut kept = 0;
            for index in 0..values.len() {
                let (place, value) = (outside[index], values[index]);
                positions[place] = value;
                (outside[kept], values[kept]) = (place, value);
                kept += usize::from(value >= self.len);
            }
            if kept == 0 {
                return;
            }
            values.truncate(kept);
            step(self, &mut values);
        }
    }

    fn decrypt(&self, values: &mut [u64]) {
        for value in values {
            let (mut high, mut low) = ((*value >> self.low_bits) as u32, *value as u32 & self.low_mask);
            for [first, second] in self.keys.iter().rev() {
                low = low.wrapping_sub(mix(high ^ second)) & self.low_mask;
                high = high.wrapping_sub(mix(low ^ first)) & self.high_mask;
            }
            *value = u64::from(high) << self.low_bits | u64::from(low);
        }
    }

    fn encrypt(&self, values: &mut [u64]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn wide(permutation: &Permutation, values: &mut [u64]) {
                permutation.rounds(values);
            }
            // SAFETY: the processor has AVX2.
            return unsafe { wide(self, values) };
        }
        self.rounds(values);
    }

    #[inline(always)]
    fn rounds(&self, values: &mut [u64]) {
        const LANES: usize = 64;
        let (mut highs, mut lows) = ([0_u32; LANES], [0_u32; LANES]);
        for group in values.chunks_mut(LANES) {
            let (highs, lows) = (&mut highs[..group.len()], &mut lows[..group.len()]);
            for ((value, high), low) in group.iter().zip(highs.iter_mut()).zip(lows.iter_mut()) {
                (*high, *low) = ((value >> self.low_bits) as u32, *value as u32 & self.low_mask);
            }
            for [first, second] in &self.keys {
                // Addition, unlike exclusive or, also reaches the odd permutations.
                for (high, low) in highs.iter_mut().zip(lows.iter_mut()) {
                    *high = high.wrapping_add(mix(*low ^ first)) & self.high_mask;
                    *low = low.wrapping_add(mix(*high ^ second)) & self.low_mask;
                }
            }
            for ((value, high), low) in group.iter_mut().zip(highs.iter()).zip(lows.iter()) {
                *value = u64::from(*high) << self.low_bits | u64::from(*low);
            }
        }
    }
}

/// The 32-bit finaliser of MurmurHash3.
#[inline(always)]
fn mix(mut value: u32) -> u32 {
    value = (value ^ (value >> 16)).wrapping_mul(0x85EB_CA6B);
    value = (value ^ (value >> 13)).wrapping_mul(0xC2B2_AE35);
    value ^ (value >> 16)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::Permutation;

    fn whole(len: u64, key: u64) -> Vec<u64> {
        let mut positions: Vec<u64> = (0..len).collect();
        Permutation::new(len, key).apply(&mut positions);
        positions
    }

    #[test]
    fn is_undone_by_its_inverse() {
        for len in [1, 2, 255, 257, 16_385, 100_003] {
            let mut positions = whole(len, len);
            Permutation::new(len, len).invert(&mut positions);
            assert!(positions.into_iter().eq(0..len), "{len}");
        }
    }

    #[test]
    fn is_a_bijection_around_every_power_of_two() {
        for len in (0..=18).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]) {
            let mut images = whole(len, len);
            images.sort_unstable();
            assert!(images.into_iter().eq(0..len), "{len}");
        }
        for len in (19..64).flat_map(|power| [(1_u64 << power) - 1, 1 << power, (1 << power) + 1]) {
            let mut images: Vec<u64> = (0..500).chain(len - 500..len).collect();
            Permutation::new(len, 1).apply(&mut images);
            images.sort_unstable();
            images.dedup();
            assert!(images.len() == 1000 && images[999] < len, "{len}");
        }
    }

    #[test]
    fn all_orders_of_four_rows_are_equally_likely() {
        let mut counts = HashMap::new();
        for key in 0..4800 {
            *counts.entry(whole(4, key)).or_insert(0.0) += 1.0_f64;
        }
        let chi_square: f64 = counts.values().map(|count| (count - 200.0).powi(2) / 200.0).sum();
        assert_eq!(counts.len(), 24);
        assert!(chi_square < 49.7, "{chi_square} is past the 0.1% point for 23 degrees of freedom");
    }

    #[test]
    fn neighbours_land_independently() {
        let images = whole(320_000, 7);
        let mut cells = [0.0_f64; 32 * 32];
        for pair in images.chunks(2) {
            cells[(pair[0] / 10_000 * 32 + pair[1] / 10_000) as usize] += 1.0;
        }
        let expected = 160_000.0 / 1024.0;
        let chi_square: f64 = cells.iter().map(|count| (count - expected).powi(2) / expected).sum();
        assert!((850.0..1170.0).contains(&chi_square), "{chi_square}");
    }
}
