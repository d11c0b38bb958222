//! CSV and its relatives with other separators.

mod dates;
mod evidence;
mod formulas;
mod layout;
mod numbers;
mod records;
mod sniff;
mod values;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use self::evidence::{Conventions, Evidence, Reading};
use self::layout::CsvLayout;
use self::values::{CsvColumn, Nulls, is_text};
use super::texts::excerpt;
use super::{Input, Parse, Parser, Piece, Survey, TextPosition, fault};
use crate::base::error::{Error, Result};
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::{OpenOptions, Source, arrays};

pub(crate) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["csv", "tsv", "tab", "psv"],
    options: &[
        "encoding",
        "on_error",
        "escape",
        "skip_blank_lines",
        "separator",
        "quote",
        "header",
        "names",
        "skip_rows",
        "decimal",
        "day_first",
        "null_values",
        "types",
    ],
    writer: Some(write::WRITER),
    ..FormatSpec::new("csv", Opener::Files(&open))
};

fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    Parser { name: "CSV", survey, files: Arc::new(files), options: options.clone() }.open()
}

fn observe(
    layout: &CsvLayout,
    piece: &Piece,
    bytes: &[u8],
    options: &OpenOptions,
    nulls: &Nulls,
) -> Parse<Vec<Evidence>> {
    let blank = |name: &String| match options.type_of(name) {
        _ if !options.wants(name) => Evidence::new(options).of_text(),
        Some(stated) => Evidence::new(options).of_stated(stated),
        None => Evidence::new(options),
    };
    let (mut columns, mut cells): (Vec<_>, _) = (layout.names.iter().map(blank).collect(), Vec::new());
    for run in &piece.runs {
        let mut at = run.start;
        while layout.next_row(&bytes[..run.end], &mut at, &mut cells)?.is_some() {
            for (column, cell) in columns.iter_mut().zip(&cells).filter(|(column, _)| !column.is_text()) {
                if let Some(value) = nulls.value(cell.raw(bytes)) {
                    column.observe(value, TextPosition { file: piece.file, at: cell.start });
                }
            }
            cells.clear();
        }
    }
    Ok(columns)
}

fn survey(input: &Input, options: &OpenOptions) -> Result<Survey> {
    let (files, shared_options) = (&input.files, options.clone());
    let layouts = input.layouts(move |bytes, path, is_cut| CsvLayout::find(bytes, path, is_cut, &shared_options))?;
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
    let typed = options.types.iter().map(Field::name).filter(|name| options.wants(name));
    if let Some(unknown) = typed.chain(options.required_columns()).find(|name| !index.contains_key(name)) {
        return Err(Error::no_column(unknown, columns.iter().map(|column| column.0)));
    }

    let (pieces, shared) = (input.pieces(&layouts)?, (Arc::clone(&layouts), options.clone(), nulls.clone()));
    let seen = input
        .observe(&pieces, move |piece, bytes| observe(&shared.0[piece.file], piece, bytes, &shared.1, &shared.2))?;
    for (piece, seen) in pieces.iter().zip(seen) {
        layouts[piece.file].names.iter().zip(&seen?).for_each(|(name, seen)| columns[index[name]].1.merge(seen));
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

    columns.retain(|(name, _)| options.wants(name));
    let readings = decide(&columns, &layouts, files, options)?;
    let fields = columns
        .iter()
        .zip(&readings)
        .map(|((name, _), (reading, _))| Field::new(*name, reading.data_type.clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let shared_schema = Arc::clone(&schema);
    let read = move |layout: &CsvLayout, piece: &Piece, bytes: &[u8]| {
        read(layout, piece, bytes, &shared_schema, &readings, &nulls)
    };
    Ok(Survey::new(input, layouts, pieces, schema, read))
}

fn lacks_name(layout: &CsvLayout, name: &String) -> bool {
    let place = layout.names.iter().position(|known| known == name);
    place.is_none_or(|place| layout.header.as_ref().is_some_and(|(_, written)| written[place].is_empty()))
}

/// Refuses to take a row for the header if one of its cells is like the numbers or dates below it.
fn check_header(layout: &CsvLayout, evidence: impl Fn(&String) -> Evidence) -> Parse<()> {
    let Some((at, written)) = &layout.header else { return Ok(()) };
    let is_data = |(name, cell): &(&String, &String)| {
        let mut with_header = evidence(name);
        let has_values = with_header.filled && !cell.is_empty();
        with_header.observe(cell.as_bytes(), TextPosition::default());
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

/// How to read each column, and whether its cells have to be cast to a stated type.
fn decide(
    columns: &[(&String, Evidence)],
    layouts: &[CsvLayout],
    files: &Files,
    options: &OpenOptions,
) -> Result<Vec<(Reading, bool)>> {
    let is_stated_text = |name: &str| options.type_of(name).is_some_and(is_text);
    let witnesses = columns.iter().filter(|(name, _)| !is_stated_text(name)).map(|(_, seen)| seen);
    let separators = layouts.iter().map(|layout| layout.dialect.separator).collect();
    let is_partial = layouts.iter().any(|layout| !layout.names.iter().all(|name| options.wants(name)));
    let conventions = Conventions::new(witnesses, separators, is_partial, options);
    let reading = |(name, seen): &(&String, Evidence)| {
        let seen = if is_stated_text(name) { &Evidence::new(options) } else { seen };
        let found = seen.decide(&conventions, options.type_of(name).is_some()).map_err(|(place, doubt)| {
            let (bytes, dialect) = (files.bytes(place.file).unwrap_or_default(), layouts[place.file].dialect);
            let message = format!("{} is ambiguous: {doubt}", excerpt(dialect.cell_at(&bytes, place.at)));
            super::Fault::new(place.at, message, Some(name)).located(files, place.file)
        })?;
        Ok(match options.type_of(name) {
            Some(stated) if *stated != found.data_type || seen.has_misfit => {
                (Reading { data_type: stated.clone(), ..found }, true)
            }
            _ => (found, false),
        })
    };
    columns.iter().map(reading).collect()
}

fn read(
    layout: &CsvLayout,
    piece: &Piece,
    bytes: &[u8],
    schema: &SchemaRef,
    readings: &[(Reading, bool)],
    nulls: &Nulls,
) -> Parse<Vec<RecordBatch>> {
    const CELLS_PER_BATCH: usize = 1 << 18;
    let places: HashMap<_, _> = layout.names.iter().zip(0..).collect();
    let (mut batches, mut cells, width) = (Vec::new(), Vec::new(), layout.names.len());
    let (mut runs, mut at, mut end) = (piece.runs.iter(), 0, 0);
    loop {
        let mut rows = 0;
        cells.clear();
        while rows * width.max(readings.len()) < CELLS_PER_BATCH {
            if layout.next_row(&bytes[..end], &mut at, &mut cells)?.is_some() {
                rows += 1;
            } else if let Some(run) = runs.next() {
                (at, end) = (run.start, run.end);
            } else {
                break;
            }
        }
        if rows == 0 {
            return Ok(batches);
        }
        let array = |(field, (reading, is_stated)): (&Arc<Field>, &(Reading, bool))| {
            let Some(&place) = places.get(field.name()) else { return Ok(new_null_array(field.data_type(), rows)) };
            let column = CsvColumn {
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
