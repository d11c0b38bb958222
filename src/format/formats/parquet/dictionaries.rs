//! Reading strings as the dictionary that they are stored as.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::{Parquet, decode_as};
use crate::base::error::Result;
use crate::format::DictionaryScan;
use crate::format::read::catalog::Catalog;
use crate::format::read::decoder::{Decoder, Sink, decode_all};

/// Every piece brings its dictionary along, so a large one would cost more than it saves.
const MAX_DICTIONARY_BYTES: usize = 32 << 10;

fn coded(field: &Field) -> Option<Field> {
    let values = Some(field.data_type().clone()).filter(|text| matches!(text, DataType::Utf8 | DataType::LargeUtf8))?;
    Some(field.clone().with_data_type(DataType::Dictionary(DataType::Int32.into(), values.into())))
}

struct Coded(Arc<Parquet>, Field);

impl Decoder for Coded {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn catalog(&self) -> &Catalog {
        &self.0.catalog
    }

    fn decode(&self, chunk: usize, column: usize, ranges: &[Range<u64>], sink: Sink) -> Result<()> {
        let mut chunk = self.0.chunk(chunk, column, ranges)?;
        if let Some(chunk) = &mut chunk
            && let Some(field) = coded(&chunk.decoded)
        {
            chunk.decoded = Arc::new(field);
        }
        decode_as(chunk.as_ref(), None, &self.1, ranges, sink)
    }
}

/// It goes by a few row groups. Others that are stored plainly are read more slowly, but alike.
pub(super) fn scan(parquet: &Arc<Parquet>, column: usize) -> Option<DictionaryScan> {
    let (field, last) = (coded(parquet.catalog.schema.field(column))?, parquet.catalog.rows.total().checked_sub(1)?);
    let is_small = |row: u64| {
        let chunk = parquet.sample(column, row).ok()??;
        let leaf = chunk.leaves.first()?;
        Some(
            (1..=MAX_DICTIONARY_BYTES)
                .contains(&leaf.index.offset(0).checked_sub(leaf.column.byte_range().0 as usize)?),
        )
    };
    let decoder = Coded(Arc::clone(parquet), field);
    let are_small = [1, 2, 3].into_iter().all(|quarter| is_small(last / 4 * quarter) == Some(true));
    are_small.then(|| Arc::new(move |rows| decode_all(&decoder, column, &[rows])) as _)
}
