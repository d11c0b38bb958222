//! How the rows of an audio chain come in and go out.

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef};

use super::arrays::{self, Arrays};
use super::clip::{Clip, Values};
use super::codec::{self, Wanted};
use super::shape::{AudioShape, Rate};
use super::steps::{self, AudioFamily, OTHER_CLIPS, Spec};
use crate::base::error::{Error, Result};
use crate::ops::chain::{
    Arguments, Branch, Chain, Family, Place, SharedRow, SharesDecode, TensorColumn, TensorRow, make_rows, shape_after,
};
use crate::ops::files::{self, FileColumn};

pub(super) type AudioChain = Chain<AudioFamily>;

impl Family for AudioFamily {
    type Medium = Self;
    const NAME: &'static str = "audio";

    fn specs() -> impl Iterator<Item = &'static Spec> {
        steps::all()
    }

    fn check(chain: &AudioChain) -> Result<()> {
        if chain.decodes() {
            shape_after(&chain.steps, AudioShape::SAMPLES)?;
        }
        Ok(())
    }

    fn output_field(chain: &AudioChain, arguments: &[FieldRef]) -> Result<Field> {
        for (step, name) in chain.steps.iter().flat_map(|step| OTHER_CLIPS.map(|name| (step, name))) {
            let checked = step.field(name, arguments).map(|field| arrays::check_choices(field)).transpose();
            checked.map_err(|error| error.noting(&format!("as {name} of {}", step.spec.name)))?;
        }
        last_shape(chain, &arguments[0])?.field()
    }

    fn run(chain: &AudioChain, arguments: &Arguments, output: &Field) -> Result<ArrayRef> {
        let input = AudioInput::new(chain, arguments)?;
        let shape = last_shape(chain, &arguments.fields[0])?;
        let mut column = TensorColumn::new(output, arguments.rows())?;
        let rows = make_rows(column.places(), |row, place| {
            input.with_row(chain, arguments, row, |clip| {
                let mut clip = placed(clip, place);
                arguments.apply(&chain.steps, row, &mut clip)?;
                finish(clip, &shape)
            })
        })?;
        column.finish(rows.iter().map(Option::as_ref))
    }
}

impl SharesDecode for AudioFamily {
    /// Only the start's own options spare an audio decoder any work.
    fn decode_cost(_: &AudioChain) -> Option<f64> {
        Some(1.0)
    }

    fn run_shared(branches: &[Branch<Self>], places: Vec<Vec<Place>>) -> Result<Vec<SharedRow>> {
        let Branch { chain: first, arguments } = &branches[0];
        let input = AudioInput::new(first, arguments)?;
        let shapes = branches.iter().map(|branch| last_shape(branch.chain, &arguments.fields[0]));
        let shapes = shapes.collect::<Result<Vec<_>>>()?;
        make_rows(places.into_iter(), |row, places| {
            input.with_row(first, arguments, row, |mut decoded| {
                arguments.call(first.start(), row).run(&mut decoded)?;
                let mut made = Vec::with_capacity(branches.len());
                for ((branch, shape), place) in branches.iter().zip(&shapes).zip(places) {
                    let copy =
                        Clip::of_samples(decoded.values.to_vec(), decoded.channels, decoded.rate, decoded.max_samples);
                    let mut clip = placed(copy, place);
                    branch.arguments.apply(branch.chain.rest(), row, &mut clip)?;
                    made.push(finish(clip, shape)?);
                }
                Ok(made)
            })
        })
    }
}

fn first_shape(chain: &AudioChain, column: &Field) -> Result<AudioShape> {
    if chain.decodes() {
        return files::check_type(column.data_type(), "audio").map(|()| AudioShape::SAMPLES);
    }
    arrays::plan(column, chain.start().number("rate").map(|rate| rate as u32), chain.start().is_on("features"))
}

/// What is known of the result of `chain` on `column`.
pub(super) fn last_shape(chain: &AudioChain, column: &Field) -> Result<AudioShape> {
    shape_after(&chain.steps, first_shape(chain, column)?)
}

#[expect(clippy::large_enum_variant, reason = "there is one for a batch")]
enum AudioInput {
    Files(FileColumn),
    Arrays(Box<Arrays>),
}

impl AudioInput {
    fn new(chain: &AudioChain, arguments: &Arguments) -> Result<Self> {
        let (field, column) = (&arguments.fields[0], &arguments.arrays[0]);
        if chain.decodes() {
            return FileColumn::new(column).map(Self::Files);
        }
        Ok(Self::Arrays(Box::new(Arrays::new(field, column, first_shape(chain, field)?)?)))
    }

    /// What `work` makes of a row, unless that is null. The clip still has the rate that it was stored with.
    fn with_row<'c, T>(
        &self,
        chain: &AudioChain,
        arguments: &Arguments,
        row: usize,
        work: impl FnOnce(Clip<'c>) -> Result<T>,
    ) -> Result<Option<T>> {
        let start = arguments.call(chain.start(), row);
        let max_samples = start.whole("max_samples");
        let work = |clip: Clip<'c>| clip.check_finite().and_then(|()| work(clip));
        match self {
            Self::Arrays(arrays) => arrays.clip(row, max_samples)?.map(work).transpose(),
            Self::Files(files) => files.with_file(row, |bytes| {
                let start = start.checked()?;
                let mono = start.step.is_on("mono");
                let wanted =
                    Wanted { offset: start.number("offset"), duration: start.stated("duration"), mono, max_samples };
                work(codec::decode(&bytes, wanted)?)
            }),
        }
    }
}

/// Gives a clip its place in the batch, into which a step that makes values of that size writes them.
fn placed<'a>(clip: Clip<'a>, place: Place<'a>) -> Clip<'a> {
    // SAFETY: any bits are a valid `f32`. Rows are whole numbers of them in an aligned buffer.
    Clip { place: place.map(|place| unsafe { place.align_to_mut().1 }), ..clip }
}

fn finish(clip: Clip, shape: &AudioShape) -> Result<TensorRow> {
    debug_assert!(!matches!(shape.rate, Rate::Known(rate) if rate != clip.rate));
    match (clip.values, clip.place) {
        (Values::Placed(_), _) => Ok(TensorRow::default()),
        (Values::Owned(values), None) => {
            Ok(TensorRow::new(shape.sides([clip.channels, clip.bins, clip.length]), values.into()))
        }
        (Values::Owned(values), Some(place)) if values.len() == place.len() => {
            place.copy_from_slice(&values);
            Ok(TensorRow::default())
        }
        (Values::Owned(_), Some(_)) => Err(Error::data("this row does not have the shape that its column states")),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Float32Array;
    use arrow::datatypes::Float32Type;

    use crate::ops::audio::from_array;
    use crate::ops::testing::{evaluate, failure, input, tensors, values};

    #[test]
    fn steps_apply_in_their_order() {
        let stereo = tensors(Float32Array::from(vec![0.25, 0.0, 0.25, -0.25]), &[2, 2]);
        let chain = from_array(input()).downmix().normalize("peak").pad_or_trim(3).fill(9).build().unwrap();
        let found = values::<Float32Type>(&evaluate(&chain, &stereo).unwrap());
        assert!(found.iter().zip([1.0, -0.5, 9.0]).all(|(found, wanted)| (found - wanted).abs() < 1e-4), "{found:?}");
    }

    #[test]
    fn samples_that_are_not_finite_are_refused() {
        let samples = tensors(Float32Array::from(vec![0.0, f32::NAN]), &[2]);
        assert!(failure(&from_array(input()).build().unwrap(), &samples).contains("NaN or infinite"));
    }
}
