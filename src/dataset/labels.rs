//! Finding the names of classes.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use datafusion::prelude::lit;

use super::Dataset;
use crate::base::error::Result;
use crate::format::schema::cast_exactly;
use crate::plan::Plan;
use crate::plan::call::SavedAs;
use crate::plan::verbs::filter::Filter;
use crate::plan::verbs::labels;

impl Dataset {
    /// Replaces strings by `int64` classes, numbered in sorted order. It reads the column now, to find the names.
    pub fn encode_labels(&self, column: &str) -> Result<Self> {
        labels::check(self.plan().rows("encode_labels")?, column)?;
        let (mut names, mut all) = (Vec::new(), vec![self.select([column])?]);
        // Later epochs of a sample or a mix have other rows, so all that they draw from is read.
        if self.plan().order.draw.is_some() {
            self.plan().order.refuse_shuffled_pack("encode_labels")?;
            all = all[0].before_shuffles()?.iter().map(|rows| rows.select([column])).collect::<Result<_>>()?;
        }
        for batch in Self::concat(&all)?.distinct()?.iter()? {
            let texts = cast_exactly(batch?.column(0), &DataType::Utf8View)?;
            names.extend(texts.as_string_view().iter().flatten().map(str::to_owned));
        }
        names.sort_unstable();
        self.encode_labels_as(column, names)
    }

    /// The rows that a filter would be applied to.
    fn before_shuffles(&self) -> Result<Vec<Self>> {
        let marker = Plan::new(Filter { condition: lit(true), skips: false }, vec![self.plan().clone()])?;
        let (marked, mut parts) = (Self::new(marker), Vec::<Plan>::new());
        marked.placed()?.walk(|step| {
            parts.extend(step.inputs.first().filter(|_| !step.order.is_rearranged()).cloned());
            step.order.is_rearranged()
        });
        parts.iter().map(|rows| Self::written(rows, SavedAs::Table, Vec::new())).collect()
    }
}
