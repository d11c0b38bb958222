//! Moving a last `normalize` to the machine that takes the batches, so that a quarter of the bytes cross the network.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::ident;

use super::{Operation, Verb, columns, scan, schema_of, view};
use crate::base::error::Result;
use crate::expr::{bind, index_of};
use crate::format::MemorySource;
use crate::ops::image::before_normalize;

/// A plan with the same rows as `plan`, and one that makes of its columns those that differ. `None` if none does.
pub(crate) fn split(plan: &LogicalPlan) -> Result<Option<(LogicalPlan, LogicalPlan)>> {
    let (mut sent, mut rest) = (plan.clone(), Vec::new());
    for field in schema_of(plan).fields() {
        // Images of unequal sizes may be padded, with a value that is meant as a normalised one.
        if matches!(field.data_type(), DataType::FixedSizeList(..))
            && let Some((narrower, ending)) = as_pixels(&sent, field.name(), field.name())?
        {
            sent = narrower;
            rest.push((Arc::clone(field), ending));
        }
    }
    if rest.is_empty() {
        return Ok(None);
    }
    let arrived = scan(Arc::new(MemorySource::new(schema_of(&sent), Vec::new())?))?;
    Ok(Some((sent, columns::project(&arrived, rest)?)))
}

/// `plan` with pixels in its column `name`, and what normalises them once they are called `last_name`.
fn as_pixels(plan: &LogicalPlan, name: &str, last_name: &str) -> Result<Option<(LogicalPlan, Expr)>> {
    let mut fields = schema_of(plan).fields().to_vec();
    // `batch` may have added it.
    let Ok(place) = index_of(&schema_of(plan), name) else { return Ok(None) };
    let retyped = |below: &LogicalPlan, own: &str| -> Result<FieldRef> {
        Ok(Arc::new(schema_of(below).field_with_name(own)?.clone().with_name(name)))
    };
    match view(plan)? {
        Operation::Project(projection) => {
            let (mut exprs, mut input) = (projection.expr.clone(), LogicalPlan::clone(&projection.input));
            let ending = if let Expr::Column(column) = &exprs[place] {
                let is_only_use = exprs.iter().filter(|expr| expr.column_refs().contains(column)).count() == 1;
                let found = is_only_use.then(|| as_pixels(&input, &column.name, last_name)).transpose()?.flatten();
                let Some((below, ending)) = found else { return Ok(None) };
                (fields[place], input) = (retyped(&below, &column.name)?, below);
                ending
            } else {
                let Some((head, ending)) = before_normalize(&exprs[place], ident(last_name)) else { return Ok(None) };
                let (head, field) = bind(head, &schema_of(&input))?;
                (fields[place], exprs[place]) =
                    (Arc::new(Field::clone(&field).with_name(name).with_nullable(true)), head);
                ending
            };
            Ok(Some((columns::project(&input, fields.into_iter().zip(exprs).collect())?, ending)))
        }
        Operation::Step(step) if passes_on(&step.verb, name) => {
            let Some((below, ending)) = as_pixels(step.input(), name, last_name)? else { return Ok(None) };
            fields[place] = retyped(&below, name)?;
            Ok(Some((step.widened(below, Arc::new(Schema::new(fields)))?, ending)))
        }
        _ => Ok(None),
    }
}

/// Whether the verb moves the values of this column without looking at them.
fn passes_on(verb: &Verb, name: &str) -> bool {
    match verb {
        Verb::Shuffle { .. } | Verb::Slice { .. } | Verb::Gather(_) | Verb::Repeat(_) | Verb::Shard { .. } => true,
        Verb::Batch(batching) => !batching.flatten && batching.pad_value(name).is_none(),
        _ => false,
    }
}
