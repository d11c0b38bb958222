//! The passes behind `split` and `sample`.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::Float64Type;
use arrow::row::{RowConverter, SortField};

use super::stream::FilteredRows;
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::cache::{Fingerprint, cached_blob};
use crate::exec::nodes::blame;
use crate::order::{Selection, SelectionEncoder, Slot, cut, membership};

/// The class of each row, and the size of each class.
fn classes(values: FilteredRows) -> Result<(Vec<u32>, Vec<u64>)> {
    let converter = RowConverter::new(vec![SortField::new(values.data.schema().field(0).data_type().clone())])?;
    let (mut known, mut of_rows, mut sizes) = (HashMap::<Box<[u8]>, u32>::new(), Vec::new(), Vec::new());
    for batch in values.stream(Some("Counting classes"))? {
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

/// The rows, out of `len`, that cover `share` of 0 to 1. `strata` gives the column to stratify by, if there is one.
pub(crate) fn split(
    key: Fingerprint,
    len: u64,
    share: &Range<f64>,
    seed: u64,
    strata: impl FnOnce() -> Result<Option<FilteredRows>>,
) -> Result<Selection> {
    Selection::decode(&cached_blob(key, 4 * len, |blob| {
        blob.keep_if_costly();
        let (of_rows, sizes) = strata()?.map_or_else(|| Ok((Vec::new(), vec![len])), classes)?;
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

/// The one column of `rows`, checked.
pub(crate) fn weights(rows: FilteredRows) -> Result<Vec<f64>> {
    let node = Arc::clone(&rows.data);
    let mut weights = Vec::new();
    for batch in rows.stream(Some("Reading weights"))? {
        let batch = batch?;
        let values = batch.column(0).as_primitive::<Float64Type>();
        if let Some(row) =
            values.iter().position(|weight| !weight.is_some_and(|weight| weight.is_finite() && weight >= 0.0))
        {
            let weight = if values.is_null(row) { "null".to_owned() } else { values.value(row).to_string() };
            let error = Error::data(format!(
                "the weight is {weight}, but weights must be finite and 0 or more; filter or clip them"
            ));
            let slots = Slot::in_epoch(0, [(weights.len() + row) as u64]);
            return Err(blame(&*node, &slots, error.at_element(0, 1)));
        }
        weights.extend_from_slice(values.values());
    }
    Ok(weights)
}
