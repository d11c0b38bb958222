//! Rotations, affine maps and perspective. Coordinates are continuous: the first pixel's centre is at 0.5.

use super::{FILL, LARGE, MAX_SIDE, nearest};
use crate::base::error::{Error, Result};
use crate::ops::image::medium::{Call, Numbers, Parameter, Spec, Step};
use crate::ops::image::raster::for_channels;
use crate::ops::image::sample::{ImageSample, ImageShape};

pub(super) const NEAREST: Parameter = Parameter::word("interpolation", &["nearest", "bilinear"]);
const BILINEAR: Parameter = Parameter::word("interpolation", &["bilinear", "nearest"]);
const DEGREES: Parameter = Parameter::range("degrees", -LARGE, LARGE).counts(&[1, 2]);
const EXPAND: Parameter = Parameter::flag("expand");

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: "rotate",
        parameters: &[Parameter::number("angle", -LARGE, LARGE), NEAREST, EXPAND, FILL],
        plan: unless_expanded,
        apply: |sample, call| rotate(sample, call.number("angle"), call),
        ..Spec::PLAIN
    },
    Spec {
        name: "random_rotation",
        parameters: &[DEGREES, NEAREST, EXPAND, FILL],
        plan: unless_expanded,
        apply: |sample, call| rotate(sample, draw_angle(&call.numbers("degrees"), call), call),
        ..Spec::RANDOM
    },
    Spec {
        name: "affine",
        parameters: &[
            Parameter::number("angle", -LARGE, LARGE).or(&[0.0]),
            Parameter::number("translate", -MAX_SIDE, MAX_SIDE).counts(&[2]).or(&[0.0, 0.0]),
            Parameter::number("scale", 1e-6, MAX_SIDE).or(&[1.0]),
            Parameter::number("shear", -180.0, 180.0).counts(&[1, 2]).or(&[0.0]),
            NEAREST,
            FILL,
        ],
        apply: |sample, call| {
            let pair = |numbers: Numbers| [numbers[0], numbers.get(1).copied().unwrap_or(0.0)];
            let (translate, shear) = (pair(call.numbers("translate")), pair(call.numbers("shear")));
            Affine { angle: call.number("angle"), translate, scale: call.number("scale"), shear, ..Affine::NONE }
                .apply(sample, call)
        },
        ..Spec::PLAIN
    },
    Spec {
        name: "random_affine",
        parameters: &[
            DEGREES,
            Parameter::number("translate", 0.0, 1.0).counts(&[2]).or(&[0.0, 0.0]),
            Parameter::range("scale", 1e-6, MAX_SIDE).or(&[1.0, 1.0]),
            Parameter::range("shear", -180.0, 180.0).counts(&[1, 2, 4]).or(&[0.0]),
            NEAREST,
            FILL,
        ],
        apply: random_affine,
        ..Spec::RANDOM
    },
    Spec {
        name: "perspective",
        parameters: &[
            Parameter::number("startpoints", -MAX_SIDE, MAX_SIDE).counts(&[8]),
            Parameter::number("endpoints", -MAX_SIDE, MAX_SIDE).counts(&[8]),
            BILINEAR,
            FILL,
        ],
        apply: |sample, call| perspective(sample, &call.numbers("startpoints"), &call.numbers("endpoints"), call),
        ..Spec::PLAIN
    },
    Spec {
        name: "random_perspective",
        parameters: &[Parameter::number("distortion_scale", 0.0, 1.0).or(&[0.5]), BILINEAR, FILL],
        probability: Some(0.5),
        apply: random_perspective,
        ..Spec::RANDOM
    },
];

fn unless_expanded(step: &Step, shape: ImageShape) -> Result<ImageShape> {
    shape.sized(shape.size.filter(|_| step.constant("expand").is_some_and(|expand| expand[0] == 0.0)))
}

/// One number stands for the range from its negative to it.
fn draw_angle(range: &[f64], call: &mut Call) -> f64 {
    match *range {
        [most] => call.draws.between(-most, most),
        [least, most, ..] => call.draws.between(least, most),
        [] => 0.0,
    }
}

