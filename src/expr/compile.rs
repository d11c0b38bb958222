//! From a bound expression to the physical one that evaluates batches.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};

use super::columns::Binder;
use super::functions::matrix::with_direct_matrices;
use super::limits;
use super::session::session;
use crate::base::error::Result;

/// [`Binder::compile`], for one expression.
pub(crate) fn compile(expr: &Expr, schema: &SchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
    Binder::for_one(schema).compile(expr)
}

impl Binder<'_> {
    /// The form of `expr` that evaluates batches of the schema. Its integer arithmetic fails on overflow.
    pub(crate) fn compile(&self, expr: &Expr) -> Result<Arc<dyn PhysicalExpr>> {
        if let Expr::Column(column) = expr {
            return Ok(Arc::new(Column::new(&column.name, self.index_of(&column.name)?)));
        }
        limits::with_stack(limits::depth_of(expr), || {
            // The variables of a lambda are numbered after all the columns, so those cannot be numbered again.
            let columns = match expr.exists(|node| Ok(matches!(node, Expr::Lambda(_))))? {
                true => (0..self.schema.fields().len()).collect(),
                false => self.columns_read([expr])?,
            };
            let schema = DFSchema::try_from(self.project(&columns))?;
            let physical =
                session().create_physical_expr(with_direct_matrices(expr.clone(), &schema)?.data, &schema)?;
            let adjusted = physical.transform_up(|node| {
                let replacement = renumbered(&*node, &columns).or_else(|| checked(&*node));
                Ok(replacement.map_or(Transformed::no(node), Transformed::yes))
            })?;
            Ok(adjusted.data)
        })
    }
}

/// If `node` reads one of `columns` by its place among them, the same by its index in the whole schema.
fn renumbered(node: &dyn PhysicalExpr, columns: &[usize]) -> Option<Arc<dyn PhysicalExpr>> {
    let column = node.downcast_ref::<Column>()?;
    let index = *columns.get(column.index()).filter(|&&index| index != column.index())?;
    Some(Arc::new(Column::new(column.name(), index)))
}

/// If `node` is arithmetic, the same with a check for overflow. By default, integers wrap around silently.
fn checked(node: &dyn PhysicalExpr) -> Option<Arc<dyn PhysicalExpr>> {
    let binary = node.downcast_ref::<BinaryExpr>()?;
    if !matches!(binary.op(), Operator::Plus | Operator::Minus | Operator::Multiply) {
        return None;
    }
    let same = BinaryExpr::new(Arc::clone(binary.left()), *binary.op(), Arc::clone(binary.right()));
    Some(Arc::new(same.with_fail_on_overflow(true)))
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn columns_keep_their_indices_in_a_wide_schema() {
        let column = |nth: i64| (format!("c{nth}"), Arc::new(Int64Array::from(vec![nth, -nth])) as ArrayRef);
        let batch = RecordBatch::try_from_iter((0..1000).map(column)).unwrap();
        let binder = Binder::new(batch.schema_ref());
        let written = binder.parse("case when c7 > 0 then c900 - c31 else c2 end").unwrap();
        let (bound, _) = binder.bind(written).unwrap();
        let values = binder.compile(&bound).unwrap().evaluate(&batch).unwrap().into_array(2).unwrap();
        assert_eq!(values.as_primitive::<Int64Type>().values(), &[869, -2]);
    }
}
