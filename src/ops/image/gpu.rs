//! What the GPU is told of image operators. It is plain data, so that plans and uploads build without the operators.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::Expr;

use crate::base::error::Result;

pub(crate) type FieldOf<'a> = &'a dyn Fn(&Expr) -> Result<FieldRef>;
pub(super) type Size = (usize, usize);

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
    /// That of its result.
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
    /// That of the images that go in.
    pub(crate) size: Size,
    pub(crate) channels: usize,
    pub(crate) all: Vec<Pass>,
    pub(crate) normalizing: Option<Normalizing>,
    pub(crate) steps: Vec<&'static str>,
}

impl Passes {
    /// How many the table has for each image.
    pub(crate) fn numbers(&self) -> usize {
        self.all.iter().map(|pass| pass.kind.numbers()).sum()
    }

    /// The type and the shape of a resulting image.
    pub(crate) fn result(&self) -> (DataType, [usize; 3]) {
        let (height, width) = self.all.last().map_or(self.size, |pass| pass.size);
        match &self.normalizing {
            Some(how) if how.is_planar => (how.data_type.clone(), [self.channels, height, width]),
            how => (how.as_ref().map_or(DataType::UInt8, |how| how.data_type.clone()), [height, width, self.channels]),
        }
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
