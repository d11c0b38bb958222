//! The datasets that a loader gives of its own work.

use super::Dataset;
use crate::Loader;
use crate::base::error::Result;

impl Loader {
    /// The `step`, `rank`, `file` and `row` of every source row in an unbroken epoch, for all ranks. It reads no data.
    pub fn lineage(&self, epoch: u64) -> Result<Dataset> {
        Dataset::of_rows(self.rows_used(epoch)?)
    }

    /// The `file`, `row` and `reason` of each bad row that has been replaced so far.
    pub fn errors(&self) -> Result<Dataset> {
        Dataset::of_rows(self.bad_rows()?)
    }
}
