//! The format and size of image files, from their headers.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::Expr;

use super::codec;
use super::encoded::{Encoded, check_type};
use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::{Kernel, call};

/// A struct of `format`, `width` and `height`. Nothing is decoded.
pub fn info(column: Expr) -> Expr {
    call(Info { exif: false }, vec![column])
}

/// Like [`info`], with the size after turning by the EXIF orientation.
pub fn info_with_exif(column: Expr) -> Expr {
    call(Info { exif: true }, vec![column])
}

/// The height and the width of a file as it is stored, and as it stands upright.
pub(crate) fn sizes_of(bytes: &[u8]) -> Result<[[i64; 2]; 2]> {
    let header = codec::header(bytes)?;
    let stored @ [height, width] = [header.height, header.width].map(|side| side as i64);
    Ok([stored, if codec::orientation(bytes, &header) >= 5 { [width, height] } else { stored }])
}

struct Info {
    exif: bool,
}

fn fields() -> Fields {
    let types = [("format", DataType::Utf8), ("width", DataType::Int64), ("height", DataType::Int64)];
    types.map(|(name, data_type)| Field::new(name, data_type, true)).into_iter().collect()
}

impl Kernel for Info {
    fn name(&self) -> &str {
        "image_info"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(self.exif).finish()
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        check_type(&arguments[0]).map(|()| DataType::Struct(fields()))
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let files = Encoded::new(&arguments[0])?;
        let read = |row: usize| -> Result<_> {
            let Some(bytes) = files.get(row)? else { return Ok(None) };
            let header = codec::header(&bytes)?;
            let is_turned = self.exif && codec::orientation(&bytes, &header) >= 5;
            Ok(Some((
                header.format(),
                if is_turned { [header.height, header.width] } else { [header.width, header.height] },
            )))
        };
        let found = (0..rows).map(|row| read(row).map_err(|error| files.blame(row, error).at_element(row, rows)));
        let found = found.collect::<Result<Vec<_>>>()?;
        let side =
            |axis: usize| Arc::new(found.iter().map(|own| Some(own.as_ref()?.1[axis] as i64)).collect::<Int64Array>());
        let formats = Arc::new(found.iter().map(|own| Some(own.as_ref()?.0)).collect::<StringArray>());
        let nulls = found.iter().map(Option::is_some).collect();
        Ok(Arc::new(StructArray::try_new(fields(), vec![formats, side(0), side(1)], Some(nulls))?))
    }
}
