//! Crops, padding and flips.

use super::{FILL, MAX_SIDE, SIZE, sides};
use crate::base::error::{Error, Result};
use crate::ops::image::codec::Rect;
use crate::ops::image::medium::{Call, Numbers, Parameter, Spec};
use crate::ops::image::raster::for_channels;
use crate::ops::image::sample::ImageSample;

const PADDING: Parameter = Parameter::whole("padding", 0.0, MAX_SIDE).counts(&[1, 2, 4]);
const PADDING_MODE: Parameter = Parameter::word("padding_mode", &["constant", "edge", "reflect", "symmetric"]);

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "crop",
        parameters: &[
            Parameter::whole("top", -MAX_SIDE, MAX_SIDE),
            Parameter::whole("left", -MAX_SIDE, MAX_SIDE),
            Parameter::whole("height", 1.0, MAX_SIDE),
            Parameter::whole("width", 1.0, MAX_SIDE),
        ],
        plan: |step, shape| {
            let side = |name| step.constant(name).map(|side| side[0] as usize);
            shape.sized(side("height").zip(side("width")))
        },
        apply: |sample, call| {
            let size = (call.number("height") as usize, call.number("width") as usize);
            cut(sample, (call.number("top") as i64, call.number("left") as i64), size, call)
        },
        ..Spec::PLAIN
    },
    Spec {
        name: "center_crop",
        parameters: &[SIZE],
        plan: |step, shape| shape.sized(step.constant("size").map(sides)),
        apply: |sample, call| {
            let size = sides(call.numbers("size"));
            let (height, width) = sample.image.size();
            let start = |have: usize, want: usize| match have >= want {
                true => ((have - want) as f64 / 2.0).round_ties_even() as i64,
                false => -(((want - have) / 2) as i64),
            };
            cut(sample, (start(height, size.0), start(width, size.1)), size, call)
        },
        ..Spec::PLAIN
    },
    Spec {
        name: "random_crop",
        parameters: &[SIZE, PADDING.optional(), Parameter::flag("pad_if_needed"), FILL, PADDING_MODE],
        plan: |step, shape| shape.sized(step.constant("size").map(sides)),
        apply: random_crop,
        ..Spec::RANDOM
    },
    Spec {
        name: "pad",
        parameters: &[PADDING, FILL, PADDING_MODE],
        plan: |step, shape| shape.sized(shape.size.zip(step.constant("padding")).map(|(size, by)| padded(size, by))),
        apply: |sample, call| {
            let [left, top, ..] = margins(call.numbers("padding"));
            let size = sample.image.size();
            frame(sample, (-(top as i64), -(left as i64)), padded(size, call.numbers("padding")), call)
        },
        ..Spec::PLAIN
    },
    Spec { name: "horizontal_flip", apply: mirror, ..Spec::PLAIN },
    Spec { name: "random_flip", probability: Some(0.5), apply: mirror, ..Spec::RANDOM },
    Spec { name: "vertical_flip", apply: turn_upside_down, ..Spec::PLAIN },
    Spec { name: "random_vertical_flip", probability: Some(0.5), apply: turn_upside_down, ..Spec::RANDOM },
];

fn mirror(sample: &mut ImageSample, _: &mut Call) -> Result<()> {
    let width = sample.image.size().1 as f64;
    if sample.recorded(sample.image.size(), &[&[0.0, width - 1.0, 1.0, -1.0], &[0.0; 4]]) {
        return Ok(());
    }
    sample.masks.iter_mut().chain([&mut sample.image]).for_each(|raster| raster.mirror());
    sample.move_boxes(|x, y| (width - x, y));
    Ok(())
}

fn turn_upside_down(sample: &mut ImageSample, _: &mut Call) -> Result<()> {
    let size = sample.image.size();
    if sample.recorded(size, &[&[size.0 as f64 - 1.0, 0.0, -1.0, 1.0], &[0.0; 4]]) {
        return Ok(());
    }
    sample.move_boxes(|x, y| (x, size.0 as f64 - y));
    sample.reshape(size, |raster, _| raster.turn_upside_down())
}

/// Left, top, right and bottom.
fn margins(padding: Numbers) -> [usize; 4] {
    std::array::from_fn(|side| padding.get(side % padding.len().max(1)).map_or(0, |&margin| margin as usize))
}

