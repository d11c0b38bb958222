//! Ruling out row groups by their statistics.

use std::collections::HashSet;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::Schema;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::RowGroupMetaData;

/// The statistics of the columns in `ignored` are not used.
pub(super) fn may_match(footer: &ArrowReaderMetadata, ignored: &[&String], predicate: &PruningPredicate) -> Vec<bool> {
    let statistics = Statistics { footer, ignored, expected: predicate.schema() };
    // Statistics only save work, so ones that cannot be used rule nothing out.
    predicate.prune(&statistics).unwrap_or_else(|_| vec![true; statistics.num_containers()])
}

struct Statistics<'a> {
    footer: &'a ArrowReaderMetadata,
    ignored: &'a [&'a String],
    expected: &'a Schema,
}

impl Statistics<'_> {
    fn groups(&self) -> &[RowGroupMetaData] {
        self.footer.metadata().row_groups()
    }

    fn of<'a>(&'a self, column: &'a Column) -> Option<StatisticsConverter<'a>> {
        let stored_type = self.footer.schema().field_with_name(&column.name).ok()?.data_type();
        // NaN compares above every number but is left out of the statistics of floats.
        let usable =
            stored_type == self.expected.field_with_name(&column.name).ok()?.data_type() && !stored_type.is_floating();
        let converter = StatisticsConverter::try_new(&column.name, self.footer.schema(), self.footer.parquet_schema());
        let orders = self.footer.metadata().file_metadata().column_orders().map(|orders| &orders[..]);
        let converter =
            converter.ok().filter(|_| usable && !stored_type.is_nested() && !self.ignored.contains(&&column.name))?;
        Some(converter.with_missing_null_counts_as_zero(false).with_column_orders(orders))
    }

    /// Old writers compared everything as signed, so that "é" came before "a". Their bounds hold only for such types.
    fn of_bounds<'a>(&'a self, column: &'a Column) -> Option<StatisticsConverter<'a>> {
        let converter = self.of(column)?;
        let (index, stored_type) = (converter.parquet_column_index()?, converter.arrow_field().data_type());
        let mut statistics = self.groups().iter().filter_map(|group| group.columns().get(index)?.statistics());
        let is_old = statistics.any(|known| known.is_min_max_deprecated() && known.min_bytes_opt().is_some());
        (!is_old || stored_type.is_signed_integer() || stored_type.is_temporal()).then_some(converter)
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.of_bounds(column)?.row_group_mins(self.groups()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.of_bounds(column)?.row_group_maxes(self.groups()).ok()
    }

    fn num_containers(&self) -> usize {
        self.groups().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(std::sync::Arc::new(self.of(column)?.row_group_null_counts(self.groups()).ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(std::sync::Arc::new(self.groups().iter().map(|group| group.num_rows() as u64).collect::<UInt64Array>()))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
