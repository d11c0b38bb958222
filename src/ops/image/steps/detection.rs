//! The steps of the SSD recipe.

use super::{FILL, LARGE, crops};
use crate::base::error::{Error, Result};
use crate::ops::image::codec::Rect;
use crate::ops::image::medium::{Call, Parameter, Spec};
use crate::ops::image::sample::ImageSample;

/// Some boxes allow no crop at all, and the search must still end.
const MAX_ROUNDS: usize = 100;

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "random_iou_crop",
        parameters: &[
            Parameter::number("min_scale", 0.0, 1.0).or(&[0.3]),
            Parameter::number("max_scale", 0.0, 1.0).or(&[1.0]),
            Parameter::number("min_aspect_ratio", 0.0, LARGE).or(&[0.5]),
            Parameter::number("max_aspect_ratio", 0.0, LARGE).or(&[2.0]),
            Parameter::number("sampler_options", 0.0, LARGE)
                .counts(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12])
                .or(&[0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]),
            Parameter::whole("trials", 1.0, 10_000.0).or(&[40.0]),
        ],
        plan: |_, shape| match shape.has_boxes {
            true => shape.sized(None),
            false => Err(Error::invalid("random_iou_crop needs boxes; name their column in decode")),
        },
        apply: iou_crop,
        ..Spec::RANDOM
    },
    Spec {
        name: "random_zoom_out",
        parameters: &[FILL, Parameter::range("side_range", 1.0, 1000.0).or(&[1.0, 4.0])],
        probability: Some(0.5),
        plan: |_, shape| shape.sized(None),
        apply: |sample, call| {
            let (height, width) = sample.image.size();
            let zoom = call.within("side_range");
            let size = ((height as f64 * zoom) as usize, (width as f64 * zoom) as usize);
            let mut start = |room: usize| -((room as f64 * call.draws.unit()) as i64);
            let corner = (start(size.0 - height), start(size.1 - width));
            crops::frame(sample, corner, size, call)
        },
        ..Spec::RANDOM
    },
];

fn has_centre_of(part: &[f64; 4], [left, top, right, bottom]: &[f64; 4]) -> bool {
    let (x, y) = ((left + right) / 2.0, (top + bottom) / 2.0);
    part[0] < x && x < part[2] && part[1] < y && y < part[3]
}

fn overlap(a: &[f64; 4], b: &[f64; 4]) -> f64 {
    let area = |[left, top, right, bottom]: [f64; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(*a) + area(*b) - shared)
}

fn iou_crop(sample: &mut ImageSample, call: &mut Call) -> Result<()> {
    let (height, width) = sample.image.size();
    let options = call.numbers("sampler_options");
    let (least, most) = (call.number("min_scale"), call.number("max_scale"));
    let ratios = call.number("min_aspect_ratio")..=call.number("max_aspect_ratio");
    for _ in 0..MAX_ROUNDS {
        let wanted = options[call.draws.below(options.len())];
        if wanted >= 1.0 || sample.objects.is_empty() {
            break;
        }
        for _ in 0..call.number("trials") as usize {
            let [wide, tall] = [width, height].map(|side| (side as f64 * call.draws.between(least, most)) as usize);
            if wide == 0 || tall == 0 || !ratios.contains(&(wide as f64 / tall as f64)) {
                continue;
            }
            let [left, top] = [width - wide, height - tall].map(|room| (room as f64 * call.draws.unit()) as usize);
            let part = [left, top, left + wide, top + tall].map(|side| side as f64);
            let mut boxes = sample.objects.iter().map(|object| &object.corners);
            if boxes.any(|corners| has_centre_of(&part, corners) && overlap(&part, corners) >= wanted) {
                sample.keep_objects(|corners| has_centre_of(&part, corners));
                sample.crop(Rect { top, left, height: tall, width: wide });
                sample.tidy_boxes();
                return Ok(());
            }
        }
    }
    Ok(())
}
