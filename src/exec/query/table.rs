//! A dataset as a DataFusion table: its epoch 0, and only the columns that a query uses.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, MutableArrayData, RecordBatch, UInt64Array, make_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::ident;

use crate::base::error::{Error, Result, catching};
use crate::exec::node::{Node, read_all};
use crate::exec::stream::{Sieve, morsel_rows};
use crate::exec::{lower, seeded};
use crate::format::{Demand, arrays};
use crate::order::cut;
use crate::plan::{rules, schema_of};

/// Columns of this many rows stay in the processor's cache, and their memory is reused rather than faulted in anew.
const MOST_ROWS: u64 = 80_000;

pub(crate) struct DatasetTable {
    plan: LogicalPlan,
    schema: SchemaRef,
}

impl DatasetTable {
    pub(crate) fn new(plan: LogicalPlan) -> Self {
        Self { schema: schema_of(&plan), plan }
    }

    /// The table with a last column, `name`, that ascends with the rows.
    pub(super) fn with_address(&self, name: &str) -> Self {
        let mut fields = schema_of(&self.plan).fields().to_vec();
        fields.push(Arc::new(Field::new(name, DataType::UInt64, false)));
        Self { plan: self.plan.clone(), schema: Arc::new(Schema::new(fields)) }
    }

    fn scan_of(&self, columns: &[usize], filters: &[Expr], partitions: usize) -> Result<StreamingTableExec> {
        let (chain, own) = (rules::chain(&self.plan)?, schema_of(&self.plan).fields().len());
        let unqualified = filters.iter().filter_map(|filter| {
            let bare = filter.clone().transform_up(|node| match node {
                Expr::Column(column) => Ok(Transformed::yes(ident(column.name))),
                other => Ok(Transformed::no(other)),
            });
            Some(bare.ok()?.data)
        });
        let stored: Vec<usize> = columns.iter().copied().filter(|&column| column < own).collect();
        let scan = Arc::new(Scan {
            sieve: Sieve::new(&chain, &unqualified.collect::<Vec<_>>())?,
            data: seeded(&self.plan, lower(&chain.unfiltered, &stored, Demand::ALL)?, rules::default_seed(&self.plan)),
            address: columns.iter().position(|&column| column == own),
            schema: Arc::new(self.schema.project(columns)?),
        });
        let rows = morsel_rows(scan.sieve.cost(Some(&scan.data)))
            .min(MOST_ROWS)
            .min(scan.sieve.candidates().div_ceil(partitions as u64));
        let morsels: Vec<_> = scan.sieve.ranges.iter().flat_map(|range| cut(range.clone(), rows)).collect();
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

    /// Filters only rule out row groups here; DataFusion still applies them.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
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

struct Scan {
    sieve: Sieve,
    data: Arc<dyn Node>,
    /// Where among the columns the address goes.
    address: Option<usize>,
    schema: SchemaRef,
}

impl Scan {
    fn read(&self, morsel: Range<u64>) -> Result<Vec<RecordBatch>> {
        if let Some(batches) = self.sieve.keeps_all().then(|| self.data.scan(morsel.clone())).flatten() {
            return self.with_addresses(batches, morsel);
        }
        let slots = self.sieve.survivors(morsel)?;
        self.with_addresses(read_all(&*self.data, &slots)?, slots.iter().map(|slot| slot.position))
    }

    fn with_addresses(
        &self,
        batches: Vec<RecordBatch>,
        mut positions: impl Iterator<Item = u64>,
    ) -> Result<Vec<RecordBatch>> {
        let with_address = |batch: RecordBatch| {
            let (_, columns, rows) = batch.into_parts();
            let mut columns = columns.into_iter().map(tight).collect::<Result<Vec<_>>>()?;
            if let Some(place) = self.address {
                columns.insert(place, Arc::new(UInt64Array::from_iter_values(positions.by_ref().take(rows))));
            }
            arrays::batch(&self.schema, columns, rows)
        };
        batches.into_iter().map(with_address).collect()
    }
}

/// DataFusion charges a slice with the whole buffer under it, which may be a mapped file.
fn tight(column: ArrayRef) -> Result<ArrayRef> {
    if column.get_buffer_memory_size() <= 4 * arrays::logical_bytes(&column) + 4096 {
        return Ok(column);
    }
    let data = column.to_data();
    let mut copy = MutableArrayData::new(vec![&data], false, data.len());
    copy.try_extend(0, 0, data.len())?;
    Ok(make_array(copy.freeze()))
}

impl Drop for Scan {
    fn drop(&mut self) {
        self.sieve.skipped.report();
    }
}

struct Partition {
    scan: Arc<Scan>,
    morsels: Vec<Range<u64>>,
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.morsels.fmt(f)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.scan.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = Arc::clone(&self.scan);
        let batches = self.morsels.clone().into_iter().flat_map(move |morsel| {
            let batches = catching(Error::internal, || scan.read(morsel));
            batches.map_or_else(|error| vec![Err(error.into())], |all| all.into_iter().map(Ok).collect())
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.scan.schema), futures::stream::iter(batches)))
    }
}
