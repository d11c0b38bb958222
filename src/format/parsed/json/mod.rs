//! JSON Lines, and JSON arrays.

mod chats;
mod column;
mod cursor;
mod keys;
mod layout;
mod shape;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use self::column::Column;
use self::layout::{Layout, Rows};
use self::shape::Shape;
use super::{Parse, Piece, Survey, each_piece, fault};
use crate::base::error::{Error, Result};
use crate::base::workers::Workers;
use crate::format::files::Files;
use crate::format::schema::children;
use crate::format::{OpenOptions, Source, arrays};

/// The column of rows that are not objects.
const VALUE: &str = "value";

pub(in crate::format) fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    super::open(files, options, "JSON", |files, options| survey(files, options, chats::settle))
}

/// With no part kept as text, which is how a loader's state of version 1 saw the rows.
pub(super) fn open_with_structs(files: Arc<Files>, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    super::parse(files, options, "JSON as structs", |files, options| survey(files, options, |shape| shape.check()))
}

/// Makes a type of each conflict, or fails.
type Settle = fn(&mut Shape) -> Parse<()>;

fn survey(files: &Arc<Files>, options: &OpenOptions, settle: Settle) -> Result<Survey> {
    match try_survey(files, options, settle, true)? {
        Some(survey) => Ok(survey),
        None => try_survey(files, options, settle, false)?.ok_or_else(|| Error::internal("a row spans two pieces")),
    }
}

/// `None` if a row turned out to span a cut that was made at a newline.
fn try_survey(files: &Arc<Files>, options: &OpenOptions, settle: Settle, trust_lines: bool) -> Result<Option<Survey>> {
    let (own_files, field) = (Arc::clone(files), options.field.clone());
    let find = move |file| {
        Layout::find(&own_files.bytes(file)?, field.as_deref(), trust_lines)
            .map_err(|fault| fault.located(&own_files, file))
    };
    let layouts: Arc<[Layout]> = Workers::new(None)?.map(0..files.len(), find).collect::<Result<_>>()?;
    let of_file =
        |(file, layout): (usize, &Layout)| layout.pieces.clone().into_iter().map(move |bytes| Piece { file, bytes });
    let all = layouts.iter().enumerate().flat_map(of_file).collect();
    let (own_layouts, own_options) = (Arc::clone(&layouts), options.clone());
    let observe = move |piece: &Piece, bytes: &[u8]| {
        let (layout, mut shape, mut reached) = (&own_layouts[piece.file], Shape::default(), 0);
        let rows = layout.each_row(bytes, &piece.bytes, |cursor| {
            // A bare value is the column `value`, whose type may be stated.
            if cursor.peek() != Some(b'{') && own_options.type_of(VALUE).is_some() && !shape.has(VALUE) {
                shape = Shape::new(VALUE.to_owned(), &own_options);
            }
            shape.observe(cursor, &own_options).inspect_err(|_| reached = cursor.at)
        });
        let spans_a_cut = layout.rows == Rows::Lines && reached == piece.bytes.end && reached < bytes.len();
        if spans_a_cut { Ok(None) } else { Ok(Some((rows?, shape))) }
    };
    let (mut shape, mut pieces) = (Shape::default(), Vec::new());
    for found in each_piece(files, all, observe)? {
        let (piece, Some((rows, seen))) = found? else { return Ok(None) };
        shape.merge(seen);
        settle(&mut shape).map_err(|fault| fault.located(files, piece.file))?;
        pieces.push((piece, rows));
    }
    let row_type = shape.field("").data_type().clone();
    let schema = Arc::new(match &row_type {
        DataType::Struct(fields) => Schema::new(fields.clone()),
        _ if pieces.iter().all(|(_, rows)| *rows == 0) => Schema::new(options.types.clone()),
        other => Schema::new(vec![Field::new(VALUE, other.clone(), true)]),
    });
    let is_known = |name: &str| shape.has(name) || schema.field_with_name(name).is_ok();
    if let Some(unknown) = options.types.iter().find(|field| !is_known(field.name())) {
        return Err(Error::no_column(unknown.name(), schema.fields().iter().map(|field| field.name())));
    }
    let own_schema = Arc::clone(&schema);
    let read = move |piece: &Piece, bytes: &[u8]| read(&layouts[piece.file], piece, bytes, &row_type, &own_schema);
    Ok(Some(Survey { schema, pieces, read: Box::new(read) }))
}

fn leaves(data_type: &DataType) -> usize {
    children(data_type).iter().map(|child| leaves(child.data_type())).sum::<usize>().max(1)
}

fn read(
    layout: &Layout,
    piece: &Piece,
    bytes: &[u8],
    row_type: &DataType,
    schema: &SchemaRef,
) -> Parse<Vec<RecordBatch>> {
    // An absent key takes memory too, so sparse rows need batches smaller than a piece.
    let most_rows = ((1 << 20) / leaves(row_type)).max(1);
    let (mut batches, mut column, start) = (Vec::new(), Column::new(row_type), piece.bytes.start);
    let mut finish = |column: &mut Column| {
        let rows = std::mem::replace(column, Column::new(row_type)).finish(start)?;
        let columns =
            rows.as_struct_opt().map_or_else(|| vec![Arc::clone(&rows)], |objects| objects.columns().to_vec());
        if !rows.is_empty() {
            batches.push(arrays::batch(schema, columns, rows.len()).or_else(|error| fault(start, error.to_string()))?);
        }
        Ok(())
    };
    let mut unfit = None;
    layout.each_row(bytes, &piece.bytes, |cursor| {
        if column.len() == most_rows && unfit.is_none() {
            unfit = finish(&mut column).err();
        }
        column.push(cursor)
    })?;
    unfit.map_or_else(|| finish(&mut column), Err).map(|()| batches)
}
