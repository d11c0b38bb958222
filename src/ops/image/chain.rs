//! How the rows of an image chain come in and go out.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::input::{ImageInput, Start};
use super::medium::{ImageFamily, Spec};
use super::output::{End, IMAGE, MASKS, output_array};
use super::raster::Raster;
use super::sample::ImageSample;
use super::steps::{self, NORMALIZE};
use crate::base::error::{Error, Result};
use crate::ops::chain::{
    Arguments, Branch, Chain, Family, Place, SharedRow, SharesDecode, TensorColumn, make_rows, shape_after, with_step,
};
use crate::ops::{call, call_of, tensor};

pub(super) type ImageChain = Chain<ImageFamily>;

impl Family for ImageFamily {
    type Medium = Self;
    const NAME: &'static str = "image";

    fn specs() -> impl Iterator<Item = &'static Spec> {
        steps::all()
    }

    fn check(chain: &ImageChain) -> Result<()> {
        let start = Start::of(chain.start());
        check_targets(&start)?;
        End::of(chain.rest())?;
        shape_after(chain.rest(), start.shape()).map(drop)
    }

    fn output_field(chain: &ImageChain, arguments: &[FieldRef]) -> Result<Field> {
        let start = Start::of(chain.start());
        End::of(chain.rest())?.field(&start, shape_after(chain.rest(), start.plan(arguments)?)?, arguments)
    }

    fn run(chain: &ImageChain, arguments: &Arguments, output: &Field) -> Result<ArrayRef> {
        let rows = arguments.rows();
        let input = ImageInput::new(chain.start(), arguments)?;
        let end = End::of(chain.rest())?;
        if let DataType::FixedSizeList(..) = output.data_type()
            && let Some(mut all) = input.as_one_image().filter(|all| ignores_rows(chain, &end, all))
        {
            let values = end.image(&mut all, None)?.values.unwrap_or_default();
            return tensor::array(output.data_type(), values, rows, std::iter::empty(), None);
        }
        let parts = tensor::members(output);
        let mut images = TensorColumn::new(parts.first().map_or(output, |image| image), rows)?;
        let mut masks = input.start.masks.and(parts.last()).map(|field| TensorColumn::new(field, rows)).transpose()?;
        let make = |row, places| {
            input.with_row(row, |sample| {
                arguments.apply(chain.rest(), row, sample)?;
                end.finish(&input, sample, places)
            })
        };
        let places = images.places_with(masks.as_mut());
        let finished = if input.is_light(rows) {
            let make = |(row, places)| make(row, places).map_err(|error| error.at_element(row, rows));
            places.enumerate().map(make).collect::<Result<_>>()?
        } else {
            make_rows(places, make)?
        };
        output_array(output, &input, images, masks, &finished)
    }
}

/// Fails unless the start's boxes, masks and their companions go together.
fn check_targets(start: &Start) -> Result<()> {
    let per_box = start.per_box.iter().map(|(name, _)| name.as_str());
    let names: Vec<_> = [IMAGE, "boxes", MASKS].into_iter().chain(per_box).collect();
    let mistake = match (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
        Some(at) => format!("the result would have two fields {:?}; rename that column", names[at]),
        None if start.boxes.is_none() && !start.per_box.is_empty() => "per_box needs boxes".to_owned(),
        None if start.is_for_gpu && start.has_targets() => {
            "the GPU does not decode with boxes or masks; leave out device".to_owned()
        }
        None => return Ok(()),
    };
    Err(Error::invalid(mistake))
}

/// Whether the chain only changes each value where it lies, and so need not know where one image ends.
fn ignores_rows(chain: &ImageChain, end: &End, all: &ImageSample) -> bool {
    chain.rest().len() == 1 && matches!(end, End::Normalized(_)) && (all.image.channels == 1 || !end.is_planar())
}

impl SharesDecode for ImageFamily {
    fn decode_cost(chain: &ImageChain) -> Option<f64> {
        let start = Start::of(chain.start());
        let gives_pixels = matches!(End::of(chain.rest()), Ok(End::Pixels | End::Normalized(_)));
        // A horizontal flip reads no pixels, so a crop after it still goes into the decoder.
        let mut names = chain.rest().iter().map(|step| step.spec.name);
        let first = names.find(|name| !["horizontal_flip", "random_flip"].contains(name));
        // The costs are low estimates for JPEG. Half of a decode is reading the codes, which stops at a crop's last row,
        // and half is making pixels, which only the crop needs. So three resized crops share, or five of any size.
        let cost = match first {
            // Even with small scales, this ends three quarters down the image, and covers a quarter of it.
            Some("random_resized_crop") => 0.5,
            // A tiny crop ends halfway down, on average.
            Some("crop" | "center_crop" | "random_crop") => 0.25,
            _ => 1.0,
        };
        (gives_pixels && !start.is_for_gpu && !start.has_targets()).then_some(cost)
    }

