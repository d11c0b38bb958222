//! Each operator as launches of the kernels in `kernels.cu`.

use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::work::{At, Work};
use crate::ops::image::gpu::{Blend, Kind, Normalizing, Passes};

/// `Number` in the kernels. bfloat16 is stored as `uint16`.
fn code(data_type: &DataType, is_bfloat16: bool) -> usize {
    use DataType::*;
    let all = [Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64];
    all.iter().position(|known| known == data_type && !is_bfloat16).unwrap_or(all.len())
}

fn width(data_type: &DataType) -> usize {
    data_type.primitive_width().unwrap_or(1)
}

pub(crate) struct Padding {
    pub(crate) width: usize,
    pub(crate) is_left: bool,
    pub(crate) bits: u64,
}

/// Some lists among those that are preloaded.
pub(crate) struct Lists {
    /// Without them, every item is 1.
    pub(crate) values: Option<At>,
    pub(crate) value_bytes: usize,
    /// The first value and the number of values of each.
    pub(crate) spans: Vec<(usize, usize)>,
}

impl Work {
    pub(crate) fn widen(&mut self, values: At, len: usize, from: &DataType, to: &DataType) -> At {
        let out = self.made(len * width(to));
        self.launch(
            c"widen",
            len,
            &[(out, 0), (values, 0)],
            &[code(from, false), width(from), code(to, false), width(to)],
        );
        out
    }

    /// `numbers` are `count` row numbers of 64 bits.
    pub(crate) fn gather(&mut self, table: At, row_bytes: usize, numbers: At, count: usize) -> At {
        let (out, unit) = (self.made(count * row_bytes), 1 << row_bytes.trailing_zeros().min(3));
        self.launch(
            c"gather",
            count * row_bytes / unit,
            &[(out, 0), (table, 0), (numbers, 0)],
            &[row_bytes / unit, unit],
        );
        out
    }

    /// The lists one after another, each padded or not.
    pub(crate) fn spread(&mut self, Lists { values, value_bytes, spans }: Lists, padding: Option<Padding>) -> At {
        let longest = spans.iter().map(|&(_, len)| len).max().unwrap_or(0);
        let (mut table, mut end) = (Vec::with_capacity(3 * spans.len()), 0);
        for &(start, len) in &spans {
            let room = padding.as_ref().map_or(len, |padding| padding.width);
            let before = if padding.as_ref().is_some_and(|padding| padding.is_left) { room - len } else { 0 };
            table.extend([start, len, end + before].map(|number| number as i64));
            end += room;
        }
        let (out, table) = (self.made(end * value_bytes), self.send(table.into()));
        let (width, bits) = padding.as_ref().map_or((longest, 0), |padding| (padding.width, padding.bits as usize));
        let memory = [(out, 0), (values.unwrap_or(At::Plain(0)), 0), (table, 0)];
        self.launch(c"spread", spans.len() * width, &memory, &[width, value_bytes, padding.is_some().into(), bits]);
        out
    }

    /// `table` has the numbers of all passes for each image.
    pub(crate) fn images(&mut self, mut pixels: At, rows: usize, passes: &Passes, table: At) -> At {
        let (stride, channels) = (passes.numbers(), passes.channels);
        let ((mut height, mut width), mut first) = (passes.size, 0);
        let between = &passes.all[..passes.all.len().saturating_sub(passes.normalizing.is_none().into())];
        let room = between.iter().map(|pass| rows * pass.size.0 * pass.size.1 * channels).max().unwrap_or(0);
        let spare: Vec<_> = between.iter().take(2).map(|_| self.scratch(room)).collect();
        for (nth, pass) in passes.all.iter().enumerate() {
            let (to_height, to_width) = pass.size;
            let (threads, own) = (rows * to_height * to_width, (table, first * size_of::<f64>()));
            let out = if nth < between.len() { spare[nth % 2] } else { self.made(threads * channels) };
            let (memory, from) = ([(out, 0), (pixels, 0), own], [stride, height, width, channels]);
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
                        self.launch(c"sum_columns", rows * width, &[(sums, 0), (pixels, 0), own], &from);
                        self.launch(c"average", rows, &[(means, 0), (sums, 0)], &[height, width]);
                    }
                    self.launch(c"tone", threads, &[&memory[..], &[(means, 0)]].concat(), &from);
                }
            }
            (pixels, height, width, first) = (out, to_height, to_width, first + pass.kind.numbers());
        }
        match &passes.normalizing {
            Some(normalizing) => self.normalize(pixels, rows, height * width, channels, normalizing),
            None => pixels,
        }
    }

    fn normalize(&mut self, images: At, rows: usize, pixels: usize, channels: usize, how: &Normalizing) -> At {
        let out = self.made(rows * pixels * channels * width(&how.data_type));
        let terms = self.send(Buffer::from_slice_ref(how.terms));
        let numbers = [pixels, channels, how.is_planar.into(), code(&how.data_type, how.data_type == DataType::UInt16)];
        self.launch(c"normalize", rows * pixels, &[(out, 0), (images, 0), (terms, 0)], &numbers);
        out
    }

    pub(crate) fn mix(&mut self, images: At, rows: usize, blend: &Blend, table: At) -> At {
        let Blend { planes, height, width: across, depth, ref data_type } = *blend;
        let size = planes * height * across * depth;
        let out = self.made(rows * size * width(data_type));
        let numbers = [size, height, across, depth, code(data_type, *data_type == DataType::UInt16)];
        self.launch(c"mix", rows * size, &[(out, 0), (images, 0), (table, 0)], &numbers);
        out
    }

    /// Every class gets at least `least`.
    pub(crate) fn soft_labels(&mut self, rows: usize, classes: usize, least: f32, table: At) -> At {
        let (out, least) = (self.made(rows * classes * size_of::<f32>()), self.send(Buffer::from_slice_ref([least])));
        self.launch(c"soft_labels", rows * classes, &[(out, 0), (table, 0), (least, 0)], &[classes]);
        out
    }
}
