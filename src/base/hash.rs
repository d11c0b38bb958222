//! The keyed hash behind every order. It is part of the stored format: never change it.

/// The SplitMix64 step: a bijection of `u64` in which every input bit reaches every output bit.
pub(crate) const fn scramble(value: u64) -> u64 {
    let mut z = value.wrapping_add(0x9E37_79B9_7F4A_7C15);
    z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

/// Derives a key from `key` and `value`. It is not symmetric: seed 1 in epoch 0 is not seed 0 in epoch 1.
pub(crate) const fn keyed(key: u64, value: u64) -> u64 {
    scramble(scramble(key).wrapping_add(value))
}
