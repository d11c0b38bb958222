//! How the GPU comes by a column.

use std::fmt;

use arrow::datatypes::{DataType, FieldRef};

use crate::exec::batching::Batching;
use crate::format::schema::{children, is_number};
use crate::ops::audio::gpu::Features;
use crate::ops::image::gpu::{Blend, Decoding, Passes};

/// A `table` is a column of the host's plan, with the draws for each row.
#[derive(Clone)]
pub(crate) enum Value {
    /// A column of the host's plan. Whatever is not numbers stays there.
    Sent(FieldRef),
    /// A preloaded column, at the batch's row numbers.
    Kept(FieldRef),
    /// Preloaded lists, padded with a value. Without one, their mask.
    Padded {
        lists: FieldRef,
        batching: Box<Batching>,
        value: Option<f64>,
    },
    /// The lengths of preloaded lists.
    Lengths(FieldRef),
    Widened(Box<Value>, DataType),
    Images {
        pixels: Box<Value>,
        passes: Passes,
        table: Option<FieldRef>,
    },
    /// `files` is a column of the host's plan.
    Decoded {
        files: FieldRef,
        decoding: Decoding,
    },
    /// `draws` has a table for each step that masks. The host computes `check` only for its failures.
    Features {
        input: Box<Value>,
        features: Features,
        draws: Vec<FieldRef>,
        check: Option<FieldRef>,
    },
    Mixed {
        images: Box<Value>,
        blend: Blend,
        table: FieldRef,
    },
    SoftLabels {
        classes: usize,
        least: f32,
        table: FieldRef,
    },
    Fields(Vec<(FieldRef, Value)>),
    Field(Box<Value>, String),
}

pub(crate) fn holds_numbers(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => holds_numbers(values),
        _ => is_number(data_type) || children(data_type).iter().any(|child| holds_numbers(child.data_type())),
    }
}

/// Whether the one type holds every value of the other, but for the rounding of large integers.
pub(super) fn widens(from: &DataType, to: &DataType) -> bool {
    let (have, want) = (from.primitive_width().unwrap_or(0), to.primitive_width().unwrap_or(0));
    let fits = match (from.is_floating(), to.is_floating()) {
        (false, true) => want > 2 || have < 2,
        (true, false) => false,
        _ => have < want && !(from.is_signed_integer() && to.is_unsigned_integer()),
    };
    is_number(from) && is_number(to) && (fits || from == to)
}

impl Value {
    /// Shows `visit` this value and all that it is made from.
    pub(crate) fn each<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::Widened(input, _)
            | Self::Images { pixels: input, .. }
            | Self::Features { input, .. }
            | Self::Mixed { images: input, .. }
            | Self::Field(input, _) => input.each(visit),
            Self::Fields(fields) => fields.iter().for_each(|(_, value)| value.each(visit)),
            Self::Sent(_)
            | Self::Kept(_)
            | Self::Padded { .. }
            | Self::Lengths(_)
            | Self::Decoded { .. }
            | Self::SoftLabels { .. } => {}
        }
    }

    /// Whether this value passes `test`, or any that it is made from.
    pub(crate) fn involves(&self, test: fn(&Self) -> bool) -> bool {
        let mut passes = false;
        self.each(&mut |value| passes |= test(value));
        passes
    }

    /// The preloaded column that this is made from, if it is.
    pub(crate) fn preloaded(&self) -> Option<&FieldRef> {
        match self {
            Self::Kept(field) | Self::Padded { lists: field, .. } => Some(field),
            Self::Widened(input, _) => input.preloaded(),
            _ => None,
        }
    }

    pub(crate) fn is_decoded(&self) -> bool {
        matches!(self, Self::Decoded { .. })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let type_of = |data_type| crate::expr::cast::innermost(data_type).to_string().to_lowercase();
        let then = |steps: &[&str]| steps.iter().map(|step| format!(", then {step}")).collect::<String>();
        match self {
            Self::Sent(field) if !holds_numbers(field.data_type()) => f.write_str("stays on the host"),
            Self::Sent(field) if matches!(field.data_type(), DataType::Struct(_)) => f.write_str("upload"),
            Self::Sent(field) => write!(f, "upload {}", type_of(field.data_type())),
            Self::Kept(field) => write!(f, "gather preloaded {}", type_of(field.data_type())),
            Self::Padded { value: Some(value), .. } => write!(f, "gather preloaded lists, padded with {value}"),
            Self::Padded { .. } => f.write_str("mask preloaded lists"),
            Self::Lengths(_) => f.write_str("measure preloaded lists"),
            Self::Widened(input, to) => write!(f, "{input}, then cast to {}", type_of(to)),
            Self::Images { pixels, passes, .. } => write!(f, "{pixels}{}", then(&passes.steps)),
            Self::Decoded { decoding, .. } => write!(f, "decode JPEG{}", then(&decoding.steps)),
            Self::Features { input, features, .. } => write!(f, "{input}{}", then(&features.names)),
            Self::Mixed { images, .. } => write!(f, "{images}, then mix"),
            Self::SoftLabels { classes, .. } => write!(f, "soft labels of {classes} classes"),
            Self::Fields(fields) => {
                let parts: Vec<_> = fields.iter().map(|(field, value)| format!("{}: {value}", field.name())).collect();
                write!(f, "{{{}}}", parts.join("; "))
            }
            Self::Field(input, name) => write!(f, "{input}, then its field {name}"),
        }
    }
}
