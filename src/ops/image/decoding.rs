//! The host's part of a chain that is decoded on the GPU.
//!
//! It reads each file's header, and runs the steps on an image of that size without pixels, so it makes the CPU's
//! draws. Crops that come first become the decoder's window. A file that the GPU does not take is decoded here.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder, StructArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::chain::ImageChain;
use super::codec;
use super::gpu::{Decoding, ImagePlan, Kind, Pass, RecordedPass, Rect};
use super::input::{ImageInput, Start};
use super::output::End;
use super::passes::{kinds_of, sized};
use super::raster::Raster;
use super::sample::{ImageSample, check_pixels};
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::chain::{Arguments, make_rows};
use crate::ops::memory::zeroed;
use crate::ops::{FieldKernel, call, call_of, tensor};

/// Whether `expr` is a chain that asks to be decoded on the GPU.
pub(crate) fn decodes_on_gpu(expr: &Expr) -> bool {
    call_of::<ImageChain>(expr).is_some_and(|(chain, _)| Start::of(chain.start()).is_for_gpu)
}

/// What the GPU does, and the column that the host makes for it. `None` unless `expr` [`decodes_on_gpu`].
pub(crate) fn decoding(expr: &Expr) -> Result<Option<(Decoding, Expr)>> {
    let Some((chain, arguments)) = call_of::<ImageChain>(expr).filter(|_| decodes_on_gpu(expr)) else {
        return Ok(None);
    };
    let kinds = chain.rest().iter().map(kinds_of).collect::<Result<Vec<_>>>()?;
    let decoding = Decoding {
        channels: Start::of(chain.start()).decodes.unwrap_or_default(),
        kinds: kinds.concat(),
        normalizing: End::of(chain.rest())?.normalizing(),
        steps: chain.rest().iter().map(|step| step.spec.name).collect(),
        on_cpu: decode_on_cpu,
    };
    let planner = Planner { chain: chain.clone(), kinds, decoding: decoding.clone() };
    Ok(Some((decoding, call(planner, arguments.to_vec()))))
}

fn decode_on_cpu(bytes: &[u8], channels: usize, window: Rect) -> Result<Vec<u8>> {
    let mut pixels = zeroed::<u8>(window.height * window.width * channels)?;
    codec::decode(bytes, &codec::header(bytes)?, channels, window, &mut pixels).map(|()| pixels)
}

/// Gives a struct of each row's `bytes`, which are a file or pixels, and the `table` of its [`ImagePlan`].
struct Planner {
    chain: ImageChain,
    /// The kinds of pass of each step.
    kinds: Vec<Vec<Kind>>,
    decoding: Decoding,
}

/// The part of the image that a step with these passes reads, if that is a plain crop.
fn part_read(kinds: &[Kind], numbers: &[f64], before: (usize, usize), after: (usize, usize)) -> Option<Rect> {
    let ([top, left], (height, width)) = match (kinds, numbers) {
        ([Kind::Frame { .. }], &[top @ (0.0..), left @ (0.0..), 1.0, 1.0, ..]) => ([top, left], after),
        ([Kind::Resize { is_across: false, .. }, _], &[top, height, left, width])
        | ([Kind::Resize { is_across: true, .. }, _], &[left, width, top, height]) => {
            ([top, left], (height as usize, width as usize))
        }
        _ => return None,
    };
    let part = Rect { top: top as usize, left: left as usize, height, width };
    (part.top + height <= before.0 && part.left + width <= before.1).then_some(part)
}

