//! A contact sheet of samples.

use std::io::Write;
use std::path::Path;

use arrow::array::AsArray;

use super::Dataset;
use crate::base::error::{Error, Result};
use crate::base::interrupt;
use crate::expr::index_of;
use crate::format::schema::LOCATION;
use crate::format::write::atomic;
use crate::ops::image::thumbnail::Thumbnail;
use crate::ops::thumbnail::MediaKind;

const MAX_PIXELS: u64 = 1 << 28;

/// The options of [`Dataset::preview_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PreviewOptions {
    rows: u64,
    column: Option<String>,
    size: usize,
}

impl Default for PreviewOptions {
    fn default() -> Self {
        Self { rows: 16, column: None, size: 256 }
    }
}

impl PreviewOptions {
    /// How many samples. The default is 16.
    pub fn rows(self, rows: u64) -> Self {
        Self { rows, ..self }
    }

    /// The column of images, audio or videos. The default is the last that holds any.
    pub fn column(self, name: impl Into<String>) -> Self {
        Self { column: Some(name.into()), ..self }
    }

    /// The longer side of each sample, in pixels. The default is 256.
    pub fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }
}

impl Dataset {
    /// Writes the first samples of epoch 0 as one PNG or JPEG image, with their boxes and masks.
    ///
    /// Normalisation is undone. A clip shows as its waveform or its features, and a video as four frames. Fails if
    /// no column holds such, or one of them cannot be decoded.
    pub fn preview(&self, path: impl AsRef<Path>) -> Result<()> {
        self.preview_with(path, &PreviewOptions::default()).map(drop)
    }

    /// Like [`preview`](Self::preview), with options. Gives the number of samples.
    pub fn preview_with(&self, path: impl AsRef<Path>, options: &PreviewOptions) -> Result<u64> {
        let (path, rows, size) = (path.as_ref(), options.rows, options.size);
        let encode = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("png") => Thumbnail::png,
            Some("jpg" | "jpeg") => Thumbnail::jpeg,
            _ => return Err(Error::invalid("the name of a preview must end in .png or .jpg").in_file(path)),
        };
        if !(1..=MAX_PIXELS).contains(&rows.saturating_mul((size as u64).saturating_pow(2))) || rows > 10_000 {
            return Err(Error::invalid(
                "a preview has 1 to 10,000 rows, and at most 268 million pixels; change rows or size",
            ));
        }
        let (schema, batches) = (self.schema(), self.first(rows)?);
        let stated = options.column.as_ref().map(|name| index_of(&schema, name)).transpose()?;
        // A computed column comes after the one that it was made from.
        let mut columns =
            (0..schema.fields().len()).rev().filter(|&column| stated.is_none_or(|stated| stated == column));
        let (column, medium) =
            columns.find_map(|column| Some((column, MediaKind::of(&batches, column)?))).ok_or_else(|| {
                let none = Error::invalid(
                    "the first rows hold no images, audio or videos to preview; they must be files or tensors",
                );
                options.column.iter().fold(none, |error, name| error.in_column(name))
            })?;
        let mut thumbnails = Vec::new();
        for (batch, row) in batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row))) {
            interrupt::poll()?;
            let place = |error: Error| {
                let error = error.in_row(thumbnails.len() as u64).in_column(schema.field(column).name());
                let paths = schema.fields().iter().position(|field| field.metadata().contains_key(LOCATION));
                let paths = paths.and_then(|paths| batch.column(paths).as_string_opt::<i32>());
                paths.into_iter().fold(error, |error, paths| error.in_file(Path::new(paths.value(row))))
            };
            thumbnails.push(medium.thumbnail(batch, column, row, size).map_err(place)?);
        }
        let bytes = encode(&Thumbnail::sheet(&thumbnails))?;
        atomic::file(path, |mut file| Ok(file.write_all(&bytes)?))?;
        Ok(thumbnails.len() as u64)
    }
}
