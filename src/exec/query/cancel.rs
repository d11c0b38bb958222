//! Checks for cancellation inside a query. DataFusion stops only where an operator waits, and a join may never wait.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::StreamExt;

use crate::base::interrupt::check_cancelled;

/// `plan`, which is already optimised, with a check for each batch that an operator gives or a join's condition sees.
pub(super) fn with_checks(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap = |node| Ok(Transformed::yes(Arc::new(CancellableExec(with_checked_condition(node)?)) as _));
    Ok(plan.transform_up(wrap)?.data)
}

/// A join whose condition rejects nearly all pairs works for a long time between two batches.
fn with_checked_condition(node: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        return Ok(Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(Some(checked(filter))).build()?));
    }
    if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter()
    {
        return join.builder().with_filter(Some(checked(filter))).build_exec();
    }
    if let Some(join) = node.downcast_ref::<SortMergeJoinExec>()
        && let Some(filter) = join.filter()
    {
        let mut join = join.clone();
        join.filter = Some(checked(filter));
        return Ok(Arc::new(join));
    }
    Ok(node)
}

fn checked(filter: &JoinFilter) -> JoinFilter {
    const NAME: &str = "unless_cancelled";
    let pass_on = |arguments: &[ColumnarValue]| Ok(check_cancelled().map(|()| arguments[0].clone())?);
    let function = create_udf(NAME, vec![DataType::Boolean], DataType::Boolean, Volatility::Stable, Arc::new(pass_on));
    let arguments = vec![Arc::clone(filter.expression())];
    let result = Arc::new(Field::new(NAME, DataType::Boolean, true));
    let call = ScalarFunctionExpr::new(NAME, Arc::new(function), arguments, result, Arc::default());
    JoinFilter::new(Arc::new(call), filter.column_indices().to_vec(), Arc::clone(filter.schema()))
}

/// Passes on the batches of its input, and fails once the query is cancelled.
#[derive(Debug)]
struct CancellableExec(Arc<dyn ExecutionPlan>);

impl DisplayAs for CancellableExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for CancellableExec {
    fn name(&self) -> &str {
        "CancellableExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.0.execute(partition, context)?;
        let schema = input.schema();
        let batches = input.map(|batch| check_cancelled().map_err(Into::into).and(batch));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}
