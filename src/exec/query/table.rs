//! A dataset as a DataFusion table: its epoch 0, and only the columns that a query uses.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::prelude::ident;

use super::codes::Codes;
use super::conditions::Conditions;
use super::scan::{Output, Partition, TableRead};
use crate::base::error::Result;
use crate::exec::nodes::measured::measured;
use crate::exec::passes::filter::morsel_rows;
use crate::exec::passes::stream::FilteredRows;
use crate::expr::{self, floats};
use crate::format::DictionaryScan;
use crate::order::cut;

/// Columns of this many rows stay in the processor's cache, and their memory is reused rather than faulted in anew.
const MAX_ROWS: u64 = 80_000;

/// What a query needs of a dataset.
pub(crate) trait Table: Send + Sync {
    fn table_schema(&self) -> SchemaRef;

    /// These columns of epoch 0. `hints` are conditions that the query applies itself, and that may rule out ranges.
    fn read(&self, columns: &[usize], hints: &[Expr]) -> Result<FilteredRows>;

    /// For a column that is stored as small dictionaries, and that no verb changes.
    fn dictionary_scan(&self, name: &str) -> Option<DictionaryScan>;
}

pub(crate) struct DatasetTable {
    table: Arc<dyn Table>,
    schema: SchemaRef,
    /// The column that is read as a dictionary, if one is.
    dictionary: Option<(usize, Codes)>,
}

impl DatasetTable {
    pub(crate) fn new(table: Arc<dyn Table>) -> Self {
        Self { schema: table.table_schema(), table, dictionary: None }
    }

    /// What `change` makes of the table that `scan` reads whole, if that is one of ours.
    pub(super) fn behind<T>(scan: &TableScan, change: impl FnOnce(&Self) -> T) -> Option<T> {
        let provider =
            source_as_provider(&scan.source).ok().filter(|_| scan.projection.is_none() && scan.filters.is_empty())?;
        (&*provider as &dyn Any).downcast_ref().map(change)
    }

    /// The table with the strings of `name` as codes, if they are stored as small dictionaries.
    pub(super) fn with_dictionary(&self, name: &str) -> Option<(Self, Codes)> {
        let column = self.schema.index_of(name).ok().filter(|_| self.dictionary.is_none())?;
        let scan = self.table.dictionary_scan(name)?;
        let (mut fields, field) = (self.schema.fields().to_vec(), self.schema.field(column).clone());
        let codes = Codes::new(scan, field.data_type().clone());
        fields[column] = Arc::new(field.with_data_type(DataType::UInt32));
        let (schema, dictionary) = (Arc::new(Schema::new(fields)), Some((column, codes.clone())));
        Some((Self { table: Arc::clone(&self.table), schema, dictionary }, codes))
    }

    fn is_plain(&self, column: usize) -> bool {
        column < self.table.table_schema().fields().len()
            && self.dictionary.as_ref().is_none_or(|(coded, _)| *coded != column)
    }

    fn reads_plain_columns(&self, filter: &Expr) -> bool {
        filter
            .column_refs()
            .iter()
            .all(|column| self.schema.index_of(&column.name).is_ok_and(|column| self.is_plain(column)))
    }

    /// A comparison with a constant cannot fail. Applying it in the scan saves DataFusion's two copies of the rows.
    fn takes_over(&self, filter: &Expr) -> bool {
        use Operator::*;
        matches!(filter, Expr::BinaryExpr(BinaryExpr { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right })
            if matches!((floats::bare(left), &**right), (Expr::Column(_), Expr::Literal(..))))
            && self.applies(filter)
    }

    /// A filter that was taken over is gone from the plan, and may be simplified afterwards, as `ok = true` is to `ok`.
    /// So the scan applies whatever comparisons and logic can make of columns and constants.
    fn applies(&self, filter: &Expr) -> bool {
        use Operator::*;
        let is_beyond = |part: &Expr| {
            Ok(match floats::bare(part) {
                Expr::Literal(value, _) => value.data_type().is_nested(),
                Expr::BinaryExpr(binary) => !matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or),
                other => !matches!(other, Expr::Column(_) | Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_)),
            })
        };
        !filter.exists(is_beyond).unwrap_or(true) && self.reads_plain_columns(filter)
    }

    /// The table with a last column, `name`, that ascends with the rows.
    pub(super) fn with_address(&self, name: &str) -> Self {
        let mut fields = self.table.table_schema().fields().to_vec();
        fields.push(Arc::new(Field::new(name, DataType::UInt64, false)));
        Self { table: Arc::clone(&self.table), schema: Arc::new(Schema::new(fields)), dictionary: None }
    }

    fn scan_of(&self, columns: &[usize], filters: &[Expr], partitions: usize) -> Result<StreamingTableExec> {
        let unqualified = |filter: &Expr| {
            let bare = filter.clone().transform_up(|node| match node {
                Expr::Column(column) => Ok(Transformed::yes(ident(column.name))),
                other => Ok(Transformed::no(other)),
            });
            Ok(bare?.data)
        };
        let hints = filters.iter().filter(|filter| self.reads_plain_columns(filter));
        let hints = hints.map(unqualified).collect::<Result<Vec<_>>>()?;
        let applied: Vec<_> = hints.iter().filter(|filter| self.applies(filter)).cloned().collect();
        // Statistics know nothing of our functions.
        let bare = |hint: Expr| Ok(hint.transform_up(|part| Ok(Transformed::yes(floats::bare(&part).clone())))?.data);
        let hints = hints.into_iter().map(bare).collect::<Result<Vec<_>>>()?;
        let mut stored = expr::columns_read(&applied, &self.schema)?;
        stored.extend(columns.iter().filter(|&&column| self.is_plain(column)));
        stored.sort_unstable();
        stored.dedup();
        let FilteredRows { filter, data, watched } = self.table.read(&stored, &hints)?;
        let output = |column: &usize| match (stored.binary_search(column), &self.dictionary) {
            (Ok(place), _) => Output::Stored(place),
            (_, Some((coded, codes))) if coded == column => Output::Dictionary(codes.clone()),
            _ => Output::Address,
        };
        let scan = Arc::new(TableRead {
            filter,
            conditions: Conditions::new(&applied, data.schema())?,
            data: measured(data),
            watched,
            outputs: columns.iter().map(output).collect(),
            schema: Arc::new(self.schema.project(columns)?),
        });
        let rows = morsel_rows(scan.filter.cost(Some(&scan.data)))
            .min(MAX_ROWS)
            .min(scan.filter.candidates().div_ceil(partitions as u64));
        let morsels: Vec<_> = scan.filter.ranges.iter().flat_map(|range| cut(range.clone(), rows)).collect();
        let partition = |number| {
            let morsels = morsels.iter().skip(number).step_by(partitions).cloned().collect();
            Arc::new(Partition { scan: Arc::clone(&scan), morsels }) as _
        };
        Ok(StreamingTableExec::try_new(
            Arc::clone(&scan.schema),
            (0..partitions).map(partition).collect(),
            None,
            [],
            false,
            None,
        )?)
    }
}

impl fmt::Debug for DatasetTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("arrowfeed::Dataset")
    }
}

#[async_trait]
impl TableProvider for DatasetTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The other filters only rule out row groups here.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Inexact};
        Ok(filters.iter().map(|filter| if self.takes_over(filter) { Exact } else { Inexact }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.map_or_else(|| (0..self.schema.fields().len()).collect(), <[usize]>::to_vec);
        Ok(Arc::new(self.scan_of(&columns, filters, state.config().target_partitions().max(1))?))
    }
}
