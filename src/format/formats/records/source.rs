//! Indexed records as a table.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::cells::{self, Cell};
use super::index::{PartLocation, RecordIndex};
use super::{Records, Scanner, SeenColumn};
use crate::base::error::{Error, InFile, Result};
use crate::base::size;
use crate::cache::{BlobWriter, Fingerprint, Fingerprinter, cached_blob};
use crate::format::files::Files;
use crate::format::schema::cast_exactly;
use crate::format::{Demand, Lookahead, OpenOptions, Origin, Reader, Source};
use crate::order::Starts;

struct RecordColumn {
    seen: SeenColumn,
    /// What is read, before any cast to the type that the user states.
    natural: Field,
    /// For each file, its place among that file's columns.
    places: Vec<Option<u16>>,
}

struct RecordSource<R> {
    format: Arc<R>,
    files: Arc<Files>,
    index: RecordIndex,
    rows: Starts,
    columns: Vec<RecordColumn>,
    schema: SchemaRef,
    identity: Fingerprint,
    /// For each file, whether it may be read without a look at its checksum.
    is_verified: Vec<AtomicBool>,
}

/// The columns of all files, in the order in which they first come.
fn merged(files: &Files, index: &RecordIndex) -> Result<Vec<(SeenColumn, Vec<Option<u16>>)>> {
    let (mut all, mut by_name) = (Vec::<(SeenColumn, Vec<_>)>::new(), HashMap::new());
    for (file, summary) in index.files.iter().enumerate() {
        for (nth, in_file) in summary.columns.iter().enumerate() {
            let column = *by_name.entry(&in_file.name).or_insert(all.len());
            match all.get_mut(column) {
                Some((known, _)) => known.add(in_file).in_file(files.path(file))?,
                None => all.push((in_file.clone(), vec![None; files.len()])),
            }
            if all[column].1[file].replace(nth as u16).is_some() {
                return Err(Error::data("two columns have this name; rename one")
                    .in_column(&in_file.name)
                    .in_file(files.path(file)));
            }
        }
    }
    Ok(all)
}

/// A file whose records were not understood would otherwise give nulls beside the others.
fn check_alike(files: &Files, index: &RecordIndex) -> Result<()> {
    let raw = |file: usize| index.files[file].columns.iter().find(|in_file| in_file.is_raw);
    let parsed = (0..files.len()).find(|&file| raw(file).is_none() && !index.files[file].columns.is_empty());
    let Some((parsed, (file, raw))) = parsed.zip((0..files.len()).find_map(|file| Some((file, raw(file)?)))) else {
        return Ok(());
    };
    let message = format!(
        "a record here is damaged, or not of the kind in {}; to read all as bytes, pass types={{{:?}: \"binary\"}}",
        files.path(parsed).display(),
        raw.name
    );
    Err(Error::data(message).in_file(files.path(file)))
}

pub(super) fn open<R: Records>(format: R, files: Arc<Files>, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let key = Fingerprinter::new(R::NAME).bytes(format.variant()).part(files.fingerprint()).finish();
    let format = Arc::new(format);
    let index = RecordIndex::load(&format, &files, key)?;
    let (mut columns, mut fields) = (Vec::new(), Vec::new());
    check_alike(&files, &index)?;
    for (seen, places) in merged(&files, &index)? {
        let stated = options.type_of(&seen.name);
        let natural = seen.field(stated).map_err(|error| error.in_column(&seen.name))?;
        fields.push(match stated.filter(|stated| *stated != natural.data_type()) {
            Some(stated)
                if arrow::compute::can_cast_types(natural.data_type(), stated)
                    && !(stated.is_integer() && natural.data_type().is_floating()) =>
            {
                Field::new(&seen.name, stated.clone(), true)
            }
            Some(stated) => {
                let message =
                    format!("this is {}, which cannot be read as {stated}; correct types=", natural.data_type());
                return Err(Error::invalid(message).in_column(&seen.name));
            }
            None => natural.clone(),
        });
        columns.push(RecordColumn { seen, natural, places });
    }
    let names: HashSet<_> = fields.iter().map(Field::name).collect();
    if let Some(unknown) = options.types.iter().find(|stated| !names.contains(stated.name())) {
        return Err(Error::no_column(unknown.name(), fields.iter().map(Field::name)));
    }
    let (rows, identity) = (
        Starts::from_lengths(index.files.iter().map(|file| file.rows)),
        Fingerprinter::new("records").part(key).debug(&fields).finish(),
    );
    let is_verified = (0..files.len()).map(|file| AtomicBool::new(!format.has_checksum(file))).collect();
    let schema = Arc::new(Schema::new(fields));
    Ok(Arc::new(RecordSource { format, files, index, rows, columns, schema, identity, is_verified }))
}

impl<R: Records> RecordSource<R> {
    /// The file of a row, the column as that has it, and where its part lies.
    fn find(&self, column: usize, row: u64) -> Option<(usize, &SeenColumn, PartLocation<'_>)> {
        let (file, row) = self.rows.find(row);
        let in_file = &self.index.files[file].columns[usize::from(self.columns[column].places[file]?)];
        Some((file, in_file, self.index.place(file, row, in_file.part)))
    }

