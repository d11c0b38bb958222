//! The fingerprint of a plan: its sources, its verbs, and the functions in its expressions.

use arrow::array::RecordBatch;
use arrow::datatypes::ToByteSlice;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::{Operation, Verb, view};
use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::expr::builtin;
use crate::ops::{Function, kernel_of};

pub(crate) fn fingerprint(plan: &LogicalPlan) -> Result<Fingerprint> {
    let mut hasher = Fingerprinter::new("plan");
    add_plan(&mut hasher, plan, None)?;
    Ok(hasher.finish())
}

/// `key` is that of a later `cache`. It stands in for functions that have no key, and for nothing else.
fn add_plan(hasher: &mut Fingerprinter, plan: &LogicalPlan, key: Option<&str>) -> Result<()> {
    hasher.debug(plan.schema().fields());
    match view(plan)? {
        Operation::Scan(source) => _ = hasher.part(source.fingerprint()),
        Operation::Project(projection) => {
            projection.expr.iter().try_for_each(|expr| add_expr(hasher, expr, key))?;
            add_plan(hasher, &projection.input, key)?;
        }
        Operation::Step(step) => {
            let mut key = key;
            match &step.verb {
                Verb::Filter(condition, skips) => add_expr(hasher.bytes("filter").debug(skips), condition, key)?,
                Verb::Gather(indices) => _ = hasher.bytes("gather").bytes(indices[..].to_byte_slice()),
                Verb::FlatMap(function) => match key.filter(|_| !function.fingerprint().is_lasting()) {
                    Some(key) => _ = hasher.bytes("flat_map").part(function.clone().with_key(key).fingerprint()),
                    None => _ = hasher.bytes("flat_map").part(function.fingerprint()),
                },
                Verb::Query(query) => _ = hasher.part(query.identity),
                Verb::Cache { key: own, .. } => {
                    hasher.debug(&step.verb);
                    key = own.as_deref().or(key);
                }
                other => _ = hasher.debug(other),
            }
            hasher.number(step.inputs.len() as u64);
            step.inputs.iter().try_for_each(|input| add_plan(hasher, input, key))?;
        }
    }
    Ok(())
}

pub(crate) fn add_expr(hasher: &mut Fingerprinter, expr: &Expr, key: Option<&str>) -> Result<()> {
    hasher.debug(expr);
    expr.apply(|node| {
        // The printed form of a nested value is ambiguous: `['a, b']` looks like `['a', 'b']`.
        if let Expr::Literal(value, _) = node {
            let batch = RecordBatch::try_from_iter([("value", value.to_array()?)])?;
            StreamWriter::try_new(&mut *hasher, batch.schema_ref())?.write(&batch)?;
        }
        if let Expr::ScalarFunction(call) = node {
            let is_builtin = || builtin(call.name()).is_ok_and(|known| known == call.func);
            let own = kernel_of(&call.func).map(|kernel| kernel.fingerprint());
            match (own.or_else(|| (!is_builtin()).then(Fingerprint::unique)), key) {
                (Some(own), Some(key)) if !own.is_lasting() => _ = hasher.bytes(key).bytes(Function::variant_of(node)),
                (Some(own), _) => _ = hasher.part(own),
                (None, _) => {}
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}
