//! The public functions and methods for videos.

use arrow::datatypes::DataType::{self, Float64, Int64, Utf8};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::chain::VideoFamily;
use super::reader::Reader;
use crate::base::error::Result;
use crate::ops::chain::{ChainBuilder, DECODE, FROM_ARRAY, chain_builder, option_methods, step_methods};
use crate::ops::header::FileInfo;
use crate::ops::image::frames::MAX_PIXELS;
use crate::ops::image::methods::pixel_methods;
use crate::ops::operator::Declaration;
use crate::ops::options::{Parameter, Settings};

/// Decodes this many frames of each file, to `uint8` of frames, height, width and RGB.
///
/// The column holds bytes, or a struct of `bytes` and `path`. Options: `stride`, `start`, `short`, `max_pixels`.
pub fn decode(column: Expr, frames: usize) -> Video {
    Video { chain: ChainBuilder::new(DECODE, column).option("frames", frames) }
}

/// Starts from `uint8` tensors of frames, height, width and 1 to 4 channels.
pub fn from_array(column: Expr) -> Video {
    Video { chain: ChainBuilder::new(FROM_ARRAY, column) }
}

/// A struct of each file's `codec`, `width`, `height`, `frames`, `fps` and `duration` in seconds.
pub fn info(column: Expr) -> Expr {
    VIDEO_INFO.call_typed(&Settings::default().with("column", column))
}

pub(crate) static VIDEO_INFO: Declaration = Declaration {
    name: "video_info",
    parameters: &[Parameter::input("column")],
    is_random: false,
    build: |_| Ok(Box::new(FileInfo { kind: "video", fields: INFO_FIELDS, read: read_info })),
};

const INFO_FIELDS: &[(&str, DataType)] =
    &[("codec", Utf8), ("width", Int64), ("height", Int64), ("frames", Int64), ("fps", Float64), ("duration", Float64)];

fn read_info(bytes: &[u8]) -> Result<Vec<ScalarValue>> {
    let mut reader = Reader::open(bytes, MAX_PIXELS)?;
    let frames = reader.count()?;
    let mut size = [0; 2];
    reader.frames(&mut |_| Ok(vec![0]), false, &mut |_, frame| {
        size = if frame.orientation >= 5 { [frame.height, frame.width] } else { [frame.width, frame.height] };
        Ok(())
    })?;
    let [width, height, count] = [size[0], size[1], frames].map(|number| number as i64);
    let fps = reader.rate();
    let duration = fps.map(|fps| frames as f64 / fps);
    Ok(vec![reader.codec().into(), width.into(), height.into(), count.into(), fps.into(), duration.into()])
}

chain_builder! {
    /// A clip and its image steps. Each method adds a step, or sets an option of the last one.
    ///
    /// A random step draws once for the whole clip. After `normalize`, the frames still come first.
    Video for VideoFamily
}

pixel_methods!(Video);

option_methods! {
    Video:
    /// How many frames lie from one of the clip to the next.
    stride;
    /// The number of the first frame, from 0; or `"random"` or `"center"`.
    start;
    /// For a video that ends before the clip does: `"error"`, `"repeat"` its last frame, or `"loop"`.
    short;
    /// Larger frames are refused. The default is 178,956,970.
    max_pixels;
}
