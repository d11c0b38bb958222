//! Reading a footer, with allowances for how some writers fill it.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::schema::types::SchemaDescriptor;

use super::repair::repaired_footer;
use crate::base::error::{Error, Result};
use crate::format::features;
use crate::format::schema::places_in;
use crate::format::schema::with_children;

/// A file's metadata, with what it takes to find any one column without a search.
pub(super) struct Footer {
    pub(super) metadata: ArrowReaderMetadata,
    /// The file's schema, with the features of datasets as our own types.
    pub(super) translated: Schema,
    /// For each column of the table, its place among the file's top-level fields.
    pub(super) roots: Vec<Option<usize>>,
    /// For each top-level field, its physical columns.
    pub(super) leaves: Vec<Range<usize>>,
}

impl Footer {
    pub(super) fn new(metadata: ArrowReaderMetadata, table: &Schema) -> Self {
        Self {
            translated: features::translated(metadata.schema()),
            roots: places_in(metadata.schema().fields(), table.fields()),
            leaves: leaves_by_root(metadata.parquet_schema()),
            metadata,
        }
    }

    pub(super) fn row_group(&self, group: usize) -> &RowGroupMetaData {
        self.metadata.metadata().row_group(group)
    }
}

/// For each top-level field, the physical columns that hold it.
pub(super) fn leaves_by_root(schema: &SchemaDescriptor) -> Vec<Range<usize>> {
    let mut leaves = vec![0..0; schema.root_schema().get_fields().len()];
    for leaf in 0..schema.num_columns() {
        let known = &mut leaves[schema.get_column_root_idx(leaf)];
        *known = leaf - known.len()..leaf + 1;
    }
    leaves
}

pub(super) fn read(file: &Buffer) -> Result<ArrowReaderMetadata> {
    if file.ends_with(b"PARE") {
        return Err(Error::data("encrypted Parquet cannot be read; decrypt the file first"));
    }
    if file.len() < 12 || !file.ends_with(b"PAR1") {
        return Err(Error::data("this is not Parquet, or it is cut short; restore the file or write it again"));
    }
    let repaired = || {
        let metadata = ParquetMetaDataReader::decode_metadata(&repaired_footer(file)?).ok()?;
        ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new()).ok()
    };
    let footer = ArrowReaderMetadata::load(&Bytes::from(file.clone()), ArrowReaderOptions::new());
    let footer = footer.or_else(|error| repaired().ok_or(error)).map_err(|error| {
        let remedy = "restore the file, or rewrite it with pyarrow";
        Error::data(format!("the footer is damaged, or has a non-standard field ({error}); {remedy}"))
    })?;
    with_spark_timestamps(footer)
}

/// Spark's INT96 timestamps are microseconds, and dates such as 9999-12-31 would overflow nanoseconds.
fn with_spark_timestamps(footer: ArrowReaderMetadata) -> Result<ArrowReaderMetadata> {
    let mut notes = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    if !notes.any(|note| note.key.starts_with("org.apache.spark")) {
        return Ok(footer);
    }
    let mut leaves = footer.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
    let fields = footer.schema().fields().iter().map(|field| with_microseconds(field, &mut leaves));
    let schema = Schema::new_with_metadata(fields.collect::<Vec<_>>(), footer.schema().metadata().clone());
    if schema.fields() == footer.schema().fields() {
        return Ok(footer);
    }
    Ok(ArrowReaderMetadata::try_new(
        Arc::clone(footer.metadata()),
        ArrowReaderOptions::new().with_schema(schema.into()),
    )?)
}

/// `leaves` has the stored type of each field that holds no others, from those of `field` on.
fn with_microseconds(field: &Field, leaves: &mut dyn Iterator<Item = Type>) -> Field {
    if field.data_type().is_nested() {
        return with_children(field, |child| with_microseconds(child, leaves));
    }
    match (leaves.next(), field.data_type()) {
        (Some(Type::INT96), DataType::Timestamp(_, zone)) => {
            field.clone().with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        _ => field.clone(),
    }
}

/// The crate reads an `INTERVAL` without its months, unless a stored Arrow schema says that there are none.
pub(super) fn check_readable(footer: &ArrowReaderMetadata, column: &ColumnChunkMetaData) -> Result<()> {
    let mut notes = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    if column.column_descr().converted_type() == ConvertedType::INTERVAL
        && !notes.any(|note| note.key == ARROW_SCHEMA_META_KEY)
    {
        return Err(Error::data("a Parquet INTERVAL cannot be read whole; drop the column, or store it as seconds"));
    }
    Ok(())
}
