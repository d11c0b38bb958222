//! Formats whose rows have to be decoded, and the choice of how to reach each column.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_optimizer::pruning::PruningPredicate;

use super::catalog::Catalog;
use super::in_place::InPlace;
use super::memory::MemoryColumn;
use super::subset::Subset;
use super::{Access, Demand, DictionaryScan, Origin, Reader, Source, arrays, stored};
use crate::base::error::{Error, InFile, Result, catching};
use crate::base::workers::Workers;
use crate::base::{interrupt, notice, size};
use crate::cache::{Cache, Entry, Fingerprint, Fingerprinter};
use crate::order::Starts;
use crate::storage::at_once;

/// Less than this is decoded into memory, and leaves nothing in the cache.
const SMALL: u64 = 16_000_000;
/// Decoding up to this many times a row's size to reach it is not worth a second copy of the data.
const CHEAP: f64 = 4.0;
/// From here on, the user is told.
const WASTEFUL: f64 = 8.0;

pub(super) type Sink<'a> = &'a mut dyn FnMut(ArrayRef) -> Result<()>;

/// A format's own way to reach single rows for less than a whole unit.
pub(super) struct Shortcut {
    pub(super) name: &'static str,
    pub(super) bytes_per_row: u64,
    pub(super) index_bytes: u64,
}

/// What a format has to supply.
pub(super) trait Decoder: Send + Sync + 'static {
    const NAME: &'static str;

    fn catalog(&self) -> &Catalog;

    /// Gives `sink` the values of `ranges` of one chunk, in pieces of modest size. The ranges ascend.
    fn decode(&self, chunk: usize, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()>;

    /// The bytes of its file that `decode` will read, if that is not mapped. With `goes_on`, later rows will follow.
    fn spans(&self, _chunk: usize, _column: usize, _ranges: &[Range<u64>], _goes_on: bool) -> Result<Vec<Range<u64>>> {
        Ok(Vec::new())
    }

    /// Whether a remote chunk has to be fetched whole before any of its rows can be found.
    fn fetches_whole_chunks(&self, _column: usize) -> bool {
        false
    }

    fn knows_lengths(&self, _column: usize) -> bool {
        false
    }

    fn list_lengths(&self, _column: usize) -> Result<Vec<u32>> {
        Err(Error::internal("the lengths are not known"))
    }

    /// How many bytes have to be decoded to reach a row, going by `_typical_row`.
    fn unit_bytes(&self, column: usize, _typical_row: u64) -> Result<u64> {
        Ok(self.catalog().column_bytes(column) / self.catalog().rows.parts().max(1) as u64)
    }

    /// Whether columns are stored as they are laid out in memory, and need no decoding.
    fn is_mapped(&self) -> bool {
        false
    }

    fn shortcut(&self, _column: usize) -> Option<Shortcut> {
        None
    }

    /// The reader of a mapped column, or of one with a shortcut.
    fn own_reader(self: &Arc<Self>, _column: usize, _demand: Demand) -> Result<Arc<dyn Reader>> {
        Err(Error::internal("this format has no reader of its own"))
    }

    fn dictionary_scan(self: &Arc<Self>, _column: usize) -> Option<DictionaryScan> {
        None
    }

    /// For each chunk, whether statistics allow a match.
    fn may_match(&self, _predicate: &PruningPredicate) -> Result<Vec<bool>> {
        Ok(vec![true; self.catalog().rows.parts()])
    }
}

/// `ranges` of the whole table, as those of each chunk.
fn by_chunk(catalog: &Catalog, ranges: &[Range<u64>]) -> Vec<(usize, Vec<Range<u64>>)> {
    let pieces: Vec<_> = ranges.iter().flat_map(|range| catalog.rows.split(range.clone())).collect();
    pieces
        .chunk_by(|a, b| a.0 == b.0)
        .map(|same| (same[0].0, same.iter().map(|piece| piece.1.clone()).collect()))
        .collect()
}

/// Fetches all at once what decoding `ranges` of a remote table would fetch bit by bit.
pub(super) fn fetch_ahead(decoder: &impl Decoder, column: usize, ranges: &[Range<u64>], goes_on: bool) -> Result<()> {
    let catalog = decoder.catalog();
    if !catalog.files.is_remote() {
        return Ok(());
    }
    let spans = |(chunk, ranges): (usize, Vec<_>)| {
        let file = catalog.file_of(chunk).0;
        let spans = catching(Error::data, || decoder.spans(chunk, column, &ranges, goes_on));
        let spans = spans
            .map_err(|error| error.in_column(catalog.schema.field(column).name()))
            .in_file(catalog.files.path(file))?;
        Ok(spans.into_iter().map(|span| (file, span)).collect::<Vec<_>>())
    };
    catalog.files.prefetch(at_once(by_chunk(catalog, ranges), spans)?.concat())
}