    fn run_shared(branches: &[Branch<Self>], places: Vec<Vec<Place>>) -> Result<Vec<SharedRow>> {
        let input = ImageInput::new(branches[0].chain.start(), &branches[0].arguments)?;
        let ends = branches.iter().map(|branch| End::of(branch.chain.rest())).collect::<Result<Vec<_>>>()?;
        make_rows(places.into_iter(), |row, places| {
            input.with_row(row, |decoded| {
                let (height, width) = decoded.image.size();
                let channels = decoded.image.channels;
                let pixels = decoded.image.pixels()?;
                let mut made = Vec::with_capacity(branches.len());
                for ((branch, end), place) in branches.iter().zip(&ends).zip(places) {
                    let image = Raster::borrowed(pixels, height, width, channels);
                    let mut sample = ImageSample::new(image, input.start.max_pixels);
                    branch.arguments.apply(branch.chain.rest(), row, &mut sample)?;
                    made.push(end.image(&mut sample, place)?);
                }
                Ok(made)
            })
        })
    }
}

/// The start of `chain` and the `count` steps after it, as a chain that the CPU decodes.
pub(super) fn head_on_cpu(chain: &ImageChain, count: usize) -> ImageChain {
    let mut head = chain.head(count);
    head.steps[0].options.clear("device");
    head
}

/// A chain of plain images without the `normalize` that ends it, and that step alone on `pixels`.
pub(crate) fn before_normalize(image: &Expr, pixels: Expr) -> Option<(Expr, Expr)> {
    let (chain, arguments) = call_of::<ImageChain>(image)?;
    let (last, rest) = chain.rest().split_last()?;
    if last.spec.name != NORMALIZE || Start::of(chain.start()).has_targets() {
        return None;
    }
    let normalized = with_step::<ImageFamily>(pixels, NORMALIZE, &last.settings(arguments)).ok()?;
    Some((call(head_on_cpu(chain, rest.len()), arguments.to_vec()), normalized))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, AsArray, BinaryArray, UInt8Array};
    use arrow::datatypes::{Float32Type, UInt8Type};

    use crate::ops::image::{decode, from_array};
    use crate::ops::testing::{evaluate, input, plain, tensors, values};

    #[test]
    fn steps_apply_in_their_order() {
        let images = tensors(UInt8Array::from_iter_values(0..12), &[2, 3]);
        let chain = from_array(input()).horizontal_flip().crop(1, 0, 1, 2).invert().build().unwrap();
        assert_eq!(values::<UInt8Type>(&evaluate(&chain, &images).unwrap()), [250, 251, 244, 245]);
    }

    #[test]
    fn normalize_puts_the_channels_first() {
        let image = tensors(UInt8Array::from(vec![0, 255, 255, 0, 0, 255]), &[1, 2, 3]);
        let normalized = evaluate(&from_array(input()).normalize(0.5, 0.5).build().unwrap(), &image).unwrap();
        let rounded: Vec<_> = values::<Float32Type>(&normalized).into_iter().map(f32::round).collect();
        assert_eq!(rounded, [-1.0, -1.0, 1.0, -1.0, 1.0, 1.0]);
    }

    #[test]
    fn masks_follow_the_geometry_but_not_the_colours() {
        let images = tensors(UInt8Array::from_iter_values(0..4), &[2, 2]);
        let (field, both) =
            evaluate(&from_array(input()).masks(input()).vertical_flip().invert().build().unwrap(), &images).unwrap();
        let member = |nth| values::<UInt8Type>(&(field.clone(), both.as_struct().column(nth).clone()));
        assert_eq!((member(0), member(1)), (vec![253, 252, 255, 254], vec![2, 3, 0, 1]));
    }

    #[test]
    fn a_null_file_gives_a_null_of_zeros() {
        let files = plain(BinaryArray::from(vec![None, Some(&b"P5 2 1 255 \x07\x09"[..])]));
        let cropped = evaluate(&decode(input()).mode("L").center_crop((1, 2)).build().unwrap(), &files).unwrap();
        assert_eq!((values::<UInt8Type>(&cropped), cropped.1.is_null(0)), (vec![0, 0, 7, 9], true));
    }
}
