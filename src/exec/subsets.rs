//! The passes behind `split` and `sample`.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::LogicalPlan;

use super::node::blame;
use super::{lower, passes, stream};
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::cache::cached_blob;
use crate::format::Demand;
use crate::order::{Selection, SelectionEncoder, Slot, cut, membership};
use crate::plan::{columns, schema_of};

fn values(plan: &LogicalPlan, column: usize, label: &str) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
    stream(&columns::select(plan, &[schema_of(plan).field(column).name().clone()])?, Some(label))
}

/// The class of each row, and the size of each class.
fn classes(input: &LogicalPlan, column: usize) -> Result<(Vec<u32>, Vec<u64>)> {
    let converter = RowConverter::new(vec![SortField::new(schema_of(input).field(column).data_type().clone())])?;
    let (mut known, mut of_rows, mut sizes) = (HashMap::<Box<[u8]>, u32>::new(), Vec::new(), Vec::new());
    for batch in values(input, column, "Counting classes")? {
        for value in &converter.convert_columns(batch?.columns())? {
            let class = known.get(value.as_ref()).copied().unwrap_or_else(|| {
                sizes.push(0);
                *known.entry(value.as_ref().into()).or_insert(sizes.len() as u32 - 1)
            });
            sizes[class as usize] += 1;
            of_rows.push(class);
        }
    }
    Ok((of_rows, sizes))
}

pub(super) fn split(
    plan: &LogicalPlan,
    input: &LogicalPlan,
    share: &Range<f64>,
    seed: u64,
    stratify: Option<usize>,
) -> Result<Selection> {
    let len = lower(input, &[], Demand::ALL)?.len();
    Selection::decode(&cached_blob(passes::key(plan)?, 4 * len, |blob| {
        blob.keep_if_costly();
        let (of_rows, sizes) = stratify.map_or_else(|| Ok((Vec::new(), vec![len])), |column| classes(input, column))?;
        let mut members: Vec<_> = (0..).zip(sizes).map(|(class, size)| membership(size, class, seed, share)).collect();
        let mut is_kept =
            |row: &u64| members[of_rows.get(*row as usize).map_or(0, |&class| class as usize)].next() == Some(true);
        let mut encoder = SelectionEncoder::default();
        for rows in cut(0..len, 1 << 20) {
            interrupt::poll()?;
            blob.write(&encoder.push(&rows.filter(&mut is_kept).collect::<Vec<_>>()))?;
        }
        blob.write(&encoder.finish())
    })?)
}

/// The last column of `input`.
pub(super) fn weights(input: &LogicalPlan) -> Result<Vec<f64>> {
    let mut weights = Vec::new();
    for batch in values(input, input.schema().fields().len() - 1, "Reading weights")? {
        let batch = batch?;
        let own = batch.column(0).as_primitive::<Float64Type>();
        if let Some(row) =
            own.iter().position(|weight| !weight.is_some_and(|weight| weight.is_finite() && weight >= 0.0))
        {
            let weight = if own.is_null(row) { "null".to_owned() } else { own.value(row).to_string() };
            let error = Error::data(format!(
                "the weight is {weight}, but weights must be finite and 0 or more; filter or clip them"
            ));
            let slots = Slot::in_epoch(0, [(weights.len() + row) as u64]);
            return Err(blame(&*lower(input, &[], Demand::ALL)?, &slots, error.at_element(0, 1)));
        }
        weights.extend_from_slice(own.values());
    }
    Ok(weights)
}
