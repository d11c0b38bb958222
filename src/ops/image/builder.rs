//! Building a chain.

use datafusion::logical_expr::Expr;
use datafusion::prelude::ident;

use super::chain::Chain;
use super::input::{MODES, MOST_PIXELS, Start};
use super::output::{IMAGE, MASKS};
use super::targets::BoxFormat;
use crate::base::error::{Error, Result};
use crate::ops::chain::{Setting, Written};
use crate::ops::{call, call_of};

/// Decodes image files, whatever their format, to `uint8` of height, width and channels.
///
/// The column holds bytes, or Hugging Face's struct of `bytes` and `path`.
pub fn decode(column: Expr) -> Image {
    Image { mode: Some("RGB".to_owned()), ..from_array(column) }
}

/// Starts from `uint8` tensors or nested lists: height, width and, perhaps, 1 to 4 channels.
pub fn from_array(column: Expr) -> Image {
    Image {
        column,
        mode: None,
        exif: false,
        is_for_gpu: false,
        most_pixels: MOST_PIXELS,
        box_format: BoxFormat::Xyxy,
        boxes: None,
        per_box: Vec::new(),
        masks: None,
        written: Written::default(),
    }
}

/// A chain of image steps. Each method adds a step, or sets an option of the last one.
///
/// A wrong parameter fails in [`map`](crate::Dataset::map), or for its row if it is an expression.
#[derive(Clone, Debug)]
#[must_use]
pub struct Image {
    column: Expr,
    mode: Option<String>,
    exif: bool,
    is_for_gpu: bool,
    most_pixels: u64,
    box_format: BoxFormat,
    boxes: Option<Expr>,
    per_box: Vec<String>,
    masks: Option<Expr>,
    pub(super) written: Written,
}

impl Image {
    fn decoding(mut self, option: &str) -> Self {
        if self.mode.is_none() {
            self.written.refuse(format!("{option} is an option of decode, not of from_array"));
        }
        self
    }

    /// What to decode to: `"RGB"`, the default, `"L"` or `"RGBA"`.
    pub fn mode(self, mode: impl Into<String>) -> Self {
        Self { mode: Some(mode.into()), ..self.decoding("mode") }
    }

    /// Whether to stand images upright by their EXIF orientation. Boxes and masks are those of the upright image.
    pub fn exif(self, exif: bool) -> Self {
        Self { exif, ..self.decoding("exif") }
    }

    /// Where JPEG files are decoded: `"cpu"`, the default, or `"cuda"`, the GPU that
    /// [`to_device`](crate::Dataset::to_device) names. All steps of the chain then run there, with the CPU's draws.
    ///
    /// It needs nvJPEG, which does not notice all the damage that the CPU does. Other files are decoded by the CPU.
    pub fn device(mut self, device: impl Into<String>) -> Self {
        let device = device.into();
        if !matches!(&*device, "cpu" | "cuda") {
            let hint = "to_device chooses the GPU";
            self.written.refuse(format!("the device of decode must be \"cpu\" or \"cuda\", not {device:?}; {hint}"));
        }
        Self { is_for_gpu: device == "cuda", ..self.decoding("device") }
    }

    /// Larger images are refused from their header, before anything is allocated. The default is 178,956,970.
    pub fn max_pixels(self, most_pixels: u64) -> Self {
        Self { most_pixels, ..self }
    }

    /// Boxes that follow the geometry. The result is then a struct of `image`, `boxes` and the rest.
    ///
    /// A box of which a step leaves less than a pixel is dropped.
    pub fn boxes(self, column: Expr, box_format: BoxFormat) -> Self {
        Self { boxes: Some(column), box_format, ..self }
    }

    /// List columns with an item for each box, which is dropped with it.
    pub fn per_box(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { per_box: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Masks that follow the geometry: image files of classes, integer tensors, or the `segmentation` of COCO.
    pub fn masks(self, column: Expr) -> Self {
        Self { masks: Some(column), ..self }
    }

    /// The chain as an expression. Fails if a parameter is wrong.
    pub fn build(self) -> Result<Expr> {
        let channels = |mode: &String| {
            let known = MODES.iter().find(|(known, _)| known.eq_ignore_ascii_case(mode)).map(|(_, channels)| *channels);
            known.ok_or_else(|| Error::invalid(format!("mode must be \"RGB\", \"L\" or \"RGBA\", not {mode:?}")))
        };
        let decodes = self.mode.as_ref().map(channels).transpose()?;
        self.check()?;
        if self.is_for_gpu && (self.boxes.is_some() || self.masks.is_some()) {
            return Err(Error::invalid("the GPU does not decode with boxes or masks; leave out device"));
        }
        let mut arguments = vec![self.column];
        let mut add = |argument| {
            arguments.push(argument);
            arguments.len() - 1
        };
        let mut chain = Chain::new(Start {
            decodes,
            exif: self.exif,
            most_pixels: self.most_pixels,
            box_format: self.box_format,
            boxes: self.boxes.map(&mut add),
            per_box: self.per_box.into_iter().map(|name| (name.clone(), add(ident(name)))).collect(),
            masks: self.masks.map(&mut add),
        });
        chain.is_for_gpu = self.is_for_gpu;
        self.written.steps()?.iter().try_for_each(|(name, settings)| chain.push(name, settings, &mut arguments))?;
        Ok(call(chain, arguments))
    }

    fn check(&self) -> Result<()> {
        let names: Vec<_> =
            [IMAGE, "boxes", MASKS].into_iter().chain(self.per_box.iter().map(String::as_str)).collect();
        let twice = (0..names.len()).find(|&at| names[..at].contains(&names[at]));
        let twice = twice.map(|at| format!("the result would have two fields {:?}; rename that column", names[at]));
        let alone = (self.boxes.is_none() && !self.per_box.is_empty()).then(|| "per_box needs boxes".to_owned());
        twice.or(alone).map_or(Ok(()), |mistake| Err(Error::invalid(mistake)))
    }
}

/// `image` with one more step, by its name. A built chain grows; anything else is taken for pixels.
pub(crate) fn with_step(image: Expr, name: &str, settings: &[(String, Setting)]) -> Result<Expr> {
    if let Some((chain, arguments)) = call_of::<Chain>(&image) {
        let (mut chain, mut arguments) = (chain.clone(), arguments.to_vec());
        chain.push(name, settings, &mut arguments)?;
        return Ok(call(chain, arguments));
    }
    with_step(from_array(image).build()?, name, settings)
}

/// A chain of plain images without the `normalize` that ends it, and that step alone on `pixels`.
pub(crate) fn before_normalize(image: &Expr, pixels: Expr) -> Option<(Expr, Expr)> {
    let (chain, arguments) = call_of::<Chain>(image)?;
    let (last, rest) = chain.steps.split_last()?;
    let is_alone = chain.start.boxes.is_none() && chain.start.masks.is_none() && last.places().next().is_none();
    let (name, settings) = last.spelling(arguments).filter(|(name, _)| name == super::steps::NORMALIZE && is_alone)?;
    Some((call(chain.head(rest.len()), arguments.to_vec()), with_step(pixels, &name, &settings).ok()?))
}

pub(crate) fn is_chain(expr: &Expr) -> bool {
    call_of::<Chain>(expr).is_some()
}