impl Planner {
    /// Crops `image` to what has to be decoded, and gives the passes that are left, each with its numbers.
    fn record(
        &self,
        image: &mut Raster,
        max_pixels: u64,
        arguments: &Arguments,
        row: usize,
    ) -> Result<Vec<Option<RecordedPass>>> {
        let (height, width) = image.size();
        let mut blank = ImageSample::new(Raster::borrowed(&[], height, width, image.channels), u64::MAX);
        let mut passes = Vec::with_capacity(self.decoding.kinds.len());
        for (step, kinds) in self.chain.rest().iter().zip(&self.kinds) {
            let mut before = blank.image.size();
            blank.record = Some(Vec::new());
            arguments.call(step, row).run(&mut blank)?;
            let mut numbers = blank.record.take().unwrap_or_default();
            let after = blank.image.size();
            check_pixels(after, max_pixels)?;
            if let Some(part) = part_read(kinds, &numbers, before, after).filter(|_| passes.iter().all(Option::is_none))
            {
                image.crop(part);
                before = image.size();
                numbers = match kinds[..] {
                    [Kind::Frame { .. }] => Vec::new(),
                    [Kind::Resize { is_across: true, .. }, _] => vec![0.0, part.width as f64, 0.0, part.height as f64],
                    _ => vec![0.0, part.height as f64, 0.0, part.width as f64],
                };
            }
            let mut rest = &numbers[..];
            let with_numbers = |pass: Pass| Some((pass, rest.split_off(..pass.kind.numbers())?.to_vec()));
            passes.extend(sized(kinds, before, after).map(with_numbers));
        }
        Ok(passes)
    }

    fn plan(&self, input: &ImageInput, arguments: &Arguments, row: usize) -> Result<Option<(Buffer, Vec<f64>)>> {
        input.with_row(row, |ImageSample { image, .. }| {
            let passes = self.record(image, input.start.max_pixels, arguments, row)?;
            let (bytes, layout) = image.plain_jpeg().unzip();
            let file = bytes.map(|bytes| input.stored(row).unwrap_or_else(|| bytes.into()));
            let table = ImagePlan::write(&self.decoding, layout, image.window, &passes);
            let mut decoded = || {
                let mut pixels = zeroed::<u8>(image.len())?;
                image.copy_to(&mut pixels).map(|()| Buffer::from_vec(pixels))
            };
            Ok((file.map_or_else(&mut decoded, Ok)?, table))
        })
    }

    fn parts(&self) -> Result<Vec<Field>> {
        Ok(vec![Field::new("bytes", DataType::BinaryView, true), tensor::table_field(self.decoding.numbers())?])
    }
}

impl FieldKernel for Planner {
    fn name(&self) -> &str {
        "files_for_the_gpu"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(self.chain.fingerprint()).finish()
    }

    fn shares_rows(&self) -> bool {
        true
    }

    fn output_field(&self, _: &[FieldRef]) -> Result<Field> {
        Ok(Field::new_struct("files", self.parts()?, true))
    }

    fn run_on(&self, fields: &[FieldRef], arrays: &[ArrayRef], _: &Field, rows: usize) -> Result<ArrayRef> {
        let arguments = Arguments::new(&self.chain.steps, fields, arrays)?;
        let input = ImageInput::new(self.chain.start(), &arguments)?;
        let planned = make_rows(0..rows, |row, _| self.plan(&input, &arguments, row))?;
        let nulls: NullBuffer = planned.iter().map(Option::is_some).collect();
        let (mut files, mut table) = (BinaryViewBuilder::with_capacity(rows), Vec::new());
        for (row, planned) in planned.into_iter().enumerate() {
            let (bytes, numbers) = planned.unwrap_or_default();
            let len = i32::try_from(bytes.len()).map_err(|_| Error::too_large())?;
            let block = files.append_block(bytes);
            files.try_append_view(block, 0, len as u32)?;
            table.extend(numbers);
            table.resize((row + 1) * self.decoding.numbers(), 0.0);
        }
        let parts = self.parts()?;
        let table = tensor::array(parts[1].data_type(), table.into(), rows, std::iter::empty(), None)?;
        Ok(Arc::new(StructArray::try_new(parts.into(), vec![Arc::new(files.finish()), table], Some(nulls))?))
    }
}
