//! Masks in COCO's forms: polygons, and run lengths down the columns.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Float64Type, UInt32Type};

use crate::base::error::{Error, Result};
use crate::ops::tensor::{item_of, unlisted};

const POLYGONS: &str = "polygons";
const COUNTS: &str = "counts";

/// The outline of one object. One of the two lists is empty.
pub(crate) fn segmentation_fields() -> Fields {
    let list = |item| DataType::new_list(item, true);
    vec![Field::new(POLYGONS, list(list(DataType::Float64)), true), Field::new(COUNTS, list(DataType::UInt32), true)]
        .into()
}

pub(super) fn holds_outlines(data_type: &DataType) -> bool {
    matches!(item_of(data_type).map(|item| item.data_type()), Some(DataType::Struct(parts))
        if parts.find(POLYGONS).is_some() && parts.find(COUNTS).is_some())
}

/// Each `starts` has where the items of the level above begin.
pub(super) struct Outlines {
    object_starts: Vec<usize>,
    polygon_starts: Vec<usize>,
    point_starts: Vec<usize>,
    coordinates: ScalarBuffer<f64>,
    count_starts: Vec<usize>,
    counts: ScalarBuffer<u32>,
}

fn span(starts: &[usize], index: usize) -> Range<usize> {
    starts[index]..starts[index + 1]
}

impl Outlines {
    pub(super) fn new(array: &ArrayRef) -> Result<Self> {
        let (objects, object_starts) = unlisted(array)?;
        let part = |field: &Field| {
            let column =
                objects.as_struct().column_by_name(field.name()).ok_or_else(|| Error::internal("no outline"))?;
            unlisted(&cast(column, field.data_type())?)
        };
        let fields = segmentation_fields();
        let (polygons, polygon_starts) = part(&fields[0])?;
        let (counts, count_starts) = part(&fields[1])?;
        let (coordinates, point_starts) = unlisted(&polygons)?;
        if coordinates.null_count() + counts.null_count() > 0 {
            return Err(Error::data("a mask has a null among its numbers"));
        }
        let coordinates = coordinates.as_primitive::<Float64Type>().values().clone();
        let counts = counts.as_primitive::<UInt32Type>().values().clone();
        Ok(Self { object_starts, polygon_starts, point_starts, coordinates, count_starts, counts })
    }

    pub(super) fn objects(&self, row: usize) -> Range<usize> {
        span(&self.object_starts, row)
    }

    pub(super) fn draw(&self, object: usize, (height, width): (usize, usize), out: &mut [u8]) -> Result<()> {
        out.fill(0);
        let counts = &self.counts[span(&self.count_starts, object)];
        let total: usize = counts.iter().map(|&count| count as usize).sum();
        if !counts.is_empty() && total != height * width {
            return Err(Error::data(format!(
                "a mask covers {total} pixels, but the image has {width} x {height}; was the image resized after labelling?"
            )));
        }
        let mut start = 0;
        for (run, &count) in counts.iter().enumerate() {
            if run % 2 == 1 {
                (start..start + count as usize).for_each(|at| out[at % height * width + at / height] = 1);
            }
            start += count as usize;
        }
        for polygon in span(&self.polygon_starts, object) {
            fill(self.coordinates[span(&self.point_starts, polygon)].as_chunks().0, width, out);
        }
        Ok(())
    }
}

/// Marks the pixels whose centres lie inside.
fn fill(points: &[[f64; 2]], width: usize, out: &mut [u8]) {
    let mut crossings = Vec::new();
    for (y, row) in out.chunks_exact_mut(width).enumerate() {
        let level = y as f64 + 0.5;
        let edges = points.iter().zip(points.iter().cycle().skip(1)).filter(|(a, b)| (a[1] < level) != (b[1] < level));
        let crossing = |(a, b): (&[f64; 2], &[f64; 2])| a[0] + (level - a[1]) * (b[0] - a[0]) / (b[1] - a[1]);
        crossings.clear();
        crossings.extend(edges.map(crossing).map(|x| ((x + 0.5) as usize).min(width)));
        crossings.sort_unstable();
        crossings.chunks_exact(2).for_each(|pair| row[pair[0]..pair[1]].fill(1));
    }
}
