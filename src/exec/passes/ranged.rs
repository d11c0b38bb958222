//! Work that is done a range of positions at a time, so that threads, processes or machines can share it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::filter::{RowFilter, morsel_rows};
use super::skipping::{Skipped, read_good};
use super::stream::{Batches, FilteredRows};
use crate::base::error::Result;
use crate::cache::{Cache, Fingerprint};
use crate::exec::nodes::measured::measured;
use crate::exec::nodes::{Node, blame, read_all, spread};
use crate::format::stored::{self, Sink};
use crate::format::{Source, arrays};
use crate::ops::Function;
use crate::order::{Slot, cut};

/// Enough to tell bytes from megabytes, and few enough to decode on the driver.
pub(crate) const ROWS_WEIGHED: u64 = 16;

/// What one call of a `flat_map` should put out. Its first call has few rows, and each has at most 16 times the last's.
const EXPANDED_BYTES: usize = 1 << 20;
const FIRST_EXPANDED_ROWS: usize = 4;
/// Computing a value that is no number takes at least as long as reading this many bytes, however few it is made from.
const MIN_COMPUTED_ROW_BYTES: f64 = 100.0;

type Make = dyn Fn(Range<u64>, Sink) -> Result<()> + Send + Sync;

pub(crate) struct Ranged {
    pub(crate) label: String,
    pub(crate) schema: SchemaRef,
    /// The number of positions, each of which may give any number of rows.
    pub(crate) len: u64,
    /// The work of a position, as the stored bytes that it reads.
    pub(crate) row_bytes: f64,
    /// Whether a function could tell where the positions are cut. They are then cut alike at any number of threads.
    pub(crate) shows_cuts: bool,
    pub(crate) skipped: Arc<Skipped>,
    pub(crate) make: Box<Make>,
}

/// `schema` with a last column that says where each row came from.
fn with_positions(schema: &Schema) -> SchemaRef {
    let fields = [&schema.fields()[..], &[Arc::new(Field::new("(position)", DataType::UInt64, false))]].concat();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

fn positions(slots: &[Slot]) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(slots.iter().map(|slot| slot.position)))
}

/// The pieces of `part` in which a row may pass the filter.
fn morsels(filter: &RowFilter, part: Range<u64>, rows: u64) -> impl Iterator<Item = Range<u64>> {
    filter.ranges.iter().flat_map(move |range| cut(range.start.max(part.start)..range.end.min(part.end), rows))
}

impl Ranged {
    /// `rows`, or what `expand` makes of them, with the schema `plain`. Their filters and maps run in this one pass. If
    /// rows may be left out, a last column has the position of each.
    pub(crate) fn cached(rows: FilteredRows, plain: SchemaRef, expand: Option<&Function>, skips: bool) -> Self {
        let filter = rows.filter.skipping(skips);
        let data = rows.data;
        let (cost, skipped, expand) = (filter.cost(Some(&data)), Arc::clone(&filter.skipped), expand.cloned());
        let names: Vec<_> = plain.fields().iter().take(3).map(|field| field.name().as_str()).collect();
        let shows_cuts = expand.is_some();
        let is_computed = cost.may_enlarge || shows_cuts;
        let has_positions = expand.is_none() && (skips || !filter.keeps_all());
        let schema = if has_positions { with_positions(&plain) } else { Arc::clone(&plain) };
        let (output, len) = (Arc::clone(&schema), data.len());
        let make = move |part: Range<u64>, sink: Sink| {
            // Each part measures its own rows, so that its batches do not depend on what other threads have read.
            let data = measured(Arc::clone(&data));
            let mut unaccounted = part.end - part.start;
            let mut expanded_rows = FIRST_EXPANDED_ROWS;
            let mut store = |batch: RecordBatch, slots: &[Slot]| {
                let mut start = 0;
                while start < slots.len() {
                    let slots = &slots[start..];
                    let (made, slots) = match &expand {
                        None => (batch.clone(), slots),
                        Some(function) => {
                            let slots = &slots[..slots.len().min(expanded_rows)];
                            let made = function.expand(&batch.slice(start, slots.len()));
                            let made = made.map_err(|error| blame(&*data, slots, error))?;
                            let fitting = EXPANDED_BYTES * slots.len() / arrays::batch_bytes(&made).max(1);
                            expanded_rows = fitting.clamp(1, expanded_rows.saturating_mul(16));
                            (made, slots)
                        }
                    };
                    let (_, mut columns, rows) = made.into_parts();
                    columns.extend(has_positions.then(|| positions(slots)));
                    start += slots.len();
                    unaccounted -= slots.len() as u64;
                    sink(arrays::batch(&output, columns, rows)?, slots.len() as u64)?;
                }
                Ok(())
            };
            for morsel in morsels(&filter, part, morsel_rows(cost)) {
                read_good(&*data, &filter.survivors(morsel)?, skips.then_some(&*filter.skipped), &mut store)?;
            }
            sink(RecordBatch::new_empty(Arc::clone(&output)), unaccounted)
        };
        let row_bytes = cost.row_bytes.max(if is_computed { MIN_COMPUTED_ROW_BYTES } else { 1.0 });
        let label = format!("Caching {}", names.join(", "));
        Self { label, schema, len, row_bytes, shows_cuts, skipped, make: Box::new(make) }
    }

