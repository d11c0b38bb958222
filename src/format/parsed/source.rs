//! A parsed table, which still speaks of the files that it came from.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};

use crate::base::error::Result;
use crate::cache::Fingerprint;
use crate::format::files::Files;
use crate::format::schema::{children, contains};
use crate::format::{Demand, OpenOptions, Origin, Reader, Source};
use crate::ops::json::is_json;
use crate::order::Starts;

pub(super) struct Parsed {
    pub(super) table: Arc<dyn Source>,
    pub(super) files: Arc<Files>,
    /// Rows by file.
    pub(super) rows: Starts,
    pub(super) name: &'static str,
    pub(super) key: Fingerprint,
    pub(super) options: OpenOptions,
}

impl Source for Parsed {
    fn schema(&self) -> &SchemaRef {
        self.table.schema()
    }

    fn len(&self) -> u64 {
        self.rows.total()
    }

    fn rows_by_file(&self) -> Starts {
        self.rows.clone()
    }

    fn fingerprint(&self) -> Fingerprint {
        self.key
    }

    fn describe(&self) -> String {
        self.files.describe(self.name)
    }

    fn stored_bytes(&self) -> u64 {
        self.files.total_bytes()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        self.table.column_bytes(column)
    }

    fn watch(&self) -> Option<&Arc<crate::format::Watch>> {
        None
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        let (file, row) = self.rows.find(row);
        Origin { file: Some(self.files.path(file)), row }
    }

    fn explain(&self, columns: &[usize], demand: Demand) -> Result<Vec<String>> {
        Ok(self.table.explain(columns, demand)?.iter().map(|how| format!("parsed once, then {how}")).collect())
    }

    fn without_json_columns(&self) -> Result<Option<Arc<dyn Source>>> {
        let has_json =
            |field: &FieldRef| contains(field.data_type(), |own| children(own).into_iter().any(|child| is_json(child)));
        let reopened = || super::json::open_with_structs(Arc::clone(&self.files), &self.options);
        self.schema().fields().iter().any(has_json).then(reopened).transpose()
    }

    fn readers(self: Arc<Self>, columns: &[usize], demand: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        Arc::clone(&self.table).readers(columns, demand)
    }
}
