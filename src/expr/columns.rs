//! Finding the columns that expressions name.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::Expr;

use crate::base::error::{Error, Result};

/// Parses, binds and compiles expressions over one schema.
///
/// DataFusion's work for an expression grows with the columns of its schema, so it is shown only those that the
/// expression reads. With [`Binder::new`], finding them takes constant time too.
pub(crate) struct Binder<'a> {
    pub(super) schema: &'a Schema,
    /// The index of each column by its name. Without this, the fields are searched.
    indices: Option<HashMap<&'a str, usize>>,
}

impl<'a> Binder<'a> {
    /// A binder for any number of expressions.
    pub(crate) fn new(schema: &'a Schema) -> Self {
        // In reverse, so that the first of two equal names is kept, as in a search.
        let named = schema.fields().iter().enumerate().rev().map(|(index, field)| (field.name().as_str(), index));
        Self { schema, indices: Some(named.collect()) }
    }

    /// A binder for one expression, which would not repay hashing every name.
    pub(super) fn for_one(schema: &'a Schema) -> Self {
        Self { schema, indices: None }
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        match &self.indices {
            Some(indices) => indices.get(name).copied(),
            None => self.schema.fields().find(name).map(|(index, _)| index),
        }
    }

    pub(super) fn no_column(&self, name: &str) -> Error {
        Error::no_column(name, self.schema.fields().iter().map(|field| field.name()))
    }

    /// The index of the column of this name, or an error that lists the columns.
    pub(crate) fn index_of(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| self.no_column(name))
    }

    /// The indices of the columns that `exprs` read, ascending.
    pub(crate) fn columns_read<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<usize>> {
        let named = exprs.into_iter().flat_map(|expr| expr.column_refs());
        let mut columns = named.map(|column| self.index_of(&column.name)).collect::<Result<Vec<_>>>()?;
        columns.sort_unstable();
        columns.dedup();
        Ok(columns)
    }

    /// The schema of just these columns.
    pub(super) fn project(&self, columns: &[usize]) -> Arc<Schema> {
        let fields: Vec<_> = columns.iter().map(|&column| Arc::clone(&self.schema.fields()[column])).collect();
        Arc::new(Schema::new(fields))
    }
}

/// [`Binder::index_of`], for one name.
pub(crate) fn index_of(schema: &Schema, name: &str) -> Result<usize> {
    Binder::for_one(schema).index_of(name)
}

/// [`Binder::columns_read`], for one list of expressions.
pub(crate) fn columns_read<'a>(exprs: impl IntoIterator<Item = &'a Expr>, schema: &Schema) -> Result<Vec<usize>> {
    let exprs: Vec<_> = exprs.into_iter().collect();
    let binder = if exprs.len() > 1 { Binder::new(schema) } else { Binder::for_one(schema) };
    binder.columns_read(exprs)
}
