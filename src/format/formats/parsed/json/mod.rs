//! JSON Lines, and JSON documents.

mod chats;
mod column;
mod cursor;
mod keys;
mod layout;
mod settle;
mod shape;
mod write;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use self::column::JsonBuilder;
use self::layout::{EVERY_KEY, JsonLayout, Rows};
use self::shape::{JsonKind, JsonShape, Observer};
use super::texts::Texts;
use super::{Input, Parse, Parser, Piece, Survey, fault};
use crate::base::error::{Error, Result};
use crate::format::files::Files;
use crate::format::files::plain;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::schema::children;
use crate::format::{OpenOptions, Source, arrays};

pub(crate) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["jsonl", "json", "ndjson"],
    options: &["encoding", "on_error", "types", "field"],
    writer: Some(write::WRITER),
    ..FormatSpec::new("json", Opener::Files(&open))
};

/// The rows from which the size of a piece's arrays is estimated.
const SAMPLE_ROWS: usize = 32;
/// The column of rows that are not objects.
const VALUE: &str = "value";
/// The column of the keys, where each value of an object is a row.
const KEY: &str = "key";
/// The column of the keys, if the rows have a `key` of their own.
const OTHER_KEY: &str = "_key";

/// Whether `text` starts with an object, or with an array of them.
pub(crate) fn starts_like_rows(text: &[u8]) -> bool {
    let mut marks = text[plain::start_of(text)..].iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')))
}

fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let survey = |input: &Input, options: &OpenOptions| survey(input, options, keep_as_json);
    Parser { name: "JSON", survey, files: Arc::new(files), options: options.clone() }.open()
}

/// With no part kept as text, which is how a loader's state of version 1 saw the rows.
pub(super) fn open_with_structs(parser: &Parser) -> Result<Arc<dyn Source>> {
    let survey = |input: &Input, options: &OpenOptions| survey(input, options, |_, _, _| Ok(()));
    Parser { name: "JSON as structs", survey, ..parser.clone() }.load(None)
}

/// Chooses what stays JSON text.
type Settle = fn(&mut JsonShape, &Input, &OpenOptions) -> Result<()>;

fn keep_as_json(rows: &mut JsonShape, input: &Input, options: &OpenOptions) -> Result<()> {
    let path = input.files.path(0);
    let is_named_lines = [".jsonl", ".ndjson"]
        .iter()
        .any(|ending| path.file_name().is_some_and(|name| name.to_string_lossy().contains(ending)));
    if options.field.is_none() && options.columns.is_none() && !is_named_lines && settle::is_keyed(rows, input.count) {
        let message = "this object could be a single row, or hold a row under each key; pass field=\"*\" for a row \
                       for each key, or field=\"\" for one row. From pandas, save with orient=\"records\"";
        return Err(Error::data(message).in_file(path));
    }
    chats::settle(rows);
    let text_bytes = (0..input.count).map(|file| input.files.size(file)).sum();
    if !options.as_version_1 && !settle::fit_to_size(rows, text_bytes) && options.columns.is_none() {
        let message = "the rows have so many different keys that their columns would be almost all null; \
                       name those that you need with columns=";
        return Err(Error::data(message).in_file(path));
    }
    Ok(())
}

fn survey(input: &Input, options: &OpenOptions, settle: Settle) -> Result<Survey> {
    match try_survey(input, options, settle, true)? {
        Some(survey) => Ok(survey),
        None => try_survey(input, options, settle, false)?.ok_or_else(|| Error::internal("a row spans two pieces")),
    }
}

/// `None` if a row spans the piece's end, which was made at a newline.
fn observe(layout: &JsonLayout, piece: &Piece, bytes: &[u8], options: &OpenOptions) -> Parse<Option<JsonShape>> {
    let (mut rows, observer) = (JsonShape::default(), Observer { file: piece.file, options });
    for run in &piece.runs {
        let mut reached = 0;
        let outcome = layout.each_row(bytes, run, |cursor, _, _| {
            if matches!(rows.kind, JsonKind::Null) {
                rows.begin_rows(cursor.peek(), options);
            }
            rows.observe(cursor, &observer).inspect_err(|fault| reached = fault.at)
        });
        if layout.rows == Rows::Lines && reached == run.end && reached < bytes.len() && bytes[reached - 1] == b'\n' {
            return Ok(None);
        }
        outcome?;
    }
    Ok(Some(rows))
}

