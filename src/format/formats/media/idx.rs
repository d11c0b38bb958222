//! The IDX files of MNIST and its kin. They are small, so they are read into memory.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::table::{column, in_memory};
use crate::base::error::{Error, InFile, Result};
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::open::listing::{Listed, refuse_pointers};
use crate::format::{OpenOptions, Source};
use crate::ops::tensor;

pub(crate) static FORMAT: FormatSpec = FormatSpec::new(
    "idx",
    Opener::Listing { is_data: |file| is_named(&file.path), open: |files, _, options| open(files, options) },
);

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn is_named(path: &Path) -> bool {
    ["idx1-ubyte", "idx3-ubyte"].iter().any(|end| name_of(path).trim_end_matches(".gz").ends_with(end))
}

/// The shape, and the values.
fn read(file: &Listed) -> Result<(Vec<usize>, Buffer)> {
    refuse_pointers(vec![file])?;
    let mut bytes = file.read()?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let packed = std::mem::take(&mut bytes);
        flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes).map_err(|error| {
            Error::data(format!("the compressed data is damaged or cut short ({error}); fetch it again"))
        })?;
    }
    let rank = match bytes[..] {
        [0, 0, 8, rank @ (1 | 3 | 4), ..] => usize::from(rank),
        [0, 0, 8..=14, _, ..] => {
            return Err(Error::data("only IDX files of labels or images in unsigned bytes can be read"));
        }
        _ => return Err(Error::data("this is not an IDX file; check the download")),
    };
    let shape: Vec<_> =
        bytes[4..].as_chunks().0.iter().take(rank).map(|&side| u32::from_be_bytes(side) as usize).collect();
    let size = shape.iter().try_fold(1_usize, |size, &side| size.checked_mul(side));
    if shape.len() < rank || shape[1..].contains(&0) || size != Some(bytes.len() - 4 - 4 * rank) {
        let found = bytes.len();
        return Err(Error::data(format!(
            "the header states the shape {shape:?}, but there are {found} bytes; fetch the file again"
        )));
    }
    Ok((shape, Buffer::from(bytes).slice(4 + 4 * rank)))
}

fn labels_beside(images: &Listed) -> Result<Option<Listed>> {
    let name = name_of(&images.path);
    let plain = name.trim_end_matches(".gz").replace("images", "labels").replace("idx3", "idx1");
    if name.trim_end_matches(".gz") == plain {
        return Ok(None);
    }
    images.beside(&plain)?.map_or_else(|| images.beside(&format!("{plain}.gz")), |labels| Ok(Some(labels)))
}

fn open(files: Vec<Listed>, _: &OpenOptions) -> Result<Arc<dyn Source>> {
    let mut sets: Vec<_> =
        files.iter().filter(|file| !file.in_folder || is_named(&file.path)).map(|file| &file.path).collect();
    if sets.iter().any(|path| !name_of(path).contains("idx1")) {
        sets.retain(|path| !name_of(path).contains("idx1"));
    }
    // torchvision keeps each file both packed and unpacked.
    sets.dedup_by_key(|path| path.with_file_name(name_of(path).trim_end_matches(".gz")));
    let path = match sets[..] {
        [only] => only,
        [] => return Err(Error::invalid("no file there is named like an IDX file; open the one that you mean")),
        [first, second, ..] => {
            let (first, second) = (first.display(), second.display());
            return Err(Error::invalid(format!("{first} and {second} are different sets; open one, or concat them")));
        }
    };
    let classes =
        |values: &Buffer| column("label", values.iter().map(|&class| i64::from(class)).collect::<Int64Array>());
    let file = files.iter().find(|file| file.path == *path).unwrap_or(&files[0]);
    let (shape, values) = read(file).in_file(path)?;
    let rows = shape[0];
    let mut columns = Vec::new();
    if let [_, height, width, ..] = shape[..] {
        let sides = [height, width, shape.get(3).copied().unwrap_or(1)].map(Some);
        let field = tensor::field("image", DataType::UInt8, &sides, "HWC").in_file(path)?;
        let images = tensor::array(field.data_type(), values, rows, std::iter::empty(), None)?;
        columns.push((field, images));
        if let Some(beside) = labels_beside(file)? {
            let (shape, labels) = read(&beside).in_file(&beside.path)?;
            if shape != [rows] {
                let message =
                    format!("these labels have the shape {shape:?}, but there are {rows} images; fetch both again");
                return Err(Error::data(message).in_file(&beside.path));
            }
            columns.push(classes(&labels));
        }
    } else {
        columns.push(classes(&values));
    }
    Ok(Arc::new(in_memory(columns, rows)?.read_from(path)))
}
