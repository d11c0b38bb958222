//! The format and size of image files, from their headers.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::codec;
use crate::base::error::Result;
use crate::ops::call;
use crate::ops::header::Header;

const INFO: Header = Header {
    name: "image_info",
    kind: "image",
    fields: &[("format", DataType::Utf8), ("width", DataType::Int64), ("height", DataType::Int64)],
    variant: false,
    read: |bytes, exif| {
        let header = codec::header(bytes)?;
        let [height, width] = if exif { upright(bytes, &header) } else { stored(&header) };
        Ok(vec![header.format().into(), width.into(), height.into()])
    },
};

/// A struct of `format`, `width` and `height`. Nothing is decoded.
pub fn info(column: Expr) -> Expr {
    call(INFO, vec![column])
}

/// Like [`info`], with the size after turning by the EXIF orientation.
pub fn info_with_exif(column: Expr) -> Expr {
    call(Header { variant: true, ..INFO }, vec![column])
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
