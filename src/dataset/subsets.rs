//! Random parts of a dataset.

use super::Dataset;
use crate::base::error::Result;
use crate::plan::subsets::{self, Sampling};

impl Dataset {
    /// Disjoint random parts, which keep the order of the rows and are the same in every epoch.
    ///
    /// Fails unless `fractions` add up to 1. After a shuffle, it acts as if written before it.
    ///
    /// ```
    /// let numbers = arrowfeed::Dataset::sql("select * from range(100)", [])?;
    /// let parts = numbers.split(&[0.9, 0.1], 0)?;
    /// assert_eq!((parts[0].len()?, parts[1].len()?), (90, 10));
    /// # Ok::<(), arrowfeed::Error>(())
    /// ```
    pub fn split(&self, fractions: &[f64], seed: u64) -> Result<Vec<Self>> {
        Ok(subsets::split(self.rows("split")?, fractions, seed, None)?.into_iter().map(Self::new).collect())
    }

    /// Like [`split`](Self::split), but each value of `column` is divided by the fractions, to within one row.
    pub fn split_stratified(&self, fractions: &[f64], seed: u64, column: &str) -> Result<Vec<Self>> {
        Ok(subsets::split(self.rows("split")?, fractions, seed, Some(column))?.into_iter().map(Self::new).collect())
    }

    /// Rows drawn at random, anew in each epoch. Asking for more different rows than there are fails on first use.
    pub fn sample(&self, sampling: impl Into<Sampling>) -> Result<Self> {
        subsets::sample(self.rows("sample")?, sampling.into()).map(Self::new)
    }
}
