//! The first rows of a table, laid out for a terminal or a notebook.

use std::fmt::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::base::error::Result;
use crate::ops::tensor::{self, Stated};

const MAX_CELL_CHARS: usize = 200;
/// Columns are left out rather than made narrower than this.
const MIN_WIDTH: usize = 12;
const MAX_HTML_COLUMNS: usize = 50;
const THUMBNAIL_SIDE: usize = 96;
const GAP: &str = "  ";

pub(crate) struct Preview {
    columns: Vec<PreviewColumn>,
    caption: String,
    batches: Vec<RecordBatch>,
}

struct PreviewColumn {
    /// The name, the type, and then the values.
    cells: Vec<String>,
    is_number: bool,
}

/// Takes the start of a value, with nothing in it that a terminal would obey.
#[derive(Default)]
struct PreviewCell(String, usize);

impl Write for PreviewCell {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.1 == MAX_CELL_CHARS {
                self.0.push('…');
                return Err(fmt::Error);
            }
            self.1 += 1;
            match character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                true => self.0.extend(character.escape_default()),
                false => self.0.push(character),
            }
        }
        Ok(())
    }
}

fn cell(value: impl fmt::Display) -> String {
    let mut cell = PreviewCell::default();
    // The error only stops the formatting of a long value.
    let _ = write!(cell, "{value}");
    cell.0
}

/// Short, and close to what pyarrow calls it.
fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Boolean => "bool".to_owned(),
        Utf8 | LargeUtf8 | Utf8View => "string".to_owned(),
        Binary | LargeBinary | BinaryView => "binary".to_owned(),
        Timestamp(unit, zone) => {
            format!("timestamp[{unit}{}]", zone.as_ref().map_or(String::new(), |zone| format!(", {zone}")))
                .replace('µ', "u")
        }
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            format!("list<{}>", type_name(item.data_type()))
        }
        FixedSizeList(item, size) => format!("list<{}>[{size}]", type_name(item.data_type())),
        Dictionary(_, values) => format!("dictionary<{}>", type_name(values)),
        Struct(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|field| format!("{}: {}", field.name(), type_name(field.data_type()))).collect();
            format!("struct<{}>", fields.join(", "))
        }
        other => other.to_string().to_lowercase(),
    }
}

/// Like [`type_name`], but a tensor has its shape.
pub(crate) fn column_type_name(field: &Field) -> String {
    let Ok(Some(Stated { values, shape, .. })) = Stated::of(field) else { return type_name(field.data_type()) };
    let sides: Vec<_> = shape.iter().map(|side| side.map_or("?".to_owned(), |side| side.to_string())).collect();
    let values = if tensor::is_bfloat16(field) { tensor::BFLOAT16.to_owned() } else { type_name(&values) };
    format!("{values}[{}]", sides.join(", "))
}

