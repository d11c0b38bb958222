//! The steps of all families by their names, for SQL and for other languages.

use datafusion::logical_expr::Expr;

#[cfg(feature = "audio")]
use super::audio;
use super::chain::{Medium, Setting, Spec, is_start};
use super::volume;
#[cfg(feature = "image")]
use super::{image, video};
use crate::base::error::{Error, Result};

type WithStep = fn(Expr, &str, &[(String, Setting)]) -> Result<Expr>;

struct Family {
    name: &'static str,
    with_step: WithStep,
    continues: fn(&Expr) -> bool,
    parameters_of: fn(&str) -> Option<Vec<&'static str>>,
}

const FAMILIES: &[Family] = &[
    #[cfg(feature = "image")]
    Family {
        name: "image",
        with_step: |input, name, settings| match video::is_chain(&input) {
            true => video::with_step(input, name, settings),
            false => image::builder::with_step(input, name, settings),
        },
        continues: |input| image::builder::is_chain(input) || video::is_chain(input),
        parameters_of: |name| image::named(name).map(|spec| parameters("image", spec)),
    },
    #[cfg(feature = "image")]
    Family {
        name: "video",
        with_step: video::with_step,
        continues: video::is_chain,
        parameters_of: |name| video::named(name).or_else(|| image::named(name)).map(|spec| parameters("video", spec)),
    },
    #[cfg(feature = "audio")]
    Family {
        name: "audio",
        with_step: audio::with_step,
        continues: audio::is_chain,
        parameters_of: |name| audio::named(name).map(|spec| parameters("audio", spec)),
    },
    Family {
        name: "volume",
        with_step: volume::with_step,
        continues: volume::is_chain,
        parameters_of: |name| volume::named(name).map(|spec| parameters("volume", spec)),
    },
];

fn named(family: &str) -> Option<&'static Family> {
    FAMILIES.iter().find(|known| known.name == family)
}

fn parameters<M: Medium>(family: &'static str, spec: &Spec<M>) -> Vec<&'static str> {
    let input = if is_start(spec.name) { "column" } else { family };
    [input].into_iter().chain(spec.all_parameters().map(|parameter| parameter.name)).collect()
}

/// Fails if a family or an operator, as SQL or a saved plan names it, belongs to a feature that this build lacks.
pub(crate) fn check_feature(name: &str) -> Result<()> {
    let feature = match (name.split('_').next(), name) {
        (Some("audio"), _) => "audio",
        (Some("image" | "video"), _) | (_, "one_hot" | "mixup" | "cutmix" | "mixup_or_cutmix" | "mix_images") => {
            "image"
        }
        _ => return Ok(()),
    };
    // Each of these features brings the family of its name.
    named(feature).map(drop).ok_or_else(|| Error::needs_feature(feature, &format!("the operator {name}")))
}

/// `input` with one more step of a family, which is `"image"`, `"audio"`, `"video"` or `"volume"`.
///
/// A chain of that family grows. Anything else is taken for a column of arrays.
pub fn with_step(family: &str, input: Expr, name: &str, settings: &[(String, Setting)]) -> Result<Expr> {
    check_feature(family)?;
    let family = named(family).ok_or_else(|| Error::invalid(format!("there are no steps for {family:?}")))?;
    (family.with_step)(input, name, settings)
}

/// Whether a step of the family would join `input`, and not take it as its argument.
pub(crate) fn continues(family: &str, input: &Expr) -> bool {
    named(family).is_some_and(|family| (family.continues)(input))
}

/// The parameters of a step in their order, after the name of its input.
pub(crate) fn parameters_of(family: &str, name: &str) -> Option<Vec<&'static str>> {
    (named(family)?.parameters_of)(name)
}