/// Decodes `ranges` of the whole table, which ascend. Errors and panics name the file and the column.
pub(super) fn decode(decoder: &impl Decoder, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
    let catalog = decoder.catalog();
    for (chunk, ranges) in by_chunk(catalog, ranges) {
        let mut missing: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let mut counting = |array: ArrayRef| {
            interrupt::check_cancelled()?;
            missing = missing.wrapping_sub(array.len() as u64);
            sink(array)
        };
        catching(Error::data, || decoder.decode(chunk, column, &ranges, &mut counting))
            .and_then(
                |()| if missing == 0 { Ok(()) } else { Err(Error::data("rows are missing: the file is damaged")) },
            )
            .map_err(|error| error.blame_data().in_column(catalog.schema.field(column).name()))
            .in_file(catalog.files.path(catalog.file_of(chunk).0))?;
    }
    Ok(())
}

pub(super) fn decode_all(decoder: &impl Decoder, column: usize, ranges: &[Range<u64>]) -> Result<Vec<ArrayRef>> {
    let mut arrays = Vec::new();
    decode(decoder, column, ranges, &mut |array| {
        arrays.push(array);
        Ok(())
    })?;
    Ok(arrays)
}

enum Method {
    Mapped,
    InOrder,
    /// Remote data is fetched and decoded a window of this many rows at a time.
    ByWindow(u64),
    /// A unit for each row, of this many bytes.
    RowByRow(u64),
    IntoMemory,
    /// With the entry, if it is there already.
    IntoCache(Option<Entry>),
    /// Each unit serves all the rows wanted from it within this share of the data.
    Lookahead {
        share: f64,
        waste: f64,
    },
    Shortcut(Shortcut),
}

/// With the rows that will be read, if not all.
pub(super) struct Encoded<D>(Arc<D>, Option<Arc<Subset>>);

impl<D: Decoder> Encoded<D> {
    pub(super) fn source(decoder: D) -> Arc<dyn Source> {
        Arc::new(Self(Arc::new(decoder), None))
    }

    fn wanted(&self) -> Arc<Subset> {
        self.1.clone().unwrap_or_else(|| Arc::new(Subset::new(std::iter::once(0..self.len()).collect())))
    }

    /// For a reader of the wanted rows alone.
    fn addressed(&self, reader: Arc<dyn Reader>) -> Arc<dyn Reader> {
        self.1.iter().fold(reader, |reader, subset| subset.addressed(reader))
    }

    fn wanted_bytes(&self, column: usize) -> u64 {
        self.1
            .as_ref()
            .map_or(self.column_bytes(column), |subset| (subset.len() as f64 * self.row_bytes(column)) as u64)
    }

    fn cache_key(&self, column: usize) -> Fingerprint {
        Fingerprinter::new("decoded column")
            .part(self.fingerprint())
            .number(column as u64)
            .debug(self.schema().field(column))
            .debug(self.1.as_ref().map(|subset| &subset.ranges))
            .finish()
    }

    fn row_bytes(&self, column: usize) -> f64 {
        (self.column_bytes(column) as f64 / self.len().max(1) as f64).max(0.125)
    }

