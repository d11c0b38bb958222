//! Every operator and every family of steps, by name. SQL, saved plans and other languages find them here.

use datafusion::logical_expr::Expr;

use super::chain::{Steps, is_start};
use super::operator::Declaration;
use super::options::{Kind, Parameter, Part, Settings};
use super::udf::SavedCall;
use crate::base::error::{Error, Result};

/// Each name in upper case, with its declaration or else the Cargo feature that this build lacks for it.
type Table<T> = &'static [(&'static str, Result<&'static T, &'static str>)];

macro_rules! table {
    ($($module:ident::$name:ident $(if $feature:literal)?,)*) => {&[$(
        $(#[cfg(feature = $feature)])?
        (stringify!($name), Ok(&super::$module::$name)),
        $(#[cfg(not(feature = $feature))] (stringify!($name), Err($feature)),)?
    )*]};
}

static OPERATORS: Table<Declaration> = table! {
    audio::AUDIO_INFO if "audio",
    image::CUTMIX if "image",
    image::IMAGE_INFO if "image",
    image::MIXUP if "image",
    image::MIXUP_OR_CUTMIX if "image",
    image::ONE_HOT if "image",
    length::LENGTH,
    random::RANDOM_CHOICE,
    random::RANDOM_COIN,
    random::RANDOM_NORMAL,
    random::RANDOM_UNIFORM,
    text::CHAT,
    text::ENCODE_TEXT,
    text::MASK_TOKENS,
    text::NORMALIZE,
    text::REMOVE_STOP_WORDS,
    text::TOKENIZE,
    video::VIDEO_INFO if "image",
};

/// The step `resize` of the family `image` has the name `image_resize`.
static FAMILIES: Table<Steps> = table! {
    audio::AUDIO if "audio",
    image::IMAGE if "image",
    video::VIDEO if "image",
    volume::VOLUME,
};

/// Fails if `name` belongs to a feature that this build lacks.
fn find<T>(table: Table<T>, name: &str) -> Result<Option<&'static T>> {
    let found = table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, entry)| *entry);
    found.transpose().map_err(|feature| Error::needs_feature(feature, &format!("the operator {name}")))
}

/// An operator, or a step of a family.
pub(crate) struct Entry {
    /// The inputs and the options, in the order that SQL takes them.
    pub(crate) parameters: Vec<Parameter>,
    target: Target,
}

