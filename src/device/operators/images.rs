//! The image operators.

use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::{code, width};
use crate::base::error::Result;
use crate::device::jpeg::Planes;
use crate::device::work::{At, Work};
use crate::ops::image::gpu::{Blend, Decoding, Kind, Normalizing, Pass, Passes, Rect, Size};

/// Images of one size, and what is to be done to them.
struct ImageBatch<'a> {
    pixels: At,
    rows: usize,
    size: Size,
    channels: usize,
    /// Each pass, and where the first image's parameters for it are.
    passes: &'a [(Pass, At)],
    /// How many numbers lie from one image's to the next's.
    stride: usize,
    /// The normalisation, and where its terms are.
    normalizing: Option<(&'a Normalizing, At)>,
}

#[derive(Clone, Copy)]
pub(crate) enum ImageSource {
    Pixels(At),
    Planes(Planes),
}

/// One of a batch's images, whose sizes may all differ.
pub(crate) struct DecodedImage {
    pub(crate) source: ImageSource,
    pub(crate) window: Rect,
    /// Each pass, and where its parameters are.
    pub(crate) passes: Vec<(Pass, At)>,
    pub(crate) out: At,
}

impl Work {
    /// `table` has the numbers of all passes for each image.
    pub(crate) fn images(&mut self, pixels: At, rows: usize, passes: &Passes, table: At) -> At {
        let mut numbers = table;
        let with_numbers = |&pass: &Pass| {
            let next = numbers.offset(pass.kind.numbers() * size_of::<f64>());
            (pass, std::mem::replace(&mut numbers, next))
        };
        let all: Vec<_> = passes.all.iter().map(with_numbers).collect();
        let (data_type, shape) = passes.result();
        let out = self.made(rows * shape.iter().product::<usize>() * width(&data_type));
        let normalizing = self.send_terms(passes.normalizing.as_ref());
        let Passes { size, channels, .. } = *passes;
        self.transform(
            ImageBatch { pixels, rows, size, channels, passes: &all, stride: passes.numbers(), normalizing },
            out,
        );
        out
    }

    pub(crate) fn decoded_images(&mut self, images: &[DecodedImage], decoding: &Decoding) -> Result<()> {
        let channels = decoding.channels;
        let normalizing = self.send_terms(decoding.normalizing.as_ref());
        let each = |work: &mut Self, &DecodedImage { source, window, ref passes, out }| {
            let size = (window.height, window.width);
            let pixels = match source {
                ImageSource::Pixels(pixels) => pixels,
                ImageSource::Planes(planes) => work.pixels_of(planes, window, channels),
            };
            work.transform(ImageBatch { pixels, rows: 1, size, channels, passes, stride: 0, normalizing }, out);
            Ok(())
        };
        Self::side_by_side(self, images, each).map(drop)
    }

    fn pixels_of(&mut self, Planes { layout, region, starts, pitch }: Planes, window: Rect, channels: usize) -> At {
        let out = self.scratch(window.height * window.width * channels);
        let [luma, blue, red] = starts.map(At::Plain);
        let memory = if layout.is_grey { [out, luma, At::NULL, At::NULL] } else { [out, luma, blue, red] };
        let (top, left, (down, across)) = (window.top - region.top, window.left - region.left, layout.stretch);
        let chroma = [region.height.div_ceil(down), region.width.div_ceil(across), down, across];
        let numbers = [[pitch, top, left, window.width], chroma].concat();
        self.launch(c"jpeg_pixels", window.height * window.width, &memory, &[&numbers[..], &[channels]].concat());
        out
    }

    fn send_terms<'a>(&mut self, normalizing: Option<&'a Normalizing>) -> Option<(&'a Normalizing, At)> {
        normalizing.map(|how| (how, self.send(Buffer::from_slice_ref(how.terms))))
    }

    fn transform(&mut self, batch: ImageBatch, result: At) {
        let ImageBatch { mut pixels, rows, size: (mut height, mut width), channels, passes, stride, normalizing } =
            batch;
        let between = &passes[..passes.len().saturating_sub(normalizing.is_none().into())];
        let room = between.iter().map(|(pass, _)| rows * pass.size.0 * pass.size.1 * channels).max().unwrap_or(0);
        let spare: Vec<_> = between.iter().take(2).map(|_| self.scratch(room)).collect();
        for (nth, &(pass, table)) in passes.iter().enumerate() {
            let (to_height, to_width) = pass.size;
            let threads = rows * to_height * to_width;
            let out = if nth < between.len() { spare[nth % 2] } else { result };
            let memory = [out, pixels, table];
            let from = [stride, height, width, channels];
            let numbers = |more: &[usize]| [&from[..], &[to_height, to_width], more].concat();
            match pass.kind {
                Kind::Frame { edge } => self.launch(c"frame", threads, &memory, &numbers(&[edge])),
                Kind::Resize { filter, is_across } => {
                    self.launch(c"resize", threads, &memory, &numbers(&[filter, is_across.into()]))
                }
                Kind::Warp { is_smooth } => self.launch(c"warp", threads, &memory, &numbers(&[is_smooth.into()])),
                Kind::Tone { needs_mean } => {
                    let means = self.scratch(rows * size_of::<f32>());
                    if needs_mean {
                        let sums = self.scratch(rows * width * size_of::<u64>());
                        self.launch(c"sum_columns", rows * width, &[sums, pixels, table], &from);
                        self.launch(c"average", rows, &[means, sums], &[height, width]);
                    }
                    self.launch(c"tone", threads, &[out, pixels, table, means], &from);
                }
            }
            (pixels, height, width) = (out, to_height, to_width);
        }
        match normalizing {
            Some((how, terms)) => {
                let data_type = code(&how.data_type, how.data_type == DataType::UInt16);
                let numbers = [height * width, channels, how.is_planar.into(), data_type];
                self.launch(c"normalize", rows * height * width, &[result, pixels, terms], &numbers);
            }
            None if passes.is_empty() => self.launch(c"copy", rows * height * width * channels, &[result, pixels], &[]),
            None => {}
        }
    }

    pub(crate) fn mix(&mut self, images: At, rows: usize, blend: &Blend, table: At) -> At {
        let Blend { planes, height, width: across, depth, ref data_type } = *blend;
        let size = planes * height * across * depth;
        let out = self.made(rows * size * width(data_type));
        let numbers = [size, height, across, depth, code(data_type, *data_type == DataType::UInt16)];
        self.launch(c"mix", rows * size, &[out, images, table], &numbers);
        out
    }

    /// Every class gets at least `least`.
    pub(crate) fn soft_labels(&mut self, rows: usize, classes: usize, least: f32, table: At) -> At {
        let out = self.made(rows * classes * size_of::<f32>());
        let least = self.send(Buffer::from_slice_ref([least]));
        self.launch(c"soft_labels", rows * classes, &[out, table, least], &[classes]);
        out
    }
}