#[derive(Clone, Copy)]
struct Matrix([[f64; 3]; 3]);

impl Matrix {
    fn shift(x: f64, y: f64) -> Self {
        Self([[1.0, 0.0, x], [0.0, 1.0, y], [0.0, 0.0, 1.0]])
    }

    fn then(self, next: Self) -> Self {
        Self(next.0.map(|row| std::array::from_fn(|column| (0..3).map(|at| row[at] * self.0[at][column]).sum())))
    }

    /// `None` if it flattens the plane.
    fn inverse(self) -> Option<Self> {
        let at = |row: usize, column: usize| self.0[row % 3][column % 3];
        let cofactor = |r: usize, c: usize| at(r + 1, c + 1) * at(r + 2, c + 2) - at(r + 1, c + 2) * at(r + 2, c + 1);
        let determinant: f64 = (0..3).map(|column| at(0, column) * cofactor(0, column)).sum();
        let inverse =
            Self(std::array::from_fn(|row| std::array::from_fn(|column| cofactor(column, row) / determinant)));
        inverse.0.as_flattened().iter().all(|value| value.is_finite()).then_some(inverse)
    }

    #[inline(always)]
    fn of(&self, x: f64, y: f64) -> (f64, f64) {
        let [x, y, depth] = self.0.map(|[a, b, c]| a * x + b * y + c);
        if depth == 1.0 { (x, y) } else { (x / depth, y / depth) }
    }

    /// The box around the moved corners. If the horizon runs between them, it is around what stays in the image.
    fn box_around(&self, [left, top, right, bottom]: [f64; 4], (height, width): (usize, usize)) -> [f64; 4] {
        let corners = [(left, top), (right, top), (right, bottom), (left, bottom)];
        let corners = corners.map(|(x, y)| self.0.map(|[a, b, c]| a * x + b * y + c));
        let mut points = corners.to_vec();
        if !corners.iter().all(|corner| corner[2] * corners[0][2] > 0.0) {
            let edges = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [-1.0, 0.0, width as f64], [0.0, -1.0, height as f64]];
            let visible =
                |side: f64| edges.iter().fold(corners.map(|corner| corner.map(|at| at * side)).to_vec(), clipped);
            points = [visible(1.0), visible(-1.0)].concat();
        }
        let moved = points.into_iter().map(|[x, y, depth]| (x / depth, y / depth));
        let around = |[a, b, c, d]: [f64; 4], (x, y): (f64, f64)| [a.min(x), b.min(y), c.max(x), d.max(y)];
        moved.map(|(x, y)| [x, y, x, y]).reduce(|all, [x, y, ..]| around(all, (x, y))).unwrap_or_default()
    }

    /// From the corners of the unit square to four points, clockwise from the top left.
    fn onto(points: &[f64]) -> Self {
        let [x, y] = [0, 1].map(|axis| [0, 2, 4, 6].map(|point| points[point + axis]));
        let [(x1, x2, xs), (y1, y2, ys)] = [x, y].map(|p| (p[1] - p[2], p[3] - p[2], p[0] - p[1] + p[2] - p[3]));
        let (g, h) = ((xs * y2 - x2 * ys) / (x1 * y2 - x2 * y1), (x1 * ys - xs * y1) / (x1 * y2 - x2 * y1));
        let row = |p: [f64; 4]| [p[1] - p[0] + g * p[1], p[3] - p[0] + h * p[3], p[0]];
        Self([row(x), row(y), [g, h, 1.0]])
    }
}

/// The part of a polygon on the positive side of a line, both in homogeneous coordinates.
fn clipped(polygon: Vec<[f64; 3]>, line: &[f64; 3]) -> Vec<[f64; 3]> {
    let distance = |point: &[f64; 3]| (0..3).map(|at| point[at] * line[at]).sum::<f64>();
    let mut kept = Vec::new();
    for (from, to) in polygon.iter().zip(polygon.iter().cycle().skip(1)) {
        let (start, end) = (distance(from), distance(to));
        kept.extend((start >= 0.0).then_some(*from));
        if (start >= 0.0) != (end >= 0.0) {
            kept.push(std::array::from_fn(|at| from[at] + (to[at] - from[at]) * start / (start - end)));
        }
    }
    kept
}

