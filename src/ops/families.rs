//! The steps of all families by their names, for SQL and for other languages.

use datafusion::logical_expr::Expr;

use super::chain::{Medium, Setting, Spec, is_start};
use super::{audio, image, video, volume};
use crate::base::error::{Error, Result};

/// `input` with one more step of a family, which is `"image"`, `"audio"`, `"video"` or `"volume"`.
///
/// A chain of that family grows. Anything else is taken for a column of arrays.
pub fn with_step(family: &str, input: Expr, name: &str, settings: &[(String, Setting)]) -> Result<Expr> {
    match family {
        "image" if !video::is_chain(&input) => image::builder::with_step(input, name, settings),
        "image" | "video" => video::with_step(input, name, settings),
        "audio" => audio::with_step(input, name, settings),
        "volume" => volume::with_step(input, name, settings),
        _ => Err(Error::invalid(format!("there are no steps for {family:?}"))),
    }
}

/// Whether a step of the family would join `input`, and not take it as its argument.
pub(crate) fn continues(family: &str, input: &Expr) -> bool {
    match family {
        "image" => image::builder::is_chain(input) || video::is_chain(input),
        "audio" => audio::is_chain(input),
        "video" => video::is_chain(input),
        _ => volume::is_chain(input),
    }
}

/// The parameters of a step in their order, after the name of its input.
pub(crate) fn parameters_of(family: &str, name: &str) -> Option<Vec<&'static str>> {
    fn of<M: Medium>(family: &'static str, spec: &Spec<M>) -> Vec<&'static str> {
        let input = if is_start(spec.name) { "column" } else { family };
        [input].into_iter().chain(spec.all_parameters().map(|parameter| parameter.name)).collect()
    }
    match family {
        "image" => image::named(name).map(|spec| of("image", spec)),
        "audio" => audio::named(name).map(|spec| of("audio", spec)),
        "video" => video::named(name).or_else(|| image::named(name)).map(|spec| of("video", spec)),
        "volume" => volume::named(name).map(|spec| of("volume", spec)),
        _ => None,
    }
}
