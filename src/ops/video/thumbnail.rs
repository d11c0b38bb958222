//! Videos as thumbnails for a person: four frames of each.

use arrow::array::ArrayRef;
use arrow::datatypes::Field;

use super::container::is_video;
use super::reader::Reader;
use crate::base::error::Result;
use crate::ops::files::{FileColumn, first_files_are};
use crate::ops::image::frames::MAX_PIXELS;
use crate::ops::image::thumbnail::{Thumbnail, frames_of};
use crate::ops::tensor::Stated;

const SHOWN: usize = 4;

fn holds_frames(field: &Field) -> bool {
    Stated::of(field).ok().flatten().is_some_and(|stated| ["THWC", "TCHW"].contains(&stated.axes.as_str()))
}

pub(in crate::ops) fn shows(field: &Field, array: &ArrayRef) -> bool {
    holds_frames(field) || first_files_are(array, is_video)
}

fn spread(count: usize) -> Vec<usize> {
    let shown = SHOWN.min(count);
    (0..shown).map(|nth| nth * (count - 1) / (shown - 1).max(1)).collect()
}

/// `array` has one row.
pub(in crate::ops) fn thumbnail(field: &Field, array: &ArrayRef, side: usize) -> Result<Option<Thumbnail>> {
    let side = side.div_ceil(2);
    if holds_frames(field) {
        return Ok(frames_of(field, array, spread, side)?.map(|frames| Thumbnail::sheet(&frames)));
    }
    let files = FileColumn::new(array)?;
    let mut frames = [const { None }; SHOWN];
    let Some(bytes) = files.get(0)? else { return Ok(None) };
    Reader::open(&bytes, MAX_PIXELS)?.frames(&mut |count| Ok(spread(count)), false, &mut |nth, frame| {
        frame.thumbnail(side).map(|thumbnail| frames[nth] = Some(thumbnail))
    })?;
    Ok(Some(Thumbnail::sheet(&frames)))
}
