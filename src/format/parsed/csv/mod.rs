//! CSV and its relatives with other separators.

mod dates;
mod evidence;
mod layout;
mod numbers;
mod records;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use self::evidence::{Conventions, Evidence, Reading};
use self::layout::Layout;
use self::records::Cell;
use self::values::{Column, Nulls, is_text};
use super::texts::excerpt;
use super::{Parse, Piece, Place, Survey, each_piece, fault};
use crate::base::error::{Error, Result};
use crate::base::size::counted;
use crate::base::workers::Workers;
use crate::format::files::Files;
use crate::format::{OpenOptions, Source, arrays};

pub(in crate::format) fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    super::open(files, options, "CSV", survey)
}

/// Adds the cells of the next row, one for each column. False at the end of the piece.
fn next_row(layout: &Layout, bytes: &[u8], at: &mut usize, cells: &mut Vec<Cell>) -> Parse<bool> {
    let (first, width) = (cells.len(), layout.names.len());
    let Some(start) = layout.dialect.next_row(bytes, at, cells)? else { return Ok(false) };
    let count = cells.len() - first;
    if count < width || cells[first + width..].iter().any(|cell| !cell.is_empty(bytes)) {
        let (cells, columns) = (counted(count as u64, "cell"), counted(width as u64, "column"));
        let message =
            format!("this row has {cells}, but the table has {columns}; repair it, or check separator= and skip_rows=");
        return fault(start, message).map_err(|fault| fault.within(&layout.names[count.min(width - 1)]));
    }
    cells.truncate(first + width);
    Ok(true)
}

fn observe(
    layout: &Layout,
    piece: &Piece,
    bytes: &[u8],
    blank: Evidence,
    nulls: &Nulls,
) -> Parse<(u64, Vec<Evidence>)> {
    let (mut columns, mut cells, mut at, mut rows) =
        (vec![blank; layout.names.len()], Vec::new(), piece.bytes.start, 0);
    while next_row(layout, &bytes[..piece.bytes.end], &mut at, &mut cells)? {
        for (column, cell) in columns.iter_mut().zip(cells.drain(..)).filter(|(column, _)| !column.is_text()) {
            if let Some(value) = nulls.value(cell.raw(bytes)) {
                column.observe(value, Place { file: piece.file, at: cell.start });
            }
        }
        rows += 1;
    }
    Ok((rows, columns))
}

