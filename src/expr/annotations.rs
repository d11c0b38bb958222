//! Keeping what a field's metadata says of its values, such as a tensor's shape, through expressions that drop it.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, TryCast};

use super::cast::{cast_field, keeps_shape};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::chat_fields::holds_chat;
use crate::format::class_names;
use crate::format::schema::{self, conform};
use crate::ops::tensor::{is_tensor, item_of};
use crate::ops::{FieldKernel, call};

/// The functions that give one of their arguments.
const CHOOSERS: [&str; 7] = ["coalesce", "nvl", "ifnull", "nvl2", "nullif", "greatest", "least"];
/// The functions that give a list of the items of their arguments.
const JOINERS: [&str; 4] = ["array_concat", "array_append", "array_prepend", "array_union"];

fn is_annotated(field: &Field) -> bool {
    field.metadata().keys().any(|key| key.starts_with("arrowfeed.") || key.starts_with("ARROW:extension:"))
}

/// Restores the annotations that the parts of `expr` drop. It comes before coercion, so that the operators above those
/// parts see the shapes.
pub(crate) fn keep(expr: Expr, schema: &DFSchema) -> datafusion::error::Result<Transformed<Expr>> {
    expr.transform_up(|mut node| {
        let is_retargeted = cast_the_values(&mut node, schema);
        Ok(match annotated_field(&node, schema)? {
            Some(field) => Transformed::yes(call(Annotate(field), vec![node])),
            None => Transformed::new_transformed(node, is_retargeted),
        })
    })
}

/// Aims a cast of lists or tensors to a number type at their values, and says whether `node` is one.
pub(super) fn cast_the_values(node: &mut Expr, schema: &DFSchema) -> bool {
    let (Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })) = node else { return false };
    if field.data_type().is_numeric()
        && let Ok((_, source)) = expr.to_field(schema)
        && source.data_type().is_nested()
        && let Ok(target) = cast_field(&source, field.data_type())
    {
        *field = Field::clone(field).with_data_type(target.data_type().clone()).into();
        return true;
    }
    false
}

fn list_of(item: Field) -> Field {
    Field::new_list("", item.with_name(Field::LIST_FIELD_DEFAULT_NAME).with_nullable(true), true)
}

/// `result` with its annotations, if `aggregate` makes it of annotated values and drops those.
pub(crate) fn keep_in_aggregate(aggregate: &Expr, schema: &DFSchema, result: Expr) -> Option<Expr> {
    let (arguments, field): (_, fn(Field) -> Field) = match aggregate {
        Expr::Alias(alias) => return keep_in_aggregate(&alias.expr, schema, result),
        Expr::AggregateFunction(call) if call.func.name() == "array_agg" => (&call.params.args, list_of),
        Expr::WindowFunction(call) if call.fun.name() == "array_agg" => (&call.params.args, list_of),
        Expr::AggregateFunction(call) if call.func.name() == "nth_value" => (&call.params.args, |item| item),
        _ => return None,
    };
    let (_, item) = arguments.first()?.to_field(schema).ok().filter(|(_, item)| is_annotated(item))?;
    Some(call(Annotate(field(Field::clone(&item))), vec![result]))
}

/// Fails unless one column can hold the values of all the branches of a union, with their annotations.
pub(crate) fn check_union(branches: Vec<FieldRef>) -> Result<()> {
    let fits =
        |tensor: &Field, other: &DataType| other.is_null() || other == tensor.data_type() || keeps_shape(tensor, other);
    let is_lost =
        |branch: &FieldRef| is_tensor(branch) && !branches.iter().all(|other| fits(branch, other.data_type()));
    let name = branches[0].name().clone();
    let loses_shape = branches.iter().any(is_lost);
    let typed = || branches.iter().map(|branch| branch.data_type()).filter(|branch| !branch.is_null());
    if branches.iter().any(|branch| holds_chat(branch)) && typed().any(|branch| Some(branch) != typed().next()) {
        let message = "these chats differ in type, and a union would change their values; combine them with concat";
        return Err(Error::invalid(message).in_column(&name));
    }
    common_field(branches).map_err(|error| error.in_column(&name))?;
    match loses_shape {
        true => {
            Err(Error::invalid("the choices differ: one is a tensor, and another is not of its type").in_column(&name))
        }
        false => Ok(()),
    }
}