enum Target {
    Operator(&'static Declaration),
    Step(&'static Steps, String),
}

impl Entry {
    /// The entry of this name, if there is one. Fails if it belongs to a feature that this build lacks.
    pub(crate) fn named(name: &str) -> Result<Option<Self>> {
        if let Some(declaration) = find(OPERATORS, name)? {
            return Ok(Some(Self { parameters: declaration.parameters.into(), target: Target::Operator(declaration) }));
        }
        let Some((family, step)) = name.split_once('_') else { return Ok(None) };
        let Some(family) = find(FAMILIES, family)? else { return Ok(None) };
        let input = Parameter::input(if is_start(step) { "column" } else { family.name });
        Ok((family.parameters)(step).map(|options| Self {
            parameters: [input].into_iter().chain(options).collect(),
            target: Target::Step(family, step.to_owned()),
        }))
    }

    /// The family whose chain this step would lengthen, if `input` is such a chain.
    fn family_of(&self, input: &Expr) -> Option<&'static Steps> {
        let Target::Step(family, step) = &self.target else { return None };
        // The frames of a video take the steps of images.
        let video = find(FAMILIES, "video").ok().flatten().filter(|_| family.name == "image");
        [*family].into_iter().chain(video).find(|family| !is_start(step) && (family.is_chain)(input))
    }

    /// Whether a call would join the chain `input`, and not take it as an argument.
    pub(crate) fn lengthens(&self, input: &Expr) -> bool {
        self.family_of(input).is_some()
    }

    /// A call of the operator, or a chain with the step. Fails if a setting is wrong.
    pub(crate) fn call(&self, mut settings: Settings) -> Result<Expr> {
        match &self.target {
            Target::Operator(declaration) => declaration.call(&settings),
            Target::Step(family, step) => {
                let name = self.parameters[0].name;
                let input = settings.remove(name);
                let Some([Part::Expr(input)]) = input.as_ref().map(|input| input.parts()) else {
                    return Err(Error::invalid(format!("{}_{step} needs its argument {name}", family.name)));
                };
                (self.family_of(input).unwrap_or(family).with_step)(Expr::clone(input), step, &settings)
            }
        }
    }
}

/// A call of the operator or the step `name`. Fails if there is none, or if a setting is wrong.
pub fn call_operator(name: &str, settings: Settings) -> Result<Expr> {
    Entry::named(name)?.ok_or_else(|| Error::invalid(format!("there is no operator {name:?}")))?.call(settings)
}

/// Every operator and step of this build, with its name.
pub(crate) fn entries() -> impl Iterator<Item = (String, Entry)> {
    let operators = OPERATORS.iter().filter_map(|(_, declaration)| Some(declaration.ok()?.name.to_owned()));
    let families = FAMILIES.iter().filter_map(|(_, family)| family.ok());
    let steps = families.flat_map(|family| (family.names)().into_iter().map(|step| format!("{}_{step}", family.name)));
    operators.chain(steps).filter_map(|name| Entry::named(&name).ok().flatten().map(|entry| (name, entry)))
}

/// A JSON object of every operator and step, each an object of its parameters in order.
pub fn operators_json() -> String {
    let describe = |entry: Entry| {
        let parameters = entry.parameters.into_iter().map(|parameter| (parameter.name, parameter.to_json()));
        parameters.collect::<serde_json::Value>()
    };
    entries().map(|(name, entry)| (name, describe(entry))).collect::<serde_json::Value>().to_string()
}

/// Builds a call again from what its kernel saved. It gets new random keys.
pub(crate) fn rebuild(saved: SavedCall) -> Result<Expr> {
    let SavedCall { name, inputs, tokenizer, mut settings, steps } = saved;
    let lacks_inputs = || Error::data(format!("the operator {name} lacks its arguments"));
    if let Some(family) = find(FAMILIES, &name)? {
        let column = inputs.into_iter().next().ok_or_else(lacks_inputs)?;
        return steps.iter().try_fold(column, |chain, (step, settings)| (family.with_step)(chain, step, settings));
    }
    let unknown = || Error::data(format!("there is no operator {name:?}; upgrade arrowfeed"));
    let declaration = find(OPERATORS, &name)?.ok_or_else(unknown)?;
    let mut inputs = inputs.into_iter();
    for parameter in declaration.parameters.iter().filter(|parameter| parameter.kind == Kind::Input) {
        match inputs.next() {
            Some(input) => settings.set(parameter.name, input),
            None if parameter.is_optional() => {}
            None => return Err(lacks_inputs()),
        }
    }
    if let Some(tokenizer) = tokenizer {
        settings = settings.with_tokenizer(&tokenizer);
    }
    declaration.call(&settings)
}

#[cfg(test)]
#[cfg(all(feature = "audio", feature = "image"))]
mod tests {
    use datafusion::prelude::ident;

    use super::*;
    use crate::ops::kernel_of;

    #[test]
    fn each_line_has_the_name_of_its_declaration() {
        assert!(OPERATORS.iter().all(|(name, declaration)| declaration.unwrap().name == name.to_lowercase()));
        assert!(FAMILIES.iter().all(|(name, family)| family.unwrap().name == name.to_lowercase()));
    }

    /// Saved plans hold inputs by their place.
    #[test]
    fn only_the_last_input_of_an_operator_is_optional() {
        for (name, declaration) in OPERATORS {
            let inputs = declaration.unwrap().parameters.iter().filter(|parameter| parameter.kind == Kind::Input);
            assert!(inputs.rev().skip(1).all(|input| !input.is_optional()), "{name}");
        }
    }

    #[test]
    fn an_operator_of_an_absent_feature_names_the_feature() {
        let error = find::<Declaration>(&[("ONE_HOT", Err("image"))], "one_hot").unwrap_err().to_string();
        assert!(error.contains("one_hot") && error.contains("image"), "{error}");
    }

    #[test]
    fn an_image_step_lengthens_a_video_chain() {
        let clip = call_operator("video_from_array", Settings::default().with("column", ident("clip"))).unwrap();
        let Expr::ScalarFunction(call) =
            call_operator("image_invert", Settings::default().with("image", clip)).unwrap()
        else {
            panic!("not a call")
        };
        assert_eq!((kernel_of(&call.func).unwrap().name(), &call.args[..]), ("video_invert", &[ident("clip")][..]));
    }
}
