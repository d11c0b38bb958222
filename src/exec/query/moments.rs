//! Sums of floats that are the same in any order, so that no result depends on the number of threads.
//!
//! A float is an integer times a power of two. The integers are added exactly, in a bin for every 32 powers. Only the
//! three highest bins that are in use are kept, which drops values below 2^-64 of the largest.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::AddAssign;

use arrow::datatypes::i256;
use num_bigint::BigInt;
use num_traits::ToPrimitive;

const BINS: usize = 3;
const BIN_BITS: u8 = 32;
/// The smallest float is 2 to the power of minus this, less one.
const EXPONENT_BIAS: i32 = 1075;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Statistic {
    Sum,
    Mean,
    /// With what is taken from the count: 1 for a sample, and 0 for a population.
    Variance(u64),
    Deviation(u64),
}

/// What is kept of some floats.
pub(super) trait Moments: Clone + Debug + Default + Send + Sync + 'static {
    fn add(&mut self, value: f64);
    fn merge(&mut self, other: &Self);
    fn finish(&self, statistic: Statistic) -> Option<f64>;
    fn write(&self, out: &mut Vec<u8>);
    /// From what `write` wrote.
    fn read(bytes: &mut &[u8]) -> Self;

    fn bytes(&self) -> usize {
        size_of::<Self>()
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    bytes.split_off(..N).and_then(|taken| taken.try_into().ok()).unwrap_or([0; N])
}

/// The bin of a finite value, and the value in that bin's units. It has 85 bits at most.
#[inline(always)]
fn split(value: f64) -> (u8, i128) {
    let bits = value.to_bits();
    let exponent = (bits >> 52 & 0x7ff) as u32;
    let mantissa = (bits & ((1 << 52) - 1) | u64::from(exponent > 0) << 52) as i64;
    let (sign, exponent) = (bits as i64 >> 63, exponent.max(1));
    ((exponent / u32::from(BIN_BITS)) as u8, i128::from((mantissa ^ sign) - sign) << (exponent % u32::from(BIN_BITS)))
}

/// Adds to a bin of `terms`, whose first is the bin `top`.
#[inline(always)]
fn add_term<T: AddAssign + Copy + Default>(terms: &mut [T; BINS], top: u8, bin: u8, term: T) {
    if bin > top {
        let rise = usize::from(bin - top).min(BINS);
        terms.rotate_right(rise);
        terms[..rise].fill(T::default());
    }
    if let Some(sum) = terms.get_mut(usize::from(top.saturating_sub(bin))) {
        *sum += term;
    }
}

fn merge_terms<T: AddAssign + Copy + Default>(terms: &mut [T; BINS], top: u8, others: &[T; BINS], other_top: u8) {
    for (depth, &term) in (0..=other_top).zip(others) {
        add_term(terms, if depth == 0 { top } else { top.max(other_top) }, other_top - depth, term);
    }
}