    fn spans(&self, column: usize, rows: &[u64]) -> Vec<(usize, Range<u64>)> {
        let span = |&row: &u64| {
            if let (file, _, PartLocation::InFile(span)) = self.find(column, row)? { Some((file, span)) } else { None }
        };
        rows.iter().filter_map(span).collect()
    }

    /// A file is verified when it is first read, so that opening a large corpus needs no pass. The cache keeps the verdict.
    fn verify(&self, file: usize) -> Result<()> {
        if self.is_verified[file].load(Ordering::Relaxed) {
            return Ok(());
        }
        let key = Fingerprinter::new("verified").part(self.identity).number(file as u64).finish();
        let verify = |blob: &mut BlobWriter| {
            blob.keep_if_costly();
            self.format.verify(&mut Scanner::new(&self.files, file))
        };
        // No row of it can be trusted, so none may be skipped or replaced in silence.
        cached_blob(key, 0, verify).map_err(|error| error.fatal().in_file(self.files.path(file)))?;
        self.is_verified[file].store(true, Ordering::Relaxed);
        Ok(())
    }

    fn blame(&self, column: usize, row: u64, error: Error) -> Error {
        let error = match self.spans(column, &[row]).pop() {
            Some((_, span)) => error.noting(&format!("at byte {}", span.start - R::FRAMING)),
            None => error,
        };
        self.origin(row).blame(error.in_column(self.schema.field(column).name()))
    }
}

struct ColumnReader<R>(Arc<RecordSource<R>>, usize, Demand);

impl<R: Records> Reader for ColumnReader<R> {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let Self(table, column, demand) = self;
        let spans = table.spans(*column, rows);
        spans.iter().filter(|_| !demand.is_sample).try_for_each(|(file, _)| table.verify(*file))?;
        let (natural, parts) = (&table.columns[*column].natural, table.files.read_all(&spans)?);
        let mut parts = parts.iter();
        let cell = |&row: &u64| {
            let (in_file, part) = match table.find(*column, row) {
                None | Some((.., PartLocation::Absent)) => return Ok(Cell::Null),
                Some((_, in_file, PartLocation::Inline(part))) => (in_file, part),
                Some((_, in_file, PartLocation::InFile(_))) => (in_file, parts.next().map_or(&[][..], |part| part)),
            };
            table.format.cell(in_file, natural.data_type(), part).map_err(|error| table.blame(*column, row, error))
        };
        let array = cells::build(natural, rows.iter().map(cell).collect::<Result<_>>()?);
        let array = array.map_err(|error| match error.element_of(rows.len()) {
            Some(nth) => table.blame(*column, rows[nth], error),
            None => error,
        })?;
        let stated = table.schema.field(*column).data_type();
        cast_exactly(&array, stated).map_err(|error| {
            let odd = (0..rows.len()).find(|&nth| cast_exactly(&array.slice(nth, 1), stated).is_err());
            table.blame(*column, rows[odd.unwrap_or(0)], error.blame_data())
        })
    }

    fn lookahead(&self) -> Option<Lookahead> {
        self.0.files.lookahead(self.0.stored_bytes())
    }

    fn stage(self: Arc<Self>, rows: &Arc<[u64]>, _: usize) -> Result<Option<Arc<dyn Reader>>> {
        self.0.files.prefetch(self.0.spans(self.1, rows)).map(|()| None)
    }
}

impl<R: Records> Source for RecordSource<R> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.rows.total()
    }

    fn rows_by_file(&self) -> Starts {
        self.rows.clone()
    }

    fn fingerprint(&self) -> Fingerprint {
        self.identity
    }

    fn describe(&self) -> String {
        self.files.describe(R::NAME)
    }

    /// A database's file may be mostly empty.
    fn stored_bytes(&self) -> u64 {
        self.index.files.iter().map(|file| file.bytes).sum()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        self.columns[column].seen.bytes
    }

    fn watch(&self) -> Option<&Arc<crate::format::Watch>> {
        self.files.watch()
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        let (file, row) = self.rows.find(row);
        Origin { file: Some(self.files.path(file)), row }
    }

    fn is_remote(&self) -> bool {
        self.files.is_remote()
    }

    fn explain(&self, columns: &[usize], _: Demand) -> Result<Vec<String>> {
        let how = |&column: &usize| {
            format!("{}, by an index of the records, {}", self.files.way(), size::bytes(self.column_bytes(column)))
        };
        Ok(columns.iter().map(how).collect())
    }

    fn readers(self: Arc<Self>, columns: &[usize], demand: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        Ok(columns.iter().map(|&column| Arc::new(ColumnReader(Arc::clone(&self), column, demand)) as _).collect())
    }

    fn knows_lengths(&self, column: usize) -> bool {
        matches!(self.schema.field(column).data_type(), DataType::FixedSizeList(..))
            && self.columns[column].seen.rows == self.len()
    }

    fn list_lengths(&self, column: usize) -> Result<Vec<u32>> {
        let DataType::FixedSizeList(_, len) = self.schema.field(column).data_type() else {
            return Err(Error::internal("no lengths"));
        };
        Ok(vec![*len as u32; self.len() as usize])
    }
}
