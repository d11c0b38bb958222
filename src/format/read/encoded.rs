//! The source of every format that has a [`Decoder`].

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_optimizer::pruning::PruningPredicate;

use super::decoder::{Decoder, decode, decode_all, fetch_ahead, load};
use super::in_place::InPlace;
use super::memory::MemoryColumn;
use super::method::{CostModel, Group, MIN_CACHED_BYTES, Method};
use super::row_major::{self, RowMajorCopy};
use super::subset::Subset;
use super::sweep::{Sweep, SweepPlan, Swept, UNITS_PER_STRETCH};
use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::base::{launcher, memory, notice, size};
use crate::cache::{Entry, Fingerprint};
use crate::format::files::paging::{page_cache_bytes, read_in_order};
use crate::format::{Access, Demand, DictionaryScan, Origin, Reader, Source, Watch, arrays, stored};
use crate::order::Starts;

/// Decoding this many times the bytes that are delivered slows a loader enough to tell the user.
const MIN_WARNED_WASTE: f64 = 8.0;
/// Twice as many as piles are sized for where the cache has no room.
const MIN_WARNED_SWEEPS: f64 = 16.0;

pub(crate) struct Encoded<D> {
    decoder: Arc<D>,
    /// The rows that will be read.
    wanted: Arc<Subset>,
}

impl<D: Decoder> Encoded<D> {
    pub(crate) fn source(decoder: D) -> Arc<dyn Source> {
        let all = Subset::new(std::iter::once(0..decoder.catalog().rows.total()).collect());
        Arc::new(Self { decoder: Arc::new(decoder), wanted: Arc::new(all) })
    }

    fn costs(&self, demand: Demand) -> CostModel<'_, D> {
        CostModel { decoder: &*self.decoder, wanted: &self.wanted, demand }
    }

    /// Makes a reader of the wanted rows alone take the row numbers of the whole table.
    fn addressed(&self, reader: Arc<dyn Reader>) -> Arc<dyn Reader> {
        if self.wanted.len() == self.len() { reader } else { self.wanted.addressed(reader) }
    }

    fn warn_of_waste(&self, column: usize, waste: f64) {
        if waste >= MIN_WARNED_WASTE && self.column_bytes(column) >= MIN_CACHED_BYTES {
            notice::warn_once(format!(
                "shuffling column {:?} of {} decodes about {waste:.0} times the bytes that it delivers, because \
                 its {} do not fit in the cache; raise ARROWFEED_CACHE_LIMIT, point ARROWFEED_CACHE at a writable \
                 disk, use shuffle(window=...), or rewrite the data with write_parquet or write_arrow",
                self.schema().field(column).name(),
                self.describe(),
                size::bytes(self.column_bytes(column)),
            ));
        }
    }

    /// Readers that build nothing, for a pass in the stored order. They read ahead exactly the rows that are staged.
    fn in_order(&self, columns: &[usize]) -> Result<Vec<Arc<dyn Reader>>> {
        let reader = |&column: &usize| match self.decoder.is_mapped() {
            true => self.decoder.direct_reader(column, Demand::ALL.scattered().at_most(0)),
            false => Ok(Arc::new(InPlace { goes_on: true, ..InPlace::new(Arc::clone(&self.decoder), column) }) as _),
        };
        let readers = columns.iter().map(reader).collect::<Result<_>>()?;
        let catalog = self.decoder.catalog();
        if catalog.files.are_resident() && !catalog.files.are_ranged() {
            let all: u64 = (0..catalog.schema.fields().len()).map(|column| catalog.column_bytes(column)).sum();
            read_in_order(
                &catalog.files,
                columns.iter().map(|&column| catalog.column_bytes(column)).sum::<u64>() >= all / 2,
            )?;
        }
        Ok(readers)
    }

    fn row_major(&self, columns: &[usize], entry: Option<Entry>, costs: &CostModel<D>) -> Result<Vec<Arc<dyn Reader>>> {
        /// Rows of this size in all are still in the processor's cache when they are written.
        const MIN_STRETCH_BYTES: u64 = 4 << 20;
        let layout = Arc::new(costs.row_layout(columns));
        let build = || {
            // A stretch is in memory twice.
            let max_bytes = memory::budget()? / (4 * Workers::current()?.threads()) as u64;
            let copy = RowMajorCopy {
                layout: Arc::clone(&layout),
                schema: Arc::new(self.schema().project(columns)?),
                readers: self.in_order(columns)?,
                wanted: Arc::clone(&self.wanted),
                stretch_bytes: (UNITS_PER_STRETCH as u64 * costs.unit_bytes(columns)?)
                    .min(max_bytes)
                    .max(MIN_STRETCH_BYTES),
            };
            copy.build(costs.row_major_key(columns))
        };
        let packed = entry.map_or_else(build, stored::open)?.readers(&[0], costs.demand)?.remove(0);
        Ok(row_major::readers(layout, self.addressed(packed)))
    }

    fn swept(&self, columns: &[usize], plan: SweepPlan) -> Result<Vec<Arc<dyn Reader>>> {
        if plan.sweeps >= MIN_WARNED_SWEEPS {
            notice::warn_once(format!(
                "shuffling {} reads it {:.0} times in each epoch, because its rows fit neither in the cache nor in \
                 memory; raise ARROWFEED_CACHE_LIMIT or ARROWFEED_MEMORY_LIMIT, or use shuffle(window=...)",
                self.describe(),
                plan.sweeps,
            ));
        }
        let (decoder, all) = (Arc::clone(&self.decoder), columns.to_vec());
        // Other ranks of this machine sweep the same files at about the same time.
        let evicts = self.stored_bytes() > page_cache_bytes()? && launcher::local_ranks() == 1;
        let load = move |rows| Ok(load(&*decoder, &all, rows)?.evicted_after_use(evicts));
        let sweep = Arc::new(Sweep { plan, rows: self.wanted.ranges.clone(), load: Box::new(load) });
        let swept = |in_place| Arc::new(Swept { in_place, sweep: Arc::clone(&sweep) }) as _;
        Ok(self.in_order(columns)?.into_iter().map(swept).collect())
    }

    /// The wanted rows of each of `columns`, decoded side by side on the pool.
    fn decode_into_memory(&self, columns: Vec<usize>) -> Result<Vec<MemoryColumn>> {
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let decoder = Arc::clone(&self.decoder);
        let wanted = Arc::clone(&self.wanted);
        let decode = move |column: usize| {
            fetch_ahead(&*decoder, column, &wanted.ranges, true)?;
            let arrays = decode_all(&*decoder, column, &wanted.ranges)?;
            Ok(MemoryColumn::new(decoder.catalog().schema.field(column).data_type(), arrays))
        };
        Workers::current()?.map(columns.into_iter(), decode).collect()
    }

    /// A table in the cache for each group of columns. The parts of all are decoded side by side on the pool.
    fn decode_into_cache(&self, groups: Vec<Vec<usize>>, costs: &CostModel<D>) -> Result<Vec<Arc<dyn Source>>> {
        let columns = groups.concat();
        let label = match columns[..] {
            [] => return Ok(Vec::new()),
            [only] => format!("Decoding {:?}", self.schema().field(only).name()),
            _ => format!("Decoding {} columns", columns.len()),
        };
        let schema_of = |group: &Vec<usize>| {
            Arc::new(Schema::new(group.iter().map(|&column| self.schema().field(column).clone()).collect::<Vec<_>>()))
        };
        let schemas: Vec<_> = groups.iter().map(schema_of).collect();
        let part_bytes = stored::part_bytes(costs.wanted_bytes(&columns) as f64);
        let table = |(group, schema): (&Vec<usize>, &SchemaRef)| stored::CachedTable {
            key: costs.cache_key(group),
            schema: Arc::clone(schema),
            parts: crate::order::cut(0..self.wanted.len(), (part_bytes / costs.row_bytes(group)) as u64).collect(),
        };
        let tables = groups.iter().zip(&schemas).map(table).collect();
        let decoder = Arc::clone(&self.decoder);
        let wanted = Arc::clone(&self.wanted);
        stored::build_each(&label, tables, move |table, rows, sink| {
            decode_part(&*decoder, &groups[table], &schemas[table], &wanted.ranges_of(rows), sink)
        })
    }
}

