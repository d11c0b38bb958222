//! A batch of image files, through the GPU's decoder and its operators.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::Float64Type;

use crate::base::error::Result;
use crate::base::notice::warn_once;
use crate::device::{At, DecodedImage, ImageSource, Jpeg, JpegDecoders, Work};
use crate::loader::batch::refuse_nulls;
use crate::loader::columns::{BatchColumn, Tensor};
use crate::ops::image::gpu::{Decoding, ImagePlan};

/// `files` is the column that the host has made for `chain`.
pub(super) fn decode(
    work: &mut Work,
    decoders: &JpegDecoders,
    files: &ArrayRef,
    chain: &Decoding,
) -> Result<BatchColumn<At>> {
    let rows = files.len();
    refuse_nulls(files, rows)?;
    let bytes = files.as_struct().column(0).as_binary_view();
    let table = files.as_struct().column(1).as_fixed_size_list().values().as_primitive::<Float64Type>().values();
    let plans: Vec<_> = table.chunks(chain.numbers()).map(|row| ImagePlan::read(chain, row)).collect();
    let jpeg = |(row, plan): (usize, &ImagePlan)| {
        Some(Jpeg { bytes: bytes.value(row), layout: plan.file?, window: plan.window })
    };
    let jpegs: Vec<_> = plans.iter().enumerate().filter_map(jpeg).collect();
    let mut decoded = decoders.decode(work, &jpegs)?.into_iter();
    let (column, places) = results(work, &plans, chain);
    let table = work.send(table.inner().clone());
    let mut images = Vec::with_capacity(rows);
    for (row, (plan, out)) in plans.iter().zip(places).enumerate() {
        let source = match plan.file.map(|_| decoded.next().flatten()) {
            Some(Some(planes)) => ImageSource::Planes(planes),
            Some(None) => {
                warn_once("nvJPEG does not take some ordinary JPEG files, so the CPU decodes those".to_owned());
                let pixels = (chain.on_cpu)(bytes.value(row), chain.channels, plan.window);
                ImageSource::Pixels(work.send(Buffer::from_vec(pixels.map_err(|error| error.at_element(row, rows))?)))
            }
            None => ImageSource::Pixels(work.send(bytes.value(row).into())),
        };
        let numbers = |place| table.offset((row * chain.numbers() + place) * size_of::<f64>());
        let passes = plan.passes.iter().map(|&(pass, place)| (pass, numbers(place))).collect();
        images.push(DecodedImage { source, window: plan.window, passes, out });
    }
    work.decoded_images(&images, chain).map(|()| column)
}

/// The column, and the place of each image in it. As on the host, it is one tensor if all have one shape.
fn results(work: &mut Work, plans: &[ImagePlan], chain: &Decoding) -> (BatchColumn<At>, Vec<At>) {
    let tensor = |plan: &ImagePlan| {
        let (data_type, shape) = plan.result(chain);
        Tensor { data_type, shape: shape.into(), memory: At::NULL }
    };
    let bytes =
        |image: &Tensor<At>| image.shape.iter().product::<usize>() * image.data_type.primitive_width().unwrap_or(1);
    let mut images: Vec<_> = plans.iter().map(tensor).collect();
    if let Some(first) = images.first().filter(|first| images.iter().all(|image| image.shape == first.shape)) {
        let memory = work.made(images.len() * bytes(first));
        let all =
            Tensor { data_type: first.data_type.clone(), shape: [&[images.len()], &first.shape[..]].concat(), memory };
        return (BatchColumn::Dense(all), (0..images.len()).map(|row| memory.offset(row * bytes(first))).collect());
    }
    images.iter_mut().for_each(|image| image.memory = work.made(bytes(image)));
    let places = images.iter().map(|image| image.memory).collect();
    (BatchColumn::List(images), places)
}
