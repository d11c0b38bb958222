//! Crops, padding, flips and transposes.

use super::{AXES, Call, MAX_SIDE, SIZE, Spec, Step, plan_size, sizes};
use crate::base::error::{Error, Result};
use crate::ops::draws::Draws;
use crate::ops::options::{Numbers, Parameter};
use crate::ops::volume::convert;
use crate::ops::volume::sample::{ArrayType, Axes, VolumeSample, VolumeShape};
use crate::ops::volume::strided::{Strided, checked_size};

const FILL: Parameter = Parameter::number("fill", f64::MIN, f64::MAX).or(&[0.0]);

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "crop",
        parameters: &[Parameter::whole("start", -MAX_SIDE, MAX_SIDE).several(), SIZE, AXES.optional(), FILL],
        plan: plan_crop,
        apply: |sample, call| {
            let starts = call.numbers("start");
            crop(sample, sizes(sample, call)?, call.number("fill"), |nth, _, _| starts.at(nth) as isize)
        },
        ..Spec::PLAIN
    },
    Spec {
        name: "center_crop",
        parameters: &[SIZE, AXES.optional(), FILL],
        plan: plan_crop,
        apply: |sample, call| crop(sample, sizes(sample, call)?, call.number("fill"), |_, _, room| room / 2),
        ..Spec::PLAIN
    },
    Spec {
        name: "random_crop",
        parameters: &[SIZE, AXES.optional(), FILL, Parameter::number("foreground", 0.0, 1.0).or(&[0.0])],
        plan: |step, shape| match shape.labels {
            None if step.number("foreground") != Some(0.0) => Err(Error::invalid("foreground needs labels")),
            _ => plan_crop(step, shape),
        },
        apply: random_crop,
        ..Spec::RANDOM
    },
    Spec {
        name: "pad",
        parameters: &[
            Parameter::whole("padding", 0.0, MAX_SIDE).several(),
            AXES.optional(),
            FILL,
            Parameter::word("mode", &["constant", "edge", "reflect", "symmetric"]),
        ],
        plan: |step, mut shape| {
            check_fill(step, &shape)?;
            for (nth, axis) in
                padded_axes(&shape.axes, step.fixed("axes")?, step.count("padding"))?.into_iter().enumerate()
            {
                let added = step.constant("padding").map(|padding| margins(padding, nth).iter().sum::<usize>());
                shape.set_side(axis, shape.volume.sides[axis].zip(added).map(|(side, added)| side + added));
            }
            Ok(shape)
        },
        apply: |sample, call| {
            let padding = call.numbers("padding");
            let mut axes =
                padded_axes(&sample.axes, call.numbers("axes"), padding.len())?.into_iter().enumerate().rev();
            axes.try_for_each(|(nth, axis)| {
                pad(sample, axis, margins(padding, nth), call.word("mode"), call.number("fill"))
            })
        },
        ..Spec::PLAIN
    },
    Spec {
        name: "flip",
        parameters: &[AXES],
        plan: check_axes,
        apply: |sample, call| flip(sample, call, 1.0),
        ..Spec::PLAIN
    },
    Spec {
        name: "random_flip",
        parameters: &[AXES.optional(), Parameter::number("p", 0.0, 1.0).or(&[0.5])],
        plan: check_axes,
        apply: |sample, call| flip(sample, call, call.number("p")),
        probability: None,
        ..Spec::RANDOM
    },
    Spec {
        name: "transpose",
        parameters: &[AXES],
        plan: |step, mut shape| {
            let (order, rank) = (shape.axes.meant(&step.fixed("axes")?, 1)?, shape.axes.rank());
            if order.len() != rank {
                return Err(Error::invalid(format!("axes must name each of the {rank} axes")));
            }
            let reorder = |part: &mut ArrayType, order: &[usize]| {
                part.sides = order.iter().map(|&axis| part.sides[axis]).collect()
            };
            let of_labels = shape.axes.transpose(&order);
            reorder(&mut shape.volume, &order);
            shape.labels.iter_mut().for_each(|labels| reorder(labels, &of_labels));
            Ok(shape)
        },
        apply: |sample, call| {
            let order = sample.axes.meant(&call.numbers("axes"), 1)?;
            let of_labels = sample.axes.transpose(&order);
            sample.volume.transpose(&order);
            sample.labels.iter_mut().for_each(|labels| labels.transpose(&of_labels));
            Ok(())
        },
        ..Spec::FIXED
    },
];

fn check_axes(step: &Step, shape: VolumeShape) -> Result<VolumeShape> {
    shape.axes.meant(&step.fixed("axes")?, 1).map(|_| shape)
}

fn check_fill(step: &Step, shape: &VolumeShape) -> Result<()> {
    convert::bytes_of(step.number("fill").unwrap_or(0.0), &shape.volume.data_type).map(drop)
}

fn plan_crop(step: &Step, shape: VolumeShape) -> Result<VolumeShape> {
    check_fill(step, &shape).and_then(|()| plan_size(step, shape))
}