fn survey(files: &Arc<Files>, options: &OpenOptions) -> Result<Survey> {
    let (own_files, own_options) = (Arc::clone(files), options.clone());
    let find = move |file| {
        Layout::find(&own_files.bytes(file)?, own_files.path(file), &own_options)
            .map_err(|fault| fault.located(&own_files, file))
    };
    let layouts: Arc<[Layout]> = Workers::new(None)?.map(0..files.len(), find).collect::<Result<_>>()?;
    let (blank, nulls) = (Evidence::new(options), Nulls(options.null_values.clone()));
    let (mut columns, mut index) = (Vec::<(&String, Evidence)>::new(), HashMap::new());
    for name in layouts.iter().flat_map(|layout| &layout.names) {
        index.entry(name).or_insert_with(|| {
            columns.push((name, blank));
            columns.len() - 1
        });
    }
    if let Some(names) = &options.names {
        crate::format::schema::check_names(&Schema::new(
            names.iter().map(|name| Field::new(name, DataType::Null, true)).collect::<Vec<_>>(),
        ))?;
    }
    if let Some(unknown) = options.types.iter().find(|field| !index.contains_key(field.name())) {
        return Err(Error::no_column(unknown.name(), columns.iter().map(|column| column.0)));
    }

    let of_file =
        |(file, layout): (usize, &Layout)| layout.pieces.clone().into_iter().map(move |bytes| Piece { file, bytes });
    let (all, mut pieces) = (layouts.iter().enumerate().flat_map(of_file).collect(), Vec::new());
    let (own_layouts, own_nulls) = (Arc::clone(&layouts), nulls.clone());
    for found in
        each_piece(files, all, move |piece, bytes| observe(&own_layouts[piece.file], piece, bytes, blank, &own_nulls))?
    {
        let (piece, (rows, seen)) = found?;
        layouts[piece.file].names.iter().zip(&seen).for_each(|(name, seen)| columns[index[name]].1.merge(seen));
        pieces.push((piece, rows));
    }
    if options.header.is_none() {
        layouts.iter().enumerate().try_for_each(|(file, layout)| {
            check_header(layout, |name| columns[index[name]].1).map_err(|fault| fault.located(files, file))
        })?;
    }
    // Spreadsheets save columns that were once formatted.
    while columns
        .last()
        .is_some_and(|(name, seen)| !seen.filled && layouts.iter().all(|layout| lacks_name(layout, name)))
    {
        columns.pop();
    }

    let readings = decide(&columns, &layouts, files, options)?;
    let fields = columns
        .iter()
        .zip(&readings)
        .map(|((name, _), (reading, _))| Field::new(*name, reading.data_type.clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let own_schema = Arc::clone(&schema);
    let read =
        move |piece: &Piece, bytes: &[u8]| read(&layouts[piece.file], piece, bytes, &own_schema, &readings, &nulls);
    Ok(Survey { schema, pieces, read: Box::new(read) })
}

fn lacks_name(layout: &Layout, name: &String) -> bool {
    let place = layout.names.iter().position(|own| own == name);
    place.is_none_or(|place| layout.header.as_ref().is_some_and(|(_, written)| written[place].is_empty()))
}

/// Refuses to take a row for the header if one of its cells is like the numbers or dates below it.
fn check_header(layout: &Layout, evidence: impl Fn(&String) -> Evidence) -> Parse<()> {
    let Some((at, written)) = &layout.header else { return Ok(()) };
    let is_data = |(name, cell): &(&String, &String)| {
        let mut with_header = evidence(name);
        let has_values = with_header.filled && !cell.is_empty();
        with_header.observe(cell.as_bytes(), Place::default());
        has_values
            && (!with_header.is_text() || (!evidence(name).is_text() && cell.parse::<f64>().is_ok_and(f64::is_finite)))
    };
    match layout.names.iter().zip(written).find(is_data) {
        Some((_, cell)) => {
            fault(*at, format!("{cell:?} looks like data, not like a column's name; pass header=False, or header=True"))
        }
        None => Ok(()),
    }
}

/// How to read each column, and whether its type was stated.
fn decide(
    columns: &[(&String, Evidence)],
    layouts: &[Layout],
    files: &Files,
    options: &OpenOptions,
) -> Result<Vec<(Reading, bool)>> {
    let is_stated_text = |name: &str| options.type_of(name).is_some_and(is_text);
    let witnesses = columns.iter().filter(|(name, _)| !is_stated_text(name)).map(|(_, seen)| seen);
    let conventions =
        Conventions::new(witnesses, layouts.iter().map(|layout| layout.dialect.separator).collect(), options);
    let reading = |(name, seen): &(&String, Evidence)| {
        let seen = if is_stated_text(name) { &Evidence::new(options) } else { seen };
        let found = seen.decide(&conventions, options.type_of(name).is_some()).map_err(|(place, doubt)| {
            let (bytes, dialect) = (files.bytes(place.file).unwrap_or_default(), layouts[place.file].dialect);
            let message = format!("{} is ambiguous: {doubt}", excerpt(dialect.cell_at(&bytes, place.at)));
            super::Fault { at: place.at, message, column: Some(name.to_string()) }.located(files, place.file)
        })?;
        Ok(match options.type_of(name) {
            Some(stated) => (Reading { data_type: stated.clone(), ..found }, true),
            None => (found, false),
        })
    };
    columns.iter().map(reading).collect()
}

fn read(
    layout: &Layout,
    piece: &Piece,
    bytes: &[u8],
    schema: &SchemaRef,
    readings: &[(Reading, bool)],
    nulls: &Nulls,
) -> Parse<Vec<RecordBatch>> {
    const CELLS_PER_BATCH: usize = 1 << 18;
    let places: HashMap<_, _> = layout.names.iter().zip(0..).collect();
    let (mut batches, mut cells, mut at, width) = (Vec::new(), Vec::new(), piece.bytes.start, layout.names.len());
    loop {
        let mut rows = 0;
        cells.clear();
        while rows * readings.len() < CELLS_PER_BATCH
            && next_row(layout, &bytes[..piece.bytes.end], &mut at, &mut cells)?
        {
            rows += 1;
        }
        if rows == 0 {
            return Ok(batches);
        }
        let array = |(field, (reading, is_stated)): (&Arc<Field>, &(Reading, bool))| {
            let Some(&place) = places.get(field.name()) else { return Ok(new_null_array(field.data_type(), rows)) };
            let column = Column {
                cells: cells[place..].iter().step_by(width).copied(),
                bytes,
                dialect: layout.dialect,
                nulls,
                reading,
            };
            if *is_stated { column.stated() } else { column.found() }.map_err(|fault| fault.within(field.name()))
        };
        let columns = schema.fields().iter().zip(readings).map(array).collect::<Parse<_>>()?;
        batches.push(arrays::batch(schema, columns, rows).or_else(|error| fault(at, error.to_string()))?);
    }
}