    /// The positions, out of `len`, that a filter keeps.
    pub(crate) fn kept(filter: RowFilter, len: u64) -> Self {
        let (cost, skipped, schema) =
            (filter.cost(None), Arc::clone(&filter.skipped), with_positions(&Schema::empty()));
        let output = Arc::clone(&schema);
        let make = move |part, sink: Sink| {
            morsels(&filter, part, morsel_rows(cost)).try_for_each(|morsel| {
                let slots = filter.survivors(morsel.clone())?;
                sink(arrays::batch(&output, vec![positions(&slots)], slots.len())?, morsel.end - morsel.start)
            })
        };
        Self {
            label: "Filtering".into(),
            schema,
            len,
            row_bytes: cost.row_bytes,
            shows_cuts: false,
            skipped,
            make: Box::new(make),
        }
    }

    /// Epoch 0 of `data`. If `is_numbered`, a last column has each row's position.
    pub(crate) fn rows(label: &str, data: Arc<dyn Node>, skips: bool, is_numbered: bool) -> Self {
        let data = measured(data);
        let skipped = Arc::<Skipped>::default();
        let schema = if is_numbered { with_positions(data.schema()) } else { Arc::clone(data.schema()) };
        let (cost, len, output, noted) = (data.cost(), data.len(), Arc::clone(&schema), Arc::clone(&skipped));
        let make = move |part, sink: Sink| {
            cut(part, morsel_rows(cost)).try_for_each(|morsel| {
                read_good(&*data, &Slot::in_epoch(0, morsel), skips.then_some(&*noted), &mut |batch, slots| {
                    let (_, mut columns, rows) = batch.into_parts();
                    columns.extend(is_numbered.then(|| positions(slots)));
                    sink(arrays::batch(&output, columns, rows)?, rows as u64)
                })
            })
        };
        Self {
            label: label.to_owned(),
            schema,
            len,
            row_bytes: cost.row_bytes,
            shows_cuts: false,
            skipped,
            make: Box::new(make),
        }
    }

    /// All batches as one position, for what cannot be divided.
    pub(crate) fn whole(
        label: &str,
        schema: SchemaRef,
        batches: impl Fn() -> Result<Batches> + Send + Sync + 'static,
    ) -> Self {
        let make = move |_, sink: Sink| batches()?.try_for_each(|batch| sink(batch?, 0));
        Self {
            label: label.to_owned(),
            schema,
            len: 1,
            row_bytes: 1.0,
            shows_cuts: false,
            skipped: Arc::default(),
            make: Box::new(make),
        }
    }
}

/// The table `key` of the cache. The `work` that makes it is only planned if it is not there.
pub(crate) fn store(key: Fingerprint, work: impl FnOnce() -> Result<Ranged>) -> Result<Arc<dyn Source>> {
    if let Some(entry) = Cache::from_env()?.find(key)? {
        return stored::open(entry);
    }
    let Ranged { label, schema, len, row_bytes, shows_cuts, skipped, make } = work()?;
    let parts = if shows_cuts { stored::fixed_parts(0..len, row_bytes) } else { stored::parts(0..len, row_bytes) };
    let source = stored::build_once(key, stored::Task { label, schema, parts }, make)?;
    if let Err(error) = skipped.finish(source.len()) {
        drop(source);
        Cache::from_env()?.remove(key);
        return Err(error);
    }
    Ok(source)
}

/// What a row of `node` takes in memory, going by a few. Bad ones are left for the real pass to report.
pub(crate) fn bytes_in_memory(node: &dyn Node) -> Result<f64> {
    let mut sizes = Vec::new();
    for row in spread(node.len(), ROWS_WEIGHED) {
        match read_all(node, &Slot::in_epoch(0, [row])) {
            Err(error) if error.is_about_a_row() => {}
            batches => sizes.push(batches?.iter().map(arrays::batch_bytes).sum::<usize>()),
        }
    }
    Ok(sizes.iter().sum::<usize>() as f64 / sizes.len().max(1) as f64)
}
