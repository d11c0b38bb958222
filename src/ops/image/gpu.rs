//! What the GPU is told of image operators. It is plain data, so that plans and uploads build without the operators.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::Expr;

use crate::base::error::Result;

pub(crate) type FieldOf<'a> = &'a dyn Fn(&Expr) -> Result<FieldRef>;
/// A height and a width.
pub(crate) type Size = (usize, usize);

/// A part of an image, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rect {
    pub(crate) top: usize,
    pub(crate) left: usize,
    pub(crate) height: usize,
    pub(crate) width: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Frame { edge: usize },
    Resize { filter: usize, is_across: bool },
    Warp { is_smooth: bool },
    Tone { needs_mean: bool },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pass {
    pub(crate) kind: Kind,
    /// The size of the pass's result.
    pub(crate) size: Size,
}

impl Kind {
    pub(crate) fn numbers(self) -> usize {
        match self {
            Self::Frame { .. } => 8,
            Self::Warp { .. } => 13,
            Self::Resize { .. } | Self::Tone { .. } => 2,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Normalizing {
    /// Four scales and four shifts.
    pub(crate) terms: [f32; 8],
    pub(crate) is_planar: bool,
    pub(crate) data_type: DataType,
}

#[derive(Clone, Debug)]
pub(crate) struct Passes {
    /// The size of the images that go in.
    pub(crate) size: Size,
    pub(crate) channels: usize,
    pub(crate) all: Vec<Pass>,
    pub(crate) normalizing: Option<Normalizing>,
    pub(crate) steps: Vec<&'static str>,
}

impl Passes {
    /// How many numbers the table has for each image.
    pub(crate) fn numbers(&self) -> usize {
        self.all.iter().map(|pass| pass.kind.numbers()).sum()
    }

    /// The type and the shape of a resulting image.
    pub(crate) fn result(&self) -> (DataType, [usize; 3]) {
        result(self.normalizing.as_ref(), self.all.last().map_or(self.size, |pass| pass.size), self.channels)
    }
}

fn result(normalizing: Option<&Normalizing>, (height, width): Size, channels: usize) -> (DataType, [usize; 3]) {
    match normalizing {
        Some(how) if how.is_planar => (how.data_type.clone(), [channels, height, width]),
        how => (how.map_or(DataType::UInt8, |how| how.data_type.clone()), [height, width, channels]),
    }
}

/// A chain that starts from files. The sizes of its passes are known only for each row, as an [`ImagePlan`].
#[derive(Clone, Debug)]
pub(crate) struct Decoding {
    pub(crate) channels: usize,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) normalizing: Option<Normalizing>,
    pub(crate) steps: Vec<&'static str>,
    /// Decodes a window of a file, to that many channels.
    pub(crate) on_cpu: fn(&[u8], usize, Rect) -> Result<Vec<u8>>,
}

impl Decoding {
    /// How many numbers the table has for each image.
    pub(crate) fn numbers(&self) -> usize {
        ImagePlan::LEADING + self.kinds.iter().map(|kind| 2 + kind.numbers()).sum::<usize>()
    }
}

/// A pass, with its numbers for one image.
pub(super) type RecordedPass = (Pass, Vec<f64>);

/// How the samples of a JPEG file lie.
#[derive(Clone, Copy, Default)]
pub(crate) struct JpegLayout {
    pub(crate) size: Size,
    /// The pixels down and across that a sample of chroma stands for.
    pub(crate) stretch: (usize, usize),
    pub(crate) is_grey: bool,
}

/// What is done to one file. In a table, it is the layout, the window, and then for each pass its size and its numbers.
/// A layout or a pass of no size is absent.
pub(crate) struct ImagePlan {
    /// Without it, the bytes are the pixels of the window.
    pub(crate) file: Option<JpegLayout>,
    pub(crate) window: Rect,
    /// Each pass, with the place of its numbers in the row.
    pub(crate) passes: Vec<(Pass, usize)>,
}

impl ImagePlan {
    const LEADING: usize = 9;

    pub(super) fn write(
        chain: &Decoding,
        file: Option<JpegLayout>,
        window: Rect,
        passes: &[Option<RecordedPass>],
    ) -> Vec<f64> {
        let JpegLayout { size, stretch, is_grey } = file.unwrap_or_default();
        let layout = [size.0, size.1, stretch.0, stretch.1, is_grey.into()];
        let window = [window.top, window.left, window.height, window.width];
        let mut row: Vec<_> = layout.into_iter().chain(window).map(|number| number as f64).collect();
        for (kind, pass) in chain.kinds.iter().zip(passes) {
            match pass {
                Some((Pass { size, .. }, numbers)) => row.extend([size.0 as f64, size.1 as f64].iter().chain(numbers)),
                None => row.resize(row.len() + 2 + kind.numbers(), 0.0),
            }
        }
        row
    }

    pub(crate) fn read(chain: &Decoding, row: &[f64]) -> Self {
        let [rows, columns, down, across, is_grey, top, left, height, width] =
            std::array::from_fn(|nth| row[nth] as usize);
        let file =
            (rows > 0).then_some(JpegLayout { size: (rows, columns), stretch: (down, across), is_grey: is_grey == 1 });
        let (mut passes, mut place) = (Vec::new(), Self::LEADING);
        for &kind in &chain.kinds {
            let size = (row[place] as usize, row[place + 1] as usize);
            passes.extend((size.0 > 0).then_some((Pass { kind, size }, place + 2)));
            place += 2 + kind.numbers();
        }
        Self { file, window: Rect { top, left, height, width }, passes }
    }

    /// The type and the shape of the resulting image.
    pub(crate) fn result(&self, chain: &Decoding) -> (DataType, [usize; 3]) {
        let size = self.passes.last().map_or((self.window.height, self.window.width), |(pass, _)| pass.size);
        result(chain.normalizing.as_ref(), size, chain.channels)
    }
}

/// Which steps move to the GPU.
#[derive(Clone, Copy)]
pub(crate) enum Cut<'a> {
    All,
    LastNormalize,
    /// From the first step with an argument that passes the test.
    FromFirst(&'a dyn Fn(&Expr) -> bool),
}

/// A chain, taken apart.
pub(crate) struct Tail {
    /// Gives the `uint8` images that go into the passes.
    pub(crate) head: Expr,
    pub(crate) passes: Passes,
    pub(crate) table: Option<Expr>,
}

/// How the values of an image lie.
#[derive(Clone, Debug)]
pub(crate) struct Blend {
    pub(crate) planes: usize,
    pub(crate) height: usize,
    pub(crate) width: usize,
    /// The values of a pixel within a plane.
    pub(crate) depth: usize,
    pub(crate) data_type: DataType,
}

/// Mixup, CutMix or `one_hot`, taken apart for the GPU.
pub(crate) struct Mixed {
    /// `one_hot` has none.
    pub(crate) images: Option<(Expr, Blend)>,
    pub(crate) classes: usize,
    pub(crate) least: f32,
    /// The draws and the labels, which the host works out.
    pub(crate) table: Expr,
}
