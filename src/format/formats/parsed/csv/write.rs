//! Writing CSV.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::formulas::{is_formula, may_be_formula};
use crate::base::error::{Error, Result};
use crate::format::columns::json_text::encoder;
use crate::format::write::{Encoding, RowEncoder, WriteOptions, WriterSpec, refuse_bfloat16};

pub(super) const WRITER: WriterSpec = WriterSpec { check, encoding: Encoding::Rows(start) };

fn check(schema: &Schema, options: &WriteOptions) -> Result<()> {
    if options.separator.is_some_and(|mark| !mark.is_ascii() || matches!(mark, '"' | '\n' | '\r')) {
        return Err(Error::invalid("separator= must be an ASCII character other than a quote or a newline"));
    }
    refuse_bfloat16(schema, options)
}

fn start(options: &WriteOptions, _rows_before: u64) -> Box<dyn RowEncoder> {
    Box::new(CsvLines { separator: options.separator.unwrap_or(',') as u8, escape_formulas: options.escape_formulas })
}

struct CsvLines {
    separator: u8,
    escape_formulas: Option<bool>,
}

impl RowEncoder for CsvLines {
    fn header(&self, schema: &Schema) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for field in schema.fields() {
            quote(field.name().as_bytes(), self.separator, self.escape_formulas, &mut out)
                .map_err(|error| error.in_column(field.name()))?;
            out.push(self.separator);
        }
        out.pop();
        out.push(b'\n');
        Ok(out)
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let Self { separator, escape_formulas } = *self;
        let mut out = Vec::new();
        let (plain, mut text) = (FormatOptions::default().with_display_error(false), Vec::new());
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let mut columns = columns
            .map(|(field, array)| {
                let escaping = if holds_text(field.data_type()) { escape_formulas } else { Some(false) };
                Ok((field.name(), array.logical_nulls(), escaping, cells(field, array, &plain)?))
            })
            .collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            let start = out.len();
            for (name, nulls, escaping, write) in &mut columns {
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    text.clear();
                    write(row, &mut text)?;
                    quote(&text, separator, *escaping, &mut out).map_err(|error| error.in_column(name))?;
                }
                out.push(separator);
            }
            // Readers skip a row of nothing but separators.
            if out.len() - start == columns.len() {
                out.splice(start..start, *b"\"\"");
            }
            out.pop();
            out.push(b'\n');
        }
        Ok(out)
    }
}

fn holds_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => holds_text(values),
        DataType::RunEndEncoded(_, values) => holds_text(values.data_type()),
        other => other.is_string() || matches!(other, DataType::Union(..)),
    }
}

type WriteCell<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> Result<()> + 'a>;

fn cells<'a>(field: &'a FieldRef, array: &'a ArrayRef, plain: &FormatOptions<'a>) -> Result<WriteCell<'a>> {
    if array.data_type().is_nested() {
        let mut encoder = encoder(field, array)?;
        return Ok(Box::new(move |row, out| {
            encoder.encode(row, out);
            Ok(())
        }));
    }
    let (formatter, mut text) = (ArrayFormatter::try_new(array, plain)?, String::new());
    Ok(Box::new(move |row, out| {
        text.clear();
        formatter.value(row).write(&mut text)?;
        out.extend_from_slice(text.as_bytes());
        Ok(())
    }))
}

fn quote(text: &[u8], separator: u8, escape_formulas: Option<bool>, out: &mut Vec<u8>) -> Result<()> {
    if escape_formulas.is_none() && is_formula(text) {
        let start: String = String::from_utf8_lossy(text).chars().take(40).collect();
        return Err(Error::invalid(format!(
            "a spreadsheet would run {start:?} as a formula; pass escape_formulas=True to put ' before such text, \
             or escape_formulas=False to write it as it is"
        )));
    }
    let prefix: &[u8] = if escape_formulas == Some(true) && may_be_formula(text) { b"'" } else { b"" };
    // Other separators are quoted too, as a spreadsheet or a reader that guesses could cut the cell there.
    let is_special = |&byte: &u8| {
        byte == separator || matches!(byte, b'"' | b'\n' | b'\r') || (separator != b'\t' && b";\t|".contains(&byte))
    };
    if !text.trim_ascii().is_empty() && !text.iter().any(is_special) {
        out.extend(prefix.iter().chain(text));
        return Ok(());
    }
    out.extend(b"\"".iter().chain(prefix));
    for part in text.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(part);
        out.extend(part.ends_with(b"\"").then_some(b'"'));
    }
    out.push(b'"');
    Ok(())
}
