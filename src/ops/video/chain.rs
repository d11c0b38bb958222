//! How the rows of a video chain come in and go out. The steps after its start are those of images.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, UInt8Type};

use super::reader::Reader;
use super::starts;
use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::ops::chain::{Arguments, Chain, Family, Place, TensorColumn, TensorRow, is_start, make_rows};
use crate::ops::files::{self, FileColumn};
use crate::ops::image::ImageFamily;
use crate::ops::image::frames::{Frame, FrameSteps};
use crate::ops::image::medium::Spec;
use crate::ops::tensor::{Stated, Tensors};

const SHAPE: &str = "it must be uint8 [frames, height, width, 1 to 4 channels]";

pub(super) struct VideoFamily;

impl Family for VideoFamily {
    type Medium = ImageFamily;
    const NAME: &'static str = "video";

    fn specs() -> impl Iterator<Item = &'static Spec> {
        starts::STEPS.iter().chain(ImageFamily::specs().filter(|spec| !is_start(spec.name)))
    }

    fn check(chain: &Chain<Self>) -> Result<()> {
        chain.start().fixed("frames")?;
        frame_steps(chain)?.field([None; 4]).map(drop)
    }

    fn output_field(chain: &Chain<Self>, arguments: &[FieldRef]) -> Result<Field> {
        if chain.decodes() {
            files::check_type(arguments[0].data_type(), "video")?;
            return frame_steps(chain)?.field([chain.start().whole("frames"), None, None, Some(3)]);
        }
        let Stated { values, shape, .. } = Stated::of_any(&arguments[0])?;
        match shape[..] {
            [frames, height, width, channels @ (None | Some(1..=4))] if values.is_integer() => {
                frame_steps(chain)?.field([frames, height, width, channels])
            }
            _ => Err(Error::invalid(format!("this is not a video: {SHAPE}; for files, use decode"))),
        }
    }

    fn run(chain: &Chain<Self>, arguments: &Arguments, output: &Field) -> Result<ArrayRef> {
        let steps = frame_steps(chain)?;
        let write = |clip: &mut ClipWriter, row, nth, frame: Frame| {
            steps.write(frame, arguments, row, |shape, bytes| clip.frame(nth, shape, bytes))
        };
        let mut column = TensorColumn::new(output, arguments.rows())?;
        let rows = if chain.decodes() {
            let files = FileColumn::new(&arguments.arrays[0])?;
            make_rows(column.places(), |row, place| {
                files.with_file(row, |bytes| {
                    // A start that proves too late is drawn afresh from this call, or late ones would be likelier.
                    let mut start = arguments.call(chain.start(), row).checked()?;
                    let mut clip = ClipWriter::new(start.whole("frames"), place);
                    Reader::open(&bytes, steps.max_pixels)?.frames(
                        &mut |count| starts::choose(&mut start, count),
                        chain.start().word("start") == "center",
                        &mut |nth, frame| write(&mut clip, row, nth, frame),
                    )?;
                    Ok(clip.finish())
                })
            })?
        } else {
            let tensors = Tensors::new(&arguments.fields[0], &arguments.arrays[0])?.cast(&DataType::UInt8)?;
            make_rows(column.places(), |row, place| {
                let Some((range, shape)) = tensors.get(row) else { return Ok(None) };
                let (&[frames, height, width, channels @ 1..=4], false) = (shape, range.is_empty()) else {
                    return Err(Error::data(format!("the shape {shape:?} is not that of a video; {SHAPE}")));
                };
                let mut clip = ClipWriter::new(frames, place);
                let all = &tensors.values.as_primitive::<UInt8Type>().values()[range];
                for (nth, pixels) in all.chunks_exact(all.len() / frames).enumerate() {
                    let frame = Frame { pixels, height, width, stored_width: width, channels, orientation: 1 };
                    write(&mut clip, row, nth, frame)?;
                }
                Ok(Some(clip.finish()))
            })?
        };
        column.finish(rows.iter().map(Option::as_ref))
    }
}

fn frame_steps(chain: &Chain<VideoFamily>) -> Result<FrameSteps<'_>> {
    FrameSteps::new(chain.rest(), chain.start().fixed("max_pixels")?[0] as u64)
}

/// The frames of one row, as they are written.
struct ClipWriter<'a> {
    frames: usize,
    place: Place<'a>,
    /// The memory of a row that has no place.
    buffer: Option<Pooled>,
    /// The shape of the first frame that was written.
    shape: Option<[usize; 3]>,
}

impl<'a> ClipWriter<'a> {
    fn new(frames: usize, place: Place<'a>) -> Self {
        Self { frames, place, buffer: None, shape: None }
    }

    /// The memory of the `nth` frame.
    fn frame(&mut self, nth: usize, shape: [usize; 3], bytes: usize) -> Result<&mut [u8]> {
        let size = self.frames * bytes;
        if *self.shape.get_or_insert(shape) != shape || self.place.as_ref().is_some_and(|place| place.len() != size) {
            return Err(Error::data("the size of the frames changes within this clip; resize to a height and a width"));
        }
        if size > i32::MAX as usize {
            return Err(Error::data("this clip would be over 2 GiB; ask for fewer frames, or resize them"));
        }
        let all = match (&mut self.place, &mut self.buffer) {
            (Some(place), _) => &mut **place,
            (None, Some(buffer)) => buffer.bytes(),
            (None, buffer) => buffer.insert(Pooled::new(size)?).bytes(),
        };
        Ok(&mut all[nth * bytes..][..bytes])
    }

    fn finish(self) -> TensorRow {
        let shape = [&[self.frames][..], &self.shape.unwrap_or_default()].concat();
        self.buffer.map(|buffer| TensorRow::new(shape, buffer.finish())).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::UInt8Array;

    use super::*;
    use crate::ops::testing::{evaluate, input, tensors, values};
    use crate::ops::video::from_array;

    #[test]
    fn all_frames_of_a_clip_get_one_draw() {
        let clips = tensors(UInt8Array::from([1, 2, 3, 4].repeat(64)), &[2, 1, 2, 1]);
        let flipped =
            values::<UInt8Type>(&evaluate(&from_array(input()).random_flip().build().unwrap(), &clips).unwrap());
        let kinds: std::collections::BTreeSet<_> = flipped.as_chunks::<4>().0.iter().copied().collect();
        assert_eq!(Vec::from_iter(kinds), [[1, 2, 3, 4], [2, 1, 4, 3]]);
    }
}
