//! One order of floats everywhere: -0.0 equals 0.0, and all NaNs are equal, and above every number.
//!
//! Arrow compares floats by their bits, which puts the NaN of `inf - inf` below every number. So whatever is compared,
//! sorted or grouped goes through [`key`]. The values themselves keep their bits.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, FieldRef, Float16Type, Float32Type, Float64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr::{InList, InSubquery, SetComparison};
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Cast, Expr, ExprSchemable, LogicalPlan, Operator, Projection, SortExpr, lit, when,
};
use num_traits::Float;

use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::schema::contains;
use crate::ops::{FieldKernel, call, call_of};

/// The functions and aggregates that compare their arguments, or the items of them.
const COMPARING: [&str; 24] = [
    "greatest",
    "least",
    "min",
    "max",
    "median",
    "percentile_cont",
    "approx_distinct",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_position",
    "array_positions",
    "array_sort",
    "array_distinct",
    "array_min",
    "array_max",
    "array_remove",
    "array_remove_n",
    "array_remove_all",
    "array_replace",
    "array_replace_all",
    "array_union",
    "array_intersect",
    "array_except",
];

/// The array with one zero and one NaN, at any depth. It is not copied if it has no others.
pub(crate) fn canonical(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Float16 => canonical_floats::<Float16Type>(array),
        DataType::Float32 => canonical_floats::<Float32Type>(array),
        DataType::Float64 => canonical_floats::<Float64Type>(array),
        nested if contains(nested, DataType::is_floating) || has_float_dictionary(nested) => {
            let data = array.to_data();
            let children = data.child_data().iter().map(|child| Ok(canonical(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => Arc::clone(array),
    })
}

fn has_float_dictionary(data_type: &DataType) -> bool {
    contains(data_type, |part| matches!(part, DataType::Dictionary(_, values) if values.is_floating()))
}

fn canonical_floats<T: ArrowPrimitiveType<Native: Float>>(array: &ArrayRef) -> ArrayRef {
    let floats = array.as_primitive::<T>();
    let zero = <T::Native as num_traits::Zero>::zero();
    let is_special = |value: &T::Native| value.is_nan() | ((*value == zero) & value.is_sign_negative());
    // A fold has no branch, so it is vectorised.
    match floats.values().iter().fold(false, |found, value| found | is_special(value)) {
        true => {
            Arc::new(floats.unary::<_, T>(|value| if value.is_nan() { T::Native::nan().abs() } else { value + zero }))
        }
        false => Arc::clone(array),
    }
}

/// The kernel of [`key`].
struct Canonical;

impl FieldKernel for Canonical {
    fn name(&self) -> &str {
        "canonical"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).finish()
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        Ok(Field::clone(&arguments[0]))
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], _: &Field, _: usize) -> Result<ArrayRef> {
        canonical(&arguments[0])
    }

    fn is_foldable(&self) -> bool {
        true
    }
}

/// What `expr` makes canonical, or else itself.
pub(crate) fn bare(expr: &Expr) -> &Expr {
    call_of::<Canonical>(expr).map_or(expr, |(_, arguments)| &arguments[0])
}

/// Whether `expr` may give a float that is not canonical.
pub(crate) fn needs_key(expr: &Expr, schema: &DFSchema) -> bool {
    let has_floats = |expr: &Expr| {
        expr.get_type(schema).is_ok_and(|found| contains(&found, DataType::is_floating) || has_float_dictionary(&found))
    };
    match expr {
        Expr::Cast(Cast { expr: from, .. }) if from.get_type(schema).is_ok_and(|found| found.is_integer()) => false,
        _ => call_of::<Canonical>(expr).is_none() && has_floats(expr),
    }
}

/// `expr` in the form in which it is compared.
pub(crate) fn key(expr: Expr, schema: &DFSchema) -> Expr {
    if needs_key(&expr, schema) { call(Canonical, vec![expr]) } else { expr }
}

/// `plan` with keys in place of its columns, under the same names.
pub(crate) fn keys_of(plan: &Arc<LogicalPlan>) -> DataFusionResult<Arc<LogicalPlan>> {
    let schema = plan.schema();
    let columns = schema.columns();
    if !columns.iter().any(|column| needs_key(&column.clone().into(), schema)) {
        return Ok(Arc::clone(plan));
    }
    let keys = columns
        .into_iter()
        .map(|column| key(column.clone().into(), schema).alias_qualified(column.relation, column.name));
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(keys.collect(), Arc::clone(plan))?)))
}

fn sorted_by(keys: &mut [SortExpr]) -> impl Iterator<Item = &mut Expr> {
    keys.iter_mut().map(|key| &mut key.expr)
}

/// The operands that `expr` compares.
fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => vec![left, right],
        Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
        Expr::InList(InList { expr, list, .. }) => list.iter_mut().chain([&mut **expr]).collect(),
        Expr::InSubquery(InSubquery { expr, .. }) | Expr::SetComparison(SetComparison { expr, .. }) => vec![expr],
        Expr::Case(Case { expr: Some(expr), when_then_expr, .. }) => {
            when_then_expr.iter_mut().map(|(when, _)| &mut **when).chain([&mut **expr]).collect()
        }
        Expr::ScalarFunction(call) if COMPARING.contains(&call.func.name()) => call.args.iter_mut().collect(),
        Expr::AggregateFunction(call) => {
            let compares = call.params.distinct || COMPARING.contains(&call.func.name());
            let value = call.params.args.iter_mut().take(compares.into());
            value.chain(sorted_by(&mut call.params.order_by)).collect()
        }
        Expr::WindowFunction(call) => {
            let compares = call.params.distinct || COMPARING.contains(&call.fun.name());
            let params = &mut call.params;
            let value = params.args.iter_mut().take(compares.into());
            value.chain(&mut params.partition_by).chain(sorted_by(&mut params.order_by)).collect()
        }
        _ => Vec::new(),
    }
}

/// Puts a [`key`] in place of each float that `expr` compares. It comes after coercion.
pub(crate) fn with_keys_compared(expr: Expr, schema: &DFSchema) -> DataFusionResult<Transformed<Expr>> {
    expr.transform_up(|mut node| {
        if let Expr::ScalarFunction(call) = &node
            && let ("nullif", [value, other]) = (call.name(), &call.args[..])
            && (needs_key(value, schema) || needs_key(other, schema))
        {
            let null = lit(ScalarValue::try_new_null(&value.get_type(schema)?)?);
            let is_equal = key(value.clone(), schema).eq(key(other.clone(), schema));
            return when(is_equal, null).otherwise(value.clone()).map(Transformed::yes);
        }
        let mut changed = false;
        if let Expr::InSubquery(InSubquery { subquery, .. }) | Expr::SetComparison(SetComparison { subquery, .. }) =
            &mut node
        {
            subquery.subquery = keys_of(&subquery.subquery)?;
            changed = true;
        }
        for operand in compared(&mut node).into_iter().filter(|operand| needs_key(operand, schema)) {
            *operand = key(std::mem::take(operand), schema);
            changed = true;
        }
        Ok(Transformed::new_transformed(node, changed))
    })
}
