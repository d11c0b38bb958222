//! The keys and the generator behind every random operator. Both are part of the stored format.
//!
//! A random operator is an ordinary pure kernel whose last argument is a key for each row. The key is a hash of the
//! seed, the epoch, the row's identity and the operator's place, so nothing else can change a draw.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, UInt64Type};
use datafusion::logical_expr::Expr;

use super::{Kernel, call, kernel_of};
use crate::base::error::{Error, Result};
use crate::base::hash::keyed;
use crate::cache::{Fingerprint, Fingerprinter};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Key {
    /// Not yet in a pipeline. Copies of one expression share the number.
    Unplaced(u64),
    /// The operators of a pipeline are numbered as they were written. The argument, once it has one, is the row's key.
    Placed(u64),
}

/// The key argument of a new random operator.
pub(crate) fn key() -> Expr {
    static MADE: AtomicU64 = AtomicU64::new(0);
    call(Key::Unplaced(MADE.fetch_add(1, Ordering::Relaxed)), Vec::new())
}

pub(crate) fn key_of(expr: &Expr) -> Option<Key> {
    let Expr::ScalarFunction(call) = expr else { return None };
    kernel_of(&call.func)?.as_key()
}

impl Kernel for Key {
    fn name(&self) -> &str {
        "random_key"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(self).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt64)
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        match (*self, arguments) {
            (Self::Placed(place), [rows]) => {
                Ok(Arc::new(rows.as_primitive::<UInt64Type>().unary::<_, UInt64Type>(|row| keyed(row, place))))
            }
            _ => Err(Error::invalid("a random operator can only be used in map; make a column of it first")),
        }
    }

    fn as_key(&self) -> Option<Key> {
        Some(*self)
    }
}

/// The draws of one operator for one row.
pub(crate) struct Draws {
    key: u64,
    made: u64,
}

impl Draws {
    pub(crate) fn new(key: u64) -> Self {
        Self { key, made: 0 }
    }

    /// The draws of each row, from a kernel's last argument.
    pub(crate) fn of(arguments: &[ArrayRef]) -> impl Iterator<Item = Self> {
        arguments[arguments.len() - 1].as_primitive::<UInt64Type>().values().iter().copied().map(Self::new)
    }

    pub(crate) fn bits(&mut self) -> u64 {
        self.made += 1;
        keyed(self.key, self.made)
    }

    /// A number from 0 up to, but not including, 1.
    pub(crate) fn unit(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub(crate) fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.unit()
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.bits()) * count as u128) >> 64) as usize
    }

    /// A standard normal value, by the Box-Muller transform.
    pub(crate) fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.unit()).ln()).sqrt() * (std::f64::consts::TAU * self.unit()).cos()
    }

    /// Normal values for whole images. Each is one of 16,384 quantiles, which is many times cheaper.
    pub(crate) fn noise(&mut self) -> impl Iterator<Item = f32> {
        let quantiles = normal_quantiles();
        let four = |bits: u64| [0, 16, 32, 48].map(|shift| quantiles[(bits >> shift) as usize % QUANTILES]);
        std::iter::repeat_with(|| self.bits()).flat_map(four)
    }

    /// A draw from the Beta distribution with both parameters `alpha`.
    pub(crate) fn beta(&mut self, alpha: f64) -> f64 {
        1.0 / (1.0 + (self.log_gamma(alpha) - self.log_gamma(alpha)).exp())
    }

    /// The logarithm of a Gamma draw, by Marsaglia and Tsang's method. The draw itself would underflow.
    fn log_gamma(&mut self, shape: f64) -> f64 {
        let (middle, boost) = (shape + 2.0 / 3.0, ((1.0 - self.unit()).ln() / shape).max(f64::MIN));
        loop {
            let normal = self.normal();
            let cube = (1.0 + normal / (9.0 * middle).sqrt()).powi(3);
            if cube > 0.0 && self.unit().ln() < normal * normal / 2.0 + middle * (1.0 - cube + cube.ln()) {
                return (middle * cube).ln() + boost;
            }
        }
    }
}

const QUANTILES: usize = 1 << 14;

fn normal_quantiles() -> &'static [f32; QUANTILES] {
    static TABLE: OnceLock<[f32; QUANTILES]> = OnceLock::new();
    const STEP: f64 = 1e-4;
    let density = |at: f64| (-at * at / 2.0).exp() / std::f64::consts::TAU.sqrt();
    // A lock that is held across a fork would never be released, so two threads may both compute it.
    TABLE.get().unwrap_or_else(|| {
        let (mut at, mut share) = (-7.0, 0.0);
        let table = std::array::from_fn(|nth| {
            while share < (nth as f64 + 0.5) / QUANTILES as f64 {
                (at, share) = (at + STEP, share + STEP * density(at + STEP / 2.0));
            }
            (at - STEP / 2.0) as f32
        });
        TABLE.get_or_init(|| table)
    })
}
