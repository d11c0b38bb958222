//! A parsed table, which still speaks of the files that it came from.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};

use super::Parser;
use crate::base::error::Result;
use crate::cache::Fingerprint;
use crate::format::schema::{children, contains};
use crate::format::{Demand, Origin, Reader, Source};
use crate::ops::json::is_json;
use crate::order::Starts;

pub(super) struct Parsed {
    pub(super) table: Arc<dyn Source>,
    /// Rows by file.
    pub(super) rows: Starts,
    pub(super) parser: Parser,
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
        self.parser.key()
    }

    fn describe(&self) -> String {
        self.parser.files.describe(self.parser.name)
    }

    fn stored_bytes(&self) -> u64 {
        self.parser.files.total_bytes()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        self.table.column_bytes(column)
    }

    fn watch(&self) -> Option<&Arc<crate::format::Watch>> {
        None
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        let (file, row) = self.rows.find(row);
        Origin { file: Some(self.parser.files.path(file)), row }
    }

    fn explain(&self, columns: &[usize], demand: Demand) -> Result<Vec<String>> {
        Ok(self.table.explain(columns, demand)?.iter().map(|how| format!("parsed once, then {how}")).collect())
    }

    fn without_json_columns(&self) -> Result<Option<Arc<dyn Source>>> {
        let has_json = |field: &FieldRef| {
            is_json(field)
                || contains(field.data_type(), |inner| children(inner).into_iter().any(|child| is_json(child)))
        };
        let reopened = || super::json::open_with_structs(&self.parser);
        self.schema().fields().iter().any(has_json).then(reopened).transpose()
    }

    fn readers(self: Arc<Self>, columns: &[usize], demand: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        Arc::clone(&self.table).readers(columns, demand)
    }
}
