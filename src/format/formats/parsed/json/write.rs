//! Writing JSON Lines.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StructArray};
use arrow::datatypes::Field;

use crate::base::error::Result;
use crate::format::columns::json_text::encoder;
use crate::format::write::{Encoding, RowEncoder, WriterSpec, refuse_bfloat16};

pub(super) const WRITER: WriterSpec =
    WriterSpec { check: refuse_bfloat16, encoding: Encoding::Rows(|_, _| Box::new(JsonLines)) };

struct JsonLines;

impl RowEncoder for JsonLines {
    fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let rows = StructArray::from(batch.clone());
        let field = Arc::new(Field::new("", rows.data_type().clone(), false));
        let mut encoder = encoder(&field, &rows)?;
        let mut out = Vec::new();
        for row in 0..batch.num_rows() {
            encoder.encode(row, &mut out);
            out.push(b'\n');
        }
        Ok(out)
    }
}