/// The field that `node` should have, if DataFusion would give it a bare one.
fn annotated_field(node: &Expr, schema: &DFSchema) -> Result<Option<Field>> {
    // A part whose type cannot be found is left for coercion to report.
    let field_of = |expr: &Expr| expr.to_field(schema).ok().map(|(_, field)| field);
    let choices: Vec<&Expr> = match node {
        Expr::Case(Case { when_then_expr, else_expr, .. }) => {
            when_then_expr.iter().map(|(_, then)| &**then).chain(else_expr.as_deref()).collect()
        }
        Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) => match call.name() {
            "nvl2" => call.args.iter().skip(1).collect(),
            "nullif" => call.args.iter().take(1).collect(),
            _ => call.args.iter().collect(),
        },
        Expr::ScalarFunction(call) if call.name() == "array_element" => {
            let list = call.args.first().and_then(field_of);
            let item = list.as_ref().and_then(|list| item_of(list.data_type()));
            return Ok(item.filter(|item| is_annotated(item)).map(|item| Field::clone(item)));
        }
        Expr::ScalarFunction(call) if call.name() == "make_array" => {
            let item = common_field(call.args.iter().filter_map(field_of).collect())?;
            return Ok(item.map(list_of));
        }
        Expr::ScalarFunction(call) if JOINERS.contains(&call.name()) => {
            return joined_lists(call.args.iter().filter_map(field_of).collect());
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
            return joined_lists([left, right].into_iter().filter_map(|side| field_of(side)).collect());
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::NotEq, right }) => {
            // Only columns are looked at, as finding the field of every operand would be quadratic in the depth.
            let column = |side: &Expr| side.try_as_col().and_then(|_| field_of(side));
            let sides = column(left).zip(column(right));
            return sides.map_or(Ok(()), |(one, other)| class_names::check(&one, &other)).map(|()| None);
        }
        // DataFusion would give the negated numbers the names of the classes.
        Expr::Negative(value) => {
            let classes = field_of(value).filter(|source| class_names::listed(source).is_some());
            return Ok(classes.map(|source| Field::new("", source.data_type().clone(), true)));
        }
        Expr::ScalarFunction(call) if ["arrow_cast", "arrow_try_cast"].contains(&call.name()) => {
            let fields = call.args.first().and_then(field_of).zip(field_of(node));
            return Ok(fields.and_then(|(source, target)| after_cast(&source, target.data_type())));
        }
        Expr::ScalarFunction(call) if ["named_struct", "struct"].contains(&call.name()) => {
            let step = if call.name() == "struct" { 1 } else { 2 };
            let values: Vec<_> = call.args.iter().skip(step - 1).step_by(step).filter_map(field_of).collect();
            let whole = values.iter().any(|value| is_annotated(value)).then(|| field_of(node)).flatten();
            let Some(DataType::Struct(bare)) = whole.as_ref().map(|whole| whole.data_type()) else { return Ok(None) };
            let member =
                |(bare, value): (&FieldRef, &FieldRef)| Field::clone(bare).with_metadata(value.metadata().clone());
            return Ok(Some(Field::new_struct("", bare.iter().zip(&values).map(member).collect::<Vec<_>>(), true)));
        }
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            return Ok(field_of(expr).and_then(|source| after_cast(&source, field.data_type())));
        }
        _ => return Ok(None),
    };
    common_field(choices.into_iter().filter_map(field_of).collect())
}

fn after_cast(source: &Field, target: &DataType) -> Option<Field> {
    (is_annotated(source) && keeps_shape(source, target)).then(|| source.clone().with_data_type(target.clone()))
}

/// The list that holds the items of all `parts`, of which some may be items themselves, if one item is annotated.
fn joined_lists(parts: Vec<FieldRef>) -> Result<Option<Field>> {
    let item = |part: &FieldRef| item_of(part.data_type()).filter(|_| !is_annotated(part)).cloned();
    if !parts.iter().filter_map(item).any(|item| is_annotated(&item)) {
        return Ok(None);
    }
    Ok(common_field(parts.iter().map(|part| item(part).unwrap_or_else(|| part.clone())).collect())?.map(list_of))
}

/// The field that holds a value of any of `choices`, if one is annotated. Shapes, rates and classes must agree.
fn common_field(mut choices: Vec<FieldRef>) -> Result<Option<Field>> {
    choices.retain(|field| !field.data_type().is_null());
    // A merge would allow names that need renumbering, which an expression does not do.
    let with_classes: Vec<_> = choices.iter().filter(|field| !class_names::within(field, "").is_empty()).collect();
    with_classes.windows(2).try_for_each(|pair| class_names::check(pair[0], pair[1]))?;
    let Some(annotated) = choices.iter().find(|field| is_annotated(field)) else { return Ok(None) };
    // A number or a plain list beside it may mean anything.
    if choices.iter().any(|field| !is_annotated(field) && field.data_type() != annotated.data_type()) {
        return Ok(None);
    }
    let alone = |field: &FieldRef| Schema::new(vec![Field::clone(field).with_name("")]);
    let merged = choices.iter().try_fold(alone(annotated), |all, field| schema::merge(&all, &alone(field)));
    let merged = merged.map_err(|error| Error::invalid(format!("the choices differ: {}", error.message())))?;
    Ok(Some(merged.field(0).clone().with_nullable(true)))
}

/// The kernel that gives its argument under this field.
struct Annotate(Field);

impl FieldKernel for Annotate {
    fn name(&self) -> &str {
        "annotate"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(&self.0).finish()
    }

    fn output_field(&self, _: &[FieldRef]) -> Result<Field> {
        Ok(self.0.clone().with_nullable(true))
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], _: &Field, _: usize) -> Result<ArrayRef> {
        conform(&arguments[0], self.0.data_type())
    }
}

/// What `expr` annotates, or else itself.
pub(crate) fn bare(expr: &Expr) -> &Expr {
    crate::ops::call_of::<Annotate>(expr).map_or(expr, |(_, arguments)| &arguments[0])
}