fn decode_part(
    decoder: &impl Decoder,
    columns: &[usize],
    schema: &SchemaRef,
    ranges: &[Range<u64>],
    sink: stored::Sink,
) -> Result<()> {
    columns.iter().try_for_each(|&column| fetch_ahead(decoder, column, ranges, true))?;
    if let &[column] = columns {
        return decode(decoder, column, ranges, &mut |array| {
            let len = array.len();
            sink(arrays::batch(schema, vec![array], len)?, len as u64)
        });
    }
    // Columns share a table only if they are small, so they can be held whole.
    let whole = |&column: &usize| {
        arrays::join(decoder.catalog().schema.field(column).data_type(), &decode_all(decoder, column, ranges)?)
    };
    let rows: u64 = ranges.iter().map(|range| range.end - range.start).sum();
    sink(arrays::batch(schema, columns.iter().map(whole).collect::<Result<_>>()?, rows as usize)?, rows)
}

impl<D: Decoder> Source for Encoded<D> {
    fn schema(&self) -> &SchemaRef {
        &self.decoder.catalog().schema
    }

    fn len(&self) -> u64 {
        self.decoder.catalog().rows.total()
    }

    fn rows_by_file(&self) -> Starts {
        let catalog = self.decoder.catalog();
        let rows_in = |file: usize| catalog.chunks.range(file).map(|chunk| catalog.rows_in(chunk as usize)).sum();
        Starts::from_lengths((0..catalog.chunks.parts()).map(rows_in))
    }

    fn fingerprint(&self) -> Fingerprint {
        self.decoder.catalog().fingerprint
    }

    fn describe(&self) -> String {
        self.decoder.catalog().files.describe(self.decoder.name())
    }

    fn stored_bytes(&self) -> u64 {
        self.decoder.catalog().files.total_bytes()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        self.decoder.catalog().column_bytes(column)
    }

