//! Class labels.

use arrow::array::AsArray;
use arrow::datatypes::DataType;

use super::Dataset;
use super::verbs::strings;
use crate::base::error::Result;
use crate::format::schema::cast_exactly;
use crate::plan::labels;

impl Dataset {
    /// Replaces strings by `int64` classes, numbered in sorted order. It reads the column now, to find the names.
    pub fn encode_labels(&self, column: &str) -> Result<Self> {
        labels::check(self.rows("encode_labels")?, column)?;
        let mut names = Vec::new();
        for batch in self.select([column])?.distinct()?.iter()? {
            let texts = cast_exactly(batch?.column(0), &DataType::Utf8View)?;
            names.extend(texts.as_string_view().iter().flatten().map(str::to_owned));
        }
        names.sort_unstable();
        self.encode_labels_as(column, names)
    }

    /// Like [`encode_labels`](Self::encode_labels), with the names given. Any other fails when its row is read.
    pub fn encode_labels_as(&self, column: &str, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        labels::encode(&self.plan, column, strings(names)).map(Self::new)
    }

    /// The name of each class of an encoded column, or of a Hugging Face `ClassLabel`. Fails for other columns.
    pub fn label_names(&self, column: &str) -> Result<Vec<String>> {
        labels::names(&self.plan, column)
    }
}