impl Preview {
    pub(crate) fn new(schema: &Schema, batches: &[RecordBatch], caption: String) -> Result<Self> {
        let options = FormatOptions::default().with_null("null");
        let column = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
            let mut cells = vec![cell(field.name()), cell(column_type_name(field))];
            for batch in batches {
                let formatter = ArrayFormatter::try_new(batch.column(index), &options)?;
                cells.extend((0..batch.num_rows()).map(|row| cell(formatter.value(row))));
            }
            Ok(PreviewColumn { cells, is_number: field.data_type().is_numeric() })
        };
        let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Self { columns, caption, batches: batches.to_vec() })
    }

    fn lines(&self) -> usize {
        self.columns.first().map_or(0, |column| column.cells.len())
    }

    /// The width of each column that fits. Text gives way, and numbers never do.
    fn widths(&self, room: usize) -> Vec<usize> {
        let natural: Vec<_> =
            self.columns.iter().map(|column| column.cells.iter().map(|cell| cell.width()).max().unwrap_or(0)).collect();
        let capped = |count: usize, cap: usize| -> Vec<usize> {
            natural
                .iter()
                .zip(&self.columns)
                .take(count)
                .map(|(&width, column)| if column.is_number { width } else { width.min(cap) })
                .collect()
        };
        let fits = |widths: &Vec<usize>| {
            widths.iter().map(|width| width + GAP.len()).sum::<usize>() <= room.saturating_add(GAP.len())
        };
        let count = (1..=natural.len()).take_while(|&count| fits(&capped(count, MIN_WIDTH))).last().unwrap_or(1);
        (1..=MAX_CELL_CHARS + 1).rev().map(|cap| capped(count, cap)).find(fits).unwrap_or_else(|| capped(count, 1))
    }

    pub(crate) fn text(&self, room: usize) -> String {
        let (widths, mut lines) = (self.widths(room), Vec::new());
        for line in 0..self.lines() {
            let cells = self
                .columns
                .iter()
                .zip(&widths)
                .map(|(column, &width)| fit(&column.cells[line], width, column.is_number));
            lines.push(cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned());
            if line == 1 {
                lines.push(widths.iter().map(|&width| "─".repeat(width)).collect::<Vec<_>>().join(GAP));
            }
        }
        lines.extend(
            [Some(self.caption.clone()), self.left_out(widths.len())]
                .into_iter()
                .flatten()
                .map(|note| fit(&note, room.min(note.width()), false)),
        );
        lines.join("\n")
    }

    fn left_out(&self, shown: usize) -> Option<String> {
        let names: Vec<_> = self.columns.iter().skip(shown).map(|column| &*column.cells[0]).collect();
        (!names.is_empty()).then(|| format!("{} not shown: {}", names.len(), names.join(", ")))
    }

    /// For each row, an image, if the column has one that can be decoded.
    #[cfg(feature = "image")]
    fn thumbnails(&self, column: usize) -> Vec<Option<String>> {
        use base64::prelude::{BASE64_STANDARD, Engine};

        use crate::ops::thumbnail::MediaKind;

        let Some(medium) = MediaKind::of(&self.batches, column) else { return Vec::new() };
        let side = if matches!(medium, MediaKind::Image) { THUMBNAIL_SIDE } else { 2 * THUMBNAIL_SIDE };
        let rows = self.batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
        let tag = |(batch, row)| {
            let bytes = medium.thumbnail(batch, column, row, side).ok()??.png().ok()?;
            Some(format!("<img alt=\"\" src=\"data:image/png;base64,{}\">", BASE64_STANDARD.encode(bytes)))
        };
        rows.map(tag).collect()
    }

    #[cfg(not(feature = "image"))]
    fn thumbnails(&self, _: usize) -> Vec<Option<String>> {
        Vec::new()
    }

    pub(crate) fn html(&self) -> String {
        let thumbnails: Vec<_> =
            (0..self.columns.len().min(MAX_HTML_COLUMNS)).map(|column| self.thumbnails(column)).collect();
        let row = |line: usize| {
            let (tag, cells) = (if line == 0 { "th" } else { "td" }, self.columns.iter().take(MAX_HTML_COLUMNS));
            let cells = cells.zip(&thumbnails).map(|(column, thumbnails)| {
                let side = if column.is_number { "right" } else { "left" };
                let thumbnail = line.checked_sub(2).and_then(|row| thumbnails.get(row)?.clone());
                let content = thumbnail.unwrap_or_else(|| escape(&column.cells[line]));
                format!("<{tag} style=\"text-align: {side}\">{content}</{tag}>")
            });
            format!("<tr>{}</tr>", cells.collect::<String>())
        };
        let (head, body): (String, String) =
            ((0..self.lines().min(2)).map(row).collect(), (2..self.lines()).map(row).collect());
        let notes = [Some(self.caption.clone()), self.left_out(MAX_HTML_COLUMNS)].into_iter().flatten();
        let notes: String = notes.map(|note| format!("<p><small>{}</small></p>", escape(&note))).collect();
        // The classes keep MathJax from typesetting text between dollar signs.
        format!(
            "<div class=\"tex2jax_ignore mathjax_ignore\"><table><thead>{head}</thead><tbody>{body}</tbody></table>{notes}</div>"
        )
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#x27;")
}

fn fit(text: &str, width: usize, to_the_right: bool) -> String {
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < width
    };
    let text =
        if text.width() <= width { text.to_owned() } else { text.chars().take_while(fits).chain(['…']).collect() };
    let padding = " ".repeat(width.saturating_sub(text.width()));
    if to_the_right { padding + &text } else { text + &padding }
}