    fn watch(&self) -> Option<&Arc<Watch>> {
        self.decoder.catalog().files.watch()
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        self.decoder.catalog().origin(row)
    }

    fn explain(&self, columns: &[usize], demand: Demand) -> Result<Vec<String>> {
        let costs = self.costs(demand);
        let mut lines = HashMap::new();
        for group in costs.choose(columns)? {
            lines.extend(group.columns.iter().map(|&column| (column, costs.describe(&group, column))));
        }
        Ok(columns.iter().map(|column| lines[column].clone()).collect())
    }

    fn readers(self: Arc<Self>, columns: &[usize], demand: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        let costs = self.costs(demand);
        let groups = costs.choose(columns)?;
        let read_by = |is_chosen: fn(&Method) -> bool| -> Vec<Vec<usize>> {
            groups.iter().filter(|group| is_chosen(&group.method)).map(|group| group.columns.to_vec()).collect()
        };
        let to_cache = read_by(|method| matches!(method, Method::IntoCache(None)));
        let mut cached = self.decode_into_cache(to_cache, &costs)?.into_iter();
        let to_hold = read_by(|method| matches!(method, Method::IntoMemory)).concat();
        let mut held = self.decode_into_memory(to_hold)?.into_iter();

        let short_share = costs.short_share(columns);
        let goes_on = demand.access == Access::Sequential && demand.rows >= self.len() / 2;
        let is_by_row = groups.iter().any(|group| matches!(group.method, Method::RowByRow(_)));
        let reads_ahead =
            is_by_row && !self.decoder.catalog().files.are_ranged() && self.stored_bytes() > page_cache_bytes()?;
        let in_place = |column, share| {
            Arc::new(InPlace { decoder: Arc::clone(&self.decoder), column, share, goes_on, reads_ahead })
        };
        let lost = || Error::internal("a decoded column was lost");
        // What a table in the cache is asked for is decided already.
        let of_copy = Demand { ranks: None, ..demand };
        let mut readers = HashMap::new();
        for Group { columns, method } in groups {
            let mut one = |column: usize| -> Result<Arc<dyn Reader>> {
                Ok(match method {
                    Method::Mapped => self.decoder.direct_reader(column, demand)?,
                    Method::IntoMemory => self.addressed(Arc::new(held.next().ok_or_else(lost)?)),
                    Method::ByWindow(rows) => in_place(column, rows as f64 / self.len().max(1) as f64),
                    Method::Lookahead { share, waste } => {
                        self.warn_of_waste(column, waste);
                        in_place(column, share)
                    }
                    Method::Shortcut(ref shortcut) => {
                        self.warn_of_waste(column, shortcut.bytes_per_row as f64 / costs.row_bytes(&[column]));
                        self.decoder.direct_reader(column, demand)?
                    }
                    _ => in_place(column, short_share),
                })
            };
            let of_group = match &method {
                Method::IntoCache(entry) => {
                    let table = entry.clone().map_or_else(|| cached.next().ok_or_else(lost), stored::open)?;
                    let of_table = table.readers(&Vec::from_iter(0..columns.len()), of_copy)?;
                    of_table.into_iter().map(|reader| self.addressed(reader)).collect()
                }
                Method::RowMajor(entry) => self.row_major(&columns, entry.clone(), &self.costs(of_copy))?,
                Method::Swept(plan) => self.swept(&columns, *plan)?,
                _ => columns.iter().map(|&column| one(column)).collect::<Result<_>>()?,
            };
            readers.extend(columns.into_iter().zip(of_group));
        }
        columns.iter().map(|column| readers.get(column).cloned().ok_or_else(lost)).collect()
    }

    fn is_remote(&self) -> bool {
        self.decoder.catalog().files.is_remote()
    }

    fn knows_lengths(&self, column: usize) -> bool {
        self.decoder.knows_lengths(column)
    }

    fn list_lengths(&self, column: usize) -> Result<Vec<u32>> {
        self.decoder.list_lengths(column)
    }

    fn dictionary_scan(&self, column: usize) -> Option<DictionaryScan> {
        (!self.is_remote()).then(|| self.decoder.dictionary_scan(column))?
    }

    fn within(&self, rows: Vec<Range<u64>>) -> Option<Arc<dyn Source>> {
        Some(Arc::new(Self { decoder: Arc::clone(&self.decoder), wanted: Arc::new(Subset::new(rows)) }))
    }

    fn candidates(&self, predicate: &PruningPredicate) -> Result<Vec<Range<u64>>> {
        if predicate.always_true() {
            return Ok(std::iter::once(0..self.len()).collect());
        }
        let kept = self.decoder.may_match(predicate)?.into_iter().enumerate().filter(|(_, may_match)| *may_match);
        let mut ranges: Vec<_> = kept.map(|(chunk, _)| self.decoder.catalog().rows.range(chunk)).collect();
        ranges.dedup_by(|next, last| (last.end == next.start).then(|| last.end = next.end).is_some());
        Ok(ranges)
    }
}
