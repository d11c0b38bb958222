//! The passes behind `split` and `sample`.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::{Array, Float64Array};
use arrow::datatypes::Float64Type;
use arrow::row::{RowConverter, SortField};

use super::stream::FilteredRows;
use crate::base::error::Result;
use crate::base::interrupt;
use crate::base::scratch::{Scratch, ScratchSpace};
use crate::cache::{Fingerprint, Fingerprinter, cached_arrays, cached_blob};
use crate::order::{DrawStore, ROWS_PER_POLL, Selection, SelectionEncoder, Weights, cut, membership};

/// Fewer draws take under a megabyte, which is not worth an entry of the cache for each epoch.
const MIN_SHARED_DRAWS: u64 = 1 << 17;

/// The class of each row, and the size of each class.
fn classes(values: FilteredRows, space: &ScratchSpace) -> Result<(Scratch<u32>, Vec<u64>)> {
    let converter = RowConverter::new(vec![SortField::new(values.data.schema().field(0).data_type().clone())])?;
    let mut known = HashMap::<Box<[u8]>, u32>::new();
    let mut sizes = Vec::new();
    let mut of_rows = space.zeros(values.data.len() as usize)?;
    let mut row = 0;
    for batch in values.stream(Some("Counting classes"))? {
        for value in &converter.convert_columns(batch?.columns())? {
            let class = known.get(value.as_ref()).copied().unwrap_or_else(|| {
                sizes.push(0);
                *known.entry(value.as_ref().into()).or_insert(sizes.len() as u32 - 1)
            });
            sizes[class as usize] += 1;
            of_rows[row] = class;
            row += 1;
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
    // The index takes up to 4 bytes a row, and the rows' classes take that much of the disk beside it.
    Selection::decode(&cached_blob(key, len.saturating_mul(6), |blob| {
        blob.keep_if_costly();
        let (of_rows, sizes) = match strata()? {
            Some(values) => classes(values, blob.scratch_space())?,
            None => (blob.scratch_space().zeros(0)?, vec![len]),
        };
        let mut members: Vec<_> = (0..).zip(sizes).map(|(class, size)| membership(size, class, seed, share)).collect();
        let mut is_kept =
            |row: &u64| members[of_rows.get(*row as usize).map_or(0, |&class| class as usize)].next() == Some(true);
        let mut encoder = SelectionEncoder::default();
        for rows in cut(0..len, ROWS_PER_POLL) {
            interrupt::poll()?;
            blob.write(&encoder.push(&rows.filter(&mut is_kept).collect::<Vec<_>>()))?;
        }
        blob.write(&encoder.finish())
    })?)
}

fn first_bad_weight(weights: &Float64Array) -> Option<(usize, String)> {
    let row = weights.iter().position(|weight| !weight.is_some_and(|weight| weight.is_finite() && weight >= 0.0))?;
    let weight = if weights.is_null(row) { "null".to_owned() } else { weights.value(row).to_string() };
    Some((row, format!("the weight is {weight}, but weights must be finite and 0 or more; filter or clip them")))
}

/// The index of the `len` weights of the sample `key`, which draws `count` rows. `column` gives the weights, and
/// `column_key` stands for them alone, so that samples with other seeds share the index.
pub(crate) fn weights(
    key: Fingerprint,
    column_key: Fingerprint,
    len: u64,
    count: u64,
    replace: bool,
    column: impl FnOnce() -> Result<FilteredRows>,
) -> Result<Weights> {
    let table_key = Fingerprinter::new("weights").part(column_key).debug(replace).finish();
    let arrays = cached_arrays(table_key, len.saturating_mul(8), |space| {
        let weights = column()?.collect::<Float64Type>(Some("Reading weights"), space, first_bad_weight)?;
        Weights::build(weights, replace, space)
    })?;
    let store: DrawStore = Box::new(move |epoch, draw| {
        if count < MIN_SHARED_DRAWS {
            return Ok(draw(&ScratchSpace::default())?.to_vec().into());
        }
        // Ranks share the draws of an epoch while they use them. Afterwards those would only fill the cache.
        let key = Fingerprinter::new("draws").part(key).number(epoch).finish().temporary();
        cached_arrays(key, count.saturating_mul(8), |space| Ok([draw(space)?])).map(|[rows]| rows)
    });
    Ok(Weights::new(arrays, store))
}
