//! Class labels.

use arrow::array::AsArray;
use arrow::datatypes::DataType;

use super::verbs::strings;
use super::{Call, Dataset};
use crate::base::error::Result;
use crate::format::schema::cast_exactly;
use crate::plan::{labels, rules};

impl Dataset {
    /// Replaces strings by `int64` classes, numbered in sorted order. It reads the column now, to find the names.
    pub fn encode_labels(&self, column: &str) -> Result<Self> {
        labels::check(self.rows("encode_labels")?, column)?;
        let (mut names, mut all) = (Vec::new(), vec![self.select([column])?]);
        // Later epochs of a sample or a mix have other rows.
        if rules::draws_rows(&self.plan).is_some() {
            rules::beneath_order(&all.remove(0).plan, "encode_labels", &mut |rows| {
                all.push(Self::of_plan(rows.clone()).select([column])?);
                Ok(rows.clone())
            })?;
        }
        for batch in Self::concat(&all)?.distinct()?.iter()? {
            let texts = cast_exactly(batch?.column(0), &DataType::Utf8View)?;
            names.extend(texts.as_string_view().iter().flatten().map(str::to_owned));
        }
        names.sort_unstable();
        self.encode_labels_as(column, names)
    }

    /// Like [`encode_labels`](Self::encode_labels), with the names given. Any other fails when its row is read.
    pub fn encode_labels_as(&self, column: &str, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names = strings(names);
        let plan = labels::encode(&self.plan, column, names.clone())?;
        Ok(self.after(plan, Call::EncodeLabels { column: column.to_owned(), names }))
    }

    /// The name of each class of an encoded column, or of a Hugging Face `ClassLabel`. Fails for other columns.
    pub fn label_names(&self, column: &str) -> Result<Vec<String>> {
        labels::names(&self.plan, column)
    }
}
