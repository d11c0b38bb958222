//! The image and video operators that are not steps, as SQL functions.

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::operators::{Operator, Options, is_space, list_items};
use crate::base::error::Result;
use crate::ops::image::{self, Image, Mixing};
use crate::ops::video;

const MIXING: &[&str] = &["images", "labels", "num_classes", "alpha", "smoothing", "p"];

pub(super) const OPERATORS: [Operator; 8] = [
    Operator {
        name: "image_decode",
        parameters: &["column", "mode", "exif", "boxes", "box_format", "per_box", "masks", "max_pixels", "device"],
        build: |options| {
            let image =
                options.get::<String>("mode")?.into_iter().fold(image::decode(options.column("column")?), Image::mode);
            let image = options.get("exif")?.into_iter().fold(image, Image::exif);
            let image = options.get::<String>("device")?.into_iter().fold(image, Image::device);
            with_targets(options.get("max_pixels")?.into_iter().fold(image, Image::max_pixels), options)
        },
    },
    Operator {
        name: "image_from_array",
        parameters: &["column", "boxes", "box_format", "per_box", "masks"],
        build: |options| with_targets(image::from_array(options.column("column")?), options),
    },
    Operator {
        name: "image_info",
        parameters: &["column", "exif"],
        build: |options| {
            let info = if options.get("exif")? == Some(true) { image::info_with_exif } else { image::info };
            options.column("column").map(info)
        },
    },
    Operator {
        name: "video_info",
        parameters: &["column"],
        build: |options| options.column("column").map(video::info),
    },
    Operator {
        name: "one_hot",
        parameters: &["labels", "num_classes", "smoothing"],
        build: |options| {
            let smoothing = options.get("smoothing")?.unwrap_or(0.0);
            image::one_hot(options.column("labels")?, options.required("num_classes")?, smoothing)
        },
    },
    Operator { name: "mixup", parameters: MIXING, build: |options| mixing(image::mixup, "alpha", options) },
    Operator { name: "cutmix", parameters: MIXING, build: |options| mixing(image::cutmix, "alpha", options) },
    Operator {
        name: "mixup_or_cutmix",
        parameters: &["images", "labels", "num_classes", "mixup_alpha", "cutmix_alpha", "smoothing", "p"],
        build: |options| mixing(image::mixup_or_cutmix, "mixup_alpha", options),
    },
];

fn with_targets(image: Image, options: &Options) -> Result<Expr> {
    let format = options.get("box_format")?.unwrap_or_default();
    let image = options.column("boxes").into_iter().fold(image, |image, boxes| image.boxes(boxes, format));
    let written =
        options.written("per_box").map(|written| list_items(written).unwrap_or_else(|| vec![written.to_vec()]));
    let name = |item: &Vec<Token>| match item.iter().rfind(|token| !is_space(token))? {
        Token::Word(word) => Some(word.value.clone()),
        Token::SingleQuotedString(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    let names: Vec<_> = written.iter().flatten().filter_map(name).collect();
    let mut call = options.column("masks").into_iter().fold(image.per_box(&names), Image::masks).build()?;
    if let Expr::ScalarFunction(call) = &mut call {
        // These arguments are SQL text, so a name has to be quoted.
        for (argument, name) in call.args.iter_mut().skip(2).zip(&names) {
            *argument = datafusion::prelude::ident(format!("\"{name}\""));
        }
    }
    Ok(call)
}

fn mixing(kind: fn(Expr, Expr, usize) -> Mixing, alpha: &str, options: &Options) -> Result<Expr> {
    let mixing = kind(options.column("images")?, options.column("labels")?, options.required("num_classes")?);
    let mixing = options.get(alpha)?.into_iter().fold(mixing, Mixing::alpha);
    let mixing =
        if alpha == "alpha" { mixing } else { mixing.cutmix_alpha(options.get("cutmix_alpha")?.unwrap_or(1.0)) };
    let mixing = options.get("smoothing")?.into_iter().fold(mixing, Mixing::smoothing);
    options.get("p")?.into_iter().fold(mixing, Mixing::probability).build()
}
