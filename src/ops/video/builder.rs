//! Building a chain.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::reader::Reader;
use super::with_step;
use crate::base::error::Result;
use crate::ops::call;
use crate::ops::chain::{DECODE, FROM_ARRAY, Written, option_methods, step_methods};
use crate::ops::header::Header;
use crate::ops::image::frames::MOST_PIXELS;
use crate::ops::image::methods::pixel_methods;

/// Decodes this many frames of each file, to `uint8` of frames, height, width and RGB.
///
/// The column holds bytes, or a struct of `bytes` and `path`. Options: `stride`, `start`, `short`, `max_pixels`.
pub fn decode(column: Expr, frames: usize) -> Video {
    Video { column, written: Written::starting(DECODE, [("frames", frames.into())]) }
}

/// Starts from `uint8` tensors of frames, height, width and 1 to 4 channels.
pub fn from_array(column: Expr) -> Video {
    Video { column, written: Written::starting(FROM_ARRAY, []) }
}

/// A struct of each file's `codec`, `width`, `height`, `frames`, `fps` and `duration` in seconds.
pub fn info(column: Expr) -> Expr {
    use DataType::{Float64, Int64, Utf8};
    let read = |bytes: &[u8], _| {
        let (mut reader, mut size) = (Reader::open(bytes, MOST_PIXELS)?, [0; 2]);
        let frames = reader.count()?;
        reader.frames(&mut |_| Ok(vec![0]), false, &mut |_, frame| {
            size = if frame.orientation >= 5 { [frame.height, frame.width] } else { [frame.width, frame.height] };
            Ok(())
        })?;
        let ([width, height, count], fps) = ([size[0], size[1], frames].map(|own| own as i64), reader.rate());
        let duration = fps.map(|fps| frames as f64 / fps);
        Ok(vec![reader.codec().into(), width.into(), height.into(), count.into(), fps.into(), duration.into()])
    };
    const FIELDS: &[(&str, DataType)] = &[
        ("codec", Utf8),
        ("width", Int64),
        ("height", Int64),
        ("frames", Int64),
        ("fps", Float64),
        ("duration", Float64),
    ];
    call(Header { name: "video_info", kind: "video", fields: FIELDS, variant: false, read }, vec![column])
}

/// A clip and its image steps. Each method adds a step, or sets an option of the last one.
///
/// A random step draws once for the whole clip. After `normalize`, the frames still come first.
#[derive(Clone, Debug)]
#[must_use]
pub struct Video {
    column: Expr,
    written: Written,
}

impl Video {
    /// The chain as an expression. Fails if a parameter is wrong.
    pub fn build(self) -> Result<Expr> {
        self.written.build(self.column, with_step)
    }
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
