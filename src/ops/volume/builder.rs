//! The public functions and methods for volumes.

use datafusion::logical_expr::Expr;

use super::steps::VolumeFamily;
use crate::ops::chain::{ChainBuilder, DECODE, FROM_ARRAY, chain_builder, option_methods, step_methods};

/// Decodes the bytes of `.npy` or `.npz` files, of `ndim` dimensions. Pickled objects are refused.
///
/// Options: `dtype`, `key`, `labels`, `labels_key`, `channel_axis`, `max_bytes`.
pub fn decode(column: Expr, ndim: usize) -> Volume {
    Volume { chain: ChainBuilder::new(DECODE, column).option("ndim", ndim) }
}

/// Starts from tensors or nested lists of numbers. Options: `labels`, `channel_axis`.
pub fn from_array(column: Expr) -> Volume {
    Volume { chain: ChainBuilder::new(FROM_ARRAY, column) }
}

chain_builder! {
    /// A chain of steps on volumes. Each method adds a step, or sets an option of the last one.
    ///
    /// With `labels`, the result is a struct of `volume` and `labels`.
    Volume for VolumeFamily
}

step_methods! {
    Volume:
    /// This part. What lies outside is padded. Options: `axes`, `fill`.
    crop(start, size);
    /// The middle, padded where the volume is smaller. Options: `axes`, `fill`.
    center_crop(size);
    /// A part from anywhere, padded where the volume is smaller. Options: `axes`, `fill`, `foreground`.
    random_crop(size);
    /// One margin for all sides, or one before and one after for each axis. Options: `axes`, `fill`, `mode`.
    pad(padding);
    /// Reverses these axes.
    flip(axes);
    /// Reverses each axis with the probability 0.5. Option: `axes`.
    random_flip();
    /// As torch's `interpolate`. Labels take the nearest value. Options: `axes`, `interpolation`, `antialias`.
    resize(size);
    /// Puts all the axes in this order.
    transpose(axes);
    /// To a type by NumPy's name. For integers, it rounds and saturates.
    cast(dtype);
    /// Keeps the values within these.
    clip(min, max);
    /// To `float32` with mean 0 and deviation 1, for each channel. Options: `mean`, `std`, `nonzero`.
    normalize();
}

option_methods! {
    Volume:
    /// The chance that the last step applies to a row, or that `random_flip` applies to an axis.
    probability as p;
    /// The type to decode to. The default is `"float32"`. An integer type must hold every value.
    dtype;
    /// The array to take from an `.npz` file that has several.
    key;
    /// Classes that follow the geometry: tensors, or files that are decoded to `uint8`.
    labels;
    /// Like `key`, for the labels.
    labels_key;
    /// The axis of the channels, which steps leave alone and the labels may lack.
    channel_axis;
    /// A compressed array that would be larger is refused. The default is 2 GiB.
    max_bytes;
    /// The axes to work on. Negative ones count from the last.
    axes;
    /// The value of padding. That of labels is 0.
    fill;
    /// The chance that the crop is centred on a label other than 0.
    foreground;
    /// `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
    mode;
    /// `"linear"` or `"nearest"`.
    interpolation;
    /// Whether shrinking averages all the values that it covers.
    antialias;
    /// One number, or one for each channel, in place of the volume's own mean.
    mean;
    /// The same for its standard deviation.
    std;
    /// Whether to leave the zeros as they are, and out of the statistics.
    nonzero;
}
