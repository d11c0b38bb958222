//! The keys and the generator behind every random operator. Both are part of the stored format.
//!
//! A random operator is an ordinary pure kernel whose last argument is a key for each row. The key is a hash of the
//! seed, the epoch, the row's identity and the operator's place, so nothing else can change a draw.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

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
    /// One for each row, from a kernel's last argument.
    pub(crate) fn of(arguments: &[ArrayRef]) -> impl Iterator<Item = Self> {
        arguments[arguments.len() - 1].as_primitive::<UInt64Type>().values().iter().map(|&key| Self { key, made: 0 })
    }

    fn bits(&mut self) -> u64 {
        self.made += 1;
        keyed(self.key, self.made)
    }

    /// From 0 up to, but not including, 1.
    pub(crate) fn unit(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.bits()) * count as u128) >> 64) as usize
    }

    /// By the Box-Muller transform.
    pub(crate) fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.unit()).ln()).sqrt() * (std::f64::consts::TAU * self.unit()).cos()
    }
}
