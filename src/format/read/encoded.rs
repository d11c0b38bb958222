//! The source of every format that has a [`Decoder`].

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_optimizer::pruning::PruningPredicate;

use super::decoder::{Decoder, decode, decode_all, fetch_ahead};
use super::in_place::InPlace;
use super::memory::MemoryColumn;
use super::method::{CostModel, Group, MIN_CACHED_BYTES, Method};
use super::subset::Subset;
use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::base::{notice, size};
use crate::cache::Fingerprint;
use crate::format::{Access, Demand, DictionaryScan, Origin, Reader, Source, Watch, arrays, stored};
use crate::order::Starts;

/// Decoding this many times the bytes that are delivered slows a loader enough to tell the user.
const MIN_WARNED_WASTE: f64 = 8.0;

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
        let mut lines = Vec::new();
        for Group { columns, method } in costs.choose(columns)? {
            lines.extend(columns.iter().map(|&column| costs.describe(&method, column)));
        }
        Ok(lines)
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
        let in_place = |column, share| Arc::new(InPlace { decoder: Arc::clone(&self.decoder), column, share, goes_on });
        let lost = || Error::internal("a decoded column was lost");
        let mut readers = Vec::<Arc<dyn Reader>>::new();
        for Group { columns, method } in groups {
            if let Method::IntoCache(entry) = method {
                let table = entry.map_or_else(|| cached.next().ok_or_else(lost), stored::open)?;
                let of_table = table.readers(&Vec::from_iter(0..columns.len()), demand)?;
                readers.extend(of_table.into_iter().map(|reader| self.addressed(reader)));
                continue;
            }
            for &column in columns {
                readers.push(match method {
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
                    Method::InOrder | Method::RowByRow(_) | Method::IntoCache(_) => in_place(column, short_share),
                });
            }
        }
        Ok(readers)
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
