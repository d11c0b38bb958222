//! The steps that start a chain, and the frames that they choose.

use crate::base::error::{Error, Result};
use crate::base::size::counted;
use crate::ops::chain::{DECODE, FROM_ARRAY};
use crate::ops::image::frames::MAX_PIXELS;
use crate::ops::image::medium::{Call, Spec};
use crate::ops::options::Parameter;

/// The bound of a parameter that has no natural one. It keeps out infinities, and sizes whose products would overflow.
const LARGE: f64 = 1e9;
const PIXEL_LIMIT: Parameter = Parameter::whole("max_pixels", 1.0, i32::MAX as f64).or(&[MAX_PIXELS as f64]);

pub(super) const STEPS: &[Spec] = &[
    Spec {
        name: DECODE,
        parameters: &[
            Parameter::whole("frames", 1.0, 1_000_000.0),
            Parameter::whole("stride", 1.0, LARGE).or(&[1.0]),
            Parameter::whole("start", 0.0, LARGE).also(&["random", "center"]).or(&[0.0]),
            Parameter::word("short", &["error", "repeat", "loop"]),
            PIXEL_LIMIT,
        ],
        draws: |step| step.word("start") == "random",
        ..Spec::ALWAYS
    },
    Spec { name: FROM_ARRAY, parameters: &[PIXEL_LIMIT], ..Spec::FIXED },
];

/// The numbers of a clip's frames, in a video of `count`.
pub(super) fn choose(call: &mut Call, count: usize) -> Result<Vec<usize>> {
    let (frames, stride, short) = (call.whole("frames"), call.whole("stride"), call.word("short"));
    let span = (frames - 1) * stride + 1;
    let start = match call.word("start") {
        "random" => call.draws.below(count.saturating_sub(span) + 1),
        "center" => count.saturating_sub(span) / 2,
        _ => call.whole("start"),
    };
    if start >= count || (start + span > count && short == "error") {
        let remedy = if start >= count { "lower start" } else { "ask for fewer, or pass short=\"repeat\" or \"loop\"" };
        let (has, last) = (counted(count as u64, "frame"), start + span - 1);
        return Err(Error::data(format!("this video has {has}, but the clip is frames {start} to {last}; {remedy}")));
    }
    let within = |frame: usize| if short == "loop" { frame % count } else { frame.min(count - 1) };
    Ok((0..frames).map(|nth| within(start + nth * stride)).collect())
}