/// `None` if the rows turned out not to be one to a line.
fn try_survey(input: &Input, options: &OpenOptions, settle: Settle, trusts_lines: bool) -> Result<Option<Survey>> {
    let field = options.field.clone();
    let layouts =
        input.layouts(move |bytes, _, is_cut| JsonLayout::find(bytes, field.as_deref(), trusts_lines, is_cut))?;
    let (pieces, mut rows) = (input.pieces(&layouts)?, JsonShape::default());
    let (shared_layouts, shared_options) = (Arc::clone(&layouts), options.clone());
    for seen in input
        .observe(&pieces, move |piece, bytes| observe(&shared_layouts[piece.file], piece, bytes, &shared_options))?
    {
        let Some(seen) = seen? else { return Ok(None) };
        rows.merge(seen);
    }
    let key_column = key_column(&rows, options);
    if rows.values > rows.nulls && !matches!(rows.kind, JsonKind::Conflict(_)) {
        check_names(&rows, options, key_column.as_ref())?;
    }
    if matches!(rows.kind, JsonKind::Json) && options.field_of(VALUE).is_none() {
        let message = "the rows have more than the limit of 10,000 different keys; name those that you need with \
                       columns=, or pass field=\"*\" if each key holds a row";
        return Err(Error::data(message).in_file(input.files.path(rows.first.file)));
    }
    settle(&mut rows, input, options)?;
    if let Some((file, fault)) = settle::first_conflict(&rows) {
        return Err(fault.located(&input.files, file));
    }
    if matches!(rows.kind, JsonKind::Null) && options.columns.is_some() {
        rows.begin_rows(Some(b'{'), options);
    }
    let (mut row_field, is_table) = (rows.field(VALUE), matches!(rows.kind, JsonKind::Object(_)));
    let is_given = |name: &String| {
        key_column.iter().any(|key| key.name() == name) || (options.partition_keys.contains(name) && !rows.has(name))
    };
    let mut fields = match row_field.data_type() {
        DataType::Struct(fields) if is_table => fields.to_vec(),
        _ if rows.values == 0 => options.types.iter().cloned().map(Arc::new).collect(),
        _ => vec![Arc::new(row_field.clone())],
    };
    fields.retain(|field| !is_given(field.name()));
    if is_table {
        row_field.set_data_type(DataType::Struct(fields.clone().into()));
    }
    let schema = Arc::new(Schema::new(key_column.clone().map(Arc::new).into_iter().chain(fields).collect::<Vec<_>>()));
    let reader = PieceReader { schema: Arc::clone(&schema), row_field, is_table, key_column };
    Ok(Some(Survey::new(input, layouts, pieces, schema, move |layout, piece, bytes| reader.read(layout, piece, bytes))))
}

/// The column of the rows' keys, if they have any and it is wanted.
fn key_column(rows: &JsonShape, options: &OpenOptions) -> Option<Field> {
    let is_other = rows.has(KEY) || options.required_columns().any(|name| name == OTHER_KEY);
    let name = if is_other { OTHER_KEY } else { KEY };
    let field = Field::new(name, options.type_of(name).cloned().unwrap_or(DataType::Utf8), true);
    (options.field.as_deref() == Some(EVERY_KEY) && options.wants(name)).then_some(field)
}

/// Fails if `columns` or `types` names something that no row has.
fn check_names(rows: &JsonShape, options: &OpenOptions, key_column: Option<&Field>) -> Result<()> {
    let mut known = match &rows.kind {
        JsonKind::Object(object) => object.names_seen(),
        _ => vec![VALUE.to_owned()],
    };
    known.extend(key_column.map(|field| field.name().clone()));
    let is_read = |path: &&String| {
        let is_within = |name: &String| path.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
        options.columns.as_ref().is_none_or(|names| names.iter().any(is_within))
    };
    let unseen_paths = options.types.iter().map(Field::name).filter(is_read).filter(|path| !rows.has(path));
    match options.required_columns().chain(unseen_paths).find(|name| !known.contains(name)) {
        Some(unknown) => Err(Error::no_column(unknown, known.iter())),
        None => Ok(()),
    }
}

fn leaves(data_type: &DataType) -> usize {
    children(data_type).iter().map(|child| leaves(child.data_type())).sum::<usize>().max(1)
}

struct PieceReader {
    schema: SchemaRef,
    row_field: Field,
    /// Whether the members of a row are the columns.
    is_table: bool,
    key_column: Option<Field>,
}

impl PieceReader {
    fn column(&self) -> JsonBuilder {
        if self.is_table { JsonBuilder::of_rows(&self.row_field) } else { JsonBuilder::new(&self.row_field) }
    }

    fn read(&self, layout: &JsonLayout, piece: &Piece, bytes: &[u8]) -> Parse<Vec<RecordBatch>> {
        // An absent key takes memory too, so sparse rows need batches smaller than a piece.
        let max_rows = ((1 << 20) / leaves(self.row_field.data_type())).max(1);
        let no_keys = || self.key_column.as_ref().map(|field| Texts::new(field.data_type()));
        let (mut batches, mut column, mut keys) = (Vec::new(), self.column(), no_keys());
        let mut misfit = None;
        let start = piece.runs.first().map_or(0, |run| run.start);
        for run in &piece.runs {
            layout.each_row(bytes, run, |cursor, key, at| {
                if column.len() == max_rows {
                    // It is not returned from here, since an earlier row is to blame.
                    let batch = self.batch(
                        std::mem::replace(&mut column, self.column()),
                        std::mem::replace(&mut keys, no_keys()),
                        start,
                    );
                    batch.map_or_else(|fault| _ = misfit.get_or_insert(fault), |batch| batches.push(batch));
                }
                if column.len() == SAMPLE_ROWS && batches.is_empty() && at > start {
                    column.reserve(piece.len() / (at - start) * 9 / 8);
                }
                if let Some(keys) = &mut keys {
                    keys.bytes.extend_from_slice(key);
                    keys.end_value(at);
                }
                column.push(cursor)
            })?;
        }
        if column.len() > 0 && misfit.is_none() {
            batches.push(self.batch(column, keys, start)?);
        }
        misfit.map_or(Ok(batches), Err)
    }

    fn batch(&self, column: JsonBuilder, keys: Option<Texts>, start: usize) -> Parse<RecordBatch> {
        let rows = column.finish(start)?;
        let values = if self.is_table { rows.as_struct().columns() } else { std::slice::from_ref(&rows) };
        let keys = keys.map(|keys| keys.finish(None, start, |_| None)).transpose()?;
        let columns = keys.into_iter().chain(values.iter().cloned()).collect();
        arrays::batch(&self.schema, columns, rows.len()).or_else(|error| fault(start, error.to_string()))
    }
}
