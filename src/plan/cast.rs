//! The `cast` verb. Unlike SQL's `CAST`, it fails where a number would change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::ident;

use super::columns::project;
use super::expr::{index_of, pass_through};
use super::schema_of;
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::arrays::Lists;
use crate::format::schema::cast_exactly;
use crate::ops::tensor::{is_bfloat16, item_of};
use crate::ops::{Kernel, call};

pub(crate) fn cast(input: &LogicalPlan, fields: Vec<Field>) -> Result<LogicalPlan> {
    let schema = schema_of(input);
    let mut outputs = pass_through(&schema);
    for field in fields {
        let index = index_of(&schema, field.name())?;
        let (own, field) = (schema.field(index), for_items(schema.field(index), field)?);
        let target = field.data_type();
        if !arrow::compute::can_cast_types(own.data_type(), target) {
            return Err(Error::invalid(format!("{} cannot be cast to {target}", own.data_type())).in_column(own.name()));
        }
        // A padded list stays padded, and a tensor keeps its shape.
        let is_list = matches!(target, DataType::List(_) | DataType::FixedSizeList(..));
        let same_kind = is_list && std::mem::discriminant(target) == std::mem::discriminant(own.data_type());
        let metadata = if same_kind && field.metadata().is_empty() { own.metadata() } else { field.metadata() }.clone();
        let expr = call(Cast(target.clone()), vec![ident(own.name())]);
        outputs[index] = (Arc::new(field.with_metadata(metadata).with_nullable(true)), expr);
    }
    project(input, outputs)
}

/// The type of the values within any lists.
pub(super) fn innermost(data_type: &DataType) -> &DataType {
    item_of(data_type).map_or(data_type, |item| innermost(item.data_type()))
}

pub(super) fn with_innermost(data_type: &DataType, values: &DataType) -> DataType {
    let inner = |item: &FieldRef| Arc::new(Field::clone(item).with_data_type(with_innermost(item.data_type(), values)));
    match data_type {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(inner(item), *len),
        _ => values.clone(),
    }
}

/// A number type that is asked of lists or tensors is meant for their values.
fn for_items(own: &Field, asked: Field) -> Result<Field> {
    if is_bfloat16(own) {
        return Err(Error::invalid("bfloat16 cannot be cast; give normalize another dtype").in_column(own.name()));
    }
    let (from, to) = (own.data_type(), asked.data_type().clone());
    let is_meant = to.is_numeric() && item_of(from).is_some() && !arrow::compute::can_cast_types(from, &to);
    Ok(if is_meant { asked.with_data_type(with_innermost(from, &to)) } else { asked })
}

pub(super) struct Cast(DataType);

impl Kernel for Cast {
    fn name(&self) -> &str {
        "cast"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(&self.0).finish()
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.clone())
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let result = cast_exactly(&arguments[0], &self.0)?;
        check_kept(&arguments[0], &result).map(|()| result)
    }
}

/// Arrow drops fractions and lets floats overflow to infinity without a word.
fn check_kept(before: &ArrayRef, after: &ArrayRef) -> Result<()> {
    if let (Ok(old), Ok(new)) = (Lists::new(before), Lists::new(after)) {
        let (old_items, new_items) = (old.items_of(before.len()), new.items_of(after.len()));
        if before.null_count() == 0 && old_items.len() == new_items.len() {
            return check_kept(&old_items, &new_items);
        }
        let items = |lists: &Lists, row| lists.items.slice(lists.start(row), lists.range(row).len());
        let mut present = (0..before.len()).filter(|&row| before.is_valid(row) && after.is_valid(row));
        return present.try_for_each(|row| check_kept(&items(&old, row), &items(&new, row)));
    }
    if let (Some(old), Some(new)) = (before.as_struct_opt(), after.as_struct_opt()) {
        let mut pairs = new.fields().iter().zip(new.columns());
        return pairs
            .try_for_each(|(field, new)| old.column_by_name(field.name()).map_or(Ok(()), |old| check_kept(old, new)));
    }
    let (from, to) = (before.data_type(), after.data_type());
    let may_overflow = to.is_floating() && (to == &DataType::Float16 || from.is_floating());
    let may_truncate = to.is_integer() && !from.is_integer();
    if from == to || !from.is_numeric() || !(may_overflow || may_truncate) {
        return Ok(());
    }
    let (old, new) = (cast_exactly(before, &DataType::Float64)?, cast_exactly(after, &DataType::Float64)?);
    let mut pairs = old.as_primitive::<Float64Type>().iter().zip(new.as_primitive::<Float64Type>());
    let is_lost =
        |old: f64, new: f64| if may_truncate { old.fract() != 0.0 } else { old.is_finite() && !new.is_finite() };
    let changed = pairs.find_map(|(old, new)| old.filter(|&old| new.is_some_and(|new| is_lost(old, new))));
    changed.map_or(Ok(()), |value| {
        Err(Error::data(format!("{value} does not fit {to}; round it first, or choose another type")))
    })
}