    fn choose(&self, columns: &[usize], demand: Demand) -> Result<Vec<Method>> {
        if self.0.is_mapped() {
            return Ok(columns.iter().map(|_| Method::Mapped).collect());
        }
        let (cache, mut room) = (Cache::from_env()?, None);
        let total: u64 = columns.iter().map(|&column| self.wanted_bytes(column)).sum();
        let share = (0.6 * demand.prefetch_bytes as f64 / (total + 32 * self.len()).max(1) as f64).min(1.0);
        // Held from here on, so that they neither count as room nor are evicted for another column.
        let find =
            |&column: &usize| (total >= SMALL).then(|| cache.find(self.cache_key(column)).ok().flatten()).flatten();
        let cached: Vec<_> = columns.iter().map(find).collect();
        let choose = |(&column, cached): (&usize, &Option<Entry>)| {
            if cached.is_some() {
                return Ok(Method::IntoCache(cached.clone()));
            }
            if demand.access == Access::Sequential {
                return Ok(Method::InOrder);
            }
            if let (Access::Windowed(rows), true) = (demand.access, self.is_remote()) {
                return Ok(Method::ByWindow(rows.min(self.len())));
            }
            let Some(middle) = self.wanted().middle() else { return Ok(Method::InOrder) };
            let (bytes, unit) = (self.wanted_bytes(column), self.0.unit_bytes(column, middle)?);
            let (row_bytes, few_rows) = (self.row_bytes(column), demand.rows.saturating_mul(unit) < bytes / 2);
            if few_rows || (total >= SMALL && unit as f64 <= CHEAP * row_bytes) {
                return Ok(Method::RowByRow(unit));
            }
            let spread = match demand.access {
                Access::Windowed(rows) => (rows as f64 / self.len() as f64).min(1.0),
                _ => 1.0,
            };
            let waste = (spread / share).clamp(1.0, (unit as f64 / row_bytes).max(1.0));
            let room = room.get_or_insert_with(|| cache.room());
            if total < SMALL && total < *room {
                return Ok(Method::IntoMemory);
            }
            // The size is an estimate, and the framing of the cached file adds a little.
            let needed = bytes + bytes / 16 + 4096;
            if needed <= *room && (spread == 1.0 || waste > CHEAP) {
                *room -= needed;
                return Ok(Method::IntoCache(None));
            }
            let pays = |shortcut: &Shortcut| (shortcut.bytes_per_row as f64) < waste * row_bytes;
            Ok(match self.0.shortcut(column).filter(|shortcut| pays(shortcut) && shortcut.index_bytes <= *room) {
                Some(shortcut) => {
                    *room -= shortcut.index_bytes;
                    Method::Shortcut(shortcut)
                }
                None => Method::Lookahead { share, waste },
            })
        };
        columns.iter().zip(&cached).map(choose).collect()
    }

    fn warn_of_waste(&self, column: usize, waste: f64) {
        if waste >= WASTEFUL && self.column_bytes(column) >= SMALL {
            notice::warn_once(format!(
                "shuffling column {:?} of {} decodes about {waste:.0} times the bytes that it delivers, because \
                 its {} do not fit in the cache; raise ARROWFEED_CACHE_LIMIT, use shuffle(window=...), or \
                 rewrite the data with write_parquet or write_arrow",
                self.schema().field(column).name(),
                self.describe(),
                size::bytes(self.column_bytes(column)),
            ));
        }
    }

    fn decode_into_memory(&self, column: usize) -> Result<Arc<dyn Reader>> {
        let (decoder, rows) = (Arc::clone(&self.0), self.wanted());
        let arrays = Workers::current()?.run(move || {
            fetch_ahead(&*decoder, column, &rows.ranges, true)
                .and_then(|()| decode_all(&*decoder, column, &rows.ranges))
        })?;
        Ok(self.addressed(Arc::new(MemoryColumn::new(self.schema().field(column).data_type(), arrays))))
    }

    fn decode_into_cache(&self, column: usize, demand: Demand) -> Result<Arc<dyn Reader>> {
        let (field, wanted) = (self.schema().field(column), self.wanted());
        let (decoder, schema) = (Arc::clone(&self.0), Arc::new(Schema::new(vec![field.clone()])));
        let task = stored::Task {
            label: format!("Decoding {:?}", field.name()),
            schema: Arc::clone(&schema),
            parts: stored::parts(0..wanted.len(), self.row_bytes(column)),
        };
        let source = stored::build_once(self.cache_key(column), task, move |rows, sink| {
            let ranges = wanted.ranges_of(rows);
            fetch_ahead(&*decoder, column, &ranges, true)?;
            decode(&*decoder, column, &ranges, &mut |array| {
                let len = array.len();
                sink(arrays::batch(&schema, vec![array], len)?, len as u64)
            })
        })?;
        source
            .readers(&[0], demand)?
            .pop()
            .map(|reader| self.addressed(reader))
            .ok_or_else(|| Error::internal("no reader"))
    }
}

impl<D: Decoder> Source for Encoded<D> {
    fn schema(&self) -> &SchemaRef {
        &self.0.catalog().schema
    }

    fn len(&self) -> u64 {
        self.0.catalog().rows.total()
    }

    fn rows_by_file(&self) -> Starts {
        let Catalog { chunks, rows, .. } = self.0.catalog();
        let rows_in = |chunk: u64| rows.range(chunk as usize).end - rows.range(chunk as usize).start;
        Starts::from_lengths((0..chunks.parts()).map(|file| chunks.range(file).map(rows_in).sum()))
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(D::NAME).part(self.0.catalog().files.fingerprint()).finish()
    }

    fn describe(&self) -> String {
        self.0.catalog().files.describe(D::NAME)
    }

    fn stored_bytes(&self) -> u64 {
        self.0.catalog().files.total_bytes()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        self.0.catalog().column_bytes(column)
    }

    fn watch(&self) -> Option<&Arc<crate::format::Watch>> {
        self.0.catalog().files.watch()
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        self.0.catalog().origin(row)
    }