fn flip(sample: &mut VolumeSample, call: &mut Call, chance: f64) -> Result<()> {
    let axes = sample.axes.meant(&call.numbers("axes"), 1)?;
    axes.into_iter().filter(|_| call.draws.unit() < chance).try_for_each(|axis| {
        sample.along(axis, |array, axis, _| {
            array.flip(axis);
            Ok(())
        })
    })
}

/// `start` is told the number of the size, the axis, and by how much the side exceeds the size.
fn crop(
    sample: &mut VolumeSample,
    sizes: Vec<(usize, usize)>,
    fill: f64,
    mut start: impl FnMut(usize, usize, isize) -> isize,
) -> Result<()> {
    let mut outside = Vec::new();
    for (nth, (axis, size)) in sizes.into_iter().enumerate() {
        let (side, size) = (sample.volume.shape[axis] as isize, size as isize);
        let first = start(nth, axis, side - size);
        let inside = first.clamp(0, side) as usize..(first + size).clamp(0, side) as usize;
        if inside.is_empty() {
            return Err(Error::data(format!(
                "a crop from {first} misses axis {axis}, which is {side} long; change start"
            )));
        }
        sample.along(axis, |array, axis, _| {
            array.crop(axis, inside.clone());
            Ok(())
        })?;
        outside.push((axis, [-first, first + size - side].map(|margin| margin.max(0) as usize)));
    }
    // Padding copies, so it waits until all that is not wanted is gone.
    outside.into_iter().rev().try_for_each(|(axis, margins)| pad(sample, axis, margins, "constant", fill))
}

/// The place of a label other than 0, along each axis.
fn draw_foreground(labels: &Strided, draws: &mut Draws) -> Result<Option<Vec<usize>>> {
    let (bytes, width) = (labels.buffer()?, labels.data_type.primitive_width().unwrap_or(1));
    // A float's last byte holds its sign, and -0.0 is background too.
    let last = if labels.data_type.is_floating() { 0x7f } else { 0xff };
    let is_marked = |label: &[u8]| label[width - 1] & last != 0 || label[..width - 1].iter().any(|&byte| byte != 0);
    let marked = || bytes.chunks_exact(width).enumerate().filter(|(_, label)| is_marked(label));
    let along = |at: usize, axis: usize| at / labels.shape[axis + 1..].iter().product::<usize>() % labels.shape[axis];
    Ok(marked()
        .nth(draws.below(marked().count()))
        .map(|(at, _)| (0..labels.shape.len()).map(|axis| along(at, axis)).collect()))
}

fn random_crop(sample: &mut VolumeSample, call: &mut Call) -> Result<()> {
    let (sizes, of_labels) = (sizes(sample, call)?, sample.axes.of_labels.clone());
    let centre = match &sample.labels {
        Some(labels) if call.draws.unit() < call.number("foreground") => draw_foreground(labels, &mut call.draws)?,
        _ => None,
    };
    crop(sample, sizes.clone(), call.number("fill"), |nth, axis, room| match centre.as_ref().zip(of_labels[axis]) {
        _ if room < 0 => room / 2,
        Some((centre, label_axis)) => (centre[label_axis] as isize - sizes[nth].1 as isize / 2).clamp(0, room),
        None => call.draws.below(room as usize + 1) as isize,
    })
}

fn padded_axes(axes: &Axes, stated: Numbers, count: usize) -> Result<Vec<usize>> {
    match count {
        1 => axes.meant(&stated, 1),
        _ if count.is_multiple_of(2) => axes.meant(&stated, count / 2),
        _ => Err(Error::invalid("padding is one number, or a pair of before and after for each axis")),
    }
}

fn margins(padding: Numbers, nth: usize) -> [usize; 2] {
    [0, 1].map(|end| padding[(2 * nth + end) % padding.len()] as usize)
}

fn pad(sample: &mut VolumeSample, axis: usize, [before, after]: [usize; 2], mode: &str, fill: f64) -> Result<()> {
    if before + after == 0 {
        return Ok(());
    }
    let side = sample.volume.shape[axis] as isize;
    let mut shape = sample.volume.shape.clone();
    shape[axis] += before + after;
    checked_size(&shape)?;
    let source = |at: isize| match mode {
        _ if (0..side).contains(&at) => Some(at as usize),
        "edge" => Some(at.clamp(0, side - 1) as usize),
        "reflect" => Some((side - 1 - (at.rem_euclid((2 * side - 2).max(1)) - (side - 1)).abs()) as usize),
        "symmetric" => Some(at.rem_euclid(2 * side).min((-1 - at).rem_euclid(2 * side)) as usize),
        _ => None,
    };
    let sources: Vec<_> = (-(before as isize)..side + after as isize).map(source).collect();
    sample.along(axis, |array, axis, is_labels| array.take(axis, &sources, if is_labels { 0.0 } else { fill }))
}