/// Angles are in degrees, clockwise.
#[derive(Clone, Copy)]
pub(super) struct Affine {
    pub(super) angle: f64,
    pub(super) translate: [f64; 2],
    pub(super) scale: f64,
    pub(super) shear: [f64; 2],
    /// Whether it turns about the top left corner instead of the centre.
    pub(super) about_corner: bool,
}

impl Affine {
    pub(super) const NONE: Self =
        Self { angle: 0.0, translate: [0.0; 2], scale: 1.0, shear: [0.0; 2], about_corner: false };

    fn about_origin(&self) -> Matrix {
        let angle = self.angle.to_radians();
        let [along, across] = self.shear.map(f64::to_radians);
        let (a, c) = ((angle - across).cos() / across.cos(), (angle - across).sin() / across.cos());
        let (b, d) = (-a * along.tan() - angle.sin(), angle.cos() - c * along.tan());
        // So that a quarter turn moves whole pixels.
        let [a, b, c, d] = [a, b, c, d].map(|value| if value.abs() < 1e-12 { 0.0 } else { value * self.scale });
        Matrix([[a, b, self.translate[0]], [c, d, self.translate[1]], [0.0, 0.0, 1.0]])
    }

    pub(super) fn apply(&self, sample: &mut ImageSample, call: &Call) -> Result<()> {
        self.apply_into(sample, sample.image.size(), call)
    }

    fn apply_into(&self, sample: &mut ImageSample, size: (usize, usize), call: &Call) -> Result<()> {
        let centre = |(height, width): (usize, usize), share: f64| match self.about_corner {
            true => Matrix::shift(0.0, 0.0),
            false => Matrix::shift(width as f64 * share, height as f64 * share),
        };
        warp(sample, centre(sample.image.size(), -0.5).then(self.about_origin()).then(centre(size, 0.5)), size, call)
    }
}

/// Anticlockwise.
pub(super) fn rotate(sample: &mut ImageSample, angle: f64, call: &Call) -> Result<()> {
    let turn = Affine { angle: -angle, ..Affine::NONE };
    let (height, width) = sample.image.size();
    let [[cos, sin, _], ..] = turn.about_origin().0.map(|row| row.map(f64::abs));
    // The canvas keeps the pixel grid of the original.
    let grown = |along: usize, across: usize| {
        let (middle, reach) = (along as f64 / 2.0, (along as f64 * cos + across as f64 * sin) / 2.0);
        let snapped = |edge: f64| (edge * 1e4).trunc() / 1e4;
        (snapped(middle + reach).ceil() - snapped(middle - reach).floor()) as usize
    };
    let size = match call.number("expand") == 1.0 {
        true if cos == 0.0 => (width, height),
        true => (grown(height, width), grown(width, height)),
        false => (height, width),
    };
    turn.apply_into(sample, size, call)
}

fn random_affine(sample: &mut ImageSample, call: &mut Call) -> Result<()> {
    let (height, width) = sample.image.size();
    let shares = call.numbers("translate");
    let shears = call.numbers("shear");
    let angle = draw_angle(&call.numbers("degrees"), call);
    let reach = [shares[0] * width as f64, shares[1] * height as f64];
    let translate = reach.map(|most| call.draws.between(-most, most).round_ties_even());
    let scale = call.within("scale");
    let shear = [draw_angle(&shears, call), draw_angle(shears.get(2..).unwrap_or_default(), call)];
    Affine { angle, translate, scale, shear, ..Affine::NONE }.apply(sample, call)
}

fn between(start: &[f64], end: &[f64]) -> Option<Matrix> {
    Some(Matrix::onto(start).inverse()?.then(Matrix::onto(end))).filter(|matrix| matrix.inverse().is_some())
}

