//! The inverse DCT and the colour conversion, with libjpeg's fixed-point arithmetic, in portable form.

/// The inner loops. Every implementation gives the same bytes for any input.
pub(super) trait Kernels: Copy {
    /// Runs `work` with these kernels' instructions enabled in all that is inlined into it.
    fn run<T>(self, work: impl FnOnce() -> T) -> T;

    /// Dequantises `block` and writes its 8 rows of 8 samples to `out`, `stride` apart. Leaves the block zero.
    fn inverse_dct(self, block: &mut Block, quantisation: &Quantisation, out: &mut [u8], stride: usize);

    /// Fills `out` with RGB pixels. The three rows may be longer than needed, which is faster.
    fn ycbcr_to_rgb(self, rows: [&[u8]; 3], out: &mut [u8]);
}

/// The frequencies in the order in which the transform multiplies and adds them, two at a time.
pub(super) const PAIRS: [[usize; 2]; 4] = [[0, 4], [2, 6], [1, 3], [5, 7]];

/// 64 coefficients in zigzag order, and room for writes past their end, which then need no check.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Block(pub(super) [i16; 320]);

impl Block {
    pub(super) const ZERO: Self = Self([0; 320]);
}

/// What each coefficient is multiplied by, in zigzag order.
pub(super) type Quantisation = [i16; 64];

/// The position in zigzag order for each vertical and horizontal frequency.
pub(super) const ZIGZAG: [[usize; 8]; 8] = {
    let mut positions = [[0; 8]; 8];
    let (mut position, mut diagonal) = (0, 0);
    while diagonal < 15 {
        let mut step = 0;
        while step <= diagonal {
            let vertical = if diagonal % 2 == 1 { step } else { diagonal - step };
            if vertical < 8 && diagonal - vertical < 8 {
                positions[vertical][diagonal - vertical] = position;
                position += 1;
            }
            step += 1;
        }
        diagonal += 1;
    }
    positions
};

/// For outputs 0 to 3, the weights of each of the [`PAIRS`]: cosines times the root of 2, in 13 fractional bits, as
/// the factorisation of Loeffler, Ligtenberg and Moschytz rounds them. Outputs 7 to 4 negate the odd frequencies.
pub(super) const WEIGHTS: [[[i16; 2]; 4]; 4] = [
    [[8192, 8192], [10703, 4433], [11363, 9633], [6437, 2260]],
    [[8192, -8192], [4433, -10704], [9633, -2259], [-11362, -6436]],
    [[8192, -8192], [-4433, 10704], [6437, -11362], [2261, 9633]],
    [[8192, 8192], [-10703, -4433], [2260, -6436], [9633, -11363]],
];
/// The first pass keeps 2 fractional bits. The second drops them and a factor of 8, and centres samples on 128.
pub(super) const FIRST_SHIFT: i32 = 11;
pub(super) const FIRST_BIAS: i32 = 1 << (FIRST_SHIFT - 1);
pub(super) const SECOND_SHIFT: i32 = 18;
pub(super) const SECOND_BIAS: i32 = (1 << (SECOND_SHIFT - 1)) + (128 << SECOND_SHIFT);

/// The weights of ITU-R BT.601, in 16 fractional bits.
pub(super) const CR_TO_RED: i32 = 91881;
pub(super) const CB_TO_GREEN: i32 = -22554;
pub(super) const CR_TO_GREEN: i32 = -46802;
pub(super) const CB_TO_BLUE: i32 = 116130;

#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Kernels for Portable {
    #[inline(always)]
    fn run<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    fn inverse_dct(self, block: &mut Block, quantisation: &Quantisation, out: &mut [u8], stride: usize) {
        let coefficient = |at: usize| block.0[at].wrapping_mul(quantisation[at]);
        let rows = ZIGZAG.map(|row| row.map(coefficient));
        let columns = transpose(transform(&rows, FIRST_BIAS, FIRST_SHIFT));
        for (y, row) in transpose(transform(&columns, SECOND_BIAS, SECOND_SHIFT)).into_iter().enumerate() {
            out[y * stride..][..8].copy_from_slice(&row.map(|sample| sample.clamp(0, 255) as u8));
        }
        block.0[..64].fill(0);
    }

    fn ycbcr_to_rgb(self, [luma, blue, red]: [&[u8]; 3], out: &mut [u8]) {
        for (((out, &luma), &blue), &red) in out.as_chunks_mut().0.iter_mut().zip(luma).zip(blue).zip(red) {
            let (blue, red) = (i32::from(blue) - 128, i32::from(red) - 128);
            let shifts = [CR_TO_RED * red, CB_TO_GREEN * blue + CR_TO_GREEN * red, CB_TO_BLUE * blue];
            *out = shifts.map(|shift| (i32::from(luma) + ((shift + 0x8000) >> 16)).clamp(0, 255) as u8);
        }
    }
}

/// Transforms the 8 columns side by side, which compilers vectorise.
#[inline(always)]
fn transform(input: &[[i16; 8]; 8], bias: i32, shift: i32) -> [[i16; 8]; 8] {
    let mut output = [[0; 8]; 8];
    for (index, weights) in WEIGHTS.iter().enumerate() {
        for lane in 0..8 {
            let product =
                |pair: usize, half: usize| i32::from(input[PAIRS[pair][half]][lane]) * i32::from(weights[pair][half]);
            let pair = |pair| product(pair, 0) + product(pair, 1);
            let (even, odd) = (pair(0) + pair(1) + bias, pair(2) + pair(3));
            let narrow = |sum: i32| (sum >> shift).clamp(i16::MIN.into(), i16::MAX.into()) as i16;
            output[index][lane] = narrow(even.wrapping_add(odd));
            output[7 - index][lane] = narrow(even.wrapping_sub(odd));
        }
    }
    output
}

#[inline(always)]
fn transpose(rows: [[i16; 8]; 8]) -> [[i16; 8]; 8] {
    std::array::from_fn(|column| std::array::from_fn(|row| rows[row][column]))
}
