//! Moves a last `normalize` to the top of the plan. The machine that takes the batches then runs it, so that a quarter
//! of the bytes cross the network.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::logical_expr::Expr;
use datafusion::prelude::ident;

use super::{Rule, apply};
use crate::base::error::Result;
use crate::expr::bind;
use crate::format::MemorySource;
use crate::ops::image::before_normalize;
use crate::plan::verbs::batch::Batch;
use crate::plan::verbs::project::{Project, pass_through, project};
use crate::plan::verbs::scan::scan;
use crate::plan::{Plan, Rows};

const RULE: Rule = Rule { name: "defer_normalize", rewrite };

/// A plan with the same rows as `plan`, and one that makes of its columns those that differ. `None` if none does.
pub(crate) fn split(plan: &Plan) -> Result<Option<(Plan, Plan)>> {
    let deferred = apply(plan, &[RULE])?;
    let Some(last) = deferred.downcast::<Project>().filter(|_| deferred != *plan) else { return Ok(None) };
    let sent = deferred.input().clone();
    let arrived = scan(Arc::new(MemorySource::new(sent.schema(), Vec::new())?))?;
    let normalized = last.outputs().filter(|(_, expr)| !matches!(expr, Expr::Column(_)));
    Ok(Some((sent, project(&arrived, normalized.collect())?)))
}

fn rewrite(plan: &Plan) -> Result<Plan> {
    let (mut sent, mut outputs) = (plan.clone(), pass_through(plan));
    for (field, expr) in &mut outputs {
        // Images of unequal sizes may be padded, with a value that is meant as a normalised one.
        if matches!(field.data_type(), DataType::FixedSizeList(..))
            && let Some((narrower, ending)) = as_pixels(&sent, field.name(), field.name())?
        {
            (sent, *expr) = (narrower, ending);
        }
    }
    if sent == *plan { Ok(sent) } else { project(&sent, outputs) }
}

/// `plan` with pixels in its column `name`, and what normalises them once they are called `last_name`.
fn as_pixels(plan: &Plan, name: &str, last_name: &str) -> Result<Option<(Plan, Expr)>> {
    let mut fields = plan.fields().to_vec();
    // `batch` may have added it.
    let Some(place) = plan.columns.find(name) else { return Ok(None) };
    let retyped =
        |below: &Plan, old: &str| -> Result<FieldRef> { Ok(Arc::new(Field::clone(below.field(old)?).with_name(name))) };
    let in_input = |name: &str| plan.descend(|| as_pixels(plan.input(), name, last_name));
    if let Some(map) = plan.downcast::<Project>() {
        let (mut exprs, mut input) = (map.exprs.clone(), plan.input().clone());
        let ending = if let Expr::Column(column) = &exprs[place] {
            let is_only_use = exprs.iter().filter(|expr| expr.column_refs().contains(column)).count() == 1;
            let Some((below, ending)) = is_only_use.then(|| in_input(&column.name)).transpose()?.flatten() else {
                return Ok(None);
            };
            (fields[place], input) = (retyped(&below, &column.name)?, below);
            ending
        } else {
            let Some((head, ending)) = before_normalize(&exprs[place], ident(last_name)) else { return Ok(None) };
            let (head, field) = bind(head, &input.schema())?;
            (fields[place], exprs[place]) = (Arc::new(Field::clone(&field).with_name(name).with_nullable(true)), head);
            ending
        };
        return Ok(Some((project(&input, fields.into_iter().zip(exprs).collect())?, ending)));
    }
    // These move the values of the column without looking at them.
    let passes_on = match plan.downcast::<Batch>() {
        Some(Batch { batching, .. }) => !batching.flatten && batching.pad_value(name).is_none(),
        None => plan.effect.rows == Rows::Chosen && !plan.effect.has_pass,
    };
    let Some((below, ending)) = passes_on.then(|| in_input(name)).transpose()?.flatten() else { return Ok(None) };
    fields[place] = retyped(&below, name)?;
    Ok(Some((plan.widened(below, Arc::new(Schema::new(fields)))?, ending)))
}

#[cfg(all(test, feature = "image"))]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, BinaryArray};
    use arrow::datatypes::DataType;

    use super::split;
    use crate::expr::cast::innermost;
    use crate::{Dataset, Result, col, image};

    #[test]
    fn bytes_are_sent_unless_a_cache_has_stored_the_floats() -> Result<()> {
        let files: ArrayRef = Arc::new(BinaryArray::from_vec(vec![b""]));
        let chain = image::decode(col("file")).center_crop(8).normalize([0.5; 3], [0.5; 3]);
        let images = Dataset::from_dict([("file", files)])?.map("image", chain)?;
        let (sent, rest) = split(images.shuffle(0)?.batch(2)?.plan())?.unwrap();
        assert_eq!(innermost(sent.field("image")?.data_type()), &DataType::UInt8);
        assert_eq!(rest.fields(), [images.plan().field("image")?.clone()]);
        assert!(split(images.cache()?.batch(2)?.plan())?.is_none());
        Ok(())
    }
}