fn perspective(sample: &mut ImageSample, start: &[f64], end: &[f64], call: &Call) -> Result<()> {
    let flat = || Error::data("three of the four points of perspective lie on one line; move one");
    warp(sample, between(start, end).ok_or_else(flat)?, sample.image.size(), call)
}

fn random_perspective(sample: &mut ImageSample, call: &mut Call) -> Result<()> {
    let (height, width) = sample.image.size();
    let distortion = call.number("distortion_scale");
    let (right, bottom) = ((width - 1) as f64, (height - 1) as f64);
    let start = [0.0, 0.0, right, 0.0, right, bottom, 0.0, bottom];
    let end: [f64; 8] = std::array::from_fn(|at| {
        let inward = call.draws.below((distortion * ([width, height][at % 2] / 2) as f64) as usize + 1) as f64;
        if start[at] == 0.0 { inward } else { start[at] - inward }
    });
    // A draw that flattens a tiny image leaves it as it is.
    between(&start, &end).map_or(Ok(()), |matrix| warp(sample, matrix, (height, width), call))
}

fn warp(sample: &mut ImageSample, forward: Matrix, size: (usize, usize), call: &Call) -> Result<()> {
    let back = forward.inverse().ok_or_else(|| Error::data("this shear flattens the image; use a smaller angle"))?;
    let (fill, from) = (sample.per_channel("fill", &call.numbers("fill"))?, sample.image.size());
    if sample.recorded(size, &[back.0.as_flattened(), &fill]) {
        return Ok(());
    }
    let is_smooth = call.word("interpolation") == "bilinear";
    sample.reshape(size, |raster, is_mask| {
        let (fill, channels) = (if is_mask { [0.0; 4] } else { fill.map(|value| value as f32) }, raster.channels);
        raster.remake(size, channels, |pixels, out| {
            for_channels!(channels, sample_all(pixels, from, &back, out, size.1, is_smooth && !is_mask, fill));
            Ok(())
        })
    })?;
    sample.objects.iter_mut().for_each(|object| object.corners = forward.box_around(object.corners, size));
    sample.tidy_boxes();
    Ok(())
}

fn sample_all<const C: usize>(
    pixels: &[u8],
    (height, width): (usize, usize),
    back: &Matrix,
    out: &mut [u8],
    out_width: usize,
    is_smooth: bool,
    fill: [f32; 4],
) {
    let (pixels, blank) = (pixels.as_chunks::<C>().0, std::array::from_fn(|channel| fill[channel] as u8));
    let pixel = |x: f32, y: f32| {
        let (x, y) = (x as i32 as usize, y as i32 as usize);
        (x < width && y < height).then(|| pixels[y * width + x])
    };
    for (y, row) in out.as_chunks_mut::<C>().0.chunks_exact_mut(out_width).enumerate() {
        for (x, out) in row.iter_mut().enumerate() {
            let (x, y) = back.of(x as i32 as f64 + 0.5, y as i32 as f64 + 0.5);
            let (x, y) = (x as f32 - 0.5, y as f32 - 0.5);
            if !is_smooth {
                *out = pixel(nearest(x), nearest(y)).unwrap_or(blank);
                continue;
            }
            let left = nearest(x - 0.5);
            let top = nearest(y - 0.5);
            let mut sum = [0.0; C];
            let mut covered = 0.0;
            for (y, down) in [(top, 1.0 - (y - top)), (top + 1.0, y - top)] {
                for (x, across) in [(left, 1.0 - (x - left)), (left + 1.0, x - left)] {
                    let Some(pixel) = pixel(x, y) else { continue };
                    covered += down * across;
                    (0..C).for_each(|channel| sum[channel] += f32::from(pixel[channel]) * down * across);
                }
            }
            // As in torchvision, a partly covered pixel is weighed by its cover once more.
            *out =
                std::array::from_fn(|channel| nearest((sum[channel] - fill[channel]) * covered + fill[channel]) as u8);
        }
    }
}