fn padded((height, width): (usize, usize), padding: Numbers) -> (usize, usize) {
    let [left, top, right, bottom] = margins(padding);
    (top + height + bottom, left + width + right)
}

fn random_crop(sample: &mut ImageSample, call: &mut Call) -> Result<()> {
    let (size, padding) = (sides(call.numbers("size")), call.numbers("padding"));
    let (height, width) = padded(sample.image.size(), padding);
    let [left, top, ..] = margins(padding);
    if (height < size.0 || width < size.1) && call.number("pad_if_needed") == 0.0 {
        return Err(Error::data(format!(
            "a crop of {} x {} does not fit an image of {width} x {height}; resize first, or set pad_if_needed",
            size.1, size.0
        )));
    }
    let mut start = |have: usize, want: usize, margin: usize| {
        call.draws.below(have.abs_diff(want) + 1) as i64 - (want.saturating_sub(have) + margin) as i64
    };
    let corner = (start(height, size.0, top), start(width, size.1, left));
    cut(sample, corner, size, call)
}

fn cut(sample: &mut ImageSample, corner: (i64, i64), size: (usize, usize), call: &Call) -> Result<()> {
    frame(sample, corner, size, call)?;
    sample.tidy_boxes();
    Ok(())
}

/// Keeps the part of `size` whose top left is at `corner`. It may reach outside the image.
pub(super) fn frame(sample: &mut ImageSample, corner: (i64, i64), size: (usize, usize), call: &Call) -> Result<()> {
    let (top, left) = corner;
    let from = sample.image.size();
    let (fill, mode) = (sample.per_channel("fill", &call.numbers("fill"))?, call.word("padding_mode"));
    if sample.recorded(size, &[&[top as f64, left as f64, 1.0, 1.0], &fill]) {
        return Ok(());
    }
    if top >= 0 && left >= 0 && top as usize + size.0 <= from.0 && left as usize + size.1 <= from.1 {
        sample.crop(Rect { top: top as usize, left: left as usize, height: size.0, width: size.1 });
        return Ok(());
    }
    sample.move_boxes(|x, y| (x - left as f64, y - top as f64));
    sample.reshape(size, |raster, is_mask| {
        let (fill, channels) = (if is_mask { [0; 4] } else { fill.map(|value| value as u8) }, raster.channels);
        raster.remake(size, channels, |pixels, out| {
            for_channels!(channels, extend(pixels, from, corner, out, size.1, mode, fill));
            Ok(())
        })
    })
}

/// The place within `len` that stands for `at`, unless the fill does.
fn inside(at: i64, len: usize, mode: &str) -> Option<usize> {
    let len = len as i64;
    let folded = |period: i64, back_from: i64| at.rem_euclid(period).min(back_from - at.rem_euclid(period));
    let place = match mode {
        _ if (0..len).contains(&at) => at,
        "edge" => at.clamp(0, len - 1),
        "reflect" => folded((2 * len - 2).max(1), 2 * len - 2),
        "symmetric" => folded(2 * len, 2 * len - 1),
        _ => return None,
    };
    Some(place as usize)
}

fn extend<const C: usize>(
    pixels: &[u8],
    (height, width): (usize, usize),
    (top, left): (i64, i64),
    out: &mut [u8],
    out_width: usize,
    mode: &str,
    fill: [u8; 4],
) {
    let fill: [u8; C] = std::array::from_fn(|channel| fill[channel]);
    let within = |x: i64| (x - left).clamp(0, out_width as i64) as usize;
    let (start, end) = (within(0), within(width as i64));
    for (y, out) in out.as_chunks_mut::<C>().0.chunks_exact_mut(out_width).enumerate() {
        let Some(y) = inside(top + y as i64, height, mode) else {
            out.fill(fill);
            continue;
        };
        let row = &pixels.as_chunks::<C>().0[y * width..][..width];
        out[start..end].copy_from_slice(&row[(left.max(0) as usize).min(width)..][..end - start]);
        for x in (0..start).chain(end..out_width) {
            out[x] = inside(left + x as i64, width, mode).map_or(fill, |x| row[x]);
        }
    }
}