/// In steps, as the power alone may be beyond a float.
fn scaled(value: f64, power: i32) -> f64 {
    let two_to = |part: i32| f64::from_bits(((part + 1023) as u64) << 52);
    value * two_to(power / 3) * two_to(power / 3) * two_to(power - 2 * (power / 3))
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sum {
    terms: [i128; BINS],
    count: u64,
    /// The sum of the values that are not finite, which is the same in any order.
    beyond: f32,
    top: u8,
}

impl Sum {
    /// The total is this times 2 to the power of [`unit`](Self::unit).
    fn total(&self) -> i256 {
        self.terms.iter().fold(i256::ZERO, |total, &term| (total << BIN_BITS) + i256::from_i128(term))
    }

    fn unit(&self) -> i32 {
        (i32::from(self.top) + 1 - BINS as i32) * i32::from(BIN_BITS) - EXPONENT_BIAS
    }
}

impl Moments for Sum {
    #[inline(always)]
    fn add(&mut self, value: f64) {
        self.count += 1;
        if !value.is_finite() {
            self.beyond += value as f32;
            return;
        }
        let (bin, term) = split(value);
        add_term(&mut self.terms, self.top, bin, term);
        self.top = self.top.max(bin);
    }

    fn merge(&mut self, other: &Self) {
        merge_terms(&mut self.terms, self.top, &other.terms, other.top);
        self.top = self.top.max(other.top);
        self.count += other.count;
        self.beyond += other.beyond;
    }

    fn finish(&self, statistic: Statistic) -> Option<f64> {
        if self.count == 0 || self.beyond != 0.0 {
            return (self.count > 0).then_some(if self.beyond.is_nan() { f64::NAN } else { self.beyond.into() });
        }
        let total = self.total();
        // A last bit that stands for all that is cut off makes this round as the whole would.
        let cut: u8 = if total.to_i128().is_some() { 0 } else { 64 };
        let kept = (total >> cut).as_i128() | i128::from(cut > 0 && total.as_i128() as u64 != 0);
        let divisor = if statistic == Statistic::Mean { self.count as f64 } else { 1.0 };
        Some(scaled(kept as f64 / divisor, self.unit() + i32::from(cut)))
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.terms.iter().for_each(|term| out.extend(term.to_le_bytes()));
        out.extend(self.count.to_le_bytes());
        out.extend(self.beyond.to_le_bytes());
        out.push(self.top);
    }

    fn read(bytes: &mut &[u8]) -> Self {
        let terms = std::array::from_fn(|_| i128::from_le_bytes(take(bytes)));
        let (count, beyond) = (u64::from_le_bytes(take(bytes)), f32::from_le_bytes(take(bytes)));
        Self { terms, count, beyond, top: u8::from_le_bytes(take(bytes)) }
    }
}

/// With the squares, exact as well, so that no digit of a variance is lost to their difference.
#[derive(Clone, Debug, Default)]
pub(super) struct Squares {
    sum: Sum,
    squares: [i256; BINS],
}

impl Moments for Squares {
    fn add(&mut self, value: f64) {
        if value.is_finite() {
            let (bin, term) = split(value);
            let square = i256::from_i128(term).wrapping_mul(i256::from_i128(term));
            add_term(&mut self.squares, self.sum.top, bin, square);
        }
        self.sum.add(value);
    }

    fn merge(&mut self, other: &Self) {
        merge_terms(&mut self.squares, self.sum.top, &other.squares, other.sum.top);
        self.sum.merge(&other.sum);
    }

    fn finish(&self, statistic: Statistic) -> Option<f64> {
        let (Statistic::Variance(less) | Statistic::Deviation(less)) = statistic else {
            return self.sum.finish(statistic);
        };
        let count = Some(self.sum.count).filter(|&count| count > less)?;
        if self.sum.beyond != 0.0 {
            return Some(f64::NAN);
        }
        let big = |number: i256| BigInt::from_signed_bytes_le(&number.to_le_bytes());
        let squares = self.squares.iter().fold(BigInt::ZERO, |total, &term| (total << (2 * BIN_BITS)) + big(term));
        let spread = (squares * count - big(self.sum.total()).pow(2)).to_f64()?;
        let variance = spread / (count as f64 * (count - less) as f64);
        Some(match statistic {
            Statistic::Deviation(_) => scaled(variance.sqrt(), self.sum.unit()),
            _ => scaled(variance, 2 * self.sum.unit()),
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.sum.write(out);
        self.squares.iter().for_each(|term| out.extend(term.to_le_bytes()));
    }

    fn read(bytes: &mut &[u8]) -> Self {
        Self { sum: Sum::read(bytes), squares: std::array::from_fn(|_| i256::from_le_bytes(take(bytes))) }
    }
}

/// The bits of each different value, for `DISTINCT`.
#[derive(Clone, Debug, Default)]
pub(super) struct Distinct(BTreeSet<u64>);

impl Moments for Distinct {
    fn add(&mut self, value: f64) {
        self.0.insert(value.to_bits());
    }

    fn merge(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    fn finish(&self, statistic: Statistic) -> Option<f64> {
        let mut all = Squares::default();
        self.0.iter().for_each(|&bits| all.add(f64::from_bits(bits)));
        all.finish(statistic)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0.iter().flat_map(|bits| bits.to_le_bytes()));
    }

    fn read(bytes: &mut &[u8]) -> Self {
        Self(std::mem::take(bytes).as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * size_of::<u64>() * self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use super::{Moments, Squares, Statistic};
    use crate::base::hash::keyed;

    fn of(values: &[f64]) -> Squares {
        let mut all = Squares::default();
        values.iter().for_each(|&value| all.add(value));
        all
    }

    #[test]
    fn any_order_and_any_cut_give_the_same_bits() {
        let draw = |nth: u64| (keyed(1, nth) as i64 as f64) * 2_f64.powi((keyed(2, nth) % 300) as i32 - 200);
        let mut values: Vec<_> = (0..500).map(draw).collect();
        let statistics = [Statistic::Sum, Statistic::Mean, Statistic::Variance(1)];
        let expected = statistics.map(|statistic| of(&values).finish(statistic));
        values.sort_by(|one, other| one.abs().total_cmp(&other.abs()));
        for cut in [1, 100, 499] {
            let (mut bytes, (small, large)) = (Vec::new(), values.split_at(cut));
            for (mut first, second) in [(of(small), of(large)), (of(large), of(small))] {
                bytes.clear();
                second.write(&mut bytes);
                first.merge(&Squares::read(&mut &bytes[..]));
                assert_eq!(statistics.map(|statistic| first.finish(statistic)), expected);
            }
        }
    }

    #[test]
    fn results_are_rounded_once() {
        assert_eq!(of(&[0.1; 10]).finish(Statistic::Sum), Some(1.0));
        assert_eq!(of(&[1e17, 1.0, -1e17]).finish(Statistic::Sum), Some(1.0));
        assert_eq!(of(&[5e-324, 5e-324]).finish(Statistic::Sum), Some(1e-323));
        assert_eq!(of(&[f64::MAX, f64::MAX]).finish(Statistic::Mean), Some(f64::MAX));
        assert_eq!(of(&[1e15 + 1.0, 1e15 + 2.0, 1e15 + 3.0]).finish(Statistic::Deviation(1)), Some(1.0));
        assert_eq!(of(&[0.1; 7]).finish(Statistic::Variance(0)), Some(0.0));
        assert!(of(&[f64::INFINITY, f64::NEG_INFINITY]).finish(Statistic::Sum).is_some_and(f64::is_nan));
    }
}