    fn explain(&self, columns: &[usize], demand: Demand) -> Result<Vec<String>> {
        let describe = |(method, &column): (Method, &usize)| {
            let bytes = size::bytes(self.column_bytes(column));
            let fetched = match method {
                _ if !self.is_remote() => "",
                Method::IntoMemory | Method::IntoCache(None) => "all fetched first, and ",
                Method::IntoCache(Some(_)) => "",
                Method::ByWindow(_) if self.0.fetches_whole_chunks(column) => {
                    "has no page index, so each row group is first fetched whole, 256 at a time; then in ranges, "
                }
                _ => "fetched in ranges, ",
            };
            fetched.to_owned()
                + &match method {
                    Method::ByWindow(rows) => {
                        format!(
                            "and decoded a window at a time, {} of {bytes}",
                            size::bytes((rows as f64 * self.row_bytes(column)) as u64)
                        )
                    }
                    Method::Mapped => format!("mapped, {bytes}"),
                    Method::InOrder => format!("in place, in order, {bytes}"),
                    Method::RowByRow(unit) => format!("in place, decoding about {} for each row", size::bytes(unit)),
                    Method::IntoMemory => format!("decoded once into memory, {bytes}"),
                    Method::IntoCache(None) => format!("decoded once into the cache, {bytes} (not there yet)"),
                    Method::IntoCache(Some(_)) => format!("decoded once into the cache, {bytes} (already there)"),
                    Method::Lookahead { share, waste } => format!(
                        "in place, with a look-ahead of {}, decoding about {waste:.0} times the bytes delivered",
                        size::counted((share * self.len() as f64) as u64, "row")
                    ),
                    Method::Shortcut(Shortcut { name, bytes_per_row, index_bytes }) => format!(
                        "in place, by {name}, decoding about {} for each row, with an index of {}",
                        size::bytes(bytes_per_row),
                        size::bytes(index_bytes)
                    ),
                }
        };
        Ok(self.choose(columns, demand)?.into_iter().zip(columns).map(describe).collect())
    }

    fn readers(self: Arc<Self>, columns: &[usize], demand: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        let total: u64 = columns.iter().map(|&column| self.column_bytes(column)).sum();
        let modest_share = (demand.prefetch_bytes / 4) as f64 / (total + 32 * self.len()).max(1) as f64;
        let goes_on = demand.access == Access::Sequential && demand.rows >= self.len() / 2;
        let reader = |(method, &column): (Method, &usize)| {
            let in_place = |share| Ok(Arc::new(InPlace { decoder: Arc::clone(&self.0), column, share, goes_on }) as _);
            match method {
                Method::Mapped => self.0.own_reader(column, demand),
                Method::InOrder | Method::RowByRow(_) => in_place(modest_share),
                Method::ByWindow(rows) => in_place(rows as f64 / self.len().max(1) as f64),
                Method::IntoMemory => self.decode_into_memory(column),
                Method::IntoCache(_held) => self.decode_into_cache(column, demand),
                Method::Lookahead { share, waste } => {
                    self.warn_of_waste(column, waste);
                    in_place(share)
                }
                Method::Shortcut(shortcut) => {
                    self.warn_of_waste(column, shortcut.bytes_per_row as f64 / self.row_bytes(column));
                    self.0.own_reader(column, demand)
                }
            }
        };
        self.choose(columns, demand)?.into_iter().zip(columns).map(reader).collect()
    }

    fn is_remote(&self) -> bool {
        self.0.catalog().files.is_remote()
    }

    fn knows_lengths(&self, column: usize) -> bool {
        self.0.knows_lengths(column)
    }

    fn list_lengths(&self, column: usize) -> Result<Vec<u32>> {
        self.0.list_lengths(column)
    }

    fn dictionary_scan(&self, column: usize) -> Option<DictionaryScan> {
        (!self.is_remote()).then(|| self.0.dictionary_scan(column))?
    }

    fn within(&self, rows: Vec<Range<u64>>) -> Option<Arc<dyn Source>> {
        Some(Arc::new(Self(Arc::clone(&self.0), Some(Arc::new(Subset::new(rows))))))
    }

    fn candidates(&self, predicate: &PruningPredicate) -> Result<Vec<Range<u64>>> {
        if predicate.always_true() {
            return Ok(std::iter::once(0..self.len()).collect());
        }
        let kept = self.0.may_match(predicate)?.into_iter().enumerate().filter(|(_, may_match)| *may_match);
        let mut ranges: Vec<_> = kept.map(|(chunk, _)| self.0.catalog().rows.range(chunk)).collect();
        ranges.dedup_by(|next, last| (last.end == next.start).then(|| last.end = next.end).is_some());
        Ok(ranges)
    }
}
