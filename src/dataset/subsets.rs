//! Random parts of a dataset.

use super::{Call, Dataset, Recipe};
use crate::base::error::Result;
use crate::plan::hazards;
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
        hazards::refuse_oversampled(&self.plan)?;
        self.parts(fractions, seed, None)
    }

    /// Like [`split`](Self::split), but each value of `column` is divided by the fractions, to within one row.
    pub fn split_stratified(&self, fractions: &[f64], seed: u64, column: &str) -> Result<Vec<Self>> {
        hazards::refuse_oversampled(&self.plan)?;
        self.parts(fractions, seed, Some(column))
    }

    pub(super) fn parts(&self, fractions: &[f64], seed: u64, stratify: Option<&str>) -> Result<Vec<Self>> {
        let call =
            |part| Call::Split { fractions: fractions.to_vec(), seed, stratify: stratify.map(str::to_owned), part };
        let plans = subsets::split(self.rows("split")?, fractions, seed, stratify)?;
        Ok(plans.into_iter().enumerate().map(|(part, plan)| self.after(plan, call(part))).collect())
    }

    /// Rows drawn at random, anew in each epoch. Asking for more different rows than there are fails on first use.
    pub fn sample(&self, sampling: impl Into<Sampling>) -> Result<Self> {
        let sampling = sampling.into();
        let Sampling { count, weights, replace, seed } = sampling.clone();
        let recipe =
            Recipe::new(Call::Sample { count, replace, seed }, [self]).expressions(weights.into_iter().collect());
        Ok(Self::new(subsets::sample(self.rows("sample")?, sampling)?, recipe))
    }
}
