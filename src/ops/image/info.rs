//! The format and size of image files, from their headers.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::codec;
use crate::base::error::Result;
use crate::ops::header::FileInfo;
use crate::ops::operator::Declaration;
use crate::ops::options::{Parameter, Settings};

pub(crate) static IMAGE_INFO: Declaration = Declaration {
    name: "image_info",
    parameters: &[Parameter::input("column"), Parameter::flag("exif")],
    is_random: false,
    build: |options| {
        let read = if options.is_on("exif") { read::<true> } else { read::<false> };
        Ok(Box::new(FileInfo { kind: "image", fields: FIELDS, read }))
    },
};

const FIELDS: &[(&str, DataType)] =
    &[("format", DataType::Utf8), ("width", DataType::Int64), ("height", DataType::Int64)];

fn read<const EXIF: bool>(bytes: &[u8]) -> Result<Vec<ScalarValue>> {
    let header = codec::header(bytes)?;
    let [height, width] = if EXIF { upright(bytes, &header) } else { stored(&header) };
    Ok(vec![header.format().into(), width.into(), height.into()])
}

/// A struct of `format`, `width` and `height`. Nothing is decoded.
pub fn info(column: Expr) -> Expr {
    IMAGE_INFO.call_typed(&Settings::default().with("column", column))
}

/// Like [`info`], with the size after turning by the EXIF orientation.
pub fn info_with_exif(column: Expr) -> Expr {
    IMAGE_INFO.call_typed(&Settings::default().with("column", column).with("exif", true))
}

fn stored(header: &codec::Header) -> [i64; 2] {
    [header.height, header.width].map(|side| side as i64)
}

fn upright(bytes: &[u8], header: &codec::Header) -> [i64; 2] {
    let [height, width] = stored(header);
    if codec::orientation(bytes, header) >= 5 { [width, height] } else { [height, width] }
}

/// The height and the width of a file as it is stored, and as it stands upright.
pub(crate) fn sizes_of(bytes: &[u8]) -> Result<[[i64; 2]; 2]> {
    let header = codec::header(bytes)?;
    Ok([stored(&header), upright(bytes, &header)])
}
